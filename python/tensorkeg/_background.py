"""Saving while the program goes on."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from . import _losses, _native, _pending, _places
from ._errors import make_error
from ._file import File
from ._options import Default, SaveKeywords, write_options

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Save(Future[None]):
    """A future whose failure is not lost if nobody asks for it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._process = os.getpid()
        self._name = name
        self._key = _losses.new_key()

    def result(self, timeout: float | None = None) -> None:
        if (error := self.exception(timeout)) is not None:
            raise error

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._process != os.getpid() and not self.done():
            raise make_error(
                "invalid_argument", "the save belongs to the process that this one was forked from"
            )
        error = super().exception(timeout)
        _losses.forget(self._key)
        return error

    def fail(self, error: BaseException) -> None:
        _losses.note_failure(self._key, self._name, error)
        self.set_exception(error)


def in_background(work: Callable[[], object]) -> threading.Thread | None:
    """Runs `work` on a thread that is joined at exit, or now if there can be none."""
    _losses.watch_exit()
    thread = threading.Thread(target=work, name="tensorkeg", daemon=False)
    # Once the main thread has ended, nothing may be left to wait for a new one.
    if threading.main_thread().is_alive():
        with contextlib.suppress(RuntimeError):
            thread.start()
            return thread
    work()
    return None


def _write(
    untaken: list[_native.QueuedSave], future: _Save, save: _pending.Save, place: Any, storage: Any
) -> None:
    try:
        queued = untaken.pop()
    except IndexError:
        return
    try:
        with contextlib.closing(queued), _pending.listed(save):
            queued.wait_for_turn()
            if not future.set_running_or_notify_cancel():
                return
            with _places.writing(place, storage) as output:
                queued.write(output)
    except BaseException as error:
        future.fail(error)
    else:
        future.set_result(None)


def save_async(
    obj: Any, path: _places.Path | _places.Writable, **options: Unpack[SaveKeywords]
) -> Future[None]:
    """Copies `obj`, and saves the copy in the background. The options are those of `save`.

    `obj`, and a `base` in memory, may be changed as soon as this returns. The copy's memory is kept for the
    next call. Saves are written in order, and finished before the program exits. If two are unfinished, a
    third waits for the first. Any later call that reads or writes the same path waits for the save, so calls
    take effect in their order. After the main thread has ended, as in `atexit`, the call itself writes.

    Returns:
        A future, whose `result()` waits for the save and raises its failure. If nobody asks, the next
        save raises it once its own file is written, and a process that ends first exits with status 1.

    Raises:
        Error: `obj` holds an object that is not supported.
    """
    chosen = write_options(options)
    place = _places.anchored(path)
    save, future = _pending.Save(_places.target_of(place)), _Save(_places.name_of(place))
    archive = obj._open_archive() if isinstance(obj, File) else None
    # Whoever takes it from this list closes it, wherever an interrupt comes.
    untaken: list[_native.QueuedSave] = []
    try:
        untaken.append(_native.QueuedSave(obj, chosen, _places.name_of(place), archive))
        in_background(functools.partial(_write, untaken, future, save, place, chosen.storage_options))
        save.listed.wait()
    except BaseException:
        with contextlib.suppress(IndexError):
            untaken.pop().close()
        raise
    if _losses.has_failures(but=future._key):
        future.result()
        _losses.raise_earlier_failure()
    return future


def reserve_snapshot_memory(obj: Any, *, default: Default | None = None) -> None:
    """Faults in the memory for a copy of `obj`, so that the first `save_async` is as quick as others."""
    _native.reserve_snapshot_memory(obj, write_options({"default": default}))


def free_snapshot_memory() -> None:
    """Frees the memory that `save_async` keeps between saves."""
    _native.free_snapshot_memory()
