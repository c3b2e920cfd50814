"""Saving while the program goes on."""

from __future__ import annotations

import os
import threading
import warnings
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from . import _native, _places
from ._options import SaveKeywords, write_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

# One being written and one waiting. A further save waits, so that a slow disk cannot fill the memory.
_MOST_SNAPSHOTS = 2


class _Save(Future[None]):
    """A future whose failure is not lost if nobody asks for it."""

    _was_asked = False

    def result(self, timeout: float | None = None) -> None:
        if (error := self.exception(timeout)) is not None:
            raise error

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._was_asked = True
        return error

    def __del__(self) -> None:
        if not self._was_asked and self.done() and not self.cancelled() and (error := self.exception()):
            warnings.warn(f"a save_async failed, and nobody asked: {error}", RuntimeWarning, stacklevel=1)


class _Saver:
    """One thread, so that saves reach the disk in the order of their calls. It is joined at exit."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tensorkeg")
        self._places_left = threading.Semaphore(_MOST_SNAPSHOTS)
        self._lock = threading.Lock()
        self._spare: _native.Snapshot | None = None
        self._latest: deque[tuple[str, Future[None]]] = deque(maxlen=_MOST_SNAPSHOTS)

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

    def _wait_for_saves_to(self, place: Any) -> None:
        for address, writing in self._latest.copy():
            if address == _places.address_of(place):
                writing.result()

    def start(self, obj: Any, place: Any, keywords: SaveKeywords) -> Future[None]:
        for base in _places.chain_of(keywords.get("base")):
            self._wait_for_saves_to(base)
        options = write_options(keywords, place)
        if (path := _places.local_path(place)) is not None and not os.path.isabs(path):
            place = os.path.join(os.getcwdb(), path)
        future = _Save()
        self._places_left.acquire()
        snapshot = self._take_spare() or _native.Snapshot()
        try:
            snapshot.take(obj, options, _places.name_of(place))
        except BaseException:
            self._give_back(snapshot)
            raise
        writing = self._thread.submit(self._write, [future], snapshot, place, options.storage_options)
        self._latest.append((_places.address_of(place), writing))
        return future

    # The future comes in a list and leaves it at once, since a traceback keeps this frame. If the frame kept
    # the future, its warning would have to wait for the garbage collector.
    def _write(self, futures: list[_Save], snapshot: _native.Snapshot, place: Any, storage: Any) -> None:
        if not futures[0].set_running_or_notify_cancel():
            self._give_back(snapshot)
            return
        try:
            try:
                with _places.writing(place, storage) as output:
                    snapshot.save(output)
            finally:
                self._give_back(snapshot)
        except BaseException as error:
            futures.pop().set_exception(error)
        else:
            futures.pop().set_result(None)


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
    third waits for the first. A call also waits for an unfinished save to the file that is its `base`.

    Returns:
        A future, whose `result()` waits for the save and raises its failure. A failure that nobody asks for
        becomes a `RuntimeWarning`.

    Raises:
        Error: `obj` holds an object that is not supported.
    """
    return _saver.start(obj, path, options)


def free_snapshot_memory() -> None:
    """Frees the memory that `save_async` keeps between saves."""
    _saver.free_spare()
