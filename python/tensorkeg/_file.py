"""Files that are read piece by piece."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _places
from ._errors import make_error
from ._lazy import LazyTensor, Reading
from ._options import Framework, ReadKeywords, device_option, progress_callback, read_options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Key = str | int
# One key, or the keys that lead from the root. A string is one key, whatever dots or slashes it holds.
Keys = Key | tuple[Key, ...]


def as_tuple(keys: Keys) -> tuple[Key, ...]:
    return keys if isinstance(keys, tuple) else (keys,)


class Verified(NamedTuple):
    """What `File.verify` found whole.

    Attributes:
        tensors: Tied tensors count once.
        bytes: Their size.
        unchecked_tensors: Those that have no checksum, so that they could be read but not checked.
    """

    tensors: int
    bytes: int
    unchecked_tensors: int


class File:
    """An open file, from `open`. Any number of threads, and forked processes, may read through one.

    `f["w"]` is a `LazyTensor`, and `f["model", "w"]` follows several keys. A container comes back as itself,
    with a `LazyTensor` for each tensor in it, and `f[()]` is the root. A File can be given to `save`, which
    converts it in bounded memory, and as a `base`.
    """

    def __init__(self, archive: _native.Archive, reading: Reading, progress: Any) -> None:
        self._archive: _native.Archive | None = archive
        self._reading = reading
        self._progress = progress

    def _open_archive(self) -> _native.Archive:
        if (archive := self._archive) is None:
            raise make_error("invalid_argument", f"{self._reading.file}: the file is closed")
        return archive

    def _bulk_reading(self) -> Reading:
        if not self._progress:
            return self._reading
        options = self._reading.options._replace(progress=progress_callback(self._progress))
        return self._reading._replace(options=options)

    @property
    def format(self) -> str:
        """One of `format_names()`."""
        return self._open_archive().format

    @property
    def metadata(self) -> dict[str, Any]:
        """What was saved beside the tree. Empty if there is nothing."""
        return self._open_archive().metadata or {}

    def keys(self) -> list[Key]:
        """The keys of the root, in the file's order. A bare tensor has none."""
        return self._open_archive().keys()

    def items(self) -> Iterator[tuple[Key, Any]]:
        return ((key, self[key]) for key in self.keys())

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __contains__(self, keys: Keys) -> bool:
        return self._open_archive().contains(as_tuple(keys))

    def __getitem__(self, keys: Keys) -> Any:
        wrap = functools.partial(LazyTensor, self._reading)
        return self._open_archive().at(as_tuple(keys), self._reading.framework, wrap)

    def read(self, keys: Keys = ()) -> Any:
        """Loads all that lies under `keys`. This is faster than reading its tensors one by one."""
        return self._open_archive().read(as_tuple(keys), *self._bulk_reading())

    def read_into(self, keys: Keys, obj: Any) -> None:
        """Like `load_into`, from what lies under `keys`."""
        reading = self._bulk_reading()
        self._open_archive().read_into(as_tuple(keys), obj, reading.options, reading.file)

    def verify(self, keys: Keys = ()) -> Verified:
        """Checks the tensors under `keys`, keeping none. For the root it checks all other bytes too."""
        return Verified(*self._open_archive().verify(as_tuple(keys)))

    def close(self) -> None:
        """Lets go of the file. Arrays and lazy tensors that came from it stay valid."""
        self._archive = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorkeg.File {self._reading.file!r}, {self.format if self._archive else 'closed'}>"


def open(
    path: _places.Path | _places.Readable,
    *,
    framework: Framework | None = None,
    device: Any = None,
    mmap: bool = False,
    **options: Unpack[ReadKeywords],
) -> File:
    """Reads a file's header, and its tensors when they are asked for.

    The options are those of `load`, and hold for each later read. A path may be saved over or deleted while
    it is open. A file object must stay open, and is not to be used for anything else meanwhile.
    """
    chosen = read_options({**options, "mmap": mmap, "progress": None})
    device = device_option(device, framework)
    with _places.reading(path, chosen.storage_options) as source:
        archive = _native.open(source, chosen)
    reading = Reading(chosen._replace(base=None), framework, device, source.name)
    return File(archive, reading, options.get("progress"))
