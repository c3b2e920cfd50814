"""The options that change what a file gives, in the form in which the bindings take them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from . import _dtypes
from ._errors import make_error

Globs = str | Iterable[str]
Rename = Mapping[str, str] | Callable[[str], str]
Transform = Callable[[str, Any], Any]

NAMES = ("select", "exclude", "rename", "dtype", "transform")


class Edits(NamedTuple):
    select: list[str]
    exclude: list[str]
    prefixes: list[tuple[str, str]]
    rename: Callable[[str], str] | None
    dtype: str | None
    transform: Transform | None
    framework: str | None


def _refuse(option: str, wanted: str, given: object) -> Exception:
    return make_error("invalid_argument", f"{option} must be {wanted}, not {given!r}")


def _globs(option: str, given: Globs | None) -> list[str]:
    if given is None:
        return []
    globs: list[Any] = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    # No `select` at all keeps everything, which is not what an empty list would mean.
    if not all(isinstance(glob, str) for glob in globs) or (option == "select" and not globs):
        raise _refuse(option, "a glob or a list of them", given)
    return globs


def _checked(rename: Callable[[str], str]) -> Callable[[str], str]:
    def call(name: str) -> str:
        if not isinstance(new := rename(name), str):
            raise _refuse(f"what rename gives for {name!r}", "a str", new)
        return new

    return call


def edits_of(keywords: Mapping[str, Any], framework: str | None) -> Edits | None:
    select, exclude, rename, dtype, transform = given = [keywords.get(name) for name in NAMES]
    if all(option is None for option in given):
        return None
    prefixes = list(rename.items()) if isinstance(rename, Mapping) else []
    is_text = all(isinstance(word, str) for rule in prefixes for word in rule)
    if not (rename is None or callable(rename) or (isinstance(rename, Mapping) and is_text)):
        raise _refuse("rename", "a dict from prefixes to prefixes, or a function", rename)
    if not (transform is None or callable(transform)):
        raise _refuse("transform", "a function", transform)
    name = None if dtype is None else _dtypes.name_for(dtype)
    if dtype is not None and name is None:
        raise _refuse("dtype", 'a name such as "bf16", or a dtype of NumPy or torch', dtype)
    return Edits(
        _globs("select", select),
        _globs("exclude", exclude),
        prefixes,
        _checked(rename) if callable(rename) else None,
        name,
        transform,
        framework,
    )
