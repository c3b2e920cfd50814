"""Putting what `load_into` has read into dicts, lists and objects. The library fills the arrays."""

import argparse
import collections
import contextlib
import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import make_error
from ._record import Record

_Keys = tuple[str | int, ...]
_PLACEHOLDER = Record(_native.placeholder, None)
# These are changed in place where the stored value has the same type, since the caller may hold them too.
_REFILLED = (list, set, bytearray, collections.deque, dict)


class Unmatched(NamedTuple):
    """What `load_into` passed over, by keys joined with ".".

    Attributes:
        missing: In `obj`, and not in the file.
        unused: In the file, and with no place in `obj`.
    """

    missing: list[str]
    unused: list[str]


def is_stateful(obj: object) -> bool:
    return all(callable(getattr(type(obj), name, None)) for name in ("state_dict", "load_state_dict"))


def _is_torch(obj: object, name: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(obj, operator.attrgetter(name)(torch))


def with_state_dicts(obj: Any) -> Any:
    """`obj` as it would be saved."""
    if is_stateful(obj):
        return obj.state_dict()
    if type(obj) in (dict, collections.OrderedDict):
        return {key: with_state_dicts(item) for key, item in obj.items()}
    return [with_state_dicts(item) for item in obj] if type(obj) in (list, tuple) else obj


def leaves_of(obj: Any) -> Iterator[Any]:
    if not isinstance(obj, (dict, list, tuple)):
        yield obj
        return
    for item in obj.values() if isinstance(obj, dict) else obj:
        yield from leaves_of(item)


def _on_devices_of(old: Any, new: Any) -> Any:
    """Moves each tensor of `new` to where its counterpart in `old` is."""
    if _is_torch(old, "Tensor") and _is_torch(new, "Tensor") and not old.is_meta:
        return new.to(old.device)
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            new[key] = _on_devices_of(old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list):
        new[: len(old)] = map(_on_devices_of, old, new)
    return new


def _copied(state: Any) -> Any:
    """A state that loading another cannot change."""
    if _is_torch(state, "Tensor"):
        return state.detach().clone()
    if not isinstance(state, (dict, list, np.ndarray)):
        return tuple(map(_copied, state)) if type(state) is tuple else state
    result = copy.copy(state)
    if not isinstance(state, np.ndarray):
        for key, item in state.items() if isinstance(state, dict) else enumerate(state):
            result[key] = _copied(item)
    return result


def _is_flattened(stored: Any, like: Any) -> bool:
    """Whether a flat format has joined keys that `like` keeps apart."""
    if not (isinstance(stored, dict) and isinstance(like, dict)):
        return False
    heads = tuple(f"{key}." for key, item in like.items() if isinstance(item, (dict, list, tuple)))
    return any(isinstance(key, str) and key not in like and key.startswith(heads) for key in stored)


def _names_in(obj: Any, name: str = "") -> Iterator[str]:
    if not isinstance(obj, (dict, list, tuple)):
        yield name[1:]
        return
    for key, item in obj.items() if isinstance(obj, dict) else enumerate(obj):
        yield from _names_in(item, f"{name}.{key}")


def _nested(flat: dict[str, Any], like: Any, name: str = "") -> Any:
    if isinstance(like, dict):
        return {key: _nested(flat, item, f"{name}.{key}") for key, item in like.items()}
    if isinstance(like, (list, tuple)):
        return type(like)(_nested(flat, item, f"{name}.{i}") for i, item in enumerate(like))
    return flat[name[1:]]


def _is_same(a: object, b: object) -> bool:
    return _native.dumps(a, None) == _native.dumps(b, None)


def _refill(container: Any, new: Any) -> None:
    container.clear()
    (container.update if isinstance(container, (set, dict)) else container.extend)(new)


def _replaced(obj: Any, keys: _Keys, new: Any) -> Any:
    """A copy of nested tuples, with `new` at `keys`."""
    if isinstance(obj, Record) and keys:
        return Record(obj.type, _replaced(obj.value, keys, new), obj.extra)
    if not keys:
        return new
    at = int(keys[0])
    return (*obj[:at], _replaced(obj[at], keys[1:], new), *obj[at + 1 :])


def _assign(container: Any, key: Any, inner: _Keys, new: Any) -> None:
    container[key] = _replaced(container[key], inner, new) if inner else new


class Restoring:
    """One `load_into`. The bindings call `reduce`, `add` and `begin` in that order, and then fill.

    A module is filled where it lies, through its `state_dict`. Any other object with `load_state_dict` is the
    judge of what is stored for it, and gets that before anything is filled, so that it can still refuse.
    """

    def __init__(self, obj: Any, file: str, strict: bool) -> None:
        self.is_filled = False
        self.unused: list[str] = []
        self._obj, self._file, self._strict = obj, file, strict
        self._modules: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._extras: dict[int, dict[str, Any]] = {}
        self._objects: list[tuple[Any, Any, Any]] = []
        self._undo = contextlib.ExitStack()
        self._steps: list[Callable[[], object]] = []
        self._assigned: dict[tuple[int, Any], tuple[_Keys, Any]] = {}
        self._listed_keys: dict[int, list[Any] | None] = {}

    def reduce(self, obj: Any) -> object:
        """What stands for `obj` in the destination. NotImplemented if that is as for any other call."""
        if isinstance(obj, np.generic):
            return Record("numpy.scalar", None)
        if not is_stateful(obj):
            return NotImplemented
        if not _is_torch(obj, "nn.Module"):
            return _PLACEHOLDER
        if id(obj) not in self._modules:
            self._modules[id(obj)] = obj, obj.state_dict()
        state = self._modules[id(obj)][1]
        return {key: _PLACEHOLDER if key.endswith("_extra_state") else item for key, item in state.items()}

    def add(self, path: _Keys, make: Callable[[str], Any]) -> None:
        """Plans for the stored value at `path`. `make` takes the framework for arrays that name none."""
        holder, key, inner, old = self._find(path)
        if is_stateful(old):
            before = old.state_dict()
            has_torch = any(_is_torch(leaf, "Tensor") for leaf in leaves_of(before))
            new = make("torch" if has_torch else "numpy")
            if _is_flattened(new, before):
                if odd := sorted(new.keys() ^ set(_names_in(before))):
                    raise self._error("mismatch", path, f"it and its object differ in having {odd[:12]}")
                new = _nested(new, before)
            if self._claim(old, None, path, new):
                # An optimizer takes new tensors, and leaves the old ones as they are.
                kept = before if _is_torch(old, "optim.Optimizer") else _copied(before)
                self._objects.append((old, kept, _on_devices_of(before, new)))
            return
        is_in_module = any(holder is state for _, state in self._modules.values())
        if is_in_module and key not in holder:
            self._pass_over(path)
            return
        new = make("torch" if is_in_module else "numpy")
        if is_in_module:
            self._extras.setdefault(id(holder), {})[key] = _replaced(holder[key], inner, new)
        elif type(old) is type(new) and isinstance(old, _REFILLED):
            if self._claim(old, None, path, new):
                self._steps.append(functools.partial(_refill, old, new))
        elif holder is not None:
            if self._claim(holder, (key, *inner), path, new):
                self._steps.append(functools.partial(_assign, holder, key, inner, new))
        elif not _is_same(old, new):
            raise self._error("invalid_argument", path, "it cannot be replaced: put it in a dict or a list")

    def begin(self) -> list[Callable[[], object]]:
        """Restores the objects, and returns what is left to do once the arrays are filled."""
        for obj, before, new in self._objects:
            self._undo.callback(_try_to_load, obj.load_state_dict, before)
            obj.load_state_dict(new)
        for module, state in self._modules.values():
            is_stock = type(module).load_state_dict is sys.modules["torch"].nn.Module.load_state_dict
            # The names have been matched, and a module may save only some of its parameters.
            load = functools.partial(module.load_state_dict, **({"strict": False} if is_stock else {}))
            extras = self._extras.get(id(state), {})
            if extras or not is_stock:
                # With the tensors that it has, so that it refuses now if it is going to.
                before = copy.copy(state)
                before.update({key: _copied(state[key]) for key in extras})
                self._undo.callback(_try_to_load, load, before)
                state.update(extras)
                load(state)
            self._steps.append(functools.partial(load, state))
        return self._steps

    def undo(self) -> None:
        if not self.is_filled:
            self._undo.close()

    def _find(self, path: _Keys) -> tuple[Any, Any, _Keys, Any]:
        """The last dict or list on the way to `path`, its key, the keys after that, and the value there."""
        holder, key, value = None, None, self._obj
        inner: _Keys = ()
        steps = iter(path)
        for step in steps:
            while isinstance(value, Record):
                value = value.value
            value = vars(value) if type(value) is argparse.Namespace else value
            value = self._modules[id(value)][1] if id(value) in self._modules else value
            if isinstance(value, tuple):
                inner, value = (*inner, step), value[int(step)]
                continue
            holder, key, inner = value, step, ()
            if isinstance(value, dict) and (keys := self._keys_by_position(value)):
                key = keys[int(step)]
                if next(steps) == 0:
                    return None, None, (), key
            value = value.get(key) if isinstance(value, dict) else value[key]
        return holder, key, inner, value

    def _keys_by_position(self, mapping: dict[Any, Any]) -> list[Any] | None:
        """A dict with other keys than strings and 64-bit integers is a list of pairs to the library."""
        if id(mapping) not in self._listed_keys:
            is_map = all(
                type(key) is str or (type(key) is int and -(2**63) <= key < 2**63) for key in mapping
            )
            self._listed_keys[id(mapping)] = None if is_map else list(mapping)
        return self._listed_keys[id(mapping)]

    def _claim(self, container: object, place: Any, path: _Keys, new: Any) -> bool:
        """Whether nothing has been planned for this place yet. One object can stand at several paths."""
        first, value = self._assigned.setdefault((id(container), place), (path, new))
        if first is not path and not _is_same(value, new):
            raise self._error("mismatch", path, f"it differs from {_name(first)!r}, whose object it shares")
        return first is path

    def _pass_over(self, path: _Keys) -> None:
        if self._strict:
            raise self._error("mismatch", path, "there is no destination for it")
        self.unused.append(_name(path))

    def _error(self, code: str, path: _Keys, problem: str) -> Exception:
        return make_error(code, f"{self._file}: the value at {_name(path)!r}: {problem}")


def _name(path: _Keys) -> str:
    return ".".join(map(str, path))


def _try_to_load(load: Callable[[Any], object], state: Any) -> None:
    # The failure that is being undone is the one to report.
    with contextlib.suppress(Exception):
        load(state)
