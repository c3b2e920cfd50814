"""Writing a file piece by piece."""

from __future__ import annotations

import contextlib
import threading
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _native, _places
from ._errors import make_error
from ._file import Keys, as_tuple
from ._options import SaveKeywords, write_options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Writer:
    """Writes a .keg file front to back, for a state that never is in memory all at once.

    The options are those of `save`. Nothing is published at a path until `finish` returns. As a context
    manager it finishes when the block ends, or discards the file if the block raises.

    >>> with tensorkeg.Writer("model.keg") as writer:
    ...     for name in names:
    ...         writer.add(("model", name), compute(name))
    """

    def __init__(self, path: _places.Path | _places.Writable, **options: Unpack[SaveKeywords]) -> None:
        chosen = write_options(options, path)
        self._name = _places.name_of(path)
        self._lock = threading.Lock()
        with contextlib.ExitStack() as stack:
            output = stack.enter_context(_places.writing(path, chosen.storage_options))
            self._writer: _native.Writer | None = _native.Writer(output, chosen)
            stack.callback(self._writer.close)
            self._stack = stack.pop_all()

    def _open_writer(self) -> _native.Writer:
        if self._writer is None:
            raise make_error("invalid_argument", f"{self._name}: the writer is finished or discarded")
        return self._writer

    def add(self, keys: Keys, obj: Any) -> None:
        """Puts a tensor, or anything else that `save` takes, under a new key or tuple of keys.

        Its arrays are free for other use on return, so only those within one `obj` can be tied. After a value
        or a key is refused, the writer can still be used.
        """
        with self._lock:
            self._open_writer().add(as_tuple(keys), obj)

    def finish(self) -> None:
        """Writes the index, syncs and publishes."""
        with self._lock:
            writer, self._writer = self._open_writer(), None
            with self._stack:
                writer.finish()

    def discard(self) -> None:
        """Stops, and leaves a path as it was. It does nothing after `finish`."""
        with self._lock:
            self._writer = None
            # A URL is withdrawn only if its block ends with an exception.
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
