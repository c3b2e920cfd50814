"""Finding the checkpoint to resume from, among files that other programs wrote."""

import json
import subprocess

import pytest
import safetensors.torch
import torch
from support import noise, raises

import tensorkeg

pytestmark = pytest.mark.filterwarnings("ignore:skipped a checkpoint")


def fill(folder, names):
    for name in names.split():
        tensorkeg.save({"w": noise(3)}, folder / f"{name}.keg")


@pytest.mark.parametrize(
    ("latest", "others"),
    [
        ("loss0.41-step200", "loss0.95-step100"),
        ("epoch-9", "model-fp16 best-0.95 epoch-0"),
        ("step-0", "model-v2"),
        ("epoch=2-step=5", "epoch=1-step=900"),
        ("global_step1000", "epoch3-iter_999 checkpoint-20"),
        ("2026-01-02", "2025-12-31"),
        ("model_10_0.1", "model_9_0.9"),
        ("model10", "model9"),
        (f"step-{10**30}", f"step-{10**30 - 1}"),
    ],
)
def test_the_order_of_names(tmp_path, latest, others):
    fill(tmp_path, f"{latest} {others}")
    (tmp_path / "logs-2027").mkdir()
    assert tensorkeg.latest_checkpoint(tmp_path).stem == latest


@pytest.mark.parametrize(
    "names", ["step-100 epoch-2", "step-100 model-200", "a-1 b-2", "loss-0.5 loss-0.4", "a-step1 b-step1"]
)
def test_names_with_no_one_order(tmp_path, names):
    fill(tmp_path, names)
    with raises("invalid_argument", *names.split()):
        tensorkeg.latest_checkpoint(tmp_path)


def save_as_the_trainer_does(folder, weights, stop=None):
    folder.mkdir()
    state = {"w": torch.ones(999)}
    writes = {
        "config.json": lambda path: path.write_text("{}"),
        weights: lambda path: safetensors.torch.save_file(state, path),
        "training_args.bin": lambda path: torch.save(subprocess.CompletedProcess([], 0), path),
        "optimizer.pt": lambda path: torch.save(state, path),
        "rng_state.pth": lambda path: torch.save(torch.get_rng_state(), path),
        "trainer_state.json": lambda path: path.write_text(json.dumps({"loss": [float("nan"), -1e999]})),
    }
    for name, write in list(writes.items())[:stop]:
        write(folder / name)


@pytest.mark.parametrize("weights", ["model.safetensors", "adapter_model.safetensors"])
@pytest.mark.parametrize("fault", [0, 1, 2, 3, 5, "optimizer.pt", "trainer_state.json"])
def test_a_trainers_folders(tmp_path, keg, weights, fault):
    def verify(name):
        return subprocess.run([keg, "verify", tmp_path / name], capture_output=True, text=True)

    save_as_the_trainer_does(tmp_path / "checkpoint-90", weights)
    save_as_the_trainer_does(tmp_path / "checkpoint-100", weights, fault if isinstance(fault, int) else None)
    if isinstance(fault, str):
        assert tensorkeg.latest_checkpoint(tmp_path).name == "checkpoint-100"
        (path := tmp_path / "checkpoint-100" / fault).write_bytes(path.read_bytes()[:-9])
    with pytest.warns(UserWarning, match="checkpoint-100"):
        assert tensorkeg.latest_checkpoint(tmp_path).name == "checkpoint-90"
    assert verify("checkpoint-90").returncode == 0 and "optimizer.pt: ok" in verify("checkpoint-90").stdout
    if fault not in (0, 1, 2):
        assert verify("checkpoint-100").returncode == 1


def test_only_a_run_in_which_no_save_finished_has_no_checkpoint(tmp_path):
    save_as_the_trainer_does(tmp_path / "checkpoint-9", "model.safetensors", 4)
    (tmp_path / "checkpoint-8").mkdir()
    tensorkeg.save({"w": noise(3)}, tmp_path / "checkpoint-8" / "model-00001-of-00002.safetensors")
    assert tensorkeg.latest_checkpoint(tmp_path) is None
    (tmp_path / "step-7.keg").write_bytes(tensorkeg.dumps(noise(9))[:-1])
    with raises("truncated", "none of its checkpoints", "step-7.keg"):
        tensorkeg.latest_checkpoint(tmp_path)
    with raises("invalid_argument", "threads"):
        tensorkeg.latest_checkpoint(tmp_path, threads=-1)


def test_a_delta_is_not_offered(tmp_path):
    tensorkeg.save({"w": noise(999)}, tmp_path / "step-2.keg", base={"w": noise(999)})
    with raises("base", "a delta"):
        tensorkeg.latest_checkpoint(tmp_path)
    fill(tmp_path, "step-1")
    with pytest.warns(UserWarning, match="a delta"):
        assert tensorkeg.latest_checkpoint(tmp_path).stem == "step-1"


def test_numbers_in_thousands_and_labels_between_two(tmp_path):
    def folder_of(*names):
        (folder := tmp_path / names[0]).mkdir()
        for name in names:
            tensorkeg.save({}, folder / f"{name}.keg")
        return folder

    assert tensorkeg.latest_checkpoint(folder_of("step-900", "step-1k")).stem == "step-1k"
    for names in (
        ("10epoch_95acc", "20epoch_91acc"),
        ("1000-steps-30", "2000-steps-20"),
        ("step-1.5k", "step-9"),
    ):
        with raises("invalid_argument", "nothing tells"):
            tensorkeg.latest_checkpoint(folder_of(*names))


@pytest.mark.filterwarnings("ignore:skipped a checkpoint")
@pytest.mark.parametrize("lost", ["model.safetensors", "optimizer.pt", "the end of both states"])
def test_a_trainers_folder_that_has_lost_a_part(tmp_path, lost):
    run = tmp_path / "checkpoint-store"
    for step in (1, 2):
        (folder := run / f"checkpoint-{step}").mkdir(parents=True)
        for name in ("model.safetensors", "optimizer.pt", "scheduler.pt", "training_args.bin"):
            tensorkeg.save({}, folder / name)
        (folder / "trainer_state.json").write_text("{" if "both" in lost else "{}")
    if "both" in lost:
        with raises("truncated", "none of its checkpoints"):
            tensorkeg.latest_checkpoint(run)
        return
    (folder / lost).unlink()
    assert tensorkeg.latest_checkpoint(run).name == "checkpoint-1"
    (run / "checkpoint-1/trainer_state.json").unlink()
    (run / "checkpoint-1").rename(run / "epoch-1")
    folder.rename(tmp_path / "away")
    assert tensorkeg.latest_checkpoint(run).name == "epoch-1"
