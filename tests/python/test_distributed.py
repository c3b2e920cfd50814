"""torch.distributed, its checkpoints, and their folders on one machine."""

import argparse
import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from ranks import whole_state
from safetensors.torch import load_file
from support import assert_same, raises, run_python

import tensorkeg
import tensorkeg.dcp
from tensorkeg.dcp import StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """The folder of a run, and how the jobs that made it ended."""
    folder = tmp_path_factory.mktemp("run")
    return folder, run(sys.executable, Path(__file__).with_name("ranks.py"), folder)


@pytest.mark.parametrize(
    "outcome",
    [
        "messages 0 0 0",
        "save 0 0 0",
        "killed 0 -9 0",
        "load 0",
        "load 0 0",
        "load 0 0 0 0 0",
        "series 0 0 0",
        "resume 0 0",
        "manual 0 0",
    ],
)
def test_each_rank_of_a_job_ends_as_it_should(jobs, outcome):
    assert outcome in jobs[1].stdout.splitlines(), jobs[1].stdout + jobs[1].stderr


def in_key_order(tree):
    if isinstance(tree, list):
        return list(map(in_key_order, tree))
    return {key: in_key_order(tree[key]) for key in sorted(tree)} if isinstance(tree, dict) else tree


def test_a_folder_is_one_checkpoint(jobs, keg, tmp_path):
    for step in (10, 20):
        assert_same(in_key_order(tensorkeg.load(jobs[0] / f"step-{step}")), in_key_order(whole_state(step)))
    folder = jobs[0] / "step-10"
    assert tensorkeg.open(folder).metadata == {"run": "test"}
    assert {path.suffix for path in folder.iterdir()} == {".keg"}
    assert "[11, 4]" in run(keg, "ls", folder).stdout
    run(keg, "verify", folder)
    run(keg, "convert", folder, tmp_path / "model.safetensors", "--drop-unsupported")
    merged = load_file(tmp_path / "model.safetensors")
    for name, tensor in whole_state(10)["model"].items():
        assert_same(merged[f"model.{name}"], tensor)


@pytest.mark.parametrize("reason", ["is cut off", "comes from another checkpoint"])
def test_a_bad_shard_is_refused_and_the_step_before_is_the_latest(keg, tmp_path, reason):
    for step in (10, 20):
        dcp.save(whole_state(step), storage_writer=StorageWriter(tmp_path / f"step-{step}", durable=False))
    assert tensorkeg.latest_checkpoint(tmp_path) == tmp_path / "step-20"
    old, new = (next((tmp_path / step).glob("shard-*")) for step in ("step-10", "step-20"))
    new.write_bytes(new.read_bytes()[:-1]) if reason == "is cut off" else shutil.copy(old, new)

    with pytest.raises(dcp.CheckpointException, match=reason):
        dcp.load(whole_state(0), storage_reader=StorageReader(tmp_path / "step-20"))
    assert reason in run(keg, "verify", tmp_path / "step-20", status=1).stdout
    with pytest.warns(UserWarning, match=reason):
        assert tensorkeg.latest_checkpoint(tmp_path) == tmp_path / "step-10"
    assert tensorkeg.latest_checkpoint(tmp_path / "missing") is None


@pytest.mark.not_under_asan
def test_merging_takes_bounded_memory(tmp_path):
    printed = run_python(
        """
        from tensorkeg import _native, _options
        options = _options.WriteOptions(durable=False)
        folder = _native.Location.path(sys.argv[1].encode())
        parts = [np.broadcast_to(np.uint8(rank), (16384, 8192)) for rank in range(3)]
        names = [
            _native.save_shard(folder, rank, [(("w",), part, (16384, 3 * 8192), (0, rank * 8192))], options)
            for rank, part in enumerate(parts)
        ]
        _native.publish_shards(folder, names, options)
        tensorkeg.save(tensorkeg.open(sys.argv[1]), sys.argv[2], durable=False)
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
        """,
        tmp_path / "step",
        tmp_path / "merged.safetensors",
    )
    assert int(printed) < 160 << 10
    assert tensorkeg.open(tmp_path / "merged.safetensors")["w"][-1, ::8192].tolist() == [0, 1, 2]


