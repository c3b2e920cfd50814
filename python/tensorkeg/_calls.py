"""Saving and loading in one call."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _edits, _losses, _native, _places
from ._file import File
from ._options import (
    Compression,
    Default,
    Deltas,
    Framework,
    Limits,
    Progress,
    ReadKeywords,
    ReadOptions,
    SaveKeywords,
    WriteOptions,
    device_option,
    load_options,
    write_options,
)
from ._restore import Restoring, Unmatched, with_state_dicts

if TYPE_CHECKING:
    from typing_extensions import Buffer, Unpack


def _keywords(arguments: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments} | {
        "progress": arguments["progress"] or None
    }


def save(
    obj: Any,
    path: _places.Path | _places.Writable,
    *,
    format: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    compression: Compression | None = None,
    base: Any = None,
    deltas: Deltas = "smallest",
    durable: bool = True,
    threads: int | None = None,
    atomic: bool = True,
    checksum: bool = True,
    drop_unsupported: bool = False,
    default: Default | None = None,
    max_shard_size: int | str | None = None,
    memory_budget: int | None = None,
    limits: Limits | None = None,
    progress: Progress = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Writes tensors and the plain data around them.

    A path holds all of the old file or all of the new one, whenever the save is stopped.

    Args:
        obj: Dicts, lists, tuples, numbers, text, bytes, and NumPy, torch or JAX arrays, nested in any way.
            No other thread may write to its arrays meanwhile.
        path: A path, a URL, or a binary file object.
        format: One of `format_names()`. By default that of the extension, else of the file
            that is there, else "keg".
        metadata: Plain data under string keys, stored beside `obj`. A `File` keeps its own by default.
        compression: "auto" is fast and made for floats. "zstd" is slower and general. Both are lossless.
        base: Store only what differs from this: a path, a file from `open`, or arrays in memory.
        deltas: "overwrite" stores the new values themselves, which a `Follower` can apply to a slice.
        durable: Sync to the disk before returning, so that the save survives a power cut.
        threads: The most threads to use. The bytes written do not depend on it.
        atomic: False writes the path itself, for mounts that cannot rename. A failure loses the old file.
        checksum: False leaves checksums out, where the format lets them be absent.
        drop_unsupported: Leave out what the format cannot hold, instead of failing.
        default: Called with each object that is not supported. What it returns is saved in its place.
        max_shard_size: Bytes, or text such as "5GB". `path` is then a folder, for shards and their index.
        memory_budget: The most bytes for buffers, at least 16 MiB. By default 48 MiB, and more for URLs.
        limits: Other bounds than the default `Limits()`.
        progress: True shows a bar. A function is called with the bytes done and their total.
        storage_options: With these, URLs in `path` and `base` go through fsspec, which gets them.

    Raises:
        Error: An object that is not supported is reported with its path and type, before `path` is touched.
            The failure of an earlier `save_async` that nobody has asked for is raised after this save.
    """
    options = write_options(_keywords(locals(), WriteOptions._fields))
    with _places.writing(path, storage_options) as output:
        if isinstance(obj, File):
            _native.convert(obj._open_archive(), output, options)
        else:
            _native.save(obj, output, options)
    _losses.raise_earlier_failure()


