"""Paths, URLs and file objects as the library's inputs and outputs."""

import contextlib
import gc
import io
import os
import pathlib
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from . import _native, _pending
from ._errors import Error, make_error


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]*://")

# These keep no reference to the memory that they are given, so it can be lent to them. Others get copies.
_BUFFERED = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
_BORROWERS = (io.FileIO, io.BytesIO)


def is_place(obj: object) -> bool:
    """Whether a base names a file, rather than being one that is open or a tree."""
    return isinstance(obj, (str, bytes, os.PathLike, io.IOBase))


def chain_of(base: object) -> tuple[object, list[object]]:
    """The state or open file that a base starts from, if any, and the files that it names, oldest first."""
    links = list(base) if isinstance(base, (list, tuple)) else [base]
    if all(map(is_place, links)):
        return None, links
    starts_in_memory = isinstance(base, list) and len(links) > 1 and all(map(is_place, links[1:]))
    return (
        (links[0], links[1:]) if starts_in_memory and not isinstance(links[0], (int, float)) else (base, [])
    )


def is_url(place: object) -> bool:
    return isinstance(place, str) and "://" in place and _URL.match(place) is not None


def local_path(place: object) -> bytes | None:
    """The path, if `place` is one."""
    if isinstance(place, str) and place.startswith("file://"):
        place = place.removeprefix("file://")
    if not isinstance(place, (str, bytes, os.PathLike)) or is_url(place) or hasattr(place, "seek"):
        return None
    path = os.fsencode(place)
    if b"\0" in path:
        raise make_error(
            "invalid_argument", "a path cannot hold a null byte: for a file's contents, use loads"
        )
    return path


def name_of(place: object) -> str:
    """What messages call it. Its extension chooses the format to write."""
    if is_url(place):
        return _native.Location.name_of(str(place))
    if isinstance(place, (str, bytes, os.PathLike)):
        return os.fsdecode(place)
    name = getattr(place, "name", None)
    return os.fsdecode(name) if isinstance(name, (str, bytes)) else "<file object>"


def address_of(place: object) -> str:
    """Equal for the paths, URLs and file objects that lead to one file."""
    if is_url(place) and local_path(place) is None:
        return name_of(place)
    return os.path.realpath(name_of(local_path(place) or place))


def anchored(place: Any) -> Any:
    """A path that leads to the same file after a change of the current folder. Others stay as they are."""
    path = local_path(place)
    return place if path is None or os.path.isabs(path) else os.path.join(os.getcwdb(), path)


def child_of(folder: Any, name: str) -> pathlib.Path | str:
    """A file in a folder, as a Path unless the folder is a URL."""
    if (path := local_path(folder)) is not None:
        return pathlib.Path(os.fsdecode(path), name)
    # In one of fsspec's chains, the folder's part comes first.
    start, rest = re.split(r"(?=::\w+://)|$", str(folder), maxsplit=1)
    return f"{start}{'' if start.endswith('/') else '/'}{name}{rest}"


def target_of(place: Any) -> object:
    """What the order of calls is kept for: an address, or a file object itself."""
    return address_of(place) if local_path(place) is not None or is_url(place) else place


def wait_for_saves(place: Any, *, to_read: bool) -> None:
    """Lets each earlier `save_async` that concerns the place take effect first."""
    if not _pending.saves:
        return
    target = target_of(place)
    if not isinstance(target, str):
        # Only whoever reads a pipe or a socket lets its save end.
        if not to_read or (hasattr(place, "seekable") and place.seekable()):
            _pending.wait(lambda other: other is target)
        return
    # A folder is read with all that is in it, and so is the folder of an index of shards.
    folder = (os.path.dirname(target) if target.endswith(".json") else target).rstrip("/") + "/"

    def concerns(other: object) -> bool:
        if not isinstance(other, str) or not (other == target or other.startswith(folder)):
            return False
        return not (to_read and pathlib.Path(other).is_fifo())

    _pending.wait(concerns)


def location_of(place: Any, storage_options: Mapping[str, Any] | None) -> _native.Location | None:
    """None unless it is a path or a URL."""
    if (path := local_path(place)) is not None:
        return _native.Location.path(path)
    if not is_url(place):
        return None
    from . import _urls

    return _urls.location_of(place, storage_options)


def folder_at(place: Any, storage_options: Mapping[str, Any] | None) -> _native.Location:
    if (location := location_of(place, storage_options)) is None:
        raise make_error("invalid_argument", f"expected a folder's path or URL, not {type(place).__name__}")
    return location


def _unbuffered(file: Any) -> Any:
    return file.raw if type(file) in _BUFFERED else file


