"""Tensor subclasses in a distributed checkpoint, such as torchao's quantised ones, as plain data.

A subclass is stored as the tensors inside it, and a description of its settings. No class is ever looked up
by a name from a file: the tensor that is being loaded into provides it.
"""

import dataclasses
import enum
from typing import Any

import torch

from ._errors import make_error
from ._record import Record

TYPE = "torch.Tensor subclass"

# These hold their values as they are, under this name, and so load into any model.
_PLAIN_INSIDE = {"WeightWithDynamicFloat8CastTensor": "_tensor"}


def is_wrapper(tensor: Any) -> bool:
    return type(tensor) is not torch.Tensor and hasattr(tensor, "__tensor_flatten__")


def _class_name(obj: object) -> str:
    return type(obj).__qualname__


def _described(setting: Any) -> Any:
    """Plain data that is equal for equal settings."""
    if setting is None or type(setting) in (bool, int, float, str, bytes):
        return setting
    if isinstance(setting, (enum.Enum, torch.dtype)):
        return str(setting)
    if isinstance(setting, dict):
        return {str(key): _described(value) for key, value in setting.items()}
    if isinstance(setting, (list, tuple)):
        return list(map(_described, setting))
    if dataclasses.is_dataclass(setting):
        return {field.name: _described(getattr(setting, field.name)) for field in dataclasses.fields(setting)}
    # Others, such as devices, do not say what the values mean.
    return _class_name(setting)


def take_apart(tensor: Any, copy: bool) -> Any:
    if not is_wrapper(tensor):
        return tensor.detach().clone() if copy else tensor.detach()
    if inner := _PLAIN_INSIDE.get(_class_name(tensor)):
        return take_apart(getattr(tensor, inner), copy)
    names, settings = tensor.__tensor_flatten__()
    return Record(
        TYPE,
        {name: take_apart(getattr(tensor, name), copy) for name in names},
        {
            "class": _class_name(tensor),
            "settings": _described(settings),
            "dtype": tensor.dtype,
            "shape": tensor.shape,
        },
    )


def put_together(stored: Any, like: Any, name: str) -> Any:
    """What was taken apart, on the device of `like`, which must have the same class and settings."""
    if not isinstance(stored, Record):
        return stored if like is None else stored.to(like.device)
    about = stored.extra
    if not is_wrapper(like) or _class_name(like) != about["class"]:
        message = f"it was saved from a {about['class']}, but the destination is a {_class_name(like)}"
        raise make_error("mismatch", f"{name}: {message}")
    settings = like.__tensor_flatten__()[1]
    if _described(settings) != about["settings"]:
        message = f"it was saved with the settings {about['settings']}, not with {_described(settings)}"
        raise make_error("mismatch", f"{name}: {message}")
    inner = {key: put_together(part, getattr(like, key, None), name) for key, part in stored.value.items()}
    strides = torch.empty(about["shape"], device="meta").stride()
    return type(like).__tensor_unflatten__(inner, settings, about["shape"], strides)
