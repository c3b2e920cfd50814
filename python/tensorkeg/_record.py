"""Objects of other programs, as data."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Record:
    """An object whose class tensorkeg does not rebuild. Nothing was imported or run to make it.

    Saving a Record stores the same object again. To store an object of your own, wrap its state in one.

    Attributes:
        type: The dotted name of the class.
        value: Its state, which may hold tensors.
        extra: None, or plain data that the object carries beside its state.
    """

    type: str
    value: Any
    extra: Any = None
