"""Trains a sharded model on 3 ranks, saves it, and resumes on 2. The result is that of an unbroken run."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorkeg
import tensorkeg.dcp
import tensorkeg.distributed


def train(run: Path, until: int) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 11), torch.nn.Tanh(), torch.nn.Linear(11, 4))
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    def state_at(step: int) -> dict:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step}

    # One rank looks for the checkpoint, and tells the others.
    latest = tensorkeg.latest_checkpoint(run) if dist.get_rank() == 0 else None
    path = tensorkeg.distributed.broadcast(latest and str(latest), src=0)
    start = 0
    if path:
        state = state_at(0)
        dcp.load(state, storage_reader=tensorkeg.dcp.StorageReader(path))
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        start = state["step"]

    for step in range(start, until):
        batch = torch.randn(30, 8, generator=torch.Generator().manual_seed(step))
        mine = batch.chunk(dist.get_world_size())[dist.get_rank()]
        loss = (model(mine) - mine[:, :4]).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    dcp.save(state_at(until), storage_writer=tensorkeg.dcp.StorageWriter(run / f"step-{until}"))
    if dist.get_rank() == 0:
        print(f"steps {start} to {until} on {dist.get_world_size()} ranks: loss {loss.item():.3f}")


def run_rank(rank: int, ranks: int, store: str, run: Path, until: int) -> None:
    dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=ranks)
    train(run, until)
    dist.barrier()


def launch(ranks: int, run: Path, until: int) -> None:
    """Stands in for torchrun."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as store:
        children = [fork.Process(target=run_rank, args=(i, ranks, store, run, until)) for i in range(ranks)]
        for child in children:
            child.start()
        for child in children:
            child.join()
    if any(child.exitcode for child in children):
        sys.exit("a rank failed")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        resumed, unbroken = Path(folder, "resumed"), Path(folder, "unbroken")
        launch(3, resumed, until=10)
        launch(2, resumed, until=20)
        launch(1, unbroken, until=20)
        # On one machine, a folder loads like any file.
        found, expected = (tensorkeg.load(run / "step-20")["model"] for run in (resumed, unbroken))
        torch.testing.assert_close(found, expected)
        print("the same weights as an unbroken run")
