"""Lazy tensors as transformers takes them: like the slices of a safetensors file."""

from collections.abc import Iterator
from typing import Any

import torch

from .. import _dtypes
from .._lazy import LazyTensor
from ..safetensors._open import PySafeSlice

_CASTABLE = ("f64", "f32", "bf16", "f16")


class Weight:
    """transformers asks for `weight[...].to(device, dtype)`, from threads of its own.

    Reading waits for the second step, so that the cast is part of it and the stored form is never held.
    """

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor = tensor
        self.shape = torch.Size(tensor.shape)
        # torch has no dtype for GGUF's blocks.
        known = (dtype for name, _, dtype in _dtypes.torch_rows() if name == tensor.dtype)
        self.dtype: torch.dtype = next(known, torch.float32)

    def get_shape(self) -> list[int]:
        return list(self.shape)

    def get_dtype(self) -> str:
        return "F32" if self.dtype is torch.float32 else PySafeSlice(self._tensor).get_dtype()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def __getitem__(self, index: Any) -> Any:
        return self if index is Ellipsis else self._tensor[index]

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> torch.Tensor:
        lazy = self._tensor
        name = _dtypes.name_for(dtype or self.dtype)
        if name in _CASTABLE and self.is_floating_point():
            lazy = LazyTensor(lazy._reading, lazy._tensor.cast(name))
        tensor: torch.Tensor = lazy[...]
        return tensor.detach().to(device=device, dtype=dtype)


def weights_in(tree: Any, name: str = "") -> Iterator[tuple[str, Weight]]:
    """Under their dotted names."""
    if isinstance(tree, LazyTensor):
        yield name[1:], Weight(tree)
    elif isinstance(tree, (dict, list, tuple)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from weights_in(item, f"{name}.{key}")
