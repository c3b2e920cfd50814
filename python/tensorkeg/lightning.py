"""Checkpoints for Lightning: in the background, compressed, checked, and without pickle.

>>> trainer = lightning.Trainer(plugins=[tensorkeg.lightning.CheckpointIO()])
>>> model = tensorkeg.lightning.load_from_checkpoint(Model, "last.ckpt")
"""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any, TypeVar

from lightning.fabric import plugins
from lightning.fabric.plugins.io import TorchCheckpointIO
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.core import saving
from lightning.pytorch.utilities.migration import migrate_checkpoint

from . import _places
from ._background import in_background, save_async
from ._calls import load
from ._options import Default

__all__ = ["CheckpointIO", "load_from_checkpoint"]

_Module = TypeVar("_Module")


def _as_plain(given: Default | None, obj: Any) -> Any:
    """Lightning's own AttributeDict and OmegaConf's containers stand for dicts and lists."""
    package = type(obj).__module__.partition(".")[0]
    if package in ("lightning", "omegaconf") and isinstance(obj, (Mapping, Sequence)):
        return dict(obj) if isinstance(obj, Mapping) else list(obj)
    return given(obj) if given else obj


@functools.cache
def _count_unfinished_files() -> None:
    """ModelCheckpoint takes a name for free if no file has it, and has no way to ask the plug-in."""
    exists = ModelCheckpoint.file_exists

    @functools.wraps(exists)
    def file_exists(self: Any, filepath: _places.Path, trainer: Any) -> bool:
        if isinstance(plugin := trainer.strategy.checkpoint_io, CheckpointIO):
            plugin._has_ended = False
            plugin._wait_for(filepath)
        return exists(self, filepath, trainer)

    ModelCheckpoint.file_exists = file_exists


def _has_link(path: _places.Path) -> bool:
    """With save_last="link", Lightning points the link at a file as soon as its save returns."""
    if (local := _places.local_path(path)) is None:
        return False
    file = pathlib.Path(os.fsdecode(local))
    return any(entry.is_symlink() and entry.name.endswith(file.suffix) for entry in os.scandir(file.parent))


class CheckpointIO(plugins.CheckpointIO):  # type: ignore[misc]
    """A plug-in for `Trainer` and `Fabric`. It also loads the files that Lightning itself has written.

    A file is removed only once all the saves before that have succeeded. A save that fails is raised by the
    next one, or when the trainer ends.

    Args:
        asynchronous: False returns from a save only once its file is written.
        **options: Those of `tensorkeg.save`. `default` converts the objects in hyperparameters. With
            `format="torch"` the files are not compressed, and Lightning's own loaders read them.
    """

    def __init__(self, *, asynchronous: bool = True, **options: Any) -> None:
        super().__init__()
        self._asynchronous = asynchronous
        # After a fit nothing is left to overlap with, or to raise a failure.
        self._has_ended = False
        self._options = {"format": "keg", **options}
        if self._options["format"] == "keg":
            self._options.setdefault("compression", "auto")
        # The unfinished saves and removals, oldest first, with their addresses.
        self._calls: list[tuple[str, futures.Future[None]]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_calls": []}

    def _wait_for(self, path: _places.Path) -> None:
        address = _places.address_of(path)
        futures.wait([call for target, call in self._calls if target == address])

    def _collect(self) -> None:
        while self._calls and self._calls[0][1].done():
            try:
                self._calls[0][1].result()
            except BaseException:
                # Until they have ended, later removals have to see the failure.
                futures.wait([call for _, call in self._calls])
                raise
            finally:
                del self._calls[0]

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: _places.Path, storage_options: Any = None
    ) -> None:
        _count_unfinished_files()
        self._collect()
        self._wait_for(path)
        if (local := _places.local_path(path)) is not None:
            os.makedirs(os.path.dirname(os.path.abspath(local)), exist_ok=True)
        # Only OmegaConf's is recorded, and Lightning takes any name for its own AttributeDict.
        if isinstance(kind := checkpoint.get("hparams_type"), type):
            checkpoint = {**checkpoint, "hparams_type": kind.__name__}
        options: Any = {
            **self._options,
            "default": functools.partial(_as_plain, self._options.get("default")),
        }
        if storage_options is not None:
            options["storage_options"] = storage_options
        self._calls.append((_places.address_of(path), save_async(checkpoint, path, **options)))
        if not self._asynchronous or self._has_ended or _has_link(path):
            self.wait()

    def load_checkpoint(self, path: _places.Path, map_location: Any = None, weights_only: Any = None) -> Any:
        self.wait()
        reading = {
            name: self._options[name]
            for name in self._options.keys() & {"threads", "limits", "storage_options"}
        }
        return load(path, device=None if callable(map_location) else map_location, **reading)

    def remove_checkpoint(self, path: _places.Path) -> None:
        earlier = [call for _, call in self._calls]
        removal: futures.Future[None] = futures.Future()
        place = os.fsdecode(_places.anchored(path))

        def remove() -> None:
            futures.wait(earlier)
            try:
                # Asked in this way, a failure still counts as one that nobody has seen.
                if all(futures.Future.exception(call) is None for call in earlier):
                    TorchCheckpointIO().remove_checkpoint(place)
                removal.set_result(None)
            except BaseException as error:
                removal.set_exception(error)

        in_background(remove)
        self._calls.append((_places.address_of(path), removal))

    def wait(self) -> None:
        """Returns once every save and removal has ended, or raises the first failure."""
        futures.wait([call for _, call in self._calls])
        self._collect()

    def teardown(self) -> None:
        self._has_ended = True
        self.wait()


def load_from_checkpoint(
    cls: type[_Module],
    path: _places.Path,
    *,
    device: Any = None,
    strict: bool | None = None,
    **hyperparameters: Any,
) -> _Module:
    """What `cls.load_from_checkpoint` does, for a LightningModule or a LightningDataModule.

    Args:
        device: Where to put the module. By default it stays where it is made.
        **hyperparameters: They replace the stored ones, such as those that `default` has converted.
    """
    checkpoint, _ = migrate_checkpoint(load(path))
    checkpoint.setdefault(cls.CHECKPOINT_HYPER_PARAMS_KEY, {}).update(hyperparameters)  # type: ignore[attr-defined]
    strictness = {} if strict is None else {"strict": strict}
    module = saving._load_state(cls, checkpoint, **strictness, **hyperparameters)
    return module if device is None else module.to(device)
