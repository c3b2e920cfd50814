"""Saving while the program goes on."""

from __future__ import annotations

import contextlib
import os
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from . import _losses, _native, _pending, _places
from ._errors import make_error
from ._file import File
from ._options import SaveKeywords, write_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

# One being written and one waiting. A further save waits, so that a slow disk cannot fill the memory.
_MOST_SNAPSHOTS = 2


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


class _Saver:
    """Gives each save a thread, which waits for the saves before it and is joined at exit."""

    def __init__(self) -> None:
        self._places_left = threading.Semaphore(_MOST_SNAPSHOTS)
        self._lock = threading.Lock()
        self._spare: _native.Snapshot | None = None

    def free_spare(self) -> None:
        if spare := self._take_spare():
            spare.free()

    def _take_spare(self) -> _native.Snapshot | None:
        with self._lock:
            spare, self._spare = self._spare, None
        return spare

    def _give_back(self, snapshot: _native.Snapshot) -> None:
        snapshot.clear()
        with self._lock:
            if self._spare is not None:
                smaller, snapshot = sorted((self._spare, snapshot), key=lambda one: one.capacity)
                smaller.free()
            self._spare = snapshot
        self._places_left.release()

    def start(self, obj: Any, place: Any, keywords: SaveKeywords) -> Future[None]:
        if isinstance(obj, File) and keywords.get("metadata") is None:
            keywords["metadata"] = obj.metadata or None
        options = write_options(keywords)
        place = _places.anchored(place)
        save, future = _pending.Save(_places.target_of(place)), _Save(_places.name_of(place))
        _losses.watch_exit()
        # Whoever takes the snapshot from this list gives it back, wherever an interrupt comes.
        untaken = [self._take_place()]
        try:
            archive = obj._open_archive() if isinstance(obj, File) else None
            untaken[0].take(obj, options, _places.name_of(place), archive)
            arguments = untaken, future, save, place, options.storage_options
            thread = threading.Thread(target=self._write, args=arguments, name="tensorkeg", daemon=False)
            # Once the main thread has ended, nothing may be left to wait for a new one.
            if not threading.main_thread().is_alive() or not _try_start(thread):
                self._write(*arguments)
            save.listed.wait()
        except BaseException:
            with contextlib.suppress(IndexError):
                self._give_back(untaken.pop())
            raise
        if _losses.has_failures(but=future._key):
            future.result()
            _losses.raise_earlier_failure()
        return future

    def _take_place(self) -> _native.Snapshot:
        self._places_left.acquire()
        return self._take_spare() or _native.Snapshot()

    def _write(
        self,
        untaken: list[_native.Snapshot],
        future: _Save,
        save: _pending.Save,
        place: Any,
        storage: Any,
    ) -> None:
        try:
            snapshot = untaken.pop()
        except IndexError:
            return
        try:
            try:
                _pending.take_turn(save)
                if not future.set_running_or_notify_cancel():
                    return
                with _places.writing(place, storage) as output:
                    snapshot.save(output)
            finally:
                self._give_back(snapshot)
                _pending.end_turn(save)
        except BaseException as error:
            future.fail(error)
        else:
            future.set_result(None)


def _try_start(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


_saver = _Saver()


def _start_afresh() -> None:
    global _saver
    _saver = _Saver()


os.register_at_fork(after_in_child=_start_afresh)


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
    return _saver.start(obj, path, options)


def free_snapshot_memory() -> None:
    """Frees the memory that `save_async` keeps between saves."""
    _saver.free_spare()
