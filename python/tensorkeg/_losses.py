"""Saves that have failed, or are unfinished, without the program knowing."""

import contextlib
import itertools
import os
import sys
import threading

from . import _native
from ._errors import Error, make_error

new_key = itertools.count().__next__

_failures: dict[int, BaseException] = {}
_dropped: list[int] = []
_watched_process = 0

os.register_at_fork(after_in_child=_failures.clear)


def watch_exit() -> None:
    """A child of multiprocessing ends by `os._exit`, which runs no handler but that package's own."""
    global _watched_process
    process = sys.modules.get("multiprocessing.process")
    if _watched_process != os.getpid() and process and process.parent_process():
        from multiprocessing.util import Finalize

        _watched_process = os.getpid()
        Finalize(None, _end_child, exitpriority=-sys.maxsize)


def _end_child() -> None:
    # It is about to do this itself, and a thread may yet finish a save or ask for its failure.
    threading._shutdown()  # type: ignore[attr-defined]
    if _native.has_losses():
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        _native.report_losses()


def note_failure(key: int, name: str, error: BaseException) -> None:
    """Until `forget`, the next save raises it, and the process cannot end well."""
    _failures[key] = error
    cause = str(error) if isinstance(error, Error) else f"{name}: {error!r}"
    _native.note_loss(key, f"a save_async failed, and nobody asked: {cause}")


def forget(key: int) -> None:
    _failures.pop(key, None)
    _native.forget_loss(key)


def note_dropped(key: int) -> None:
    """A Writer's loss counts only if the process ends on it. One that saves again has given it up."""
    _dropped.append(key)


def has_failures(*, but: int) -> bool:
    return bool(_failures.copy().keys() - {but})


def raise_earlier_failure() -> None:
    """For a save that has been written."""
    while _dropped:
        with contextlib.suppress(IndexError):
            forget(_dropped.pop())
    if not _failures or not (unasked := _failures.copy()):
        return
    # Python ignores what is raised in `atexit`, and a future what its callbacks raise.
    if not threading.main_thread().is_alive() or threading.current_thread().name == "tensorkeg":
        return
    for key in unasked:
        forget(key)
    first = next(iter(unasked.values()))
    if len(unasked) == 1 and not isinstance(first, Error):
        raise first
    causes = "; ".join(str(error) or repr(error) for error in unasked.values())
    code, errno = (first.code, first.errno or 0) if isinstance(first, Error) else ("io", 0)
    raise make_error(
        code, f"this save is written, but an earlier save_async failed: {causes}", errno
    ) from first
