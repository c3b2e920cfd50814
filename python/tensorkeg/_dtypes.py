"""The library's dtype names, and what NumPy and torch call them.

ml_dtypes takes longer to import than all the rest, so that waits until a file holds one of its types.
"""

import ast
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from . import _native
from ._errors import Refusal

# Each element takes whole bytes, and the long name is the same in NumPy, ml_dtypes and torch.
_WHOLE = {
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "f64": "float64",
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (64, 32, 16, 8)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (32, 64, 128)},
    **{
        f"f8_{kind}": f"float8_{kind}"
        for kind in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
    },
}

# Files pack these in so many bits, and NumPy gives each element a byte.
PACKED = {
    "f6_e2m3fn": ("float6_e2m3fn", 6),
    "f6_e3m2fn": ("float6_e3m2fn", 6),
    "f4_e2m1fn": ("float4_e2m1fn", 4),
    "u4": ("uint4", 4),
    "i4": ("int4", 4),
    "u2": ("uint2", 2),
    "i2": ("int2", 2),
}
# The library carries these as opaque elements, with their names.
_NUMPY_OPAQUE = ("float8_e5m3fnu", "bcomplex32", "int1", "uint1")
_TORCH_OPAQUE = ("float8_e5m3fnu", "bcomplex32", "bits8", "bits16", "bits1x8", "bits2x4", "bits4x2")

_WHOLE_NAMES = {long: name for name, long in _WHOLE.items()}
_PACKED_NAMES = {long: name for name, (long, _) in PACKED.items()}
_LONG_NAMES = {*_WHOLE_NAMES, *_PACKED_NAMES, *_NUMPY_OPAQUE}


def by_long_name(long: str) -> np.dtype[Any]:
    if hasattr(np, long):
        return np.dtype(long)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, long))


def plain_dtype(name: str) -> np.dtype[Any] | None:
    """NumPy's dtype for one of ours, if its elements are the same bytes."""
    return by_long_name(_WHOLE[name]) if name in _WHOLE else None


def plain_name(dtype: np.dtype[Any]) -> str | None:
    """The inverse of `plain_dtype`, in either byte order."""
    return _WHOLE_NAMES.get(dtype.name)


def name_for(dtype: Any) -> str | None:
    """Our name, from that, from the long one, or from a dtype of NumPy, JAX or torch."""
    word = str(dtype).removeprefix("torch.")
    if _native.block_of(word) is not None:
        return word
    if word in _WHOLE_NAMES or isinstance(dtype, str):
        return _WHOLE_NAMES.get(word)
    try:
        return plain_name(np.dtype(dtype))
    except TypeError:
        return None


def packed_name(dtype: np.dtype[Any]) -> str | None:
    return _PACKED_NAMES.get(dtype.name)


@functools.cache
def torch_rows() -> list[tuple[str, str, Any]]:
    """Our name, the spelling that an opaque type needs, and torch's dtype."""
    import torch

    names = {**_WHOLE, "f4_e2m1fn": "float4_e2m1fn_x2"}
    rows = [(name, "", getattr(torch, long)) for name, long in names.items() if hasattr(torch, long)]
    opaque = [getattr(torch, long) for long in _TORCH_OPAQUE if hasattr(torch, long)]
    return rows + [(f"opaque{dtype.itemsize}", str(dtype), dtype) for dtype in opaque]


def block_dtype(name: str, size: int) -> np.dtype[Any]:
    """One quantised block: a structure with a single field of bytes, named after the type."""
    return np.dtype([(name, np.uint8, (size,))])


def block_name(dtype: np.dtype[Any]) -> str | None:
    """The inverse of `block_dtype`, or None."""
    if dtype.names is None or len(dtype.names) != 1:
        return None
    name = dtype.names[0]
    block = _native.block_of(name)
    is_quantised = block is not None and block[0] > 1 and name not in PACKED
    return name if block and is_quantised and dtype == block_dtype(name, block[1]) else None


def _spans(dtype: np.dtype[Any], start: int) -> Iterator[tuple[int, int]]:
    """Where the bytes that hold an element's values start and end."""
    if dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            yield from _spans(field, start + offset)
    elif dtype.subdtype is not None and filled_bytes(dtype.base) is not None:
        for offset in range(start, start + dtype.itemsize, dtype.base.itemsize):
            yield from _spans(dtype.base, offset)
    elif dtype.type in (np.longdouble, np.clongdouble) and np.finfo(np.longdouble).nmant == 63:
        # x86 keeps 80 bits in 16 bytes.
        skipped = 0 if dtype.isnative else 6
        yield from ((at + skipped, at + skipped + 10) for at in range(start, start + dtype.itemsize, 16))
    elif dtype.itemsize:
        yield start, start + dtype.itemsize


def filled_bytes(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """A structure of the same size, with a field for each run of bytes between gaps. None with no gap."""
    runs: list[list[int]] = []
    for start, end in sorted(_spans(dtype, 0)):
        if runs and start <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([start, end])
    if sum(end - start for start, end in runs) == dtype.itemsize:
        return None
    layout: Any = {
        "names": [f"f{start}" for start, _ in runs],
        "formats": [f"V{end - start}" for start, end in runs],
        "offsets": [start for start, _ in runs],
        "itemsize": dtype.itemsize,
    }
    return np.dtype(layout)


def spell(dtype: np.dtype[Any]) -> str:
    """Text that `parse` turns into `dtype` again: the description in a .npy header, or an ml_dtypes name."""
    if dtype.isbuiltin == 2 and dtype.name in _LONG_NAMES:
        return dtype.name
    if dtype.hasobject:
        raise Refusal(f"NumPy's dtype {dtype} holds Python objects")
    if dtype.subdtype is None and dtype.isbuiltin != 2:
        descr = dtype_to_descr(np.dtype(dtype.str) if dtype.names is None else dtype)
        text = descr if isinstance(descr, str) else repr(descr)
        if (parsed := parse(text)) is not None and parsed == dtype:
            return text
    raise Refusal(f"NumPy's dtype {dtype} has no portable description")


def parse(text: str) -> np.dtype[Any] | None:
    """The dtype that a file's text describes, or None. It never holds Python objects."""
    if text in _LONG_NAMES:
        return by_long_name(text)
    try:
        dtype = descr_to_dtype(ast.literal_eval(text)) if text.startswith("[") else np.dtype(text)
    except (TypeError, ValueError, SyntaxError, LookupError, RecursionError, MemoryError, OverflowError):
        return None
    return None if dtype.hasobject or dtype.subdtype else dtype
