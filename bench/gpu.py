"""Saving from a GPU and loading onto it, beside safetensors and the bare copy from pinned memory.

The model is bf16 matrices of 32 MiB. Files are in the page cache and no save is synced. tensorkeg writes
and checks checksums. Each load ends when the GPU has the data, takes memory that torch has cached, and is
compared with the model once. Figures are medians, after one run that is not timed.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

import tensorkeg

State = dict[str, torch.Tensor]

COLUMNS = 4096
MATRIX_BYTES = 32 << 20


def make_model(size: int) -> State:
    """Each matrix is its own rotation of the same random rows."""
    rows = min(size, MATRIX_BYTES) // (2 * COLUMNS)
    matrix = torch.randn(rows, COLUMNS).mul(0.02).bfloat16()
    return {f"layers.{i}.weight": matrix.roll(i, 0).cuda() for i in range(size // matrix.nbytes)}


def median_seconds(
    work: Callable[[], object], runs: int, prepare: Callable[[], object] = lambda: None
) -> float:
    times = []
    for _ in range(runs + 1):
        prepare()
        start = time.perf_counter()
        work()
        torch.cuda.current_stream().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def check(loaded: State, model: State) -> None:
    for name, tensor in model.items():
        if not loaded[name].is_cuda or not torch.equal(loaded[name].cpu(), tensor.cpu()):
            raise SystemExit(f"{name} was not loaded as it was saved")


def copy_rate(size: int, runs: int) -> float:
    """Bytes a second, in copies so large that starting them costs nothing."""
    pinned = torch.empty(min(size, 1 << 30), dtype=torch.uint8, pin_memory=True).fill_(1)
    on_gpu = torch.empty_like(pinned, device="cuda")
    return pinned.nbytes / median_seconds(lambda: on_gpu.copy_(pinned), runs)


def measure(model: State, folder: Path, runs: int) -> None:
    size = sum(tensor.nbytes for tensor in model.values())
    save = partial(tensorkeg.save, durable=False)
    load = partial(tensorkeg.load, device="cuda")
    rows: list[tuple[str, str, Callable[..., object], Callable[..., State]]] = [
        (
            "safetensors",
            "safetensors",
            safetensors.torch.save_file,
            partial(safetensors.torch.load_file, device="cuda"),
        ),
        ("tensorkeg", "keg", save, load),
        ("tensorkeg, .safetensors", "safetensors", save, load),
        ("tensorkeg, compressed", "keg", partial(save, compression="auto"), load),
    ]
    print(f"{torch.cuda.get_device_name()}, {size / (1 << 30):.2f} GiB in {len(model)} tensors\n")
    print(f"{'GB/s':24}{'save':>8}{'load':>8}")
    rates = {}
    for name, extension, saver, loader in rows:
        path = folder / f"model.{extension}"
        saving = size / median_seconds(
            partial(saver, model, path), runs, partial(path.unlink, missing_ok=True)
        )
        with path.open("rb") as file:
            while file.read(MATRIX_BYTES):
                pass
        check(loader(path), model)
        loading = size / median_seconds(partial(loader, path), runs)
        path.unlink()
        rates[name] = saving, loading
        print(f"{name:24}{saving / 1e9:8.2f}{loading / 1e9:8.2f}", flush=True)
    link = copy_rate(size, runs)
    print(f"{'pinned memory to GPU':24}{'':8}{link / 1e9:8.2f}\n")

    (saving, loading), (peer_saving, peer_loading) = rates["tensorkeg"], rates["safetensors"]
    verdict = {True: "met", False: "missed"}
    print(
        f"load: {loading / peer_loading:.1f} x safetensors, {loading / link:.0%} of the pinned copy "
        f"(target 3 x or 80%: {verdict[loading >= min(3 * peer_loading, 0.8 * link)]})"
    )
    print(
        f"save: {saving / peer_saving:.1f} x safetensors (target 2 x: {verdict[saving >= 2 * peer_saving]})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=8, help="the model's size; the GPU needs twice as much")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", default="build", help="where the files go")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("There is no GPU, so nothing was measured.")
        return
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        measure(make_model(int(arguments.gib * (1 << 30))), Path(folder), arguments.runs)


if __name__ == "__main__":
    main()