def test_other_values_and_dtypes(tmp_path):
    packed = torch.arange(6, dtype=torch.uint8).reshape(2, 3)

    def state(seed):
        return {
            "args": argparse.Namespace(seed=seed),
            "loader": io.BytesIO(bytes([seed])),
            "array": np.full(3, seed),
            "pair": (torch.full((2,), seed), None),
            "list": [seed, 2],
            "none": None if seed else 1,
            "empty": torch.empty(0, 3),
            "cast": torch.full((3,), seed, dtype=[torch.float64, torch.bfloat16][seed]),
            "packed": (packed * seed).view(torch.float4_e2m1fn_x2),
        }

    dcp.save(state(1), storage_writer=StorageWriter("elsewhere"), checkpoint_id=tmp_path)
    found, expected = state(0), state(1)
    dcp.load(found, storage_reader=StorageReader(tmp_path))
    assert found.pop("loader").getvalue() == expected.pop("loader").getvalue()
    assert_same(found.pop("packed").view(torch.uint8), expected.pop("packed").view(torch.uint8))
    assert_same(found, {**expected, "cast": expected["cast"].double()})

    with pytest.raises(dcp.CheckpointException, match=r"under code.*not supported"):
        dcp.save({"code": print}, storage_writer=StorageWriter(tmp_path))
    with raises("unsupported", "use_collectives"):
        dcp.async_save({}, storage_writer=StorageWriter(tmp_path), use_collectives=False).result()
    assert tensorkeg.load(tmp_path)["list"] == [1, 2]


