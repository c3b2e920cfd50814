"""Loading and saving .pt and .npz files, beside torch and NumPy.

Files are in the page cache, and nobody syncs. Each load ends with every value in new memory. tensorkeg and
NumPy check every CRC; torch checks none. Each figure is the median of consecutive runs, after one that is
not counted: a virtual machine's host may take back memory that has been free for a second or two.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tensorkeg

Work = Callable[[], object]
PEERS: dict[str, tuple[Callable[[Any, Path], None], Callable[[Path], object]]] = {
    ".pt": (torch.save, torch.load),
    ".npz": (lambda arrays, path: np.savez(path, **arrays), lambda path: dict(np.load(path))),
}


def seconds(work: Work, before: Work) -> float:
    before()
    gc.collect()
    start = time.perf_counter()
    result = work()
    taken = time.perf_counter() - start
    del result
    return taken


def compare(name: str, peer: Work, ours: Work, before: Work, runs: int) -> None:
    theirs, mine = (
        statistics.median([seconds(work, before) for _ in range(runs + 1)][1:]) for work in (peer, ours)
    )
    print(f"{name:<36}{theirs * 1e3:9.0f} ms{mine * 1e3:9.0f} ms{theirs / mine:8.1f} x", flush=True)


def rows(name: str, state: dict[str, Any], path: Path, runs: int) -> None:
    """Saves go to a new file. Both sides load the peer's file, once it has reached the disk."""
    save, load = PEERS[path.suffix]
    compare(
        f"save {path.suffix}, {name}",
        lambda: save(state, path),
        lambda: tensorkeg.save(state, path, durable=False),
        lambda: path.unlink(missing_ok=True),
        runs,
    )
    path.unlink()
    save(state, path)
    assert all(np.array_equal(tensor, state[key]) for key, tensor in tensorkeg.load(path).items())
    compare(f"load {path.suffix}, {name}", lambda: load(path), lambda: tensorkeg.load(path), os.sync, runs)
    path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("build"), help="where to put the files")
    args = parser.parse_args()

    large = {f"layers.{i}.weight": torch.rand(2048, 2048) for i in range(64)}
    small = {f"layers.{i}.bias": torch.rand(16) for i in range(10_000)}
    print(f"{'':<36}{'peer':>12}{'tensorkeg':>12}")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for name, state in [("1 GiB", large), ("10,000 tensors", small)]:
            rows(name, state, Path(folder, "state.pt"), args.runs)
            arrays = {key: tensor.numpy() for key, tensor in state.items()}
            rows(name, arrays, Path(folder, "state.npz"), args.runs)


if __name__ == "__main__":
    main()
