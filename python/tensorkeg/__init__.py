"""Save and load tensors and the state around them: checked, crash-safe, and without pickle.

>>> tensorkeg.save({"model": model.state_dict(), "step": 1200}, "run.keg")
>>> state = tensorkeg.load("run.keg")
"""

import importlib

from . import _native
from ._background import free_snapshot_memory, reserve_snapshot_memory, save_async
from ._calls import dumps, format_names, free_kept_memory, load, load_into, loads, save
from ._channel import Channel, Listener
from ._errors import Error
from ._file import File, Verified, open
from ._follower import Follower
from ._latest import latest_checkpoint
from ._lazy import LazyTensor
from ._messages import Message, decode_message
from ._options import Limits
from ._record import Record
from ._restore import Unmatched
from ._series import Checkpoints
from ._writer import Writer

__version__: str = _native.version

__all__ = [
    "Channel",
    "Checkpoints",
    "Error",
    "File",
    "Follower",
    "LazyTensor",
    "Limits",
    "Listener",
    "Message",
    "Record",
    "Unmatched",
    "Verified",
    "Writer",
    "decode_message",
    "dumps",
    "format_names",
    "free_kept_memory",
    "free_snapshot_memory",
    "latest_checkpoint",
    "load",
    "load_into",
    "loads",
    "open",
    "reserve_snapshot_memory",
    "save",
    "save_async",
]


def __getattr__(name: str) -> object:
    # These import torch, so they wait for their first use.
    if name not in ("dcp", "distributed", "hf", "lightning"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
