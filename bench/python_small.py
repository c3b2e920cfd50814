"""Python's overheads beside safetensors: many small tensors, one small message, and a background save.

Files are in the page cache, and neither library syncs. Each figure is the median of runs that alternate
between the two. A load ends with every value in memory: safetensors maps torch tensors without reading them,
so its figure is flattered.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

import tensorkeg

Work = Callable[[], object]
LIBRARIES: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "torch": (safetensors.torch, lambda array: torch.from_numpy(array).clone()),
    "numpy": (safetensors.numpy, np.array),
}


def medians(works: list[Work], runs: int, calls: int = 1) -> list[float]:
    """Seconds for one call of each. Freeing the last result is not counted."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(runs):
        for work, taken in zip(works, times, strict=True):
            gc.collect()
            start = time.perf_counter()
            for _ in range(calls):
                result = work()
            taken.append((time.perf_counter() - start) / calls)
            del result
    return [statistics.median(taken) for taken in times]


def report(work: str, peer: float, ours: float) -> None:
    scale, unit = (1e3, "ms") if peer > 1e-3 else (1e6, "µs")
    print(f"{work:<44}{peer * scale:9.1f} {unit}{ours * scale:9.1f} {unit}{peer / ours:8.2f} x", flush=True)


def many_tensors(framework: str, folder: Path, count: int, runs: int) -> None:
    peer, make = LIBRARIES[framework]
    rows = np.random.default_rng(0).standard_normal((count, 16), np.float32)
    state = {f"layers.{i}.weight": make(row) for i, row in enumerate(rows)}
    theirs, keg, flat = folder / "peer.safetensors", folder / "ours.keg", folder / "ours.safetensors"

    saves: list[Work] = [
        lambda: peer.save_file(state, theirs),
        lambda: tensorkeg.save(state, keg, durable=False),
        lambda: tensorkeg.save(state, flat, durable=False),
    ]
    loads: list[Work] = [
        lambda: peer.load_file(theirs),
        lambda: tensorkeg.load(keg),
        lambda: tensorkeg.load(flat, framework=framework),  # type: ignore[arg-type]
    ]
    for verb, works in (("save", saves), ("load", loads)):
        slow, *ours = medians(works, runs)
        for extension, fast in zip((".keg", ".safetensors"), ours, strict=True):
            report(f"{verb} {count:,} {framework} tensors, {extension}", slow, fast)
    for path in (keg, flat):
        assert np.array_equal(np.stack(list(tensorkeg.load(path, framework="numpy").values())), rows)


def one_message(framework: str, runs: int) -> None:
    peer, make = LIBRARIES[framework]
    x = make(np.arange(256, dtype=np.float32))
    works: list[Work] = [lambda: peer.load(peer.save({"x": x})), lambda: tensorkeg.loads(tensorkeg.dumps(x))]
    slow, fast = medians(works, runs, calls=2000)
    report(f"loads(dumps(x)), 1 KiB, {framework}", slow, fast)


def background_save(folder: Path, mebibytes: int, runs: int) -> None:
    state = {i: torch.full((1 << 20,), float(i)) for i in range(mebibytes // 4)}
    sources = [tensor.numpy() for tensor in state.values()]
    copies = np.ones((len(sources), 1 << 20), np.float32)
    threads = len(os.sched_getaffinity(0))

    def copy_share(first: int) -> None:
        for i in range(first, len(sources), threads):
            np.copyto(copies[i], sources[i])

    copying, blocked = [], []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(runs + 1):
            start = time.perf_counter()
            list(pool.map(copy_share, range(threads)))
            copied = time.perf_counter()
            future = tensorkeg.save_async(state, folder / "background.keg")
            blocked.append(time.perf_counter() - copied)
            copying.append(copied - start)
            future.result()
    copy = statistics.median(copying[1:])
    report(f"save_async of {mebibytes} MiB, beside a copy", copy, statistics.median(blocked[1:]))
    print(f"  The first call, which faults its memory in, blocked for {blocked[0] * 1e3:.1f} ms.")


def main() -> None:
    parts = ["tensors", "message", "background"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tensors", type=int, default=100_000)
    parser.add_argument("--mebibytes", type=int, default=1024)
    args = parser.parse_args()

    print(f"{'':<44}{'peer':>12}{'tensorkeg':>12}")
    with tempfile.TemporaryDirectory() as folder:
        for framework in LIBRARIES:
            if args.only in (None, "tensors"):
                many_tensors(framework, Path(folder), args.tensors, args.runs)
            if args.only in (None, "message"):
                one_message(framework, 3 * args.runs)
        if args.only in (None, "background"):
            background_save(Path(folder), args.mebibytes, 2 * args.runs + 1)


if __name__ == "__main__":
    main()
