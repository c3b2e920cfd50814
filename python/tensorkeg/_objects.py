"""Python's other objects as records, and back. Loading builds only the classes that are named here."""

import argparse
import collections
import functools
import pathlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _arrays, _dtypes
from ._arrays import WriteBacks
from ._errors import Refusal
from ._file import File
from ._lazy import LazyTensor
from ._options import Default
from ._record import Record
from ._restore import Restoring

_MOST_DEFAULTS = 32
_PLAIN = (type(None), bool, int, float, str, bytes, list, tuple, dict)

_FACTORIES: dict[str | None, Callable[[], Any] | None] = {
    None: None,
    **{kind.__name__: kind for kind in (bool, int, float, str, bytes, list, tuple, dict, set, frozenset)},
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "collections.deque": collections.deque,
}


def _reduce_defaultdict(mapping: collections.defaultdict[Any, Any]) -> Record:
    for name, factory in _FACTORIES.items():
        if mapping.default_factory is factory:
            return Record("collections.defaultdict", dict(mapping), name)
    raise Refusal(f"the defaultdict's factory {mapping.default_factory!r} is code: convert it to a dict")


def _reduce_set(items: set[Any] | frozenset[Any]) -> Record:
    # A set's own order differs between processes, and the file must not.
    return Record(type(items).__name__, sorted(items, key=_order))


def _order(item: object) -> str:
    if isinstance(item, frozenset):
        return repr(sorted(map(_order, item)))
    if isinstance(item, tuple):
        return repr(tuple(map(_order, item)))
    return hex(item) if type(item) is int else repr(item)


def _reduce_lazy(lazy: LazyTensor) -> object:
    tensor = lazy._reading.with_base(lazy._tensor)
    return tensor if lazy._record is None else Record(lazy._record.type, tensor, lazy._record.extra)


_REDUCERS: dict[type, Callable[[Any], object]] = {
    collections.OrderedDict: lambda x: Record("collections.OrderedDict", dict(x), vars(x) or None),
    collections.Counter: lambda x: Record("collections.Counter", dict(x)),
    collections.defaultdict: _reduce_defaultdict,
    collections.deque: lambda x: Record("collections.deque", list(x), x.maxlen),
    set: _reduce_set,
    frozenset: _reduce_set,
    complex: lambda x: Record("complex", (x.real, x.imag)),
    bytearray: lambda x: Record("bytearray", bytes(x)),
    argparse.Namespace: lambda x: Record("argparse.Namespace", vars(x)),
    pathlib.PosixPath: lambda x: Record("pathlib.PosixPath", (str(x),)),
    np.memmap: np.asarray,
    File: lambda x: x._reading.with_base(x._open_archive()),
    LazyTensor: _reduce_lazy,
}


def attributes_of(tensor: Any) -> dict[str, Any] | None:
    """The plain data that is set on a tensor. Frameworks hang hooks, process groups and tensors there too."""
    found = {
        name: value
        for name, value in vars(tensor).items()
        if type(name) is str and not hasattr(type(tensor), name) and _is_plain((name, value), ())
    }
    return found or None


def _is_plain(value: Any, enclosing: tuple[int, ...]) -> bool:
    """Whether each format that holds attributes can hold this."""
    kind, torch = type(value), sys.modules["torch"]
    if kind in (list, tuple, set, dict):
        inside = (*enclosing, id(value))
        items = value.items() if kind is dict else value
        return (
            id(value) not in enclosing and len(inside) < 32 and all(_is_plain(item, inside) for item in items)
        )
    if kind is str:
        return value == value.encode(errors="ignore").decode()
    if kind is int:
        return bool(value.bit_length() < 2040)
    return kind in (_NONE, bool, float, bytes, torch.Size, torch.dtype, torch.device)


def reduce(obj: Any, write_backs: WriteBacks, restoring: Restoring | None, default: Default | None) -> object:
    """Something that the bindings can convert in the place of `obj`. Raises Refusal."""
    for _ in range(_MOST_DEFAULTS):
        try:
            return _reduce_known(obj, write_backs, restoring)
        except Refusal:
            if default is None or (replacement := _ask(default, obj)) is obj:
                raise
        if type(obj := replacement) in (*_PLAIN, Record, np.ndarray) or _is_torch_tensor(obj):
            return obj
    raise Refusal(f"the function `default` has given no supported object in {_MOST_DEFAULTS} calls")


def _ask(default: Default, obj: Any) -> Any:
    """As for `json.dump`, a TypeError is its way to decline. A Refusal gets the value's path."""
    try:
        return default(obj)
    except TypeError as error:
        raise Refusal(
            f"the type {type(obj).__qualname__} is not supported, and `default` says: {error}"
        ) from error


def _reduce_known(obj: Any, write_backs: WriteBacks, restoring: Restoring | None) -> object:
    if restoring is not None and (reduced := restoring.reduce(obj)) is not NotImplemented:
        return reduced
    kind = type(obj)
    if reducer := _REDUCERS.get(kind):
        return reducer(obj)
    if kind is np.ndarray:
        return _arrays.reduce_numpy(obj, write_backs)
    if isinstance(obj, np.generic):
        # A scalar cannot be filled, so it is left alone like any other number.
        return Record("numpy.scalar", np.asarray(obj)) if write_backs is None else None
    if isinstance(obj, np.dtype):
        return Record("numpy.dtype", _dtypes.spell(obj))

    if torch := sys.modules.get("torch"):
        if kind is torch.Tensor:
            reduced = _arrays.reduce_torch(torch, obj, write_backs)
            attributes = attributes_of(obj)
            return (
                Record("torch.Tensor", reduced, attributes)
                if attributes and obj.layout == torch.strided
                else reduced
            )
        if kind is torch.nn.Parameter:
            return Record(
                "torch.nn.Parameter",
                obj.detach().requires_grad_(obj.requires_grad),
                attributes_of(obj) if obj.layout == torch.strided else None,
            )
        if kind is torch.Size:
            return Record("torch.Size", tuple(obj))
        if kind is torch.dtype:
            return Record("torch.dtype", str(obj).removeprefix("torch."))
        if kind is torch.device:
            return Record("torch.device", str(obj))
    if (jax := sys.modules.get("jax")) and isinstance(obj, jax.Array):
        return _arrays.reduce_jax(jax, obj, write_backs)

    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    raise Refusal(f"the type {name} is not supported: {_advice(kind)}")