def load(
    path: _places.Path | _places.Readable,
    *,
    format: str | None = None,
    select: _edits.Globs | None = None,
    exclude: _edits.Globs | None = None,
    rename: _edits.Rename | None = None,
    dtype: Any = None,
    transform: _edits.Transform | None = None,
    framework: Framework | None = None,
    device: Any = None,
    mmap: bool = False,
    verify: bool = True,
    base: Any = None,
    threads: int | None = None,
    memory_budget: int | None = None,
    limits: Limits | None = None,
    progress: Progress = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Reads a file in any format, and checks it. Nothing in a file is ever imported or run.

    Args:
        path: A path, a URL, or a binary file object.
        format: One of `format_names()`. By default the file's content decides.
        select: Globs on the dotted names of what to keep. What is left out is never read.
        exclude: The same, of what to leave out.
        rename: A dict from prefixes of those names to their replacements, or a function from name to name.
        dtype: What floating and quantised tensors become, such as "bf16" or `torch.bfloat16`.
        transform: Called with each tensor's new name and its array. It returns an array, or a dict from whole
            names to arrays, which may be empty.
        framework: The kind of array to make. By default each tensor comes back as the kind that it was saved
            from: torch for torch's files, and NumPy for other foreign ones.
        device: Where to put torch and JAX arrays. By default torch's are on the CPU.
        mmap: Map the file instead of copying it. Writing to the arrays does not change the file.
        verify: False skips the checksums of the tensor data.
        base: What a delta was made against: a path, a file from `open`, or arrays in memory.
        threads: The most threads to use, and so the most requests in flight.
        memory_budget: The most bytes for those requests: 256 MiB by default.
        limits: Other bounds than the default `Limits()`.
        progress: True shows a bar. A function is called with the bytes done and their total.
        storage_options: With these, URLs in `path` and `base` go through fsspec, which gets them.

    Raises:
        Error: The file is missing, damaged, cut off or in no known format.
    """
    options = load_options(_keywords(locals(), ReadOptions._fields + _edits.NAMES), framework)
    with _places.reading(path, storage_options) as source:
        return _native.load(source, options, framework, device_option(device, framework))


def load_into(
    path: _places.Path | _places.Readable, obj: Any, *, strict: bool = True, **options: Unpack[ReadKeywords]
) -> Unmatched:
    """Restores all that `obj` names from a file, or nothing.

    NumPy and torch arrays are filled where they lie, other values in dicts and lists are replaced, and
    objects with `state_dict` and `load_state_dict` are restored through those. Each is found by its path,
    or failing that by its keys joined with ".". An `obj` such as `{"model": model}` picks branches, and
    the file's other top-level branches are left.

    Args:
        strict: False passes over what the file lacks and what has no place in `obj`, and returns their names.
        **options: Those of `load`. To apply a delta in place, pass `base=obj`. `check_first=False` takes one
            pass and stages nothing, so damage leaves a mix of old and new bytes: it is for a fresh model.
            `cast=True` converts floating and quantised tensors to the floating dtype of their destinations.

    Raises:
        Error: Something is missing, left over, damaged, or of another shape or dtype. Nothing has changed.
    """
    if options.get("base") is not None:
        options["base"] = with_state_dicts(options["base"])
    chosen = load_options(options)
    restoring = Restoring(obj, _places.name_of(path), strict)
    with _places.reading(path, chosen.storage_options) as source:
        try:
            missing, unused = _native.load_into(source, obj, chosen, bool(strict), restoring)
        except BaseException:
            restoring.undo()
            raise
    return Unmatched(missing, unused + restoring.unused)


def dumps(obj: Any, **options: Unpack[SaveKeywords]) -> bytes:
    """Returns the bytes that `save` would write with the same options."""
    if isinstance(obj, File):
        with io.BytesIO() as buffer, _places.writing(buffer, None) as output:
            _native.convert(obj._open_archive(), output, write_options(options))
            return buffer.getvalue()
    return _native.dumps(obj, write_options(options) if options else None)


def loads(
    buffer: Buffer, *, framework: Framework | None = None, device: Any = None, **options: Unpack[ReadKeywords]
) -> Any:
    """Like `load`, from `bytes` or any other contiguous buffer. The result does not refer to the buffer."""
    if device is not None:
        device = device_option(device, framework)
    return _native.loads(buffer, load_options(options, framework) if options else None, framework, device)


def free_kept_memory() -> None:
    """Gives the system the pages of dropped arrays, which otherwise wait for the next load."""
    _native.free_kept_memory()


def format_names() -> list[str]:
    """The names that the `format` options take."""
    return _native.format_names()
