"""Followers, `keg follow` and the example. tests/series has the faults."""

import os
import random
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from support import assert_same, noise, raises

import tensorkeg
from tensorkeg import Checkpoints, Follower

SHAPES = {"embed": (700, 300), "proj": (5, 40, 400), "bias": (77,), "scale": (), "none": (0, 3)}


def weights_at(step, dtype=ml_dtypes.bfloat16):
    """A few per cent of the values change at each step."""
    return {
        name: np.asarray(noise(shape, seed=1) + step * 1e-4 * noise(shape, seed=2)).astype(dtype)
        for name, shape in SHAPES.items()
    }


def save(run, *steps):
    for step in steps:
        run.save(step, weights_at(step))
    run.wait()


def catch_up(follower):
    step = follower.prepare()
    follower.commit()
    assert follower.step == step
    return step


def exact_changes(old, new):
    changed = {name: np.flatnonzero(old[name].view("u2") != new[name].view("u2")) for name in new}
    return [(name, places, new[name].reshape(-1)[places]) for name, places in changed.items() if len(places)]


@pytest.mark.parametrize("deltas", ["smallest", "overwrite"])
def test_it_joins_late_skips_and_outlives_restarts_and_rewinds(tmp_path, deltas):
    options = {"keep_last": 4, "full_every": 5, "deltas": deltas}
    run, live = Checkpoints(tmp_path / "run", **options), weights_at(0)
    follower, held = Follower(tmp_path / "run", live), 0
    assert (catch_up(follower), follower.changes()) == (None, [])
    for event in ([1, 2, 3], [4], [5, 6, 7], [8, 9], 7, [8], "restart", [9], [10]):
        if event == "restart":
            run = Checkpoints(tmp_path / "run", **options)
            assert follower.prepare() is None
            continue
        save(run, *event) if isinstance(event, list) else run.rewind(event)
        step = follower.prepare()
        assert step == run.latest() == follower.prepare()
        assert_same(live, weights_at(held))
        changes = follower.changes()
        follower.commit()
        assert_same(live, weights_at(step))
        assert_same(list(changes), exact_changes(weights_at(held), live))
        assert (follower.step, follower.prepare(), len(follower.changes())) == (step, None, 0)
        held = step


def test_it_fetches_only_the_deltas_since_its_step(proxy, bucket):
    run = Checkpoints(url := f"s3://{bucket}/run", full_every=9)
    save(run, 1, 2)
    catch_up(follower := Follower(url, live := weights_at(0)))
    save(run, 3, 4)
    proxy.start_over()
    assert catch_up(follower) == 4
    assert_same(live, weights_at(4))
    assert {
        request.path.split("step-")[1][:12].lstrip("0")
        for request in proxy.requests
        if "step-" in request.path
    } == {"3", "4"}
    assert len(proxy.requests) <= 8


def test_it_waits_for_a_step(tmp_path):
    follower = Follower(tmp_path, weights_at(0))
    assert follower.prepare(timeout=0.05) is None
    (saving := threading.Timer(0.2, save, (Checkpoints(tmp_path), 5))).start()
    assert follower.prepare(timeout=None) == 5
    saving.join()


@pytest.mark.parametrize("slices", [None, {"embed": np.s_[:, 100:200]}])
def test_it_notices_weights_that_someone_else_changed(tmp_path, slices):
    def expected(step):
        return {name: array[(slices or {}).get(name, ...)].copy() for name, array in weights_at(step).items()}

    run = Checkpoints(tmp_path, full_every=9, deltas="overwrite" if slices else "smallest")
    save(run, 1)
    catch_up(follower := Follower(tmp_path, live := expected(0), slices=slices))
    live["embed"][650, 50] = live["bias"][3] = 7
    save(run, 2)
    catch_up(follower)
    assert_same(live, expected(2))

    save(run, 3)
    follower.prepare()
    live["embed"][0, 0] = 7
    with raises("mismatch", "embed", "prepare it again"):
        follower.commit()
    assert follower.step == 2
    assert_same(live["proj"], expected(2)["proj"])
    assert catch_up(follower) == 3
    assert_same(live, expected(3))


