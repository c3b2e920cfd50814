"""Finding the checkpoint to resume from."""

import os
import pathlib
import warnings
from collections.abc import Mapping
from typing import Any

from . import _native, _places
from ._options import Limits, ReadOptions


def latest_checkpoint(
    folder: _places.Path,
    *,
    verify: bool = True,
    threads: int | None = None,
    limits: Limits | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pathlib.Path | str | None:
    """The last whole checkpoint in a run's folder, going by the step or epoch in the names.

    It looks at folders and files of tensors whose names hold a digit, and warns of each later one that it
    refuses, with the reason. For a URL it returns a URL. None means that no save has finished.

    Args:
        verify: False checks headers, sizes and the identity of shards, but reads no tensor data.

    Raises:
        Error: The names have no one order, all checkpoints are damaged, or the disk or the store has failed.
    """
    _places.wait_for_saves(folder, to_read=True)
    options = ReadOptions(verify=verify, threads=threads, limits=limits)
    path, refused = _native.latest_checkpoint(_places.folder_at(folder, storage_options), options)
    for error in refused:
        warnings.warn(f"skipped a checkpoint: {error}", stacklevel=2)
    # The name that came back lacks any password.
    return None if path is None else _places.child_of(folder, os.fsdecode(path).rpartition("/")[2])
