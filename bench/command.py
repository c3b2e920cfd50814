"""Times `keg stats` and `keg diff` on cached files of 1 GiB, beside NumPy on a mapping of the same."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import tensorkeg

BUILD = Path(__file__).resolve().parents[1] / "build"
TENSORS = 16
TENSOR_BYTES = 64 << 20


def seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def keg(*arguments: str | Path) -> None:
    done = subprocess.run([BUILD / "release" / "keg", *arguments], capture_output=True, check=False)
    if done.returncode > 1 or done.stderr:
        raise RuntimeError(done.stderr)


def arrays(path: Path) -> list[Any]:
    return list(tensorkeg.load(path, mmap=True, verify=False).values())


def numpy_stats(path: Path) -> None:
    for array in arrays(path):
        numbers = array.astype(np.float32, copy=False)
        numbers.mean(), numbers.std(), np.isnan(numbers).sum(), np.isinf(numbers).sum()
        np.histogram(numbers, 16, (numbers.min(), numbers.max()))


def numpy_diff(first: Path, second: Path) -> None:
    for a, b in zip(arrays(first), arrays(second), strict=True):
        if np.count_nonzero(a.view(f"u{a.itemsize}") != b.view(f"u{b.itemsize}")):
            distance = np.abs(a.astype(np.float32, copy=False) - b.astype(np.float32, copy=False))
            distance.max(), distance.mean()


def main() -> None:
    print("| Work | keg, s | NumPy, s |\n| --- | --- | --- |")
    for name, dtype in (("f32", np.dtype(np.float32)), ("bf16", np.dtype(ml_dtypes.bfloat16))):
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            a, copy, b = (Path(folder, f"{stem}.keg") for stem in ("a", "copy", "b"))
            count = TENSOR_BYTES // dtype.itemsize
            values = np.random.default_rng(0).standard_normal(count + TENSORS + 1, np.float32).astype(dtype)
            for shift, path in ((0, a), (0, copy), (1, b)):
                tree = {i: values[i + shift :][:count] for i in range(TENSORS)}
                tensorkeg.save(tree, path, durable=False)
            for title, ours, theirs in (
                ("stats", partial(keg, "stats", a), partial(numpy_stats, a)),
                ("diff, equal", partial(keg, "diff", a, copy), partial(numpy_diff, a, copy)),
                ("diff, all different", partial(keg, "diff", a, b), partial(numpy_diff, a, b)),
            ):
                print(f"| {title}, {name} | {seconds(ours, 3):.2f} | {seconds(theirs, 1):.2f} |", flush=True)


if __name__ == "__main__":
    main()
