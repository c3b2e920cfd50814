"""Time and memory as a job grows tenfold, and one tensor of over 4 GiB in each format.

Each row runs in a new process, which saves a broadcast source with no sync, loads it from the page cache and
compares every byte. Memory is the growth of the peak resident size. A load's includes the tensors. The "raw"
row is plain writes and reads on one thread, to show what the machine itself does to a larger job.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from common import memory

import tensorkeg

T = TypeVar("T")
MIB = 1 << 20
# A prime number of values, so that a row that is misplaced by a power of two shows.
ROW = np.random.default_rng(0).standard_normal(262_139).astype("f4")
NAMED = ["keg", "safetensors", "torch", "torch-archive", "npz", "gguf", "tfrs", "tvm-params"]
SINGLE = ["npy", "torsh", "tvm-tensor"]
COMPRESSED = ["keg+auto", "npz+auto", "torsh+auto"]
# Tensors, and the rows of each. A tensor of no rows stands for one of 16 values.
JOBS = {
    "bytes": ([(16, 32), (16, 320)], ["keg", "keg+auto", "safetensors", "torch", "raw"]),
    "count": ([(10_000, 0), (100_000, 0)], NAMED),
    "large": ([(1, 4100)], NAMED + SINGLE + COMPRESSED),
}


def measured(work: Callable[[], T]) -> tuple[T, str]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory("VmRSS")
    start = time.perf_counter()
    result = work()
    taken = time.perf_counter() - start
    return result, f"{taken * 1e3:9.0f} ms{(memory('VmHWM') - before) / MIB:7.0f} MiB"


def raw_save(state: dict[str, np.ndarray], path: Path) -> None:
    with path.open("wb") as file:
        for tensor in state.values():
            file.writelines(tensor)


def raw_load(like: dict[str, np.ndarray], path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        return {name: np.fromfile(file, t.dtype, t.size).reshape(t.shape) for name, t in like.items()}


def run(way: str, count: int, rows: int, path: Path) -> str:
    format, _, compression = way.partition("+")
    state = {
        f"layers.{i}.weight": np.broadcast_to(ROW + i, (rows, ROW.size)) if rows else ROW[:16] + i
        for i in range(count)
    }
    size = sum(tensor.nbytes for tensor in state.values())
    tree = state["layers.0.weight"] if format in SINGLE else state
    options: dict[str, Any] = {"format": format, "compression": compression or None, "durable": False}
    if way == "raw":
        _, saving = measured(lambda: raw_save(state, path))
        loaded, loading = measured(lambda: raw_load(state, path))
    else:
        _, saving = measured(lambda: tensorkeg.save(tree, path, **options))
        loaded, loading = measured(lambda: tensorkeg.load(path, framework="numpy"))
    path.unlink()
    found = {"layers.0.weight": loaded} if format in SINGLE else loaded
    assert found.keys() == state.keys()
    for name, tensor in state.items():
        assert (found[name].shape, found[name].dtype) == (tensor.shape, tensor.dtype)
        assert all(map(np.array_equal, np.atleast_2d(found[name]), np.atleast_2d(tensor)))
    return f"{way:<14}{count:9,}{size / MIB:7.0f} MiB{saving}{loading}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, help="run only this one")
    parser.add_argument("--format", help="run only this one, such as torch or keg+auto")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="where to put the files")
    args = parser.parse_args()

    print(f"{'':<14}{'tensors':>9}{'size':>11}{'save':>23}{'load':>23}")
    with (
        tempfile.TemporaryDirectory(dir=args.folder) as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for job, (sizes, ways) in JOBS.items():
            for way in ways:
                if args.job in (None, job) and args.format in (None, way):
                    for count, rows in sizes:
                        print(pool.apply(run, (way, count, rows, Path(folder, "state"))), flush=True)


if __name__ == "__main__":
    main()
