"""What the mixin assumes of the Trainer's private methods."""

import inspect
import types
import warnings
from collections.abc import Iterator
from typing import Any

import transformers

from .._errors import make_error

_TESTED = "5.27"

# Their parameters after `self`.
_METHODS = {
    "_save_checkpoint": ["model", "trial"],
    "_load_from_checkpoint": ["resume_from_checkpoint", "model"],
    "_load_optimizer_and_scheduler": ["checkpoint"],
    "_load_best_model": [],
    "_finalize_training": ["trial", "num_train_samples", "start_time"],
    "_save_scaler": ["output_dir"],
    "_load_scaler": ["checkpoint"],
    "_save_rng_state": ["output_dir"],
    "_load_rng_state": ["checkpoint"],
    "_get_output_dir": ["trial"],
}
# All that a stock checkpoint is made of. A further part would be missing from ours.
_PARTS = {"_save_optimizer_and_scheduler", "_save_scaler", "_save_rng_state"}


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _used_by(method: Any) -> set[str]:
    code = getattr(inspect.unwrap(method), "__code__", None)
    return set(_names_in(code)) if code else set()


def _changes() -> Iterator[str]:
    stock = transformers.Trainer
    used = set().union(*(_used_by(method) for method in vars(stock).values() if callable(method)))
    for name, parameters in _METHODS.items():
        if not callable(method := getattr(stock, name, None)):
            yield f"{name} is gone"
        elif list(inspect.signature(method).parameters)[1:] != parameters:
            yield f"{name} has other parameters"
        elif name not in used:
            yield f"{name} is no longer called"
    parts = {name for name in _used_by(getattr(stock, "_save_checkpoint", None)) if name.startswith("_save")}
    if parts and parts != _PARTS:
        yield f"_save_checkpoint differs in calling {', '.join(sorted(parts ^ _PARTS))}"


def expect_known_trainer() -> None:
    if changes := list(_changes()):
        raise make_error(
            "unsupported",
            f"the Trainer of transformers {transformers.__version__} is not the one that tensorkeg.hf was "
            f"made for: {'; '.join(changes)}. Use transformers {_TESTED}, or upgrade tensorkeg",
        )


def expect_no_lost_overrides(kind: type, mixin: type) -> None:
    """The mixin does not call these, so what a subclass of the Trainer adds to them would be left out."""
    bases = kind.__mro__
    for base in (base for base in bases if base not in (mixin, transformers.Trainer)):
        name = f"{base.__module__}.{base.__qualname__}"
        if "_save_optimizer_and_scheduler" in vars(base):
            message = f"{name} saves state of its own with the optimizer, which tensorkeg.hf would leave out"
            raise make_error("unsupported", f"{message}. Keep it in a callback with ExportableState")
        lost = sorted(
            vars(base).keys()
            & {
                "_save_checkpoint",
                "_load_from_checkpoint",
                "_load_optimizer_and_scheduler",
                "_load_best_model",
            }
        )
        if lost and bases.index(base) > bases.index(mixin):
            warnings.warn(f"tensorkeg.hf takes the place of {', '.join(lost)} of {name}", stacklevel=3)
