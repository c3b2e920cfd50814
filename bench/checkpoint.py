"""Saving and loading whole checkpoints, beside other libraries and the machine's own limit.

Each round runs every contestant once, in a new order, and the table gives medians. Every load is followed,
inside the timing, by reading a value from each page of each tensor, so that a mapping pays for its data too.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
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
import ztensor
import ztensor.numpy
from fastsafetensors import fastsafe_open
from huggingface_hub import hf_hub_download
from runai_model_streamer import SafetensorsStreamer
from tensorizer import TensorDeserializer, TensorSerializer

import tensorkeg

State = dict[str, torch.Tensor]
Work = Callable[[], object]
BUILD = Path(__file__).resolve().parents[1] / "build"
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


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(path: Path) -> None:
    raw_read(path, CORES, False)


def touch(state: State) -> State:
    for tensor in state.values():
        tensor.view(-1)[::1024].sum()
    return state


def huge_pages(size: int) -> memoryview:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def wake_memory(size: int) -> None:
    """A virtual machine's host takes back memory that has been free for a second, and is slow to return it.

    Touching as much as the work needs, just before it, keeps that cost off whoever happens to run next.
    """
    if size:
        torch.frombuffer(huge_pages(size + size // 4), dtype=torch.uint8)[::4096] = 1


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


def raw_read(path: Path, threads: int, direct: bool, into: memoryview | None = None) -> State:
    """A file into one block of memory, or with none given, through small buffers that keep nothing."""
    descriptor = os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0))

    def work(offsets: Iterator[int]) -> None:
        scratch = huge_pages(PIECE)
        for at in offsets:
            os.preadv(descriptor, [scratch if into is None else into[at : at + PIECE]], at)

    in_pieces(path.stat().st_size, threads, work)
    os.close(descriptor)
    return {} if into is None else {"all": torch.frombuffer(into[: len(into) // 4 * 4], dtype=torch.float32)}


def raw_scan(path: Path) -> State:
    """Maps a file and adds up all its bytes, which is the least that any check of a mapping does."""
    words = torch.from_file(str(path), size=path.stat().st_size // 4, dtype=torch.float32)
    words.sum()
    return {"all": words}


def savers(state: State) -> dict[str, Callable[[Path], object]]:
    def with_tensorizer(path: Path) -> None:
        serializer = TensorSerializer(path)
        serializer.write_state_dict(state)
        serializer.close()

    arrays = {name: tensor.numpy() for name, tensor in state.items()}
    return {
        "safetensors": lambda path: safetensors.torch.save_file(state, path),
        "torch": lambda path: torch.save(state, path),
        "ztensor": lambda path: ztensor.numpy.save_file(arrays, path),
        "tensorizer": with_tensorizer,
    }


def load_fastsafetensors(path: Path) -> State:
    with fastsafe_open(str(path), nogds=True, device="cpu") as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def load_streamer(path: Path) -> State:
    with SafetensorsStreamer() as streamer:
        streamer.stream_file(str(path))
        return {name: tensor.clone() for name, tensor in streamer.get_tensors()}  # its buffer is reused


def load_tensorizer(path: Path) -> State:
    with TensorDeserializer(path, device="cpu") as file:
        return dict(file)


def load_ztensor(path: Path, copy: bool) -> State:
    with ztensor.open(str(path)) as file:
        views = {name: torch.from_dlpack(file[name]) for name in file}
        return {name: view.clone() for name, view in views.items()} if copy else views


def race(title: str, size: int, rounds: int, contestants: dict[str, tuple[Work, Work]]) -> None:
    """Each contestant is an untimed preparation and the timed work."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for turn in range(rounds):
        for name in random.Random(turn).sample(list(contestants), len(contestants)):
            prepare, work = contestants[name]
            prepare()
            ctypes.CDLL(None).malloc_trim(0)  # or "new" memory might be what the last contestant freed
            wake_memory(size)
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
        for name, save in savers(state).items():
            works[name] = lambda d=durable, save=save: (save(path), d and sync(path))
        works["raw write"] = lambda d=durable: raw_write(path, block, d)
        title = "Durable save (peers + fsync)" if durable else "Save, no sync"
        race(title, size, rounds, {name: (clear, work) for name, work in works.items()})
    clear()


