"""As a program, it has four ranks save checkpoints with torch's own writer. It does not use tensorkeg."""

import importlib
import multiprocessing
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

RANKS = 4
WRITERS = {
    "plain": {},
    "threads": {"thread_count": 3},
    "file-each": {"single_file_per_rank": False},
    "zstd": {"_extensions": [ZStandard()]},
}
# On a mesh of 4, or of 2 by 2.
PLACEMENTS = {
    "rows": [Shard(0)],
    "columns": [Shard(1)],
    "few_rows": [Shard(0)],
    "middle": [Shard(1)],
    "replicated": [Replicate()],
    "grid": [Shard(0), Shard(1)],
    "twice": [Shard(0), Shard(0)],
    "hybrid": [Replicate(), Shard(1)],
    "no_rows": [Shard(0)],
}


def whole_state():
    """What the ranks hold together."""
    generator = torch.Generator().manual_seed(0)

    def tensor(*shape):
        return torch.randn(shape, generator=generator)

    return {
        "model": {
            "rows": tensor(1101, 260),
            "columns": tensor(300, 1001),
            "few_rows": tensor(2, 3).bfloat16(),
            "middle": tensor(3, 7, 5).double(),
            "replicated": tensor(5),
            "grid": tensor(7, 9).half(),
            "twice": tensor(9, 2),
            "hybrid": tensor(3, 5) > 0,
            "no_rows": tensor(0, 3),
            "layers.0.old_style": tensor(10, 3),
        },
        "optimizer": {
            "state": {"0": {"step": torch.tensor(7.0)}},
            "param_groups": [{"lr": 0.01, "betas": (0.9, 0.99), "params": [0, 1], "fused": None}],
        },
        "buffers": [torch.arange(3), "between", torch.arange(4, dtype=torch.uint8)],
        "step": 9000,
    }


def save_all(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/.store", timedelta(seconds=200), RANKS, rank)
    meshes = {1: init_device_mesh("cpu", (4,)), 2: init_device_mesh("cpu", (2, 2))}
    state = whole_state()
    model = state["model"]
    for name, placements in PLACEMENTS.items():
        model[name] = distribute_tensor(model[name], meshes[len(placements)], placements, src_data_rank=None)
    start, stop = (0, 1, 5, 7, 10)[rank : rank + 2]
    mine = model["layers.0.old_style"][start:stop].clone()
    shard = sharded_tensor.Shard.from_tensor_and_offsets(mine, [start, 0], rank)
    model["layers.0.old_style"] = sharded_tensor.init_from_local_shards([shard], 10, 3)

    for name, options in WRITERS.items():
        dcp.save(state, storage_writer=dcp.FileSystemWriter(folder / name, sync_files=False, **options))
    alone = {"rank": torch.tensor(rank)}
    dcp.save(alone, checkpoint_id=folder / "alone", use_collectives=False)
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # DTensor imports this when first used, which would take seconds in each rank.
    importlib.import_module("torch._dynamo")
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=save_all, args=(rank, Path(sys.argv[1]))) for rank in range(RANKS)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    sys.exit(any(child.exitcode for child in children))
