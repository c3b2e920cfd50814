"""Writing a file piece by piece."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _losses, _native, _places
from ._errors import make_error
from ._file import Keys, as_tuple
from ._options import SaveKeywords, WriteOptions, write_options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Writer:
    """Writes a .keg file front to back, for a state that never is in memory all at once.

    The options are those of `save`. Nothing is published at a path until `finish` returns. As a context
    manager it finishes when the block ends, or discards the file if the block raises. A process that ends
    with one still open says so, and exits with status 1.

    >>> with tensorkeg.Writer("model.keg") as writer:
    ...     for name in names:
    ...         writer.add(("model", name), compute(name))
    """

    def __init__(self, path: _places.Path | _places.Writable, **options: Unpack[SaveKeywords]) -> None:
        chosen = write_options(options)
        self._base = _native.Held(chosen.base, chosen.limits)
        chosen = chosen._replace(base=self._base)
        self._converting = WriteOptions(default=chosen.default)
        self._name = _places.name_of(path)
        self._place = _places.anchored(path)
        self._why_closed = "the writer is finished or discarded"
        self._lock = threading.Lock()
        with contextlib.ExitStack() as stack:
            output = stack.enter_context(_places.writing(path, chosen.storage_options))
            self._writer: _native.Writer | None = _native.Writer(output, chosen)
            stack.callback(self._writer.close)
            self._stack = stack.pop_all()
        _writers.add(self)
        self._key = _losses.new_key()
        _losses.watch_exit()
        self._note_unfinished()

    def _note_unfinished(self) -> None:
        _native.note_loss(self._key, f"{self._name}: nothing was saved, since its Writer was never finished")

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing() or getattr(self, "_writer", None) is None:
            return
        self.discard()
        self._note_unfinished()
        _losses.note_dropped(self._key)
        message = (
            f"{self._name}: nothing was saved, since its Writer was dropped without finish() or discard()"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _leave_to_parent(self) -> None:
        # Closing the output, even by dropping it, could withdraw or flush what the parent is writing.
        _native.leak((self._writer, self._stack))
        self._writer, self._stack, self._lock = None, contextlib.ExitStack(), threading.Lock()
        self._why_closed = "the writer belongs to the process that this one was forked from"

    def _open_writer(self) -> _native.Writer:
        if self._writer is None:
            raise make_error("invalid_argument", f"{self._name}: {self._why_closed}")
        self._base.check(self._name)
        return self._writer

    def add(self, keys: Keys, obj: Any) -> None:
        """Puts a tensor, or anything else that `save` takes, under a new key or tuple of keys.

        Its arrays are free for other use on return, so only those within one `obj` can be tied. After a value
        or a key is refused, the writer can still be used.
        """
        with self._lock:
            self._open_writer().add(as_tuple(keys), obj, self._converting)

    def finish(self) -> None:
        """Writes the index, syncs and publishes."""
        with self._lock:
            _places.wait_for_saves(self._place, to_read=False)
            writer, self._writer = self._open_writer(), None
            self._base = _native.Held(None)
            _native.forget_loss(self._key)
            with self._stack:
                writer.finish()
        _losses.raise_earlier_failure()

    def discard(self) -> None:
        """Stops, and leaves a path as it was. It does nothing after `finish`."""
        with self._lock:
            self._writer, self._base = None, _native.Held(None)
            _native.forget_loss(self._key)
            # A file object is not flushed if its block ends with an exception.
            with contextlib.suppress(_Discarded), self._stack:
                raise _Discarded

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is not None:
            self.discard()
        elif self._writer is not None:
            self.finish()


class _Discarded(Exception):
    pass


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


def _leave_all_to_parent() -> None:
    for writer in _writers:
        writer._leave_to_parent()


os.register_at_fork(after_in_child=_leave_all_to_parent)
