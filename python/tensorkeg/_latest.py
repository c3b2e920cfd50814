"""Finding the checkpoint to resume from."""

import os
import pathlib
import warnings

from . import _native, _places
from ._errors import make_error
from ._options import Limits, ReadOptions


def local_folder(path: _places.Path) -> bytes:
    if (folder := _places.local_path(path)) is None:
        raise make_error(
            "unsupported", f"{_places.name_of(path)}: checkpoint folders must be on a mounted file system"
        )
    return folder


def latest_checkpoint(
    folder: _places.Path, *, verify: bool = True, threads: int | None = None, limits: Limits | None = None
) -> pathlib.Path | None:
    """The last valid checkpoint in a run's folder, going by the numbers in the names. None if there is none.

    It looks at folders and files of tensors whose names hold a digit, and warns of each later one that it
    refuses, with the reason.

    Args:
        verify: False checks headers, sizes and the identity of shards, but reads no tensor data.

    Raises:
        Error: A failure that says nothing about a checkpoint, such as a disk's.
    """
    _places.wait_for_saves(folder, to_read=True)
    options = ReadOptions(verify=verify, threads=threads, limits=limits)
    path, refused = _native.latest_checkpoint(local_folder(folder), options)
    for error in refused:
        warnings.warn(f"skipped a checkpoint: {error}", stacklevel=2)
    return None if path is None else pathlib.Path(os.fsdecode(path))
