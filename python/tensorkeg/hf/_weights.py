"""Lazy tensors as transformers takes them: like the slices of a safetensors file."""

import re
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .. import _dtypes, _native
from .._errors import Error
from .._file import File
from .._lazy import LazyTensor
from ..safetensors._open import PySafeSlice

_CASTABLE = ("f64", "f32", "bf16", "f16")
# Enough to keep a store's 32 requests busy.
_BATCH_BYTES = 256 << 20


class Weight(PySafeSlice):
    """transformers asks for `weight[...].to(device, dtype)`, from threads of its own.

    Reading waits for the second step, so that the cast is part of it and the stored form is never held.
    """

    def __init__(self, tensor: LazyTensor, batches: "_Batches") -> None:
        super().__init__(tensor)
        self._batches = batches
        self.shape = torch.Size(tensor.shape)
        # torch has no dtype for GGUF's blocks.
        known = (dtype for name, _, dtype in _dtypes.torch_rows() if name == tensor.dtype)
        self.dtype: torch.dtype = next(known, torch.float32)

    def get_dtype(self) -> str:
        return "F32" if self.dtype is torch.float32 else super().get_dtype()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def __getitem__(self, index: Any) -> Any:
        return self if index is Ellipsis else self._tensor[index]

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> torch.Tensor:
        name = _dtypes.name_for(dtype or self.dtype)
        if name is None or name not in _CASTABLE or not self.is_floating_point():
            name = self._tensor.dtype
        tensor = self._batches.take(self._tensor, name)
        return tensor.detach().to(device=device, dtype=dtype)


def _read(tensors: list[LazyTensor], dtype: str) -> list[torch.Tensor]:
    read = _native.read([lazy._tensor.cast(dtype) for lazy in tensors], *tensors[0]._reading)
    # Whether they are tied is for the model's config to say.
    first: dict[int, int] = {}
    return [one if first.setdefault(one.data_ptr(), i) == i else one.clone() for i, one in enumerate(read)]


class _Batches:
    """Reads ahead, since four tensors at a time keep neither a store nor a disk busy.

    It guesses that the next tensors of one dtype will be wanted, and cast alike. A wrong guess costs a read.
    """

    def __init__(self, tensors: list[LazyTensor]) -> None:
        self._unread = dict.fromkeys(tensors)
        self._places = {lazy: place for place, lazy in enumerate(tensors)}
        self._ready: list[dict[tuple[LazyTensor, str], torch.Tensor]] = []
        self._lock = threading.Lock()

    def take(self, wanted: LazyTensor, dtype: str) -> torch.Tensor:
        with self._lock:
            if wanted in self._unread:
                self._read_from(wanted, dtype)
            for batch in self._ready:
                if (tensor := batch.pop((wanted, dtype), None)) is not None:
                    return tensor
        return _read([wanted], dtype)[0]

    def _read_from(self, first: LazyTensor, dtype: str) -> None:
        batch, room = [first], _BATCH_BYTES - first._tensor.cast(dtype).nbytes
        for lazy in self._unread:
            if self._places[lazy] > self._places[first] and lazy.dtype == first.dtype:
                if (room := room - lazy._tensor.cast(dtype).nbytes) < 0:
                    break
                batch.append(lazy)
        for lazy in batch:
            del self._unread[lazy]
        # Threads ask a little out of order. What is still left of older batches has no place in the model.
        self._ready = self._ready[-1:]
        # transformers drops the tensors that it merges or moves, and their pages would count as ours.
        _native.free_kept_memory()
        try:
            self._ready.append(dict(zip(((lazy, dtype) for lazy in batch), _read(batch, dtype), strict=True)))
        except Error as error:
            # The fault may be in a guess. If it is in a tensor that is wanted, reading that finds it again.
            if error.code not in ("corrupt", "mismatch"):
                raise


def _tensors_in(tree: Any, name: str = "") -> Iterator[tuple[str, LazyTensor]]:
    if isinstance(tree, LazyTensor):
        yield name[1:], tree
    elif isinstance(tree, (dict, list, tuple)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _tensors_in(item, f"{name}.{key}")


def weights_of(file: File) -> dict[str, Weight]:
    """Under their dotted names."""
    tensors = dict(_tensors_in(file[()]))
    # transformers takes layer 2 before layer 10.
    names = sorted(tensors, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(9), name))
    batches = _Batches([tensors[name] for name in names])
    return {name: Weight(lazy, batches) for name, lazy in tensors.items()}
