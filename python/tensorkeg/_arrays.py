"""The arrays that the bindings cannot take or make directly."""

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._errors import Refusal
from ._record import Record

# None when saving. When loading into arrays, what must run afterwards to move copies into their originals.
WriteBacks = list[Callable[[], object]] | None

_SPELLING = "tensorkeg.spelling"

_BY_ROW = ("crow_indices", "col_indices", "values")
_BY_COLUMN = ("ccol_indices", "row_indices", "values")
SPARSE_PARTS = {
    "torch.sparse_coo": ("indices", "values"),
    "torch.sparse_csr": _BY_ROW,
    "torch.sparse_bsr": _BY_ROW,
    "torch.sparse_csc": _BY_COLUMN,
    "torch.sparse_bsc": _BY_COLUMN,
}


def pack(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """The low bits of one-byte elements, end to end, with the first in the lowest bits."""
    flat = values.view(np.uint8).ravel()
    packed = np.empty(-(-flat.size * bits // 8), np.uint8)
    _native.pack(bits, flat, packed)
    return packed


def unpack(packed: NDArray[np.uint8], name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    long, bits = _dtypes.PACKED[name]
    flat = np.empty(math.prod(shape), np.uint8)
    _native.unpack(bits, packed, flat)
    return flat.view(_dtypes.by_long_name(long)).reshape(shape)


def reduce_numpy(array: NDArray[Any], write_backs: WriteBacks) -> object:
    low, high = np.lib.array_utils.byte_bounds(array)
    return _native.Tensor.copy_of(_convertible(array, write_backs), low, high - low)


def _convertible(array: NDArray[Any], write_backs: WriteBacks) -> object:
    if write_backs is not None and not array.flags.writeable:
        raise Refusal("the array is read-only")
    dtype, shape, spelling = array.dtype, array.shape, ""

    if narrow := _dtypes.packed_name(dtype):
        packed = pack(array, _dtypes.PACKED[narrow][1])
        if write_backs is not None:
            write_backs.append(lambda: np.copyto(array, unpack(packed, narrow, shape)))
        return _native.Tensor.over_bytes(packed, narrow, shape, "")

    if _dtypes.plain_name(dtype):
        # Its strides are not whole elements.
        return _dense_copy(array, write_backs)

    if shape and (name := _dtypes.block_name(dtype)) and (block := _native.block_of(name)):
        shape = (*shape[:-1], shape[-1] * block[0])
    elif dtype.itemsize == 0:
        raise Refusal(f"the elements of NumPy's dtype {dtype} have no size")
    else:
        name = f"opaque{dtype.itemsize}"
        notes: dict[str, Any] = dict(dtype.metadata or {})
        if dtype.type is np.void and dtype.names is None:
            spelling = notes.get(_SPELLING, "")
        else:
            spelling = _dtypes.spell(dtype)
    is_ready = array.flags.c_contiguous and _dtypes.filled_bytes(dtype) is None
    dense = array if is_ready else _dense_copy(array, write_backs)
    return _native.Tensor.over_bytes(dense.reshape(-1).view(np.uint8), name, shape, spelling)


def _copy_values(to: NDArray[Any], source: NDArray[Any]) -> None:
    """A gap in an element holds stray bytes, or the fields that a view leaves out, and is never touched."""
    if (filled := _dtypes.filled_bytes(to.dtype)) is None:
        np.copyto(to, source)
        return
    for name in filled.names or ():
        np.copyto(to.view(filled)[name], source.view(filled)[name])


def _dense_copy(array: NDArray[Any], write_backs: WriteBacks) -> NDArray[Any]:
    copy = np.zeros(array.shape, array.dtype)
    _copy_values(copy, array)
    if write_backs is not None:
        write_backs.append(lambda: _copy_values(array, copy))
    return copy


def numpy_array_over(data: NDArray[np.uint8], tensor: _native.Tensor) -> NDArray[Any]:
    """The array for a packed, quantised or opaque tensor, whose bytes are `data`."""
    name, shape = tensor.dtype, tensor.shape
    if name in _dtypes.PACKED:
        return unpack(data, name, shape)
    elements, size = _native.block_of(name) or (1, 1)
    if elements > 1:
        return data.view(_dtypes.block_dtype(name, size)).reshape((*shape[:-1], shape[-1] // elements))
    dtype = _dtypes.parse(tensor.spelling)
    if dtype is None or dtype.itemsize != size:
        dtype = np.dtype(f"V{size}", metadata={_SPELLING: tensor.spelling})
    return data.view(dtype).reshape(shape)


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise Refusal(f'torch cannot be imported ({error}): install it, or pass framework="numpy"') from None
    return torch


def _reduce_sparse(tensor: Any, write_backs: WriteBacks) -> Record:
    if write_backs is not None:
        raise Refusal("a sparse tensor cannot be filled in place")
    layout, plain = str(tensor.layout), tensor.detach()
    is_coo = layout == "torch.sparse_coo"
    # The public methods refuse coordinates that are not coalesced.
    parts = {name: getattr(plain, f"_{name}" if is_coo else name)() for name in SPARSE_PARTS[layout]}
    parts["values"] = parts["values"].detach().requires_grad_(tensor.requires_grad)
    parts["size"] = tensor.shape
    if is_coo:
        parts["is_coalesced"] = tensor.is_coalesced()
    return Record(layout, parts)


def sparse_tensor(layout: str, parts: dict[str, Any]) -> Any:
    """Raises if the parts do not make a valid tensor, which torch's kernels would take on trust."""
    torch = sys.modules["torch"]
    dense = [parts[name] for name in SPARSE_PARTS[layout]]
    if any(type(part) is not torch.Tensor for part in dense):
        raise TypeError
    arguments = [*(part.detach() for part in dense), parts["size"]]
    options = {"check_invariants": True, "requires_grad": dense[-1].requires_grad, "device": dense[-1].device}
    if layout == "torch.sparse_coo":
        return torch.sparse_coo_tensor(*arguments, is_coalesced=parts.get("is_coalesced"), **options)
    kind = getattr(torch, layout.removeprefix("torch."))
    return torch.sparse_compressed_tensor(*arguments, layout=kind, dtype=dense[-1].dtype, **options)


def reduce_torch(torch: Any, tensor: Any, write_backs: WriteBacks) -> object:
    if str(tensor.layout) in SPARSE_PARTS:
        return _reduce_sparse(tensor, write_backs)
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise Refusal(f"a {kind} tensor is not supported: save its dense parts")
    if tensor.is_meta:
        hint = (
            ". To load a model without making it first, use tensorkeg.hf.from_pretrained, or else to_empty()"
        )
        raise Refusal(f"a tensor on the meta device has no values{'' if write_backs is None else hint}")
    if all(tensor.dtype is not known for *_, known in _dtypes.torch_rows()):
        raise Refusal(f"a tensor of dtype {tensor.dtype} is not supported")

    target = tensor.detach()
    if tensor.dtype is getattr(torch, "float4_e2m1fn_x2", None):
        if tensor.ndim == 0:
            raise Refusal(f"a tensor of dtype {tensor.dtype} needs an axis for its pairs")
        # torch cannot copy the packed type itself.
        target = target.view(torch.uint8)
    elif tensor.is_cpu and not tensor.is_conj() and not tensor.is_neg():
        raise Refusal("the tensor has no memory of its own")
    copy = torch.empty(target.shape, dtype=target.dtype, device="cpu").copy_(target)
    typed = copy.view(tensor.dtype).detach().requires_grad_(tensor.requires_grad)
    if write_backs is not None:
        write_backs.append(lambda: target.copy_(copy))
        return typed
    reach = 1 + sum((size - 1) * step for size, step in zip(target.shape, target.stride(), strict=True))
    try:
        address = target.data_ptr() if target.numel() else 0
    except RuntimeError:
        # Some devices' tensors have no address.
        address = 0
    return _native.Tensor.copy_of(typed, address, reach * target.element_size())


def tell_autograd(tensor: Any, write_backs: list[Callable[[], object]]) -> None:
    """Makes a load count as a change in place, so that a backward pass that needs the old values fails."""
    if not tensor.is_inference():
        write_backs.append(lambda: import_torch().autograd.graph.increment_version(tensor))


def torch_tensor_over(data: NDArray[np.uint8], dtype: Any, shape: tuple[int, ...]) -> Any:
    """A tensor that is no view, and whose storage is exactly `data`."""
    torch: Any = import_torch()
    flat = torch.frombuffer(data, dtype=dtype)
    return flat.set_(flat.untyped_storage(), 0, shape)


def with_requires_grad(tensor: Any, requires_grad: bool) -> Any:
    try:
        return tensor.detach().requires_grad_(requires_grad)
    except RuntimeError:
        raise Refusal(f"the file says that a tensor of dtype {tensor.dtype} requires a gradient") from None


def to_torch_device(tensor: Any, device: Any) -> Any:
    return tensor.to(device)


def import_jax() -> Any:
    try:
        import jax
    except ImportError as error:
        raise Refusal(f'jax cannot be imported ({error}): install it, or pass framework="numpy"') from None
    return jax


def reduce_jax(jax: Any, array: Any, write_backs: WriteBacks) -> object:
    if write_backs is not None:
        raise Refusal("a JAX array cannot be changed")
    if isinstance(array, jax.core.Tracer):
        raise Refusal("an array that JAX is tracing has no values")
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return Record("jax.random.key", jax.random.key_data(array), str(jax.random.key_impl(array)))
    return _native.Tensor.with_framework(np.asarray(array), "jax")


def to_jax(array: NDArray[Any], device: Any) -> Any:
    jax = import_jax()
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        device = jax.devices(platform)[int(index or 0)]
    elif isinstance(device, int):
        device = jax.devices()[device]
    try:
        # Otherwise JAX would narrow 64-bit values without a word.
        with jax.enable_x64(True):
            return jax.device_put(array, device)
    except TypeError:
        raise Refusal(f'JAX has no dtype {array.dtype}: pass framework="numpy"') from None
