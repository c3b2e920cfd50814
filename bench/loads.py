"""Loads as users do them, each in a new process that has only imported its libraries.

No memory is prepared, and a process rests for two seconds before it starts, as one that sets up a model does.
A warm file is seen to be in the page cache. Contestants take turns, and figures are medians. The peer is
safetensors, whose mapped tensors are cloned. "Raw" is parallel reads into one block of huge pages, or for a
mapping a sum of its bytes. The state is GPT-2's weights as bf16, twice over.
"""

import argparse
import mmap
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import common
import safetensors.torch
import torch

import tensorkeg

State = dict[str, torch.Tensor]
Load = Callable[[Path], Any]
PIECE = 4 << 20
REST = 2
NOBODY = 65534


def stock(path: Path) -> State:
    return {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}


def raw(path: Path, direct: bool = False) -> memoryview:
    size = -(-path.stat().st_size // PIECE) * PIECE
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    block.madvise(mmap.MADV_HUGEPAGE)
    view, file = memoryview(block), os.open(path, os.O_RDONLY | (os.O_DIRECT if direct else 0))
    with ThreadPoolExecutor(8 if direct else len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda at: os.preadv(file, [view[at : at + PIECE]], at), range(0, size, PIECE)))
    os.close(file)
    return view


def disk_alone(path: Path) -> None:
    """Direct reads that keep nothing."""
    file, offsets = os.open(path, os.O_RDONLY | os.O_DIRECT), iter(range(0, path.stat().st_size, PIECE))

    def read(_: int) -> None:
        scratch = mmap.mmap(-1, PIECE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        for at in offsets:
            os.preadv(file, [scratch], at)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))
    os.close(file)