def test_custom_planners(tmp_path, monkeypatch):
    class Halving(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return value / 2 if torch.is_tensor(value) else super().transform_object(item, value)

        def create_global_plan(self, plans):
            plans, metadata = super().create_global_plan(plans)
            metadata.planner_data = {"scale": 2}
            return plans, metadata

    class Doubling(dcp.DefaultLoadPlanner):
        shared = torch.empty(4)

        def resolve_tensor(self, item):
            return self.shared

        def commit_tensor(self, item, tensor):
            self.lookup_tensor(item.dest_index).copy_(tensor * self.metadata.planner_data["scale"])

    monkeypatch.setattr(tensorkeg.dcp._storage, "_MOST_COPIED_BYTES", 32)
    state = {"step": 5, **{name: torch.full((4,), float(i)) for i, name in enumerate("abc")}}
    dcp.save(state, storage_writer=StorageWriter(tmp_path), planner=Halving())
    assert len(list(tmp_path.glob("shard-*"))) == 2
    found = {"step": 0, **{name: torch.empty(4) for name in "abc"}}
    dcp.load(found, storage_reader=StorageReader(tmp_path), planner=Doubling())
    assert_same(found, state)


def test_a_custom_planners_objects_come_back_as_they_were_or_are_refused(tmp_path):
    class Custom(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return super().transform_object(item, value)

    dcp.save({"loader": io.BytesIO(b"at 7")}, storage_writer=StorageWriter(tmp_path), planner=Custom())
    found = {"loader": None}
    dcp.load(found, storage_reader=StorageReader(tmp_path))
    assert found["loader"].getvalue() == b"at 7"

    state = {"args": argparse.Namespace(steps=[range(3)])}
    with pytest.raises(dcp.CheckpointException, match='"args": the type range is not supported'):
        dcp.save(state, storage_writer=StorageWriter(tmp_path), planner=Custom())


def test_a_job_is_saved_on_three_ranks_and_resumed_on_two(root):
    assert "same weights" in run(sys.executable, root / "examples" / "resume.py").stdout


@pytest.mark.parametrize("method", ["resolve_data", "lookup_object"])
def test_a_planner_that_gives_one_buffer_for_every_item(tmp_path, method):
    buffer = torch.empty(5)

    class Reusing(dcp.DefaultSavePlanner):
        pass

    setattr(Reusing, method, lambda *args: buffer.copy_(getattr(dcp.DefaultSavePlanner, method)(*args)))
    state = {f"t{i}": torch.full((5,), float(i)) for i in range(4)}
    dcp.save(state, storage_writer=StorageWriter(tmp_path), planner=Reusing())
    assert_same(tensorkeg.load(tmp_path), state)


def test_planners_are_told_about_the_storage(tmp_path):
    seen = []

    class Watching(dcp.DefaultSavePlanner):
        def set_up_planner(self, state_dict, storage_meta=None, is_coordinator=False):
            seen.append(storage_meta)
            super().set_up_planner(state_dict, storage_meta, is_coordinator)

    writer = StorageWriter(tmp_path)
    for _ in range(2):
        dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path, storage_writer=writer, planner=Watching())
    assert [meta.checkpoint_id for meta in seen] == [str(tmp_path)] * 2
    assert len({seen[0].save_id, seen[1].save_id, None}) == 3
    assert StorageReader(tmp_path).read_metadata().storage_meta.load_id


def torchao_state(seed):
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    from torchao.optim.subclass_4bit import OptimState4bit
    from torchao.optim.subclass_8bit import OptimState8bit
    from torchao.optim.subclass_fp8 import OptimStateFp8

    torch.manual_seed(seed)
    config = Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    model = convert_to_float8_training(torch.nn.Sequential(torch.nn.Linear(64, 32)), config=config)
    kinds = (OptimState8bit, OptimState4bit, OptimStateFp8)
    moments = {kind.__name__: kind.zeros((32, 64)).copy_(torch.randn(32, 64)) for kind in kinds}
    return {**model.state_dict(), **moments}


def insides(state):
    def parts(tensor):
        names = tensor.__tensor_flatten__()[0] if type(tensor) is not torch.Tensor else []
        return [getattr(tensor, name).detach() for name in names] or tensor

    return {name: [type(tensor).__name__, parts(tensor)] for name, tensor in state.items()}


def test_torchaos_tensors_come_back_as_from_torchs_own_storage(tmp_path):
    ours, theirs = torchao_state(1), torchao_state(2)
    assert sum(type(tensor) is not torch.Tensor for tensor in ours.values()) == 4
    dcp.save(torchao_state(0), storage_writer=StorageWriter(tmp_path / "ours"))
    dcp.load(ours, storage_reader=StorageReader(tmp_path / "ours"))
    dcp.save(torchao_state(0), checkpoint_id=tmp_path / "theirs")
    dcp.load(theirs, checkpoint_id=tmp_path / "theirs")
    assert_same(insides(ours), insides(theirs))
    assert_same(insides(ours), insides(torchao_state(0)))

    plain = {"0.weight": torch.empty(32, 64)}
    dcp.load(plain, storage_reader=StorageReader(tmp_path / "ours"))
    assert_same(plain["0.weight"], theirs["0.weight"]._tensor.detach())

    name = "OptimState8bit"
    for destination, words in (
        (torch.zeros(32, 64), "saved from a OptimState8bit"),
        (type(ours[name]).zeros((32, 64), signed=False), "settings"),
    ):
        with pytest.raises(dcp.CheckpointException, match=words):
            dcp.load({name: destination}, storage_reader=StorageReader(tmp_path / "ours"))


def test_a_series_restores_objects_at_any_depth_and_a_new_optimizer(tmp_path):
    def objects(seed, steps):
        torch.manual_seed(seed)
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(steps):
            model(torch.ones(3)).square().sum().backward()
            optimizer.step()
        return {"gan": {"model": model}, "optimizers": [optimizer], "log": {1: seed}, "none": {}}

    def states(one):
        return (
            dict(one["gan"]["model"].state_dict()),
            in_key_order(one["optimizers"][0].state_dict()),
            one["log"],
        )

    with tensorkeg.dcp.Checkpoints(tmp_path) as run:
        run.save(3, saved := objects(1, 3))
        for reader in (run, tensorkeg.Checkpoints(tmp_path)):
            live = objects(2, 0)
            assert reader.resume(into=live)[0] == 3
            assert_same(states(live), states(saved))
        with raises("mismatch", "log.1"):
            run.resume(into={**objects(2, 0), "log": {}})