def race_loads(state: State, size: int, folder: Path, rounds: int) -> None:
    files = {name: folder / name for name in ("keg", "checked", *savers(state))}
    tensorkeg.save(state, files["keg"])
    tensorkeg.save(state, files["checked"], format="safetensors")
    for name, save in savers(state).items():
        save(files[name])
    os.sync()

    stock = safetensors.torch.load_file
    new_memory: dict[str, tuple[str, Callable[[Path], State]]] = {
        "tensorkeg .keg": ("keg", tensorkeg.load),
        "tensorkeg .keg, verify=False": ("keg", lambda path: tensorkeg.load(path, verify=False)),
        "tensorkeg .safetensors": ("checked", lambda path: tensorkeg.load(path, framework="torch")),
        "safetensors": ("safetensors", lambda path: {k: v.clone() for k, v in stock(path).items()}),
        "torch": ("torch", torch.load),
        "ztensor": ("ztensor", lambda path: load_ztensor(path, True)),
        "tensorizer": ("tensorizer", load_tensorizer),
        "fastsafetensors": ("safetensors", load_fastsafetensors),
        "runai-model-streamer": ("safetensors", load_streamer),
    }
    mapped: dict[str, tuple[str, Callable[[Path], State]]] = {
        "tensorkeg .keg": ("keg", lambda path: tensorkeg.load(path, mmap=True)),
        "tensorkeg .keg, verify=False": ("keg", lambda path: tensorkeg.load(path, mmap=True, verify=False)),
        "safetensors": ("safetensors", stock),
        "torch": ("torch", lambda path: torch.load(path, mmap=True)),
        "ztensor": ("ztensor", lambda path: load_ztensor(path, False)),
    }
    model = {name: torch.zeros_like(tensor) for name, tensor in state.items()}

    def fill_model(path: Path, verify: bool = True, check_first: bool = False) -> State:
        tensorkeg.load_into(path, model, verify=verify, check_first=check_first)
        return model

    existing: dict[str, tuple[str, Callable[[Path], State]]] = {
        "tensorkeg .keg": ("keg", fill_model),
        "tensorkeg .keg, checked first": ("keg", lambda path: fill_model(path, check_first=True)),
        "tensorkeg .keg, verify=False": ("keg", lambda path: fill_model(path, verify=False)),
        "tensorkeg .safetensors": ("checked", fill_model),
        "safetensors": ("safetensors", lambda path: {k: model[k].copy_(v) for k, v in stock(path).items()}),
    }
    for file, load in (*new_memory.values(), *mapped.values(), *existing.values()):
        loaded = load(files[file])
        assert all(torch.equal(loaded[name], tensor) for name, tensor in state.items())
        del loaded
    # How a file came into the cache decides how many of its pages are huge, and so what mapping it costs.
    for path in files.values():
        evict(path)

    keg = files["keg"]
    room = keg.stat().st_size + PIECE
    block = huge_pages(room)
    raw_read(keg, CORES, False, block)
    rows = [
        ("Warm load, new memory", warm, new_memory, lambda: raw_read(keg, CORES, False, huge_pages(room))),
        ("Warm load, existing memory", warm, existing, lambda: raw_read(keg, CORES, False, block)),
        ("Warm mapping", warm, mapped, lambda: raw_scan(keg)),
        ("Cold load, new memory", evict, new_memory, lambda: raw_read(keg, 8, True, huge_pages(room))),
        ("Cold load, existing memory", evict, existing, lambda: raw_read(keg, 8, True, block)),
    ]
    for title, prepare, loaders, raw in rows:
        contestants: dict[str, tuple[Work, Work]] = {
            name: (
                lambda f=files[file], p=prepare: (gc.collect(0), p(f)),
                lambda f=files[file], r=load: touch(r(f)),
            )
            for name, (file, load) in loaders.items()
        }
        contestants["raw read"] = (lambda p=prepare: p(keg), lambda r=raw: touch(r()))
        race(title, size, rounds, contestants)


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
    parts = ["mixed", "gpt2", "save", "load", "open", "memory"]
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
        for part, run in {"save": race_saves, "load": race_loads}.items():
            if part not in options.skip:
                with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                    run(state, size, Path(folder), options.rounds)
        del state
    if "memory" not in options.skip:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            measure_memory(Path(folder))


if __name__ == "__main__":
    main()
