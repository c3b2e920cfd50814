"""The keyword options, and the form in which the bindings take them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar

from . import _edits, _native, _places
from ._errors import make_error
from ._progress import Bar

Framework = Literal["numpy", "torch", "jax"]
Compression = Literal["auto", "zstd"]
Deltas = Literal["smallest", "overwrite"]
Default = Callable[[Any], Any]
Progress = bool | Callable[[int, int], object]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a file may ask for. A save refuses what a load with the same limits would refuse.

    Attributes:
        max_depth: Containers inside containers. An object that is saved can have 2,000 at most.
        max_entries: Values in one file, containers and tensors included.
        max_header_bytes: All of a file that is not tensor data.
        max_inflated_bytes: How much a file may grow when it is read, through compression or repeating views.
    """

    max_depth: int = _native.default_limits[0]
    max_entries: int = _native.default_limits[1]
    max_header_bytes: int = _native.default_limits[2]
    max_inflated_bytes: int = _native.default_limits[3]


class SaveKeywords(TypedDict, total=False):
    """The options of `save`."""

    format: str | None
    metadata: Mapping[str, Any] | None
    compression: Compression | None
    base: Any
    deltas: Deltas
    durable: bool
    threads: int | None
    atomic: bool
    checksum: bool
    drop_unsupported: bool
    default: Default | None
    max_shard_size: int | str | None
    memory_budget: int | None
    limits: Limits | None
    progress: Progress
    storage_options: Mapping[str, Any] | None


class ReadKeywords(TypedDict, total=False):
    """The options of `load` that do not concern the arrays it makes."""

    format: str | None
    select: _edits.Globs | None
    exclude: _edits.Globs | None
    rename: _edits.Rename | None
    dtype: Any
    transform: _edits.Transform | None
    cast: bool
    verify: bool
    check_first: bool
    memory_budget: int | None
    base: Any
    threads: int | None
    limits: Limits | None
    progress: Progress
    storage_options: Mapping[str, Any] | None


class WriteOptions(NamedTuple):
    format: str | None = None
    metadata: Mapping[str, Any] | None = None
    compression: Compression | None = None
    base: Any = None
    deltas: Deltas = "smallest"
    durable: bool = True
    threads: int | None = None
    atomic: bool = True
    checksum: bool = True
    drop_unsupported: bool = False
    default: Default | None = None
    max_shard_size: int | str | None = None
    memory_budget: int | None = None
    limits: Limits | None = None
    progress: Any = None
    storage_options: Mapping[str, Any] | None = None


class ReadOptions(NamedTuple):
    format: str | None = None
    verify: bool = True
    check_first: bool = True
    mmap: bool = False
    memory_budget: int | None = None
    base: Any = None
    threads: int | None = None
    limits: Limits | None = None
    progress: Any = None
    storage_options: Mapping[str, Any] | None = None
    cast: bool = False
    edits: _edits.Edits | None = None


_Options = TypeVar("_Options", ReadOptions, WriteOptions)


def progress_callback(progress: Progress | None) -> Callable[[int, int], object] | None:
    return progress if callable(progress) else Bar() if progress else None


def _gather(kind: type[_Options], keywords: Mapping[str, Any], others: tuple[str, ...] = ()) -> _Options:
    try:
        options = kind(**keywords)
    except TypeError:
        unknown = next(name for name in keywords if name not in kind._fields)
        names = kind._fields + others
        known = ", ".join(name for name in names if name != "edits")
        raise TypeError(f"there is no option {unknown!r}: choose from {known}") from None
    if not (options.limits is None or isinstance(options.limits, Limits)):
        raise make_error(
            "invalid_argument", f"limits must be a tensorkeg.Limits, not {type(options.limits).__name__}"
        )
    return options


def _open_base(options: ReadOptions | WriteOptions) -> Any:
    if isinstance(options.base, (int, float)):
        raise make_error(
            "invalid_argument", f"base must be a path, an open file or the earlier state, not {options.base}"
        )
    start, files = _places.chain_of(options.base)
    held = _native.Held(start, options.limits) if files and start is not None else None
    opened: Any = held
    try:
        for place in files:
            with _places.reading(place, options.storage_options) as source:
                opened = _native.open(source, ReadOptions(base=opened, limits=options.limits))
    except FileNotFoundError as error:
        raise make_error("base", f"the base is missing: {error}", error.errno or 0) from None
    if held is not None:
        return _native.Held(opened, options.limits, needs=held)
    return options.base if opened is None else opened


def write_options(keywords: Mapping[str, Any]) -> WriteOptions:
    """Opens the base and makes the progress bar."""
    options = _gather(WriteOptions, keywords)
    if options.base is None and options.metadata is None and options.progress is None:
        return options
    if options.metadata is not None and not isinstance(options.metadata, Mapping):
        raise make_error(
            "invalid_argument", f"metadata must be a dict, not {type(options.metadata).__name__}"
        )
    return options._replace(
        metadata=None if options.metadata is None else dict(options.metadata),
        base=_open_base(options),
        progress=progress_callback(options.progress),
    )


def load_options(keywords: Mapping[str, Any], framework: str | None = None) -> ReadOptions:
    """`read_options`, for the calls that can also edit what they read."""
    rest = {name: value for name, value in keywords.items() if name not in _edits.NAMES}
    if len(rest) < len(keywords):
        rest["edits"] = _edits.edits_of(keywords, framework)
    return read_options(rest, _edits.NAMES)


def read_options(keywords: Mapping[str, Any], others: tuple[str, ...] = ()) -> ReadOptions:
    """Opens the base and makes the progress bar. The caller has dealt with the options `others`."""
    options = _gather(ReadOptions, keywords, others)
    if options.base is None and options.progress is None:
        return options
    return options._replace(base=_open_base(options), progress=progress_callback(options.progress))


def device_option(device: Any, framework: Framework | None) -> Any:
    """None for the CPU."""
    if device is None or (str(device) in ("cpu", "cpu:0") and framework != "jax"):
        return None
    if framework == "numpy":
        raise make_error("invalid_argument", f"a NumPy array cannot be on the device {device}")
    return device
