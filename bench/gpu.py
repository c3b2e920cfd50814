"""Saving from a GPU and loading onto it, beside safetensors, fastsafetensors and copies from pinned memory.

The model is bf16 matrices of 32 MiB. No save is synced. tensorkeg writes and checks checksums, and the peers
have none. Each load ends when the GPU has the data, and is compared with the model once.

    save     to a new file, in the page cache
    load     from the page cache, in a process that has loaded before, into memory that torch has cached
    first    the same as the first load of a new process, which has made its CUDA context and nothing else
    cold     like load, after the file has been dropped from the page cache

Figures are medians, after one run that is not timed. `first` is one run.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch

import tensorkeg

State = dict[str, torch.Tensor]

COLUMNS = 4096
MATRIX_BYTES = 32 << 20


class Contestant(NamedTuple):
    extension: str
    save: Callable[[State, Path], object]
    load: Callable[[Path], State]


def load_fastsafetensors(path: Path) -> State:
    from fastsafetensors import fastsafe_open

    with fastsafe_open(str(path), nogds=True, device="cuda:0") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


SAVE = partial(tensorkeg.save, durable=False)
LOAD = partial(tensorkeg.load, device="cuda")
CONTESTANTS = {
    "safetensors": Contestant(
        "safetensors", safetensors.torch.save_file, partial(safetensors.torch.load_file, device="cuda")
    ),
    "fastsafetensors": Contestant("safetensors", safetensors.torch.save_file, load_fastsafetensors),
    "tensorkeg": Contestant("keg", SAVE, LOAD),
    "tensorkeg, .safetensors": Contestant("safetensors", SAVE, LOAD),
    "tensorkeg, compressed": Contestant("keg", partial(SAVE, compression="auto"), LOAD),
}


def make_model(size: int) -> State:
    """Each matrix is its own rotation of the same random rows."""
    rows = min(size, MATRIX_BYTES) // (2 * COLUMNS)
    matrix = torch.randn(rows, COLUMNS).mul(0.02).bfloat16()
    return {f"layers.{i}.weight": matrix.roll(i, 0).cuda() for i in range(size // matrix.nbytes)}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    torch.cuda.current_stream().synchronize()
    end = time.perf_counter()
    del result
    return end - start


def median_seconds(
    work: Callable[[], object], runs: int, prepare: Callable[[], object] = lambda: None
) -> float:
    times = []
    for _ in range(runs + 1):
        prepare()
        times.append(seconds(work))
    return statistics.median(times[1:])


def first_load_seconds(name: str, path: Path) -> float:
    torch.empty(1, device="cuda")
    if name == "fastsafetensors":
        import fastsafetensors  # noqa: F401
    return seconds(partial(CONTESTANTS[name].load, path))


def cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(MATRIX_BYTES)
        while file.readinto(buffer):
            pass


def uncache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check(loaded: State, model: State) -> None:
    for name, tensor in model.items():
        if not loaded[name].is_cuda or not torch.equal(loaded[name].cpu(), tensor.cpu()):
            raise SystemExit(f"{name} was not loaded as it was saved")


def measure(name: str, model: State, folder: Path, runs: int, columns: list[str]) -> list[float | None]:
    """The seconds for each column."""
    extension, save, load = CONTESTANTS[name]
    path = folder / f"model.{extension}"
    times: dict[str, float] = {}
    if "save" in columns and name != "fastsafetensors":
        times["save"] = median_seconds(
            partial(save, model, path), min(runs, 2), partial(path.unlink, missing_ok=True)
        )
    else:
        save(model, path)
    cache(path)
    check(load(path), model)
    if "load" in columns:
        times["load"] = median_seconds(partial(load, path), runs)
    if "first" in columns:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times["first"] = process.submit(first_load_seconds, name, path).result()
    if "cold" in columns:
        times["cold"] = median_seconds(partial(load, path), min(runs, 2), partial(uncache, path))
    path.unlink()
    return [times.get(column) for column in columns]


def copy_rates(size: int, runs: int) -> dict[str, float]:
    """Bytes a second, in copies so large that starting them costs nothing."""
    pinned = torch.empty(min(size, 1 << 30), dtype=torch.uint8, pin_memory=True).fill_(1)
    on_gpu = torch.empty_like(pinned, device="cuda")
    return {
        "save": pinned.nbytes / median_seconds(lambda: pinned.copy_(on_gpu), runs),
        "load": pinned.nbytes / median_seconds(lambda: on_gpu.copy_(pinned), runs),
    }


def print_row(name: str, rates: list[float | None]) -> None:
    print(f"{name:24}" + "".join(f"{rate / 1e9:8.2f}" if rate else " " * 8 for rate in rates), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gib", type=float, default=8, help="the model's size; the GPU needs 4 x as much")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", default="build", help="where the files go")
    parser.add_argument("--rows", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    columns = ["save", "load", "first", "cold"]
    parser.add_argument("--columns", nargs="+", choices=columns, default=columns)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("There is no GPU, so nothing was measured.")
        return
    model = make_model(int(arguments.gib * (1 << 30)))
    size = sum(tensor.nbytes for tensor in model.values())
    print(f"{torch.cuda.get_device_name()}, {size / (1 << 30):.2f} GiB in {len(model)} tensors\n")
    print(f"{'GB/s':24}" + "".join(f"{column:>8}" for column in arguments.columns))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for name in arguments.rows:
            times = measure(name, model, Path(folder), arguments.runs, arguments.columns)
            print_row(name, [taken and size / taken for taken in times])
    link = copy_rates(size, arguments.runs)
    print_row("cudaMemcpy, pinned", [link.get(column) for column in arguments.columns])


if __name__ == "__main__":
    main()
