"""The interface of `safetensors.numpy`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _calls
from .._places import Path
from ._open import checked_metadata, checked_tensors, safe_open, untied, wants_mapping

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]

# The stock library takes a scalar as an array with no dimensions.
_KINDS = (np.ndarray, np.generic)


def save(tensor_dict: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None) -> bytes:
    """Returns the bytes of a safetensors file."""
    return _calls.dumps(
        checked_tensors(tensor_dict, _KINDS, np.asarray),
        format="safetensors",
        metadata=checked_metadata(metadata),
    )


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]],
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    *,
    durable: bool = True,
) -> None:
    """Writes a safetensors file atomically. Unlike the stock library it syncs, unless `durable` is off."""
    arrays = checked_tensors(tensor_dict, _KINDS, np.asarray)
    _calls.save(arrays, filename, format="safetensors", metadata=checked_metadata(metadata), durable=durable)


def load(data: bytes) -> dict[str, NDArray[Any]]:
    """Reads and checks the bytes of a safetensors file."""
    return untied(_calls.loads(data, framework="numpy"), np.copy)


def load_file(filename: Path, *, backend: str = "mmap") -> dict[str, NDArray[Any]]:
    """Reads and checks a file. With either backend, each array gets memory of its own."""
    wants_mapping(backend)
    return untied(_calls.load(filename, framework="numpy"), np.copy)
