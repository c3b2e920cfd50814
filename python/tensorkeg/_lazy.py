"""Tensors that are still in their file."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _native
from ._errors import Error, make_error
from ._options import Framework, ReadOptions
from ._record import Record


class Reading(NamedTuple):
    """How the tensors of one open file are read, in the order in which the bindings take it."""

    options: ReadOptions
    framework: Framework | None
    device: Any
    file: str

    def with_base(self, lazy: Any) -> Any:
        """Something of the file, with the torch tensors that it reads from, if any."""
        base = self.options.base
        return lazy if base is None else _native.Held(lazy, needs=base)


class LazyTensor:
    """A tensor in an open file. Indexing reads and checks only the part that is asked for.

    `t[...]` reads all of it, and `t[10:20, ::2]` or `t[3]` a part. It stays usable after its file is closed,
    and saving it streams it from that file. It can be pickled if its `File` can.
    """

    __slots__ = ("_reading", "_recipe", "_record", "_tensor")

    def __init__(
        self, reading: Reading, tensor: _native.Tensor, recipe: tuple[Any, ...] | None = None
    ) -> None:
        self._reading = reading
        self._tensor = tensor
        self._recipe = recipe
        # Its class and attributes in torch, which are saved with it.
        self._record: Record | None = None

    def __copy__(self) -> "LazyTensor":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe is None:
            raise make_error("unsupported", "only a LazyTensor from a File can be pickled")
        return self._recipe

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements, also for the packed and quantised types."""
        return self._tensor.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """A name such as "f32", "bf16", "f8_e4m3fn" or "q4_k"."""
        return self._tensor.dtype

    @property
    def nbytes(self) -> int:
        return self._tensor.nbytes

    @property
    def stored_bytes(self) -> int:
        """What it takes in the file, after any compression."""
        return self._tensor.stored_bytes

    @property
    def metadata(self) -> dict[str, str]:
        """The text that some formats keep with each tensor."""
        return self._tensor.metadata

    @property
    def saved_on(self) -> str:
        """Where it was when it was saved, such as "cuda:0". It is "cpu" if the format does not say."""
        return self._tensor.saved_on

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<LazyTensor {self.dtype} {list(self.shape)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = _native.read(self._tensor, *self._reading._replace(framework="numpy", device=None))
        return np.asarray(array, dtype)

    def __getitem__(self, index: Any) -> Any:
        if index is Ellipsis:
            return _native.read(self._tensor, *self._reading)
        parts = index if isinstance(index, tuple) else (index,)
        if not all(map(_is_basic, parts)):
            return self[...][index]
        try:
            view = self._tensor.subscript(parts)
        except Error:
            # The slice splits packed bytes, which only an array with a byte for each element can do.
            if self.dtype not in _dtypes.PACKED or (whole := self[...]).shape != self.shape:
                raise
            return whole[parts if any(part is Ellipsis for part in parts) else (*parts, ...)].copy()
        return _native.read(view, *self._reading)


def _is_basic(part: Any) -> bool:
    if part is None or part is Ellipsis:
        return True
    return isinstance(part, (slice, int, np.integer)) and not isinstance(part, bool)
