"""The library's dtype names, and what NumPy and torch call them."""

import ast
from typing import Any

import ml_dtypes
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

# Files pack these, and NumPy gives each element a byte.
PACKED: dict[str, tuple[np.dtype[Any], int]] = {
    "f6_e2m3fn": (np.dtype(ml_dtypes.float6_e2m3fn), 6),
    "f6_e3m2fn": (np.dtype(ml_dtypes.float6_e3m2fn), 6),
    "f4_e2m1fn": (np.dtype(ml_dtypes.float4_e2m1fn), 4),
    "u4": (np.dtype(ml_dtypes.uint4), 4),
    "i4": (np.dtype(ml_dtypes.int4), 4),
    "u2": (np.dtype(ml_dtypes.uint2), 2),
    "i2": (np.dtype(ml_dtypes.int2), 2),
}
PACKED_NAMES = {dtype: name for name, (dtype, _) in PACKED.items()}

NUMPY_PAIRS: list[tuple[str, np.dtype[Any]]] = [
    *((name, np.dtype(getattr(ml_dtypes, long, long))) for name, long in _WHOLE.items()),
    # The same bits as int64 and uint64, under other classes.
    ("i64", np.dtype(np.longlong)),
    ("u64", np.dtype(np.ulonglong)),
]


def torch_pairs() -> list[tuple[str, Any]]:
    import torch

    names = {**_WHOLE, "f4_e2m1fn": "float4_e2m1fn_x2"}
    return [(name, getattr(torch, long)) for name, long in names.items() if hasattr(torch, long)]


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


def spell(dtype: np.dtype[Any]) -> str:
    """Text that `parse` turns into `dtype` again: the description in a .npy header, or an ml_dtypes name."""
    if getattr(ml_dtypes, dtype.name, None) is dtype.type:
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
    try:
        dtype = descr_to_dtype(ast.literal_eval(text) if text.startswith("[") else text)
    except (TypeError, ValueError, SyntaxError, LookupError, RecursionError, MemoryError, OverflowError):
        return None
    return None if dtype.hasobject or dtype.subdtype else dtype
