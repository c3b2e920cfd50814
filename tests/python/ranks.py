"""The jobs of test_distributed.py. As a program, it imports torch once and forks the ranks of each job."""

import collections
import contextlib
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from manual import given, samples
from support import assert_same, noise, raises
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tensorkeg.dcp
import tensorkeg.distributed
from tensorkeg.dcp import StorageReader, StorageWriter


def whole_state(step):
    """What the ranks hold together."""

    def tensor(*shape):
        return torch.from_numpy(noise(shape, seed=step + len(shape) + shape[0]))

    return {
        "model": {
            "w": tensor(11, 4),
            "few_rows": tensor(2, 3).bfloat16(),
            "large": tensor(1536, 1024),
            "replicated": tensor(5),
        },
        "optimizer": {"groups": [{"lr": step / 100, "betas": (0.9, 0.99)}], "count": torch.tensor(step)},
        "step": step,
    }


def spread(state, axis):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for name, tensor in state["model"].items():
        placement = Replicate() if name == "replicated" else Shard(axis)
        state["model"][name] = distribute_tensor(tensor, mesh, [placement], src_data_rank=None)
    return state


def message_of(rank):
    return collections.OrderedDict(
        rank=rank, w=torch.from_numpy(noise(2_500_000, seed=rank)), b=np.arange(rank)
    )


def messages(rank, folder):
    with mock.patch.object(pickle, "Pickler", None), mock.patch.object(pickle, "dumps", None):
        if rank == 0:
            found = [tensorkeg.distributed.recv(tag=5) for _ in range(2)]
            assert_same(sorted(found, key=lambda state: state["rank"]), [message_of(1), message_of(2)])
        else:
            tensorkeg.distributed.send(message_of(rank), 0, tag=5, compression=[None, "auto"][rank - 1])

        with raises("mismatch", "rank 1") if rank == 2 else contextlib.nullcontext():
            like = {"w": torch.empty(3)} if rank == 2 else None
            assert_same(tensorkeg.distributed.broadcast(message_of(rank), 1, like=like), message_of(1))

        state = {"w": message_of(rank)["w"], "rank": rank}
        assert tensorkeg.distributed.broadcast(state, 2, into=state)["rank"] == 2
        assert_same(state["w"], message_of(2)["w"])

        group = dist.new_group([1, 2])
        if rank != 0:
            assert tensorkeg.distributed.broadcast(rank, 2, group, compression="zstd") == 2


class Failing(dcp.DefaultSavePlanner):
    def resolve_data(self, item):
        if dist.get_rank() == 1:
            raise OSError("this rank fails")
        return super().resolve_data(item)


def save(rank, folder):
    # The second save has the plan of the first, from torch's cache.
    for step in (9, 10):
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        writer = StorageWriter(folder / "step-10", metadata={"run": "test"})
        dcp.save(spread(whole_state(step), 0), storage_writer=writer, planner=planner)
    with pytest.raises(dcp.CheckpointException, match="this rank fails"):
        dcp.save(spread(whole_state(11), 0), storage_writer=writer, planner=Failing())

    state = spread(whole_state(20), 1)
    future = dcp.async_save(state, storage_writer=StorageWriter(folder / "step-20", compression="auto"))
    state["model"]["w"].to_local().zero_()
    future.result()


def killed(rank, folder):
    state = spread(whole_state(30), 0)

    class Dying(StorageWriter):
        def write_data(self, plan, planner):
            written = super().write_data(plan, planner)
            dist.barrier()
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return written

    with pytest.raises(RuntimeError):
        dcp.save(state, storage_writer=Dying(folder / "step-20"))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def load(rank, folder):
    for step in (10, 20):
        for axis in (0, 1):
            state, expected = spread(whole_state(0), axis), spread(whole_state(step), axis)
            before = bytes_read()
            dcp.load(state, storage_reader=StorageReader(folder / f"step-{step}"))
            if (step, axis) == (10, 0):
                needed = state["model"]["large"].to_local().nbytes
                assert needed < bytes_read() - before < needed + (640 << 10)
            for one in (state, expected):
                one["model"] = {name: tensor.to_local() for name, tensor in one["model"].items()}
            assert_same(state, expected)


def slowly_changing(step):
    state = whole_state(0)
    state["model"]["large"][step::50] += step
    return {**state, "step": step}


def series(rank, folder):
    with tensorkeg.dcp.Checkpoints(
        folder.with_name(folder.name + "-series"), keep_last=2, full_every=3
    ) as run:
        assert run.resume(into={}) == (None, None)
        for step in range(1, 6):
            run.save(step, state := spread(slowly_changing(step), 0), metrics={"loss": rank})
            state["model"]["large"].to_local().zero_()
        with raises("unsupported", "not supported"):
            run.save(6, {f"own{rank}": object() if rank == 1 else 0})
        run.save(6, spread(slowly_changing(6), 0), progress=lambda done, total: 1 / (rank - 2))
        if rank == 2:
            with pytest.raises(ZeroDivisionError):
                run.wait()
        with raises("io", "on rank 2"):
            run.save(6, {})
        with raises("invalid_argument", "one number"):
            run.save(6, {}, {"loss": None if rank == 1 else 0})
        assert run.steps() == [3, 4, 5]
        if rank == 0:
            shards = sorted(run.path(5).parent.glob(run.path(5).stem + "-*"))
            assert len(shards) == 3 and sum(shard.stat().st_size for shard in shards) < 500_000
            shards[1].write_bytes(shards[1].read_bytes()[:-1])


def resume(rank, folder):
    with tensorkeg.dcp.Checkpoints(folder.with_name(folder.name + "-series"), full_every=3) as run:
        with pytest.warns(UserWarning, match="step 5 is damaged"):
            step, state = run.resume(into=spread(whole_state(9), 1))
        assert step == state["step"] == 4
        run.save(5, state)
        run.save(6, spread(slowly_changing(6), 1))
        run.wait()
        for step, expected in ((5, 4), (6, 6)):
            for name, tensor in slowly_changing(expected)["model"].items():
                assert_same(run.load(step)["model"][name], tensor)


def manual(rank, folder):
    (elsewhere := folder.with_name(folder.name + "-manual")).mkdir(exist_ok=True)
    os.chdir(elsewhere)
    torch.manual_seed(rank)
    names = {**given(), "rank": rank}
    for sample in samples("docs/distributed.md", "python"):
        exec(sample, names)
    torch.manual_seed(0)
    assert_same(names["weights"], given()["weights"])


def run_rank(job, rank, ranks, folder):
    store = f"file://{folder}/.{job.__name__}-{ranks}"
    dist.init_process_group("gloo", store, timedelta(seconds=200), ranks, rank)
    job(rank, folder)
    if job is not killed:
        dist.barrier()


def run_job(job, ranks, folder):
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=run_rank, args=(job, rank, ranks, folder)) for rank in range(ranks)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    print(job.__name__, *(child.exitcode for child in children), flush=True)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    # DTensor imports this when first used, which would take seconds in each rank.
    importlib.import_module("torch._dynamo")
    for job, ranks in (
        (messages, 3),
        (save, 3),
        (killed, 3),
        (load, 1),
        (load, 2),
        (load, 5),
        (series, 3),
        (resume, 2),
        (manual, 2),
    ):
        run_job(job, ranks, Path(sys.argv[1]))