def summed(path: Path) -> object:
    return torch.from_file(str(path), size=path.stat().st_size // 4, dtype=torch.float32).sum()


def disk_bytes() -> int:
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    del result
    return seconds


def warm_loads(load: Load, path: Path) -> dict[str, float]:
    time.sleep(REST)
    common.warm(path)
    first = timed(partial(load, path))
    again = statistics.median(timed(lambda: load(path) is None) for _ in range(7))
    return {"The first load, warm": first, "Load and drop, again and again": again}


def cold_loads(load: Load, path: Path) -> dict[str, float]:
    common.evict(path)
    time.sleep(REST)
    titles = ["The first load, cold", "The same file, once more", "And a third time"]
    return {title: timed(partial(load, path)) for title in titles}


def as_another_user(load: Load, path: Path) -> dict[str, float]:
    load(path.with_name("small" + path.suffix))  # Its modules may be out of that user's reach.
    common.evict(path)
    os.chdir(path.parent)
    os.setuid(NOBODY)
    time.sleep(REST)
    return {"Cold, from a file of another user": timed(partial(load, Path(path.name)))}


def one_of_four(load: Load, path: Path, barrier: Any, results: Any) -> None:
    barrier.wait()
    time.sleep(REST)
    barrier.wait()
    before, start = disk_bytes(), time.perf_counter()
    state = load(path)
    results.put((time.perf_counter() - start, disk_bytes() - before))
    barrier.wait()
    del state


def four_at_once(load: Load, path: Path) -> dict[str, float]:
    common.evict(path)
    fork = multiprocessing.get_context("fork")
    arguments = load, path, fork.Barrier(4), fork.SimpleQueue()
    ranks = [fork.Process(target=one_of_four, args=arguments) for _ in range(4)]
    for rank in ranks:
        rank.start()
    seconds, read = zip(*(arguments[3].get() for _ in ranks), strict=True)
    for rank in ranks:
        rank.join()
    return {
        "Four processes at once, cold": max(seconds),
        "  MB that they read from the disk": sum(read) / 1e9,
    }


def mappings(load: Load, path: Path) -> dict[str, float]:
    common.warm(path)
    return {"A checked mapping, warm": statistics.median(timed(partial(load, path)) for _ in range(5))}


def fill_stock(path: Path, model: State) -> None:
    for name, tensor in safetensors.torch.load_file(path).items():
        model[name].copy_(tensor)


def fills(fill: Callable[[Path, State], object], path: Path) -> dict[str, float]:
    file = tensorkeg.open(path)
    model = {name: torch.ones(lazy.shape, dtype=torch.bfloat16) for name, lazy in file.items()}
    common.warm(path)
    return {
        "Into a model's tensors, warm": statistics.median(timed(partial(fill, path, model)) for _ in range(5))
    }


def background_saves(reserves: bool, path: Path) -> dict[str, float]:
    state = stock(path)
    if reserves:
        tensorkeg.reserve_snapshot_memory(state)
    time.sleep(REST)
    blocked = []
    for _ in range(4):
        start = time.perf_counter()
        save = tensorkeg.save_async(state, path.with_name("saved.keg"), durable=False)
        blocked.append(time.perf_counter() - start)
        save.result()
    return {"The first save_async blocks for": blocked[0], "Later ones": statistics.median(blocked[1:])}


def race(
    scene: Callable[[Any, Path], dict[str, float]], runs: int, rows: dict[str, tuple[Any, Path]]
) -> None:
    """The ratios are to the last row."""
    results: dict[str, list[dict[str, float]]] = {name: [] for name in rows}
    for _ in range(runs):
        for name, arguments in rows.items():
            results[name].append(common.in_new_process(scene, *arguments))
    for title in next(iter(results.values()))[0]:
        figures = {name: sorted(1e3 * run[title] for run in all) for name, all in results.items()}
        peer = statistics.median(list(figures.values())[-1])
        print(f"\n{title:<40}{'ms':>8}{'range':>16}{'x':>8}")
        for name, all in figures.items():
            median, span = statistics.median(all), f"{all[0]:.0f}-{all[-1]:.0f}"
            print(f"  {name:<38}{median:8.1f}{span:>16}{peer / median:8.2f}", flush=True)


def write_files(folder: Path) -> None:
    from common import peers
    from huggingface_hub import hf_hub_download

    weights = safetensors.torch.load_file(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    # GPT-2 keeps its attention masks among its weights.
    names = [name for name in weights if not name.endswith(".attn.bias")]
    state = {f"{copy}.{name}": weights[name].bfloat16() for copy in "ab" for name in names}
    many = {f"t{i}": torch.full((10 << 10,), i, dtype=torch.bfloat16) for i in range(20_480)}
    for name, save in peers.SAVERS.items():
        save(state, folder / f"state.{name}")
    for stem, tensors in {"state": state, "many": many, "small": {"t0": many["t0"]}}.items():
        tensorkeg.save(tensors, folder / f"{stem}.keg")
        safetensors.torch.save_file(tensors, folder / f"{stem}.safetensors")
    tensorkeg.save(state, folder / "compressed.keg", compression="auto")
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    # How a file came into the cache decides how large its pages are, and so what reading it costs.
    common.evict(folder)
    print(f"{len(state)} tensors, {(folder / 'state.keg').stat().st_size / 2**20:.0f} MiB")


def race_peers(folder: Path, runs: int) -> None:
    from common import peers

    rows = {name: (load, folder / f"state.{saver}") for name, (load, saver) in peers.LOADERS.items()}
    rows["safetensors"] = stock, folder / "state.safetensors"
    race(warm_loads, runs, rows)
    race(cold_loads, runs, rows)


def main() -> None:
    scenes = [warm_loads, cold_loads, as_another_user, four_at_once, mappings, fills, background_saves]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[*(scene.__name__ for scene in scenes), "many", "peers"])
    parser.add_argument("--folder", type=Path, default=common.BUILD, help="on the disk to measure")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        common.in_new_process(write_files, folder := Path(name))
        keg, theirs = folder / "state.keg", folder / "state.safetensors"
        ours, peer = {"tensorkeg": (tensorkeg.load, keg)}, {"safetensors": (stock, theirs)}
        rows: list[dict[str, tuple[Any, Path]]] = [
            {**ours, "raw": (raw, keg), **peer},
            {
                **ours,
                "tensorkeg, compressed": (tensorkeg.load, folder / "compressed.keg"),
                "raw": (partial(raw, direct=True), keg),
                "the disk alone": (disk_alone, keg),
                **peer,
            },
            {**ours, **peer},
            {**ours, **peer},
            {"tensorkeg": (partial(tensorkeg.load, mmap=True), keg), "raw": (summed, keg)},
            {
                "tensorkeg": (tensorkeg.load_into, keg),
                "tensorkeg, check_first=False": (partial(tensorkeg.load_into, check_first=False), keg),
                "safetensors": (fill_stock, theirs),
            },
            {"with memory reserved": (True, theirs), "without": (False, theirs)},
        ]
        for scene, contestants in zip(scenes, rows, strict=True):
            if scene is as_another_user and os.getuid() != 0:
                print("\nOnly root can load as another user.")
            elif scene.__name__ in (arguments.only or [scene.__name__]):
                race(scene, arguments.runs, contestants)
        if "many" in (arguments.only or ["many"]):
            print("\n20,480 tensors of 20 KiB")
            many = {
                "tensorkeg": (tensorkeg.load, folder / "many.keg"),
                "safetensors": (stock, folder / "many.safetensors"),
            }
            race(warm_loads, arguments.runs, many)
        if "peers" in (arguments.only or ["peers"]):
            race_peers(folder, min(arguments.runs, 3))


if __name__ == "__main__":
    main()
