"""Files that are read piece by piece."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _places
from ._errors import make_error
from ._lazy import LazyTensor, Reading
from ._options import Framework, ReadKeywords, device_option, load_options, progress_callback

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
        unchecked_tensors: Those whose bytes, or dtype and shape, have no checksum. They were only read.
    """

    tensors: int
    bytes: int
    unchecked_tensors: int


class File:
    """An open file, from `open`. Any number of threads, and forked processes, may read through one.

    `f["w"]` is a `LazyTensor`, and `f["model", "w"]` follows several keys. A container comes back as itself,
    with a `LazyTensor` for each tensor in it, and `f[()]` is the root. A File can be given to `save`, which
    converts it in bounded memory, and as a `base`.

    One that was opened by its path, or by a URL that holds no secret, can be pickled.
    The copy opens that path again, and refuses a file that
    has been replaced or changed meanwhile.
    """

    def __init__(self, archive: _native.Archive, reading: Reading, progress: Any, origin: _Origin) -> None:
        self._origin = origin
        self._archive: _native.Archive | None = archive
        self._reading = reading
        self._progress = progress

    def _open_archive(self) -> _native.Archive:
        if (archive := self._archive) is None:
            raise make_error("invalid_argument", f"{self._reading.file}: the file is closed")
        if (base := self._reading.options.base) is not None:
            base.check(self._reading.file)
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
        return self._at(as_tuple(keys), [])

    def _at(self, keys: tuple[Key, ...], made: list[LazyTensor]) -> Any:
        reading, origin = self._reading, self._origin

        def wrap(tensor: _native.Tensor) -> LazyTensor:
            made.append(LazyTensor(reading, tensor, (_Origin.tensor, (origin, keys, len(made)))))
            return made[-1]

        return self._open_archive().at(keys, reading.framework, wrap)

    def __reduce__(self) -> tuple[Any, ...]:
        self._open_archive()
        return _Origin.file, (self._origin,)

    def __copy__(self) -> File:
        return File(self._open_archive(), self._reading, self._progress, self._origin)

    def read(self, keys: Keys = ()) -> Any:
        """Loads all that lies under `keys`. This is faster than reading its tensors one by one."""
        return self._open_archive().read(as_tuple(keys), *self._bulk_reading())

    def read_into(self, keys: Keys, obj: Any, *, check_first: bool | None = None) -> None:
        """Fills the arrays in `obj` from those under `keys`, and leaves all else in both alone.

        Arrays are matched and checked as by `load_into`. `check_first` is by default as given to `open`.
        """
        options, *_, file = self._bulk_reading()
        if check_first is not None:
            options = options._replace(check_first=check_first)
        self._open_archive().read_into(as_tuple(keys), obj, options, file)

    def verify(self, keys: Keys = ()) -> Verified:
        """Checks the tensors under `keys`, keeping none. For the root it checks all other bytes too."""
        return Verified(*self._open_archive().verify(as_tuple(keys)))

    def close(self) -> None:
        """Lets go of the file. Arrays and lazy tensors that came from it stay valid."""
        self._archive = None
        self._origin = _Origin(self._reading.file, {}, 0)
        self._reading = self._reading._replace(options=self._reading.options._replace(base=None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorkeg.File {self._reading.file!r}, {self.format if self._archive else 'closed'}>"


class _Origin:
    """How a file was opened, so that another process can open the same one."""

    def __init__(self, path: Any, options: dict[str, Any], stamp: int) -> None:
        self._path = _places.anchored(path) if stamp else _places.name_of(path)
        self._stamp = stamp
        self._options = options
        start, chain = _places.chain_of(options.get("base"))
        if isinstance(base := options.get("base"), File):
            # It may be closed by the time that this is pickled.
            options["base"] = base._origin
        elif chain and start is None and all(map(_places.local_path, chain)):
            options["base"] = list(map(_places.anchored, chain))
        elif chain:
            self._stamp, self._options = 0, {}
        self._tensors: dict[tuple[Key, ...], list[LazyTensor]] = {}
        self._file: File | None = None

    def __getstate__(self) -> dict[str, Any]:
        if not self._stamp:
            raise make_error(
                "unsupported",
                f"{os.fsdecode(self._path)}: it cannot be pickled, since it or its base was not opened by a "
                "path, or by a URL alone. Open it in each process",
            )
        return {**vars(self), "_tensors": {}, "_file": None}

    def file(self) -> File:
        options = dict(self._options)
        if isinstance(options.get("base"), _Origin):
            options["base"] = options["base"].file()
        file = open(self._path, **options)
        if file._open_archive().stamp != self._stamp:
            message = "it has been replaced or changed since the File that this is a copy of was opened"
            raise make_error("mismatch", f"{os.fsdecode(self._path)}: {message}")
        return file

    def tensor(self, keys: tuple[Key, ...], number: int) -> LazyTensor:
        """One of the tensors under `keys`. All that were pickled together share one open file."""
        if self._file is None:
            self._file = self.file()
        if keys not in self._tensors:
            self._tensors[keys] = []
            self._file._at(keys, self._tensors[keys])
        return self._tensors[keys][number]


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
    chosen = load_options({**options, "mmap": mmap, "progress": None}, framework)
    base = None if chosen.base is None else _native.Held(chosen.base, chosen.limits)
    again = {**options, "framework": framework, "device": device, "mmap": mmap}
    device = device_option(device, framework)
    with _places.reading(path, chosen.storage_options) as source:
        archive = _native.open(source, chosen._replace(base=base))
    # Each later read converts its options, and so checks the torch tensors of the base.
    reading = Reading(
        chosen._replace(base=_native.Held(None, needs=base) or None, edits=None),
        framework,
        device,
        source.name,
    )
    # A pickle must hold no secrets.
    is_plain = not _places.is_url(path) or (_places.name_of(path) == path and not chosen.storage_options)
    origin = _Origin(path, {**again, "progress": False, "storage_options": None}, archive.stamp * is_plain)
    return File(archive, reading, options.get("progress"), origin)
