"""`safe_open`, and the checks that the stock library makes of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._errors import make_error
from .._file import open
from .._lazy import LazyTensor
from .._options import Framework
from .._places import Path

if TYPE_CHECKING:
    from typing_extensions import Self

_FRAMEWORKS: dict[str, Framework] = {
    "pt": "torch",
    "torch": "torch",
    "pytorch": "torch",
    "np": "numpy",
    "numpy": "numpy",
    "flax": "jax",
    "jax": "jax",
}
# The stock names that are not ours in capitals.
_DTYPE_NAMES = {
    "f4_e2m1fn": "F4",
    "f6_e2m3fn": "F6_E2M3",
    "f6_e3m2fn": "F6_E3M2",
    "f8_e4m3fn": "F8_E4M3",
    "f8_e8m0fnu": "F8_E8M0",
}


def wants_mapping(backend: str) -> bool:
    if backend not in ("mmap", "pread"):
        raise make_error("invalid_argument", f'backend must be "mmap" or "pread", not {backend!r}')
    return backend == "mmap"


def _plain(text: Any) -> Any:
    """The stock library takes any subclass of str, such as NumPy's or an enum, for the text in it."""
    return str.__str__(text) if isinstance(text, str) else text


def checked_tensors(
    tensors: Mapping[str, Any], kinds: tuple[type, ...], plain: Callable[[Any], Any]
) -> dict[str, Any]:
    """`plain` gives the values of a tensor of those kinds, without its subclass."""
    if not isinstance(tensors, Mapping):
        raise make_error("invalid_argument", f"expected a dict of tensors, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise make_error("unsupported", f"a tensor's name must be a str, not {name!r}")
        if not isinstance(tensor, kinds):
            raise make_error(
                "invalid_argument", f"expected a {kinds[0].__name__} at {name!r}, not {type(tensor).__name__}"
            )
    return _with_plain_keys({name: plain(tensor) for name, tensor in tensors.items()})


def checked_metadata(metadata: Mapping[str, str] | None) -> dict[str, str] | None:
    if metadata is None:
        return None
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise make_error("unsupported", f"metadata must map str to str, not {key!r} to {text!r}")
    return _with_plain_keys({key: _plain(text) for key, text in metadata.items()})


def _with_plain_keys(entries: dict[str, Any]) -> dict[str, Any]:
    found = {_plain(key): value for key, value in entries.items()}
    if len(found) < len(entries):
        raise make_error("invalid_argument", "two keys have the same text")
    return found


def untied(arrays: dict[str, Any], copy: Callable[[Any], Any]) -> dict[str, Any]:
    """From the stock library, each name has an array that can be changed by itself."""
    seen = set()
    for name, array in arrays.items():
        if id(array) in seen:
            arrays[name] = copy(array)
        seen.add(id(array))
    return arrays


class PySafeSlice:
    """A tensor whose parts are read by indexing it."""

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor = tensor

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        """The name in the file's header, such as "F32"."""
        return _DTYPE_NAMES.get(self._tensor.dtype, self._tensor.dtype.upper())

    def __getitem__(self, index: Any) -> Any:
        return self._tensor[index]


class safe_open:
    """Opens a file, whose tensors are read and checked when they are asked for.

    Args:
        filename: A path or a URL.
        framework: "pt", "np" or "flax".
        device: Where to put torch and JAX arrays.
        backend: "mmap" or "pread". Either way each tensor gets memory of its own.
    """

    def __init__(self, filename: Path, framework: str, device: Any = "cpu", *, backend: str = "mmap") -> None:
        wants_mapping(backend)
        if framework not in _FRAMEWORKS:
            raise make_error("invalid_argument", f'framework must be "pt", "np" or "flax", not {framework!r}')
        self._file = open(filename, framework=_FRAMEWORKS[framework], device=device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self.offset_keys())

    def offset_keys(self) -> list[str]:
        """The tensors' names, in the order of the file's header."""
        return [str(key) for key in self._file]

    def metadata(self) -> dict[str, str] | None:
        return self._file.metadata or None

    def get_tensor(self, name: str) -> Any:
        return self._file.read(_plain(name))

    def get_tensors(self) -> dict[str, Any]:
        return untied(
            dict(self._file.read()), lambda array: array.clone() if hasattr(array, "clone") else array.copy()
        )

    def get_slice(self, name: str) -> PySafeSlice:
        return PySafeSlice(self._file[_plain(name)])
