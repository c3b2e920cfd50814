"""Keeping a server's weights at the newest step of a series."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _native, _places
from ._errors import make_error
from ._options import Framework, Limits, read_options
from ._restore import leaves_of, with_state_dicts

Box = slice | tuple[slice, ...] | None
Slices = Mapping[str, Box] | Callable[[str, tuple[int, ...]], Box]

_FOREVER = 10**9


def _ends(slices: Slices, name: str, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    box = slices(name, shape) if callable(slices) else slices.get(name)
    parts: list[Any] = [] if box is None else list(box) if isinstance(box, tuple) else [box]
    if Ellipsis in parts:
        at = parts.index(Ellipsis)
        parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + 1)
    if len(parts) > len(shape) or not all(
        isinstance(part, slice) and part.step in (None, 1) for part in parts
    ):
        message = f"expected at most {len(shape)} slices with no step, not {box!r}"
        raise make_error("invalid_argument", f"tensor {name!r}: {message}")
    return [part.indices(size)[:2] for part, size in zip(parts, shape, strict=False)]


def _memory_of(state: Any) -> list[object]:
    """It differs once an array has been replaced or moved, as `module.to` does."""
    return [
        (leaf.data_ptr(), leaf.shape, leaf.stride(), leaf.dtype)
        if hasattr(leaf, "data_ptr")
        else leaf.__array_interface__
        for leaf in leaves_of(state)
        if hasattr(leaf, "data_ptr") or isinstance(leaf, np.ndarray)
    ]


class _Changes(Sequence[tuple[str, Any, Any]]):
    """Each is made when it is asked for, since the indices of a whole model take several times its size."""

    def __init__(self, native: _native.Changes, framework: Framework | None) -> None:
        self._native, self._framework = native, framework

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return (
            self._native.at(chosen, self._framework) if isinstance(chosen, int) else [self[i] for i in chosen]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and list(other) == list(self)


class Follower:
    """Follows the tensors of a series that `Checkpoints` writes, each known by its keys joined with ".".

    >>> follower = tensorkeg.Follower("s3://bucket/run", into=model.state_dict())
    >>> if follower.prepare(timeout=30) is not None:    # while the model serves
    ...     follower.commit()                           # while it pauses

    Args:
        into: NumPy or torch arrays, or a module, to keep up to date where they lie. Without it, only
            `changes` tells of a step.
        branch: The part of each step to follow, such as "model". Other names count from there.
        names: Hold only these tensors or branches. By default each tensor needs a place in `into`.
        slices: The part of a tensor to hold, such as `np.s_[:, 512:1024]`, by name or from a function of its
            name and shape. The series must be saved with `deltas="overwrite"`.
        framework: The kind of array that `changes` gives. By default, the kind that was saved.
    """

    def __init__(
        self,
        folder: _places.Path,
        into: Any = None,
        *,
        branch: str = "",
        names: Iterable[str] | None = None,
        slices: Slices | None = None,
        framework: Framework | None = None,
        threads: int | None = None,
        limits: Limits | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        chosen = [names] if isinstance(names, str) else list(names or ())
        if (names is not None and not chosen) or not all(isinstance(name, str) for name in (branch, *chosen)):
            raise make_error("invalid_argument", "branch is a str, and names are one or more")
        self._framework = framework
        self._lock = threading.Lock()
        self._into, self._name = into, _places.name_of(folder)
        unseen = self._unseen = set(slices) if isinstance(slices, Mapping) else set()

        def choose(name: str, shape: tuple[int, ...]) -> list[tuple[int, int]]:
            unseen.discard(name)
            return _ends(slices or {}, name, shape)

        series, options = (
            _places.folder_at(folder, storage_options),
            read_options({"threads": threads, "limits": limits}),
        )
        self._make: Callable[[Any], _native.Follower] = lambda state: _native.Follower(
            series, state, branch, chosen, None if slices is None else choose, options
        )
        self._bind(with_state_dicts(into))
        self._step: int | None = None

    def _bind(self, state: Any) -> None:
        self._native, self._memory, self._is_prepared = self._make(state), _memory_of(state), False

    @property
    def step(self) -> int | None:
        """The step that was committed last."""
        return self._step

    def prepare(self, timeout: float | None = 0) -> int | None:
        """Fetches and checks the newest step, and returns its number. It only reads the arrays.

        It waits up to `timeout` seconds, or with None for ever, for a step that it does not hold, and then
        returns None. After the trainer has rewound, the newest step may be an earlier one.
        """
        milliseconds = round(1000 * (_FOREVER if timeout is None else min(timeout, _FOREVER)))
        with self._lock:
            if _memory_of(state := with_state_dicts(self._into)) != self._memory:
                self._bind(state)
            step = self._native.prepare(milliseconds)
            if step is not None and self._unseen:
                raise make_error(
                    "not_found", f"{self._name}: slices names {sorted(self._unseen)}, which are not followed"
                )
            self._is_prepared = step is not None
            return step

    def commit(self) -> None:
        """Puts all of the prepared step, if there is one, into the arrays. It does no I/O.

        Raises:
            Error: Since `prepare`, an array has been moved or written to. Nothing has changed.
        """
        # Another thread may be waiting in `prepare`.
        if not self._is_prepared:
            return
        with self._lock:
            self._is_prepared = False
            if _memory_of(with_state_dicts(self._into)) != self._memory:
                problem = "its arrays have been replaced or moved. Nothing is committed: prepare it again"
                raise make_error("mismatch", f"{self._name}: {problem}")
            try:
                self._native.commit()
            finally:
                self._step = self._native.step

    def changes(self) -> Sequence[tuple[str, Any, Any]]:
        """What the prepared step changes, as `(name, flat indices, new values)` for each tensor.

        The indices rise, and count in the whole tensor even where a slice is held.
        """
        if not self._is_prepared:
            return []
        with self._lock:
            return _Changes(self._native.changes(), self._framework)
