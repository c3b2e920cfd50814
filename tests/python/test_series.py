"""A series from Python and the command, on a disk and in MinIO. tests/series has the rules themselves."""

import dataclasses
import enum
import json
import os
import random
import select
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from servers import s3_error
from support import assert_same, flip_bit_in, noise, raises, run_python

import tensorkeg
from tensorkeg import Checkpoints

KILLS = int(os.environ.get("KEG_TEST_KILLS", 25))


def state_at(step, size=20_000):
    slow = noise(size)
    slow[step % 100 :: 100] = step
    return {"slow": slow, "fresh": noise(300, seed=step), "step": step}


@pytest.fixture(params=["disk", "s3", "fsspec"])
def folder(request, tmp_path):
    if request.param == "s3":
        return f"s3://{request.getfixturevalue('bucket')}/a run"
    return tmp_path / "a run" if request.param == "disk" else f"memory://{tmp_path.name}/run"


def command(keg, *arguments, status=0):
    done = subprocess.run([keg, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def fill(folder, steps, **options):
    with Checkpoints(folder, **options) as run:
        for step in steps:
            run.save(step, state_at(step), metrics={"loss": abs(step - 20)})
    return run


def test_a_run_is_the_same_in_every_store(folder):
    options = {"keep_last": 2, "keep_every": 40, "keep_best": 1, "best_by": "loss", "full_every": 3}
    assert Checkpoints(folder, **options).resume() == (None, None)
    fill(folder, range(10, 80, 10), **options)
    with Checkpoints(folder, **options) as run:
        assert (run.steps(), run.latest(), run.best()) == ([20, 40, 60, 70], 70, 20)
        assert_same(run.resume(), (70, state_at(70)))
        for step in run.steps():
            assert_same(run.load(step), state_at(step))
            assert_same(tensorkeg.load(run.path(step)), state_at(step))
        assert isinstance(run.load(framework="torch")["slow"], torch.Tensor)
        with raises("invalid_argument", "got to step 70"):
            run.save(70, {}, {"loss": 0})
        run.rewind(40)
        run.save(60, "again", {"loss": -1}, compression="zstd", metadata={"try": 2})
        assert (run.load(), run.best(), tensorkeg.open(run.path()).metadata) == ("again", 60, {"try": 2})
    assert tensorkeg.load(f"{folder}/step-60") == tensorkeg.load(folder) == "again"
    assert tensorkeg.latest_checkpoint(folder) == run.path()


def test_a_run_moves_between_a_disk_and_a_bucket(tmp_path, bucket, boto):
    fill(tmp_path / "run", [1, 2, 3], full_every=5)
    for file in filter(os.path.isfile, (tmp_path / "run").rglob("*")):
        boto.upload_file(file, bucket, str(file.relative_to(tmp_path)))
    fill(f"s3://{bucket}/run", [4, 5], full_every=5, keep_last=3)
    for entry in boto.list_objects_v2(Bucket=bucket)["Contents"]:
        (file := tmp_path / "back" / entry["Key"]).parent.mkdir(parents=True, exist_ok=True)
        boto.download_file(bucket, entry["Key"], file)
    run = Checkpoints(tmp_path / "back" / "run")
    assert_same([tensorkeg.load(run.path(step)) for step in run.steps()], list(map(state_at, [3, 4, 5])))


def test_objects_are_saved_and_restored_and_damage_anywhere_counts(tmp_path):
    def objects(seed):
        torch.manual_seed(seed)
        model = torch.nn.Linear(30, 30)
        model(torch.ones(30)).square().sum().backward()
        (optimizer := torch.optim.AdamW(model.parameters())).step()
        return {"model": model, "optimizer": optimizer}

    run = Checkpoints(tmp_path)
    for step in (1, 2):
        run.save(step, saved := objects(step), metrics={"loss": torch.tensor(1.0, requires_grad=True)})
    flip_bit_in(run.path(2), saved["optimizer"].state_dict()["state"][0]["exp_avg"].numpy())
    live = {"model": objects(3)["model"]}
    with pytest.warns(UserWarning, match="resumed from step 1, since step 2 is damaged.*exp_avg"):
        assert run.resume(into=live) == (1, live)
    assert_same(live["model"].state_dict(), objects(1)["model"].state_dict())
    with raises("mismatch", "weight"):
        run.resume(into={"model": torch.nn.Linear(3, 30)})


def test_only_what_gains_from_its_base_is_tied_to_it(tmp_path):
    weights, generator = (
        torch.nn.Parameter(torch.from_numpy(noise(600_000))),
        torch.Generator().manual_seed(0),
    )
    optimizer = torch.optim.AdamW([weights], lr=1e-5)
    run = Checkpoints(tmp_path, full_every=2)
    for step in range(1, 41):
        weights.grad = torch.randn(weights.shape, generator=generator)
        optimizer.step()
        if step in (30, 40):
            run.save(step, {"weights": weights, **optimizer.state[weights]})
    os.remove(run.path(30))
    with tensorkeg.open(run.path(40)) as file:
        assert_same(file.read("exp_avg"), optimizer.state[weights]["exp_avg"])
        with raises("base", "weights", "is missing"):
            file.read("weights")


@pytest.mark.parametrize(
    "options",
    [
        {"keep_last": 0},
        {"keep_last": 1.5},
        {"keep_best": 1},
        {"best_mode": "low"},
        {"full_every": 0},
        {"keep_every": 2, "durable": False},
        {"format": "safetensors"},
        {"base": {"w": np.ones(1)}},
    ],
)
def test_wrong_options_are_refused_at_once(tmp_path, options):
    with raises("invalid_argument"):
        Checkpoints(tmp_path, **options)


def test_a_refused_save_changes_nothing(tmp_path):
    run = Checkpoints(tmp_path, best_by="loss")
    for step, metrics in ((1.0, {"loss": 1}), (1, {}), (1, {"loss": "1"}), (1, {"loss": np.ones(2)})):
        with raises("invalid_argument"):
            run.save(step, {}, metrics)
    with raises("unsupported", '["config"]', "default"):
        run.save(1, {"config": object()}, {"loss": 1})
    with pytest.raises(TypeError, match="keep_lats"):
        Checkpoints(tmp_path, keep_lats=1)
    assert not list(tmp_path.iterdir())


def test_default_converts_what_is_not_supported(tmp_path, path):
    @dataclasses.dataclass
    class Config:
        color: enum.Enum

    def default(obj):
        return vars(obj) if dataclasses.is_dataclass(obj) else obj.value

    state, plain = [Config(enum.Enum("Color", "RED").RED), {1}], [{"color": 1}, {1}]
    tensorkeg.save_async(state, path, default=default).result()
    with tensorkeg.Writer(tmp_path / "pieces.keg", default=default) as writer:
        writer.add("state", state)
    with Checkpoints(tmp_path / "run", default=default) as run:
        run.save(1, state)
    assert tensorkeg.load(path) == tensorkeg.load(tmp_path / "pieces.keg")["state"] == run.load() == plain
    assert tensorkeg.loads(bytes(tensorkeg.Message(state, default=default))) == plain
    for endless in (lambda obj: obj, lambda obj: object()):
        with raises("unsupported", "[0]"):
            tensorkeg.dumps(state, default=endless)
    with raises("limit", "contains itself"):
        tensorkeg.dumps(state, default=lambda obj: [obj])


def test_a_failure_is_raised_once_and_fails_a_process_that_never_asks(tmp_path):
    def full_disk(done, total):
        raise OSError("no room")

    run = Checkpoints(tmp_path / "run")
    run.save(1, state_at(1), progress=full_disk)
    assert run.latest() is None
    with pytest.raises(OSError, match="no room"):
        run.save(2, state_at(2))
    run.save(2, state_at(2), progress=lambda done, total: run.latest())
    with raises("invalid_argument", "callback"):
        run.wait()
    run.save(2, state_at(2))
    run.close()

    code = """
        import time
        run = tensorkeg.Checkpoints(sys.argv[1])
        run.save(3, np.ones(9), progress=lambda *_: time.sleep(0.3) or 1 / int(sys.argv[2]))
    """
    run_python(code, tmp_path / "run", 0, status=1)
    assert run.steps() == [2]
    run_python(code, tmp_path / "run", 1)
    assert run.steps() == [2, 3]


@pytest.mark.not_under_asan
def test_memory_is_one_snapshot_or_two_with_deltas(tmp_path):
    code = """
        state = np.full(200 << 20, 1, "u1")
        with tensorkeg.Checkpoints(sys.argv[1], full_every=int(sys.argv[2]), durable=False) as run:
            for step in range(4):
                run.save(step, state)
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024)
    """
    assert 400 < int(run_python(code, tmp_path / "a", 1)) < 550
    assert 600 < int(run_python(code, tmp_path / "b", 4)) < 750


@pytest.mark.parametrize(
    ("status", "code"), [(403, "AccessDenied"), (503, "SlowDown"), (404, "NoSuchBucket")]
)
def test_an_outage_is_never_taken_for_a_new_run_or_for_damage(proxy, bucket, monkeypatch, status, code):
    monkeypatch.setenv("TENSORKEG_ATTEMPTS", "1")
    run = fill(f"s3://{bucket}/run", [1, 2], full_every=2)
    proxy.start_over()
    assert run.resume()[0] == 2
    for first in range(len(proxy.requests)):
        proxy.start_over(
            lambda number, request, forward, first=first: (
                s3_error(status, code) if number == first else forward(request)
            )
        )
        with raises("io", code):
            run.resume()
    assert run.steps() == [1, 2]


def test_the_latest_of_many_steps_takes_one_listing(proxy, bucket, boto):
    run = fill(f"s3://{bucket}/run", [5000])
    for step in range(1005):
        boto.put_object(
            Bucket=bucket, Key=f"run/commits/{step:012}-00000000aaaaaaaa-{step:012}.keg", Body=b""
        )
    proxy.start_over()
    assert run.latest() == 5000
    assert len(proxy.requests) == 2
    assert run.resume()[0] == 5000
    assert len(proxy.requests) < 10


def uploads_of_runs(boto, bucket):
    """MinIO lists those of every bucket, so also what other tests have left."""
    return [
        one for one in boto.list_multipart_uploads(Bucket=bucket).get("Uploads", []) if "run/" in one["Key"]
    ]


def test_a_dead_writers_uploads_are_aborted_and_no_others(bucket, boto):
    (dead := Checkpoints(url := f"s3://{bucket}/run")).save(1, 1)
    own = "run/" + dead.path().rpartition("/")[2].replace("01-", "02-", 1)
    for key in (own, "run/notes", "other/" + own):
        boto.create_multipart_upload(Bucket=bucket, Key=key)
    fill(url, [2])
    left = uploads_of_runs(boto, bucket)
    for upload in left:
        boto.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
    assert sorted(upload["Key"] for upload in left) == ["other/" + own, "run/notes"]


def test_the_command_lists_checks_prunes_and_exports(keg, tmp_path):
    run = fill(folder := tmp_path / "run", [10, 20, 30, 40, 50], full_every=2)
    run.rewind(40)
    listed = json.loads(command(keg, "ls", folder, "--json"))
    assert [(step["step"], step["kind"], step["metrics"]["loss"]) for step in listed["steps"]] == [
        (10, "full", 10),
        (20, "delta", 0),
        (30, "full", 10),
        (40, "delta", 20),
    ]
    assert listed["steps"][1]["bytes"] == run.path(20).stat().st_size
    assert "loss=20" in (text := command(keg, "ls", folder)) and listed["aside"][0]["file"] in text
    assert "slow" in command(keg, "ls", run.path(20))
    assert command(keg, "verify", folder).count(": ok (") == 4
    assert "--base" not in command(keg, "verify", run.path(20))

    command(keg, "convert", folder / "step-20", tmp_path / "a.keg")
    command(keg, "convert", folder, tmp_path / "b.pt", "--step", 20)
    assert (tmp_path / "a.keg").read_bytes() == tensorkeg.dumps(state_at(20))
    assert_same(tensorkeg.load(tmp_path / "b.pt", framework="numpy"), state_at(20))

    before = sorted(folder.rglob("*"))
    pruning = ["prune", folder, "--keep-best", 1, "--best-by", "loss"]
    assert "would remove 2 steps and 0 files" in command(keg, *pruning, "--dry-run")
    assert sorted(folder.rglob("*")) == before
    assert json.loads(command(keg, *pruning, "--aside", "--json"))["steps"] == [10, 30, 50]
    assert run.steps() == [20, 40]
    command(keg, "prune", tmp_path, status=2)

    next(folder.glob("step-*030-*")).unlink()
    report = json.loads(command(keg, "verify", folder, "--json", status=1))
    assert [file["status"] for file in report["files"]] == ["ok", "damaged"]


def test_pruning_a_bucket_that_has_a_writer_needs_a_word(keg, bucket):
    run = Checkpoints(url := f"s3://{bucket}/run")
    for step in (1, 2):
        run.save(step, step)
    run.wait()
    assert "--take-over" in command(keg, "prune", url, "--keep-last", 1, status=2)
    command(keg, "prune", url, "--keep-last", 1, "--take-over")
    run.save(3, 3)
    with raises("mismatch", "taken it over"):
        run.close()
    assert run.steps() == [2]


def test_the_golden_series_opens(root):
    run = Checkpoints(root / "tests/golden/keg/series-1", best_by="loss")
    assert (run.steps(), run.best()) == ([1, 2, 3], 2)
    for step in run.steps():
        expected = np.arange(2000, dtype="f4")
        expected[step] = -step
        assert_same(run.load(step)["w"], expected)


# It forks a writer for each line that it reads, since starting Python takes longer than a writer lives.
WRITERS = """
import os, sys, numpy as np, tensorkeg
frozen = np.random.default_rng(0).integers(0, 256, 9 << 20, "u1")
for line in sys.stdin:
    if (child := os.fork()) == 0:
        os.write(1, b"pid %d\\n" % os.getpid())
        run = tensorkeg.Checkpoints(sys.argv[1], keep_last=2, keep_best=1, best_by="loss", full_every=3)
        step = run.resume()[0] or 0
        while True:
            step += 1
            run.save(step, {"frozen": frozen, "w": np.full(999, step)}, {"loss": step * 7 % 11})
            run.wait()
            os.write(1, b"saved %d\\n" % step)
    print("ended", os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.not_under_asan
@pytest.mark.needs_real_sizes
@pytest.mark.parametrize("store", ["disk", "s3"])
def test_no_kill_loses_a_committed_step(store, tmp_path, bucket, boto):
    folder = tmp_path / "run" if store == "disk" else f"s3://{bucket}/run"
    frozen, chance, saved = np.random.default_rng(0).integers(0, 256, 9 << 20, "u1"), random.Random(KILLS), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", WRITERS, folder], **pipes) as writers:
        for kill in range(KILLS):
            writers.stdin.write(b"\n")
            pid = int(writers.stdout.readline().split()[1])
            # Half of them live to save, however slow the machine is.
            if kill % 2:
                select.select([writers.stdout], [], [], 60)
            time.sleep(chance.uniform(0, 0.1 if store == "disk" else 0.3))
            os.kill(pid, signal.SIGKILL)
            while not (line := writers.stdout.readline()).startswith(b"ended"):
                saved = int(line.split()[1])
            assert line.endswith(b"ended 9\n")
            run = Checkpoints(folder)
            assert (run.latest() or 0) >= saved
            for step in run.steps():
                assert_same(run.load(step), {"frozen": frozen, "w": np.full(999, step)})
    assert saved >= KILLS // 2

    with Checkpoints(folder, keep_last=1) as run:
        run.save(run.resume()[0] + 1, 0)
    if store == "disk":
        names = [file.name for file in folder.rglob("*") if file.is_file()]
    else:
        names = [entry["Key"] for entry in boto.list_objects_v2(Bucket=bucket)["Contents"]]
        assert not uploads_of_runs(boto, bucket)
    assert len([name for name in names if "aside-from" not in name]) == 5, names
    assert len(names) <= 13
    print(f"{KILLS} kills on {store}, over {saved} steps")