def _advice(kind: type) -> str:
    if hasattr(kind, "state_dict"):
        return "pass its state_dict()"
    if issubclass(kind, Mapping):
        return "convert it to a dict"
    for base in (str, int, float, tuple, list):
        if issubclass(kind, base):
            return f"convert it to a plain {base.__name__}"
    return "convert it to plain data, as with the option `default`, or wrap its state in a tensorkeg.Record"


def _with_attributes(obj: Any, attributes: dict[str, Any] | None) -> Any:
    # A file must not be able to hide the object's methods.
    if any(hasattr(type(obj), name) for name in attributes or ()):
        raise ValueError
    vars(obj).update(attributes or ())
    return obj


def _torch_dtype(name: str, _: None) -> Any:
    torch = _arrays.import_torch()
    # Not getattr, which can import a submodule.
    if not isinstance(dtype := vars(torch)[name], torch.dtype):
        raise ValueError
    return dtype


def _numpy_dtype(text: str, _: None) -> Any:
    if (dtype := _dtypes.parse(text)) is None:
        raise ValueError
    return dtype


def _sparse(layout: str, parts: dict[str, Any], _: None) -> Any:
    return _arrays.sparse_tensor(layout, parts)


def _is_torch_tensor(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "Tensor", None)


def _parameter(value: Any, attributes: dict[str, Any] | None) -> Any:
    return _with_attributes(sys.modules["torch"].nn.Parameter(value, value.requires_grad), attributes)


def _tensor(value: Any, attributes: dict[str, Any] | None) -> Any:
    # Another tensor on the same memory, so that its attributes are its own.
    return _with_attributes(_arrays.with_requires_grad(value, value.requires_grad), attributes)


def _jax_key(data: Any, impl: str) -> Any:
    jax = sys.modules["jax"]
    if not isinstance(data, jax.Array):
        raise ValueError
    return jax.random.wrap_key_data(data, impl=impl)


_NONE = type(None)

# For each type: what its value and its extra must be, and how to build it from them.
_BUILDERS: dict[str, tuple[type, type | tuple[type, ...], Callable[[Any, Any], object]]] = {
    "collections.OrderedDict": (
        dict,
        (dict, _NONE),
        lambda items, extra: _with_attributes(collections.OrderedDict(items), extra),
    ),
    "collections.Counter": (dict, _NONE, lambda items, _: collections.Counter(items)),
    "collections.defaultdict": (
        dict,
        (str, _NONE),
        lambda items, factory: collections.defaultdict(_FACTORIES[factory], items),
    ),
    "collections.deque": (list, (int, _NONE), collections.deque),
    "dict": (list, _NONE, lambda pairs, _: dict(pairs)),
    "set": (list, _NONE, lambda items, _: set(items)),
    "frozenset": (list, _NONE, lambda items, _: frozenset(items)),
    "complex": (tuple, _NONE, lambda parts, _: complex(*parts)),
    "bytearray": (bytes, _NONE, lambda data, _: bytearray(data)),
    "argparse.Namespace": (dict, _NONE, lambda items, _: _with_attributes(argparse.Namespace(), items)),
    "pathlib.PosixPath": (tuple, _NONE, lambda parts, _: pathlib.Path(*parts)),
    "numpy.dtype": (str, _NONE, _numpy_dtype),
    "torch.Size": (tuple, _NONE, lambda sizes, _: _arrays.import_torch().Size(sizes)),
    "torch.dtype": (str, _NONE, _torch_dtype),
    "torch.device": (str, _NONE, lambda name, _: _arrays.import_torch().device(name)),
    **{layout: (dict, _NONE, functools.partial(_sparse, layout)) for layout in _arrays.SPARSE_PARTS},
    "torch.nn.Parameter": (object, (dict, _NONE), _parameter),
    "torch.Tensor": (object, (dict, _NONE), _tensor),
    "jax.random.key": (object, str, _jax_key),
}


def rebuild(name: str, value: Any, extra: Any, framework: str | None) -> object:
    """The object for a record. One of an unknown type, or with contents unlike its type's, stays a Record."""
    if name in ("torch.nn.Parameter", "torch.Tensor") and not _is_torch_tensor(value):
        # A lazy tensor, or another framework's array.
        if isinstance(value, LazyTensor) and extra is not None:
            value._record = Record(name, None, extra)
        return value
    value_type, extra_type, build = _BUILDERS.get(name, (object, object, None))
    avoids_torch = framework in ("numpy", "jax") and name.startswith("torch.")
    if build and not avoids_torch and isinstance(value, value_type) and isinstance(extra, extra_type):
        try:
            return build(value, extra)
        except (TypeError, ValueError, LookupError, OverflowError, RuntimeError) as error:
            # These say nothing about the record.
            if type(error).__name__ in ("OutOfMemoryError", "AcceleratorError"):
                raise
    return Record(name, value, extra)