def test_a_damaged_step_changes_nothing(tmp_path):
    save(run := Checkpoints(tmp_path, full_every=3), 1)
    catch_up(follower := Follower(tmp_path, live := weights_at(0)))
    save(run, 2, 3)
    data = bytearray(run.path(2).read_bytes())
    data[len(data) // 2] ^= 1
    run.path(2).write_bytes(data)
    with raises("corrupt", "crc32c"):
        follower.prepare()
    run.path(2).unlink()
    with raises("base", "is missing"):
        follower.prepare()
    follower.commit()
    assert_same((follower.step, live), (1, weights_at(1)))
    save(run, 4)
    assert catch_up(follower) == 4


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_slices_along_any_axis(tmp_path, axis):
    def box(name, shape):
        return (*[slice(None)] * axis, slice(shape[axis] // 3, -1)) if len(shape) > axis else None

    def expected(step):
        return {name: array[box(name, array.shape) or ...].copy() for name, array in weights_at(step).items()}

    run = Checkpoints(tmp_path, full_every=9, deltas="overwrite")
    holder, lister = Follower(tmp_path, live := expected(0), slices=box), Follower(tmp_path, slices=box)
    patched = weights_at(0)
    for steps in ([1, 2], [3], [4, 5]):
        save(run, *steps)
        catch_up(holder)
        assert_same(live, expected(steps[-1]))
        lister.prepare()
        for name, indices, values in lister.changes():
            patched[name].reshape(-1)[indices] = values
            assert steps == [1, 2] or len(indices) <= max(live[name].size / 4, 1)
        lister.commit()
        assert_same(
            {name: array[box(name, array.shape) or ...].copy() for name, array in patched.items()}, live
        )


def test_changes_with_no_weights_are_exact_for_either_kind_of_delta(tmp_path):
    for deltas in ("smallest", "overwrite"):
        save(run := Checkpoints(tmp_path / deltas, full_every=9, deltas=deltas), 1)
        follower = Follower(tmp_path / deltas, names=["embed", "proj"], framework="torch")
        follower.prepare()
        assert [len(indices) for _, indices, _ in follower.changes()] == [210_000, 80_000]
        follower.commit()
        save(run, 2)
        follower.prepare()
        for found, expected in zip(
            follower.changes(), exact_changes(weights_at(1), weights_at(2))[:2], strict=True
        ):
            assert (found[0], found[1].tolist(), found[2].dtype) == (
                expected[0],
                expected[1].tolist(),
                torch.bfloat16,
            )


def test_what_does_not_fit_is_refused(tmp_path):
    with Checkpoints(tmp_path, full_every=2) as run:
        run.save(1, {"model": weights_at(1), "optimizer": {"m": np.ones(3)}, "step": 1})
    few = {"bias": weights_at(0)["bias"]}
    for code, words, into, options in (
        ("mismatch", "names", few, {"branch": "model"}),
        ("not_found", "more", {**weights_at(0), "more": np.ones(1)}, {"branch": "model"}),
        ("mismatch", "f32", weights_at(0, "f4"), {"branch": "model"}),
        ("mismatch", "optimizer.m", {"model": weights_at(0)}, {"names": ["model", "optimizer"]}),
        ("not_found", "bais", None, {"slices": {"bais": np.s_[:5]}}),
        ("not_found", "modle", None, {"branch": "modle"}),
        ("not_found", "model.bais", None, {"names": ["model.bais"]}),
        ("unsupported", "overwrite", None, {"slices": {"model.bias": np.s_[:5]}}),
        ("invalid_argument", "no step", None, {"slices": {"model.bias": np.s_[::2]}}),
    ):
        with raises(code, words):
            Follower(tmp_path, into, **options).prepare()
    catch_up(Follower(tmp_path, few, branch="model", names=few))
    catch_up(Follower(tmp_path, picked := {"model": weights_at(0)}))
    assert_same((few["bias"], picked["model"]), (weights_at(1)["bias"], weights_at(1)))


@pytest.mark.parametrize("is_saved_tied", [True, False])
def test_tied_weights_and_views_of_fused_tensors_keep_their_memory(tmp_path, is_saved_tied):
    def state_at(step):
        q, k, v, embed = (
            torch.from_numpy(noise((300, 300), seed=i) + step * 1e-4).bfloat16() for i in range(4)
        )
        return {"q": q, "k": k, "v": v, "embed": embed, "head": embed if is_saved_tied else embed.clone()}

    fused, embed = torch.zeros(300, 600, dtype=torch.bfloat16), torch.zeros(300, 300, dtype=torch.bfloat16)
    live = {
        "q": fused[:, :300],
        "k": fused[:, 300:],
        "v": torch.zeros_like(embed).t(),
        "embed": embed,
        "head": embed,
    }
    places = [tensor.data_ptr() for tensor in live.values()]
    run, follower = Checkpoints(tmp_path, full_every=9), Follower(tmp_path, live)
    for step in (1, 2, 3):
        run.save(step, state_at(step))
        follower.prepare(timeout=60)
        assert sorted(name for name, _, _ in follower.changes()) == sorted(live)
        follower.commit()
        assert_same(live, state_at(step))
    assert [tensor.data_ptr() for tensor in live.values()] == places

    run.save(4, {**state_at(4), "head": state_at(50)["head"]})
    with raises("mismatch", "same memory"):
        follower.prepare(timeout=60)


def test_a_module_whose_parameters_are_replaced_is_reloaded(tmp_path):
    trained, served = torch.nn.Linear(30, 30), torch.nn.Linear(30, 30)
    run, follower = Checkpoints(tmp_path, full_every=9), Follower(tmp_path, served)
    for step, move in enumerate([lambda: None, served.share_memory, lambda: served.double().float()]):
        trained.weight.data[step] += 1
        run.save(step, trained)
        follower.prepare(timeout=60)
        move()
        if step:
            with raises("mismatch", "moved"):
                follower.commit()
        assert catch_up(follower) == step
        assert_same(served.state_dict(), trained.state_dict())


def test_commit_does_not_wait_for_a_prepare_that_has_nothing(tmp_path):
    follower = Follower(tmp_path, live := weights_at(0))
    (waiting := threading.Thread(target=follower.prepare, args=(60,))).start()
    time.sleep(0.1)
    follower.commit()
    assert follower.changes() == [] and waiting.is_alive()
    save(run := Checkpoints(tmp_path), 1)
    waiting.join()
    run.save(2, {"other": np.ones(1)})
    run.wait()
    with raises("not_found"):
        follower.prepare()
    follower.commit()
    assert_same((follower.step, live), (1, weights_at(1)))


@pytest.mark.parametrize("deltas", ["smallest", "overwrite"])
@pytest.mark.parametrize("dtype", ["bf16", "i8"])
def test_a_delta_that_is_refused_says_why(tmp_path, deltas, dtype):
    steps = [
        {"w": weights_at(step)["embed"].view(ml_dtypes.bfloat16 if dtype == "bf16" else "i1")}
        for step in range(4)
    ]
    files = [tmp_path / f"d{step}.keg" for step in range(4)]
    for step in (1, 2, 3):
        tensorkeg.save(steps[step], files[step], base=steps[step - 1], deltas=deltas)
    live = {"w": steps[0]["w"].copy()}
    with raises("base", "wants another base"):
        tensorkeg.load_into(files[2], live, base=live)
    tensorkeg.load_into(files[3], live, base=[live, files[1], str(files[2])])
    assert_same(live, steps[3])
    with raises("base", "applied already"):
        tensorkeg.load_into(files[3], live, base=live)
    assert_same(tensorkeg.open(files[2], base=[steps[0], files[1]])["w"][5:9, ::2], steps[2]["w"][5:9, ::2])
    assert tensorkeg.open(files[2]).verify().tensors == 1


def test_keg_follow_keeps_a_stock_folder_whole_under_kills(keg, tmp_path):
    def state_at(step):
        return {
            "model": {
                "w": np.full(500_000, 1, "f4") + (np.arange(500_000) % 50 == step % 50),
                "step": np.array(step),
            }
        }

    def follow(*more):
        return subprocess.Popen(
            [keg, "follow", tmp_path / "run", folder, "--branch", "model", *more],
            stdout=subprocess.PIPE,
            text=True,
        )

    def step_in_folder():
        found = safetensors.numpy.load_file(folder / "model.safetensors")
        assert np.array_equal(found["w"], state_at(found["step"])["model"]["w"])
        return found["step"]

    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    with follow("--once") as process:
        assert process.wait() == 2
    run, chance = Checkpoints(tmp_path / "run", keep_last=2, full_every=4), random.Random(0)
    for step in range(0, 16, 2):
        with follow() as process:
            run.save(step, state_at(step))
            next(line for line in process.stdout if line.endswith(f"step {step}\n"))
            mapped = tensorkeg.load(folder, mmap=True)
            run.save(step + 1, state_at(step + 1))
            time.sleep(chance.uniform(0, 0.05))
            assert step_in_folder() in (step, step + 1)
            process.kill()
        assert step_in_folder() in (step, step + 1)
        assert np.array_equal(mapped["w"], state_at(step)["model"]["w"])
    run.close()
    for damage in (False, True):
        if damage:
            os.truncate(folder / "model.safetensors", 9000)
        with follow("--once") as process:
            assert process.wait() == 0
        assert (step_in_folder(), sorted(os.listdir(folder))) == (15, ["config.json", "model.safetensors"])


@pytest.mark.not_under_asan
@pytest.mark.needs_real_sizes
def test_the_example_agrees_at_every_step_though_each_process_is_killed(root, tmp_path):
    def start(role):
        command = [sys.executable, root / "examples/weight_sync.py", tmp_path, "--role", role, "--steps=60"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    lines = {role: [] for role in ("trainer", "whole", "half")}
    processes = {role: start(role) for role in lines}
    for role in ("whole", "trainer", "half"):
        lines[role] += [processes[role].stdout.readline() for _ in range(3)]
        processes[role].kill()
        lines[role] += processes[role].communicate()[0].splitlines()
        processes[role] = start(role)
    for role, process in processes.items():
        lines[role] += process.communicate(timeout=200)[0].splitlines()
        assert process.returncode == 0
    said = {role: [line.split() for line in lines[role] if line.strip()] for role in lines}
    trained = {line[2]: {"whole": line[3], "half": line[4]} for line in said["trainer"]}
    for role in ("whole", "half"):
        assert len(said[role]) >= 4 and said[role][-1][2] == "60"
        assert all(digest == trained[step][role] for _, _, step, digest in said[role])
