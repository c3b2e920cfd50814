"""The Trainer's checkpoints as a series."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import pathlib
import tempfile
import types
import uuid
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
import transformers
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

from .. import _places
from .._calls import load, load_into
from .._errors import Error, make_error
from .._file import File
from .._file import open as open_file
from .._latest import latest_checkpoint
from .._series import Checkpoints
from ._version import expect_known_trainer, expect_no_lost_overrides

# Uploads to the Hub leave out what starts with "_", and the Trainer removes what starts with "checkpoint-".
_FOLDER = "_checkpoints"
_STATE_FILE = "trainer_state.json"


def _is_peft(model: Any) -> bool:
    return any(kind.__name__ == "PeftModel" for kind in type(model).__mro__)


def _has_stock_folders(output_dir: str) -> bool:
    return os.path.isdir(output_dir) and get_last_checkpoint(output_dir) is not None


def _weights_of(model: Any) -> dict[str, Any]:
    if not _is_peft(model):
        return {"model": model.state_dict()}
    import peft

    return {
        "adapters": {
            name: peft.get_peft_model_state_dict(model, adapter_name=name) for name in model.peft_config
        }
    }


class CheckpointMixin:
    """Goes before `transformers.Trainer`, or a subclass of it, among a class's bases.

    Checkpoints become the steps of a series in `output_dir/_checkpoints`, and `save_model` stays as it is.

    Args:
        checkpoint_options: For `tensorkeg.Checkpoints`, such as `full_every`, `keep_every` or `compression`.
            With `folder`, which may be a URL, the series is kept there.
    """

    args: Any
    state: Any

    def __init__(
        self, *args: Any, checkpoint_options: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        expect_known_trainer()
        expect_no_lost_overrides(type(self), CheckpointMixin)
        self._series_options = dict(checkpoint_options or {})
        self._series: Checkpoints | None = None
        self._series_folder: Any = None
        self._saved_steps: set[int] = set()
        # The saved step that the Trainer takes for the best. The series looks at it without holding on to us.
        self._best = types.SimpleNamespace(step=None)
        # While it trains, the file of the step that it started from.
        self._resumed: Any = None
        super().__init__(*args, **kwargs)
        trainer: Any = self
        for name, is_used in {
            "DeepSpeed": trainer.is_deepspeed_enabled,
            "FSDP": trainer.is_fsdp_enabled or getattr(trainer, "is_fsdp_xla_enabled", False),
            "XLA": self.args.device.type == "xla",
            "a model that is spread over ranks": any(
                hasattr(p, "placements") for p in trainer.model.parameters()
            ),
            'a hub_strategy other than "end"': self.args.push_to_hub and self.args.hub_strategy != "end",
        }.items():
            if is_used:
                raise make_error(
                    "unsupported", f"tensorkeg.hf does not support {name}: use the stock Trainer"
                )

    @property
    def checkpoints(self) -> Checkpoints:
        """The series that the last `train` used, or else the one that the next will."""
        return self._series or self._open_series(None)

    def _open_series(self, trial: Any) -> Checkpoints:
        trainer: Any = self
        chosen = dict(self._series_options)
        if (self.args.save_total_limit or 0) > 0:
            chosen.setdefault("keep_last", self.args.save_total_limit)
        best, given = self._best, chosen.get("keep_if")
        chosen["keep_if"] = lambda step: step == best.step or (given and given(step))
        run = trainer._get_output_dir(trial)
        folder = chosen.pop("folder", None)
        if folder is not None and run != self.args.output_dir:
            folder = _places.child_of(folder, os.path.basename(run))
        self._series_folder = folder or os.path.join(run, _FOLDER)
        self._series = Checkpoints(self._series_folder, **chosen)
        return self._series

    def _reading(self) -> dict[str, Any]:
        return {
            name: self._series_options[name]
            for name in self._series_options.keys() & {"threads", "limits", "storage_options"}
        }

    def _name_of(self, step: int | None) -> str | None:
        """It opens as the step's file does, and is known before that is written."""
        return (
            None if step is None else _places.name_of(_places.child_of(self._series_folder, f"step-{step}"))
        )

    def _on_all_ranks(self, own: Any) -> list[Any]:
        if self.args.world_size == 1:
            return [own]
        gathered: list[Any] = [None] * self.args.world_size
        dist.all_gather_object(gathered, own)
        return gathered

    def _source(self, series: Checkpoints, wanted: Any) -> tuple[Any, str | None]:
        """A step's file, or else a stock folder, or neither. The series then ends where training starts."""
        if wanted is True:
            step, _ = series._resume(lambda path: None, {})
            if len(set(self._on_all_ranks(step))) > 1:
                raise make_error("mismatch", f"{series}: the ranks do not see the same steps in it")
            if step is not None:
                return series.path(step), None
            wanted = (
                latest_checkpoint(self.args.output_dir) if _has_stock_folders(self.args.output_dir) else None
            )
        path, stock, is_own = None, None, False
        if wanted and pathlib.Path(wanted, _STATE_FILE).is_file():
            stock = os.fspath(wanted)
        elif wanted:
            with open_file(path := wanted, **self._reading()) as file:
                if "trainer_state" not in file:
                    raise make_error("mismatch", f"{_places.name_of(path)}: it is not a Trainer's checkpoint")
                is_own = (step := file["step"]) in series.steps() and self._is_same_step(
                    file, series.path(step)
                )
            self._on_all_ranks(None)
            if is_own and self.args.should_save:
                series.rewind(step)
            self._on_all_ranks(None)
        if not is_own and (latest := series.latest()) is not None:
            raise make_error(
                "invalid_argument",
                f"{_places.name_of(self._series_folder)}: it holds a run that has got to step {latest}. "
                "Pass resume_from_checkpoint=True or one of its steps, or use another output_dir",
            )
        return path, stock

    def _is_same_step(self, file: File, path: Any) -> bool:
        with open_file(path, **self._reading()) as other:
            return bool(other["id"] == file["id"])

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any) -> Any:
        """With `resume_from_checkpoint=True` it takes the newest whole step, and a new run just starts.

        It also takes the path of a step, to which it rewinds the series. A new run can start from another's
        step, or from a stock `checkpoint-N` folder.
        """
        stock: Any = super()
        with self._open_series(trial) as series, tempfile.TemporaryDirectory() as scratch:
            path, folder = self._source(series, resume_from_checkpoint)
            self._saved_steps, self._best.step = set(series.steps()), None
            if path is not None:
                self._unpack(path, folder := scratch)
            self._resumed = path
            try:
                return stock.train(folder, trial, *args, **kwargs)
            finally:
                self._resumed = None

    def _unpack(self, path: Any, folder: str) -> None:
        """The Trainer's own code reads the small parts, from files that are made here from plain data."""
        with open_file(path, **self._reading()) as file:
            state = {**json.loads(file["trainer_state"]), "best_model_checkpoint": None}
            pathlib.Path(folder, _STATE_FILE).write_text(json.dumps(state))
            for name, value in (file.read("small") if "small" in file else {}).items():
                torch.save(value, os.path.join(folder, os.path.basename(name)))

    def _small_parts(self) -> dict[str, Any]:
        trainer: Any = self
        with tempfile.TemporaryDirectory() as folder:
            trainer._save_scaler(folder)
            trainer._save_rng_state(folder)
            own = {file.name: load(file) for file in sorted(pathlib.Path(folder).iterdir())}
        return {name: value for parts in self._on_all_ranks(own) for name, value in parts.items()}

    def _bare_model(self) -> Any:
        trainer: Any = self
        return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)

    def _note_best(self) -> None:
        if self.state.best_global_step in self._saved_steps:
            self._best.step = self.state.best_global_step
            self.state.best_model_checkpoint = self._name_of(self._best.step)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        trainer: Any = self
        step, series = self.state.global_step, self.checkpoints
        # The last save prunes by the best step that it has recorded.
        series.wait()
        is_new = step not in self._saved_steps
        self._saved_steps.add(step)
        self._note_best()
        if not is_new:
            return
        if trainer.hp_search_backend is None and trial is None:
            trainer.store_flos()
        small = {} if self.args.save_only_model else self._small_parts()
        if not self.args.should_save:
            return

        for callback in (*trainer.callback_handler.callbacks, trainer.control):
            if isinstance(callback, ExportableState):
                states, name = self.state.stateful_callbacks, type(callback).__name__
                is_list = isinstance(states.get(name), list)
                states[name] = [*states[name], callback.state()] if is_list else callback.state()
        state = {
            "step": step,
            "best_step": self._best.step,
            "id": uuid.uuid4().hex,
            "trainer_state": json.dumps(dataclasses.asdict(self.state)),
            **_weights_of(self._bare_model()),
        }
        if not self.args.save_only_model:
            state |= {
                "optimizer": trainer.optimizer.state_dict(),
                "scheduler": trainer.lr_scheduler.state_dict(),
                "small": small,
            }
        logged = [entry for entry in self.state.log_history[-8:] if entry.get("step") == step]
        metrics = {
            name: value
            for entry in logged
            for name, value in entry.items()
            if name.endswith("loss") and isinstance(value, float)
        }
        if best_by := self._series_options.get("best_by"):
            metrics[best_by] = {name: value for entry in logged for name, value in entry.items()}.get(
                best_by, math.nan
            )
        series.save(step, state, metrics)

    def _load_weights(self, path: Any) -> None:
        if not _is_peft(model := self._bare_model()):
            load_into(path, {"model": model}, **self._reading())
            return
        import peft

        with open_file(path, **self._reading()) as file:
            stored = file.read("adapters")
        for name, weights in _weights_of(model)["adapters"].items():
            if odd := sorted(weights.keys() ^ stored.get(name, {}).keys()):
                raise make_error(
                    "mismatch",
                    f"{_places.name_of(path)}: it and the adapter {name!r} differ in having {odd[:12]}",
                )
        for name in model.peft_config:
            peft.set_peft_model_state_dict(model, stored[name], adapter_name=name)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        stock: Any = super()
        if self._resumed is None:
            stock._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            self._load_weights(self._resumed)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        trainer: Any = self
        stock: Any = super()
        if self._resumed is None:
            stock._load_optimizer_and_scheduler(checkpoint)
            return
        with open_file(self._resumed, **self._reading()) as file:
            self._recall_best(file)
            if "optimizer" in file:
                trainer.optimizer.load_state_dict(file.read("optimizer"))
                trainer.lr_scheduler.load_state_dict(file.read("scheduler"))

    def _recall_best(self, file: File) -> None:
        """It may be in the run that this one was started from, or have been pruned since a later one won."""
        if file["best_step"] in self._saved_steps:
            self._best.step = file["best_step"]
        best = self._name_of(self._best.step) or json.loads(file["trainer_state"])["best_model_checkpoint"]
        try:
            if best is not None and self._best.step is None:
                open_file(best, **self._reading()).close()
            self.state.best_model_checkpoint = best
        except Error as error:
            if error.code != "not_found":
                raise
            warnings.warn(f"the best checkpoint so far is gone, and is ignored: {error}", stacklevel=1)

    def _finalize_training(self, trial: Any, num_train_samples: Any, start_time: Any) -> Any:
        stock: Any = super()
        self.checkpoints.wait()
        self._on_all_ranks(None)
        if self._best.step is not None:
            self.state.best_model_checkpoint = _places.name_of(self.checkpoints.path(self._best.step))
        # With a limit of 1, the stock code would now remove stock folders, none of which is the best.
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            return stock._finalize_training(trial, num_train_samples, start_time)
        finally:
            self.args.save_total_limit = limit

    def _load_best_model(self) -> None:
        stock: Any = super()
        if self._best.step is not None:
            self._load_weights(self.checkpoints.path(self._best.step))
        elif os.path.isdir(self.state.best_model_checkpoint):
            stock._load_best_model()
        else:
            self._load_weights(self.state.best_model_checkpoint)


class Trainer(CheckpointMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer` with `CheckpointMixin`."""
