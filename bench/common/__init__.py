"""What several benchmarks share: new processes, their memory, and the page cache."""

import ctypes
import mmap
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

BUILD = Path(__file__).resolve().parents[2] / "build"

_Result = TypeVar("_Result")


def in_new_process(work: Callable[..., _Result], *arguments: Any) -> _Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def memory(field: str = "VmHWM") -> int:
    """The bytes that this process holds: at most so far, or with "VmRSS" now."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def _files(path: Path) -> Iterator[Path]:
    return (file for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file())


def evict(path: Path) -> None:
    """Drops a file, or those of a folder, from the page cache."""
    for name in _files(path):
        with name.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_share(path: Path) -> float:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapping:
        pages = ctypes.create_string_buffer(-(-len(mapping) // mmap.PAGESIZE))
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        if ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapping)), pages) != 0:
            raise OSError(f"mincore failed on {path}")
    return 1 - pages.raw.count(0) / len(pages)


def warm(path: Path) -> None:
    """Reads it into the page cache, and sees that it is there: some hosts drop idle pages in seconds."""
    scratch = bytearray(4 << 20)
    for name in _files(path):
        for _ in range(5):
            if name.stat().st_size == 0 or cached_share(name) > 0.99:
                break
            with name.open("rb", buffering=0) as file:
                while file.readinto(scratch):
                    pass
        else:
            raise RuntimeError(f"{name} does not stay in the page cache")
