"""The interface of `safetensors.torch`."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import torch

from .. import _calls
from .._places import Path
from ._open import checked_metadata, checked_tensors, safe_open, untied, wants_mapping

__all__ = [
    "load",
    "load_file",
    "load_model",
    "safe_open",
    "save",
    "save_file",
    "save_model",
    "storage_ptr",
    "storage_size",
]


def _without_subclass(tensor: torch.Tensor) -> torch.Tensor:
    # One that dispatches its own operations, such as a DTensor, need not hold its values in its storage.
    if type(tensor) is torch.Tensor or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return tensor
    return tensor.as_subclass(torch.Tensor)


def save(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """Returns the bytes of a safetensors file."""
    checked = checked_tensors(tensors, (torch.Tensor,), _without_subclass)
    return _calls.dumps(checked, format="safetensors", metadata=checked_metadata(metadata))


def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    *,
    durable: bool = True,
) -> None:
    """Writes a safetensors file atomically. Unlike the stock library it syncs, unless `durable` is off.

    Tensors need not be contiguous. Those that share memory are each written in full: see `save_model`.
    """
    checked = checked_tensors(tensors, (torch.Tensor,), _without_subclass)
    _calls.save(checked, filename, format="safetensors", metadata=checked_metadata(metadata), durable=durable)


def load(data: bytes) -> dict[str, torch.Tensor]:
    """Reads and checks the bytes of a safetensors file."""
    return untied(_calls.loads(data, framework="torch"), torch.clone)


def load_file(filename: Path, device: Any = "cpu", *, backend: str = "pread") -> dict[str, torch.Tensor]:
    """Reads and checks a file. The backend "mmap" maps it, so it must not change in place meanwhile."""
    loaded = _calls.load(filename, framework="torch", device=device, mmap=wants_mapping(backend))
    return untied(loaded, torch.clone)


def storage_ptr(tensor: torch.Tensor) -> int:
    """The address of the tensor's storage."""
    return tensor.untyped_storage().data_ptr()


def storage_size(tensor: torch.Tensor) -> int:
    """The size of the tensor's storage, in bytes."""
    return tensor.untyped_storage().nbytes()


def _extent(tensor: torch.Tensor) -> range:
    """The addresses from the tensor's first byte to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def _overlapping(state: Mapping[str, torch.Tensor]) -> Iterator[list[str]]:
    """The groups of names whose extents overlap."""
    placed = sorted(
        (str(tensor.device), (extent := _extent(tensor)).start, extent.stop, name)
        for name, tensor in state.items()
        if tensor.numel() and not tensor.is_meta
    )
    group: list[str] = []
    reach = ("", 0)
    for device, start, stop, name in placed:
        if (device, start) >= reach:
            yield group
            group = []
        group.append(name)
        reach = max(reach, (device, stop))
    yield group


def _duplicates(state: Mapping[str, torch.Tensor], preferred: Container[str] = ()) -> dict[str, str]:
    """For each name that need not be stored, the name of the tensor that holds all its values."""
    duplicates = {}
    for group in _overlapping(state):
        if len(group) < 2:
            continue
        extents = {name: _extent(state[name]) for name in group}
        whole = range(min(e.start for e in extents.values()), max(e.stop for e in extents.values()))
        covering = [name for name in group if extents[name] == whole and state[name].nbytes == len(whole)]
        if covering:
            kept = min(covering, key=lambda name: (name not in preferred, name))
            duplicates.update({name: kept for name in sorted(group) if name != kept})
    return duplicates


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    force_contiguous: bool = True,
    *,
    durable: bool = True,
) -> None:
    """Saves a model's state, with one name for each set of tied tensors.

    The metadata maps each name that is left out to the one that is kept. `force_contiguous` makes no
    difference, since any strides can be saved.
    """
    state = model.state_dict()
    duplicates = _duplicates(state)
    kept = {name: tensor for name, tensor in state.items() if name not in duplicates}
    save_file(kept, filename, {**duplicates, **(metadata or {})} or None, durable=durable)


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "pread",
) -> tuple[set[str], list[str]]:
    """Loads what `save_model` saved.

    Returns:
        The names that the file lacks, and those that the model does not expect.

    Raises:
        RuntimeError: `strict` is set, and there are such names.
    """
    stored = load_file(filename, device, backend=backend)
    duplicates = _duplicates(model.state_dict(), preferred=stored)
    result = model.load_state_dict(stored, strict=False)
    missing = set(result.missing_keys) - duplicates.keys()
    # Two values for one tensor cannot both be loaded.
    unexpected = [*result.unexpected_keys, *(name for name in duplicates if name in stored)]
    if strict and (missing or unexpected):
        lines = [f"Error(s) in loading state_dict for {type(model).__name__}:"]
        for what, names in (("Missing", missing), ("Unexpected", unexpected)):
            if names:
                lines.append(
                    f"    {what} key(s) in state_dict: " + ", ".join(f'"{n}"' for n in sorted(names))
                )
        raise RuntimeError("\n".join(lines))
    return missing, unexpected