def _expect_binary(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise make_error(
            "invalid_argument", f'{name_of(file)}: the file is open as text: add "b" to its mode'
        )
    if not hasattr(file, method):
        order = "save(obj, path)" if method == "write" else "load_into(path, obj)"
        raise make_error(
            "invalid_argument",
            f"expected a path, a URL or a file object with a {method} method, not {type(file).__name__}"
            + (f". The order of the arguments is {order}" if isinstance(file, Mapping) else ""),
        )
    if type(raw := _unbuffered(file)) is io.FileIO and not (
        raw.writable() if method == "write" else raw.readable()
    ):
        raise make_error(
            "invalid_argument", f'{name_of(file)}: cannot {method} it: open it with the mode "{method[0]}b"'
        )


def _expect_more(file: Any, position: int, size: int) -> None:
    if position >= size > 0:
        raise make_error(
            "unknown_format",
            f"{name_of(file)}: it is at the end of its {size} bytes. To read them, call seek(0) first",
        )


def _expect_own_position(file: Any) -> None:
    """A forked child shares a descriptor's position with its parent: each would move the other's reads."""
    found, seen = [file], set()
    while found:
        if isinstance(part := found.pop(), io.FileIO):
            message = "the file object moves a descriptor that this process shares with its parent"
            raise make_error("invalid_argument", f"{name_of(file)}: {message}. Open it in each process")
        if (
            id(part) not in seen
            and not isinstance(part, type)
            and (isinstance(part, dict) or hasattr(part, "read"))
        ):
            seen.add(id(part))
            found += gc.get_referents(part)


def _fill(view: memoryview, data: bytes | None) -> int | None:
    if data is None:
        return None
    if len(data) <= len(view):
        view[: len(data)] = data
    return len(data)


def _reader(file: Any) -> Callable[[memoryview], int | None]:
    if type(_unbuffered(file)) in _BORROWERS:
        return file.readinto
    return lambda view: _fill(view, file.read(len(view)))


def _writer(file: Any) -> Callable[[memoryview], int | None]:
    if type(file) in _BORROWERS:
        return file.write

    def write_through(view: memoryview) -> int:
        count: int = file.write(view)
        # A child that is forked with bytes in the buffer would write them again.
        file.flush()
        return count

    def write(view: memoryview) -> int | None:
        count = file.write(bytes(view))
        # Only a raw file may take less than all. Others return nothing, or a count of something else.
        return count if isinstance(file, io.RawIOBase) else len(view)

    return write_through if type(_unbuffered(file)) in _BORROWERS else write


def _may_hold_several(source: _native.Input) -> bool:
    """Whether it starts as a .keg but does not end as that one does. Read as a stream, it gives just one."""
    try:
        _native.open_keg(source)
    except Error as error:
        return error.code == "corrupt"
    return False


@contextlib.contextmanager
def _file_input(file: Any) -> Iterator[_native.Input]:
    _expect_binary(file, "read")
    name = os.fsencode(name_of(file))
    read = _reader(file)

    if type(raw := _unbuffered(file)) is io.FileIO and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        file.flush()
        # The descriptor is ahead of a buffered file, which must find it where it left it.
        start, ahead = file.tell(), raw.tell()
        _expect_more(file, start, os.fstat(raw.fileno()).st_size)
        raw.seek(start)
        try:
            yield _native.Input.descriptor(raw.fileno(), name)
        finally:
            end = raw.tell()
            raw.seek(ahead)
        file.seek(end)
    elif hasattr(file, "seekable") and file.seekable():
        start = file.tell()
        file.seek(0, os.SEEK_END)
        end = file.tell()
        _expect_more(file, start, end)

        allowed = {os.getpid()}

        def read_at(view: memoryview, offset: int) -> int | None:
            if os.getpid() not in allowed:
                _expect_own_position(file)
                allowed.add(os.getpid())
            file.seek(start + offset)
            return read(view)

        rest = _native.Input.source(read_at, max(end - start, 0), False, name)
        if _may_hold_several(rest):
            file.seek(start)
            yield _native.Input.stream(read, name)
        else:
            yield rest
            file.seek(end)
    else:
        yield _native.Input.stream(read, name)


def reading(
    place: Any, storage_options: Mapping[str, Any] | None
) -> contextlib.AbstractContextManager[_native.Input]:
    """The input for a path, a URL or a file object. Open it within the block."""
    wait_for_saves(place, to_read=True)
    location = location_of(place, storage_options)
    return _file_input(place) if location is None else contextlib.nullcontext(_native.Input.at(location))


@contextlib.contextmanager
def _file_output(file: Any) -> Iterator[_native.Output]:
    _expect_binary(file, "write")
    yield _native.Output.sink(_writer(file), os.fsencode(name_of(file)))
    if isinstance(file, io.IOBase):
        file.flush()


def writing(
    place: Any, storage_options: Mapping[str, Any] | None
) -> contextlib.AbstractContextManager[_native.Output]:
    """The output for a path, a URL or a file object."""
    wait_for_saves(place, to_read=False)
    location = location_of(place, storage_options)
    return _file_output(place) if location is None else contextlib.nullcontext(_native.Output.at(location))
