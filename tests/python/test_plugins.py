"""The plug-ins, against the real Lightning and the real Trainer."""

import argparse
import dataclasses
import json
import multiprocessing
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import assert_same, raises

import tensorkeg

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]


@pytest.fixture(scope="module")
def apart():
    """Runs a function in a fork of a process that has imported the frameworks, and never used them."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(forked, *call).result()


def forked(work, *arguments):
    import torch
    import trainings

    torch.set_num_threads(1)
    assert trainings.in_child(work, trainings, *arguments) == 0


def lightning_ends_as_stock(trainings, folder, save_last):
    assert trainings.in_child(trainings.train_with_lightning, folder / "stock", False, save_last) == 0
    trainings.killed_and_resumed(trainings.train_with_lightning, folder / "ours", True, save_last)
    stock, ours = (tensorkeg.load(folder / name / "final.pt") for name in ("stock", "ours"))
    assert_same(ours, stock)
    with tensorkeg.open(folder / "ours/last.ckpt") as file:
        assert file.format == "keg"
        assert_same(
            file.read("optimizer_states"), tensorkeg.load(folder / "stock/last.ckpt")["optimizer_states"]
        )
    for name in ("stock", "ours"):
        model = tensorkeg.lightning.load_from_checkpoint(trainings.Regression, folder / name / "last.ckpt")
        assert_same(model.state_dict(), stock)


@pytest.mark.parametrize("save_last", [True, "link"])
def test_a_killed_lightning_run_ends_with_the_bits_of_a_stock_one(apart, tmp_path, save_last):
    apart(lightning_ends_as_stock, tmp_path, save_last)


def lightning_keeps_as_stock(trainings, folder):
    import torch

    def names(name, plugin):
        torch.manual_seed(0)
        trainer = trainings.lightning_trainer(
            folder / name, plugin, monitor="loss", save_top_k=3, filename="best"
        )
        trainer.fit(trainings.Regression(), [0, 1])
        return {file.name: tensorkeg.open(file)["global_step"] for file in (folder / name).iterdir()}

    slow = tensorkeg.lightning.CheckpointIO(progress=lambda done, total: time.sleep(0.05))
    assert names("ours", slow) == names("stock", None)


def test_slow_saves_leave_the_files_that_stock_ones_do(apart, tmp_path):
    apart(lightning_keeps_as_stock, tmp_path)


def lightning_keeps_the_old_file(trainings, folder):
    import numpy as np

    tensorkeg.lightning.CheckpointIO(asynchronous=False).save_checkpoint({"w": 1}, folder / "old.ckpt")
    plugin = tensorkeg.lightning.CheckpointIO(progress=lambda done, total: time.sleep(0.2) or 1 / 0)
    plugin.save_checkpoint({"w": np.ones(3)}, folder / "new.ckpt")
    plugin.remove_checkpoint(folder / "old.ckpt")
    with pytest.raises(ZeroDivisionError):
        plugin.teardown()
    assert [file.name for file in folder.iterdir()] == ["old.ckpt"]


def test_a_file_is_not_removed_if_its_successor_fails(apart, tmp_path):
    apart(lightning_keeps_the_old_file, tmp_path)


@dataclasses.dataclass
class Config:
    depth: int


def lightning_converts_hyperparameters(trainings, folder):
    def fit(config, **options):
        trainer = trainings.lightning_trainer(folder, tensorkeg.lightning.CheckpointIO(**options))
        trainer.fit(trainings.Regression(7, config), [0, 1])
        return trainer.checkpoint_callback.best_model_path

    with raises("unsupported", "Config", "default"):
        fit(Config(3))
    path = fit([Config(3), argparse.Namespace(a=1)], default=dataclasses.asdict)
    model = tensorkeg.lightning.load_from_checkpoint(trainings.Regression, path)
    assert dict(model.hparams) == {"width": 7, "config": [{"depth": 3}, argparse.Namespace(a=1)]}
    assert tensorkeg.lightning.load_from_checkpoint(trainings.Regression, path, config=5).hparams.config == 5
    assert trainings.Regression.load_from_checkpoint(fit(None, format="torch")).hparams.width == 7


def test_hyperparameters_go_through_default(apart, tmp_path):
    apart(lightning_converts_hyperparameters, tmp_path)


def assert_same_ending(folder):
    stock, ours = (
        {file.name: file.read_bytes() for file in (folder / name).glob("final/*.safetensors")}
        for name in ("stock", "ours")
    )
    assert stock and ours == stock
    stock, ours = (json.loads((folder / name / "state.json").read_text()) for name in ("stock", "ours"))
    losses = [
        [entry["eval_loss"] for entry in state["log_history"] if "eval_loss" in entry]
        for state in (stock, ours)
    ]
    assert losses[0] == losses[1] and ours["best_global_step"] == stock["best_global_step"]
    return ours


def hf_ends_as_stock(trainings, folder, lora):
    assert trainings.in_child(trainings.train_with_hf, folder / "stock", False, lora) == 0
    trainings.killed_and_resumed(trainings.train_with_hf, folder / "ours", True, lora)
    state = assert_same_ending(folder)
    assert lora or state["best_global_step"] < 20
    assert tensorkeg.open(state["best_model_checkpoint"])["step"] == state["best_global_step"]
    assert len(tensorkeg.Checkpoints(folder / "ours/_checkpoints").steps()) <= 4
    assert not list((folder / "ours").glob("checkpoint-*"))


@pytest.mark.parametrize("lora", [False, True])
def test_a_killed_trainer_ends_with_the_bits_of_a_stock_one(apart, tmp_path, lora):
    apart(hf_ends_as_stock, tmp_path, lora)


def hf_on_two_ranks(trainings, folder):
    from servers import free_port

    def job(name, fatal=None):
        port, fork = free_port(), multiprocessing.get_context("fork")
        ranks = [
            fork.Process(
                target=trainings.train_with_hf, args=(folder / name, name == "ours", False, fatal, port, rank)
            )
            for rank in (0, 1)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        return [rank.exitcode for rank in ranks]

    assert job("stock") == [0, 0]
    assert -signal.SIGKILL in job("ours", 14)
    assert job("ours") == [0, 0]
    assert_same_ending(folder)


def test_so_does_one_on_two_ranks(apart, tmp_path):
    apart(hf_on_two_ranks, tmp_path)


def hf_resumes_from_anywhere(trainings, folder):
    import transformers

    def weights(trainer, source):
        trainer.train(source)
        return dict(trainer.model.state_dict())

    def ours(name):
        return trainings.hf_trainer(folder / name, tensorkeg.hf.Trainer, arguments=keep_all)

    keep_all = {"save_total_limit": None}
    stock = weights(trainings.hf_trainer(folder / "stock", transformers.Trainer, arguments=keep_all), None)
    assert_same(weights(ours("ours"), str(folder / "stock/checkpoint-12")), stock)
    for source in (None, str(folder / "stock/checkpoint-24")):
        with raises("invalid_argument", "got to step 24", "resume_from_checkpoint"):
            ours("ours").train(source)
    assert_same(weights(ours("other"), folder / "ours/_checkpoints/step-16"), stock)
    assert_same(weights(trainer := ours("ours"), folder / "ours/_checkpoints/step-16"), stock)
    assert trainer.checkpoints.steps() == [16, 20, 24]

    # The real Trainer's folders, of which the last was never finished.
    (folder / "stock/checkpoint-24/trainer_state.json").unlink()
    with pytest.warns(UserWarning, match="checkpoint-24"):
        assert_same(weights(trainer := ours("stock"), True), stock)
    assert trainer.checkpoints.steps() == [24]


def test_a_trainer_resumes_from_a_step_or_a_stock_folder(apart, tmp_path):
    apart(hf_resumes_from_anywhere, tmp_path)


def hf_finds_the_best_as_stock(trainings, folder):
    import transformers

    class Stopper(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = control.should_training_stop = state.global_step == 3

    def best(name, kind):
        by_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1}
        (trainer := trainings.hf_trainer(folder / name, kind, arguments=by_epoch)).add_callback(Stopper())
        trainer.train()
        return trainer.state.best_model_checkpoint is not None, dict(trainer.model.state_dict())

    assert_same(best("ours", tensorkeg.hf.Trainer), best("stock", transformers.Trainer))

    class WithAverage(transformers.Trainer):
        def _save_optimizer_and_scheduler(self, output_dir):
            pass

    with raises("unsupported", "WithAverage"):
        trainings.hf_trainer(folder, type("Both", (tensorkeg.hf.CheckpointMixin, WithAverage), {}))


def test_a_step_that_is_saved_before_it_is_evaluated_can_be_the_best(apart, tmp_path):
    apart(hf_finds_the_best_as_stock, tmp_path)


def hf_refuses_other_versions(trainings, folder):
    from unittest import mock

    import transformers

    def with_a_new_part(self, model, trial):
        self._save_data_position()

    for name, method, reason in (
        ("_load_best_model", None, "is gone"),
        ("_load_from_checkpoint", lambda self, path: None, "other parameters"),
        ("_save_checkpoint", with_a_new_part, "_save_data_position"),
    ):
        with mock.patch.object(transformers.Trainer, name, method), raises("unsupported", name, reason):
            trainings.hf_trainer(folder, tensorkeg.hf.Trainer)


def test_a_trainer_whose_private_methods_have_changed_is_refused(apart, tmp_path):
    apart(hf_refuses_other_versions, tmp_path)


def the_manual_runs(trainings, folder):
    import os

    import transformers
    from manual import samples

    os.chdir(folder)
    with_lightning, with_hf = samples("docs/trainers.md", "python")
    names = {"module": trainings.Regression(config=Config(2)), "data": [0]}
    exec(with_lightning.replace("plugins=", "max_epochs=1, plugins="), names)
    assert names["module"].hparams.config == {"depth": 2}
    stock = trainings.hf_trainer(folder, transformers.Trainer)
    stock.args.eval_strategy, stock.args.load_best_model_at_end = "no", False
    exec(with_hf, {"model": stock.model, "args": stock.args, "data": stock.train_dataset})
    transformers.GPT2LMHeadModel.from_pretrained("final")


def test_the_samples_of_the_manual_run(apart, tmp_path):
    apart(the_manual_runs, tmp_path)
