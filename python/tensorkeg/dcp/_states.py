"""A state with objects at any depth, as the dicts and lists that torch's planners take, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from .._restore import is_stateful

Keys = tuple[str | int, ...]


def _has_parts(obj: Any) -> bool:
    """Whether it is taken apart by us, since it may hold an object."""
    return isinstance(obj, Mapping) or (
        type(obj) is list and any(is_stateful(item) or _has_parts(item) for item in obj)
    )


def expanded(obj: Any) -> Any:
    if is_stateful(obj):
        obj = obj.state_dict()
    if not _has_parts(obj):
        return obj
    return (
        {key: expanded(item) for key, item in obj.items()}
        if isinstance(obj, Mapping)
        else list(map(expanded, obj))
    )


def with_own_keys(state: Any, path: Keys) -> Keys:
    """torch makes a string of each key, such as an optimizer's numbers."""
    keys: list[str | int] = []
    for key in path:
        if isinstance(state, Mapping) and key not in state and str(key).lstrip("-").isdecimal():
            key = int(key) if int(key) in state else key
        state = (
            state.get(key)
            if isinstance(state, Mapping)
            else state[int(key)]
            if isinstance(state, list)
            else None
        )
        keys.append(key)
    return tuple(keys)


def unusual_maps(state: Any, path: Keys = ()) -> Iterator[Keys]:
    """The paths of the dicts that their pieces alone would leave out, or make lists of."""
    if isinstance(state, Mapping):
        if all(type(key) is int for key in state):
            yield path
        for key, item in state.items():
            yield from unusual_maps(item, (*path, key if type(key) is int else str(key)))
    elif _has_parts(state):
        for number, item in enumerate(state):
            yield from unusual_maps(item, (*path, number))


class Template:
    """What `dcp.load` is to fill for an object, and the way to put that into it."""

    def __init__(self, stored: dcp.Metadata) -> None:
        self._stored = stored

    def of(self, obj: Any, path: Keys = ()) -> tuple[Any, Callable[[Any], Any]]:
        """The function takes what was filled, and returns what belongs in the place of `obj`."""
        if is_stateful(obj):
            state = obj.state_dict()
            if isinstance(obj, torch.optim.Optimizer) and not state["state"]:
                state = {**state, "state": self._moments(obj, (*path, "state"))}
            inner, put = self.of(state, path)
            return inner, lambda filled: (obj.load_state_dict(put(filled)), obj)[1]
        if not _has_parts(obj):
            return obj, lambda filled: filled
        is_map = isinstance(obj, Mapping)
        keys = {key: str(key) if is_map else key for key in (obj if is_map else range(len(obj)))}
        parts = {key: self.of(obj[key], (*path, name)) for key, name in keys.items()}

        def put_all(filled: Any) -> Any:
            for key, (_, put) in parts.items():
                obj[key] = put(filled[keys[key]])
            return obj

        inners = [inner for inner, _ in parts.values()]
        return dict(zip(keys.values(), inners, strict=True)) if is_map else inners, put_all

    def _moments(self, optimizer: Any, path: Keys) -> dict[int, dict[str, Any]]:
        """An optimizer has no state before its first step, and torch would then load none."""
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        moments: dict[int, dict[str, Any]] = {}
        prefix = "".join(f"{key}." for key in path)
        for name, entry in self._stored.state_dict_metadata.items():
            number, _, key = name.removeprefix(prefix).partition(".")
            if not (
                name.startswith(prefix)
                and number.isdecimal()
                and int(number) < len(parameters)
                and key
                and "." not in key
            ):
                continue
            parameter, value = parameters[int(number)], None
            if isinstance(entry, dcp.TensorStorageMetadata):
                dtype, fits = entry.properties.dtype, entry.size == parameter.shape and key != "step"
                value = (
                    torch.zeros_like(parameter, dtype=dtype) if fits else torch.zeros(entry.size, dtype=dtype)
                )
            moments.setdefault(int(number), {})[key] = value
        return moments
