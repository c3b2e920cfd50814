"""Saving whole checkpoints, beside other libraries and the machine's own limit. loads.py has the loads.

Each round runs every contestant once, in a new order, and the table gives medians.
"""

from __future__ import annotations

import argparse
import mmap
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import safetensors.torch
import torch
from common import BUILD, peers
from huggingface_hub import hf_hub_download

import tensorkeg

State = dict[str, torch.Tensor]
Work = Callable[[], object]
CORES = len(os.sched_getaffinity(0))
PIECE = 4 << 20


def mixed_state() -> State:
    """1 GiB of f32: half of it in tensors of 64 MiB, and the rest in ever more of ever smaller ones."""
    counts = {64 << 20: 8, 16 << 20: 16, 4 << 20: 40, 1 << 20: 80, 64 << 10: 224, 4 << 10: 512}
    sizes = [size for size, count in counts.items() for _ in range(count)]
    order = torch.randperm(len(sizes), generator=torch.manual_seed(0)).tolist()
    return {f"layer.{i}.weight": torch.rand(sizes[k] // 4096, 1024) for i, k in enumerate(order)}


def sync(path: Path) -> None:
    for place in (path, path.parent):
        descriptor = os.open(place, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def huge_pages(size: int) -> memoryview:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def in_pieces(size: int, threads: int, work: Callable[[Iterator[int]], None]) -> None:
    offsets = iter(range(0, size, PIECE))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [offsets] * threads))


def raw_write(path: Path, data: memoryview, durable: bool) -> None:
    """One aligned block of memory to a file, with no format, checksum or rename."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_DIRECT if durable else 0))
    os.posix_fallocate(descriptor, 0, len(data))

    def work(offsets: Iterator[int]) -> None:
        for at in offsets:
            os.pwrite(descriptor, data[at : at + PIECE], at)

    in_pieces(len(data), max(CORES, 4) if durable else CORES, work)
    os.close(descriptor)
    if durable:
        sync(path)


def race(title: str, size: int, rounds: int, contestants: dict[str, tuple[Work, Work]]) -> None:
    """Each contestant is an untimed preparation and the timed work."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for turn in range(rounds):
        for name in random.Random(turn).sample(list(contestants), len(contestants)):
            prepare, work = contestants[name]
            prepare()
            start = time.perf_counter()
            result = work()
            times[name].append(time.perf_counter() - start)
            del result
    medians = {name: statistics.median(spent) for name, spent in times.items()}
    print(f"\n{title:<36}{'GB/s' if size else 'ms':>8}{'range':>16}{'x safetensors':>16}")
    for name, median in medians.items():
        figures = sorted(size / 1e9 / spent if size else spent * 1e3 for spent in (median, *times[name]))
        figure = size / 1e9 / median if size else median * 1e3
        span = f"{figures[0]:.2f}-{figures[-1]:.2f}"
        print(f"  {name:<34}{figure:>8.2f}{span:>16}{medians['safetensors'] / median:>16.2f}", flush=True)


def race_saves(state: State, size: int, folder: Path, rounds: int) -> None:
    path = folder / "saved"
    block = huge_pages(size // 4096 * 4096)
    torch.frombuffer(block, dtype=torch.float32).uniform_()

    def clear() -> None:
        path.unlink(missing_ok=True)
        os.sync()

    for durable in (True, False):
        works: dict[str, Work] = {
            "tensorkeg .keg": lambda d=durable: tensorkeg.save(state, path, durable=d),
            "tensorkeg .safetensors": lambda d=durable: tensorkeg.save(
                state, path, format="safetensors", durable=d
            ),
        }
        for name, save in peers.SAVERS.items():
            works[name] = lambda d=durable, save=save: (save(state, path), d and sync(path))
        works["raw write"] = lambda d=durable: raw_write(path, block, d)
        title = "Durable save (peers + fsync)" if durable else "Save, no sync"
        race(title, size, rounds, {name: (clear, work) for name, work in works.items()})
    clear()


def race_open(folder: Path, rounds: int) -> None:
    state = {f"layer.{i}.weight": torch.full((16,), float(i)) for i in range(100_000)}
    name = "layer.77777.weight"
    tensorkeg.save(state, folder / "many.keg")
    tensorkeg.save(state, folder / "many.safetensors", checksum=False)

    def ours() -> None:
        with tensorkeg.open(folder / "many.keg") as file:
            assert file[name][...][0] == 77777

    def theirs() -> None:
        with safetensors.safe_open(folder / "many.safetensors", "pt") as file:
            assert file.get_tensor(name)[0] == 77777

    race(
        "Open and read one of 100,000",
        0,
        3 * rounds,
        {"tensorkeg .keg": (ours, ours), "safetensors": (theirs, theirs)},
    )


# In a new process: how far the peak of resident memory rises, beyond the tensors.
MEMORY_PROBE = """
import sys, numpy, tensorkeg
def resident(field):
    return int(open("/proc/self/status").read().split(field)[1].split()[0]) << 10
def extra(work, tensors=0):
    open("/proc/self/clear_refs", "w").write("5")
    before = resident("VmRSS:")
    result = work()
    print(f"{(resident('VmHWM:') - before - tensors) / 2**20:>10.1f}", end="")
folder, gibibytes = sys.argv[1], int(sys.argv[2])
state = {str(i): numpy.ones(4 << 20, "f4") for i in range(64 * gibibytes)}
extra(lambda: tensorkeg.save(state, folder + "/m.keg"))
del state
extra(lambda: tensorkeg.load(folder + "/m.keg"), gibibytes << 30)
extra(lambda: tensorkeg.save(dict(tensorkeg.open(folder + "/m.keg")), folder + "/m.safetensors"))
"""


def measure_memory(folder: Path) -> None:
    print(f"\n{'MiB beyond the tensors':<26}{'save':>10}{'load':>10}{'convert':>10}")
    for gibibytes in (1, 10):
        print(f"  {f'{gibibytes} GiB':<24}", end="", flush=True)
        subprocess.run([sys.executable, "-c", MEMORY_PROBE, folder, str(gibibytes)], check=True)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=BUILD, help="on the disk to measure; needs 21 GiB")
    parser.add_argument("--rounds", type=int, default=5)
    parts = ["mixed", "gpt2", "open", "memory"]
    parser.add_argument("--skip", nargs="*", default=[], choices=parts)
    options = parser.parse_args()

    def gpt2() -> State:
        return tensorkeg.load(
            hf_hub_download("openai-community/gpt2", "model.safetensors"), framework="torch"
        )

    print(f"{CORES} cores, safetensors {safetensors.__version__}, torch {torch.__version__}")
    # First, since a timing this short is at the mercy of what the other races leave in the process.
    if "open" not in options.skip:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            race_open(Path(folder), options.rounds)
    for name, make in {"mixed": mixed_state, "gpt2": gpt2}.items():
        if name in options.skip:
            continue
        state = {key: tensor.clone() for key, tensor in make().items()}
        size = sum(tensor.nbytes for tensor in state.values())
        print(f"\n== {name}: {len(state)} tensors, {size / 2**20:.0f} MiB")
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            race_saves(state, size, Path(folder), options.rounds)
        del state
    if "memory" not in options.skip:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            measure_memory(Path(folder))


if __name__ == "__main__":
    main()
