"""Two processes on one machine: a 64 MiB state between them, and a 1 GiB checkpoint from both.

Each figure is the median of rounds in which the contenders take turns. A round ends when both ranks are done.
"""

import argparse
import multiprocessing
import multiprocessing.connection
import os
import shutil
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import tensorkeg
import tensorkeg.dcp
import tensorkeg.distributed

Work = Callable[[], object]


def compare(
    title: str, size: int, rounds: int, contenders: dict[str, Work], prepare: Callable[[str], object] = id
) -> None:
    """The first contender is the peer. The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            prepare(name)
            dist.barrier()
            start = time.perf_counter()
            work()
            dist.barrier()
            times[name].append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(title)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        peer = next(iter(medians.values()))
        for name, seconds in medians.items():
            print(
                f"  {name:<36}{seconds * 1e3:8.1f} ms{size / seconds / 1e9:7.2f} GB/s{peer / seconds:6.1f} x",
                flush=True,
            )


def tcp_pair() -> tuple[socket.socket, socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


def messages(rank: int, sockets: list[socket.socket]) -> None:
    arrays = {f"layer{i}": np.random.default_rng(i).random(1 << 20, np.float32) for i in range(16)}
    pickled = multiprocessing.connection.Connection(sockets[0].detach())
    tcp, shared = tensorkeg.Channel(sockets[1]), tensorkeg.Channel(sockets[2], shared_memory=True)

    def either(send: Callable[[object], object], receive: Work) -> Work:
        return (lambda: send(arrays)) if rank == 0 else receive

    contenders = {
        "multiprocessing, TCP": either(pickled.send, pickled.recv),
        "Channel, TCP": either(tcp.send, tcp.receive),
        "Channel, TCP, into arrays": either(tcp.send, lambda: tcp.receive(into=arrays, check_first=False)),
        "Channel, shared memory": either(shared.send, shared.receive),
    }
    compare("64 MiB of NumPy arrays", 64 << 20, 9, contenders)

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    contenders = {
        "broadcast_object_list": lambda: dist.broadcast_object_list([tensors], 0),
        "tensorkeg broadcast": lambda: tensorkeg.distributed.broadcast(tensors, 0),
        "tensorkeg broadcast, into tensors": lambda: tensorkeg.distributed.broadcast(
            tensors, 0, into=tensors, check_first=False
        ),
    }
    compare("64 MiB of torch tensors over gloo", 64 << 20, 9, contenders)


def checkpoints(rank: int, folder: Path, rounds: int) -> None:
    mesh = init_device_mesh("cpu", (2,))
    state = {f"layer{i}": DTensor.from_local(torch.rand(1024, 2048), mesh, [Shard(0)]) for i in range(64)}
    storages = {
        "FileSystem": (dcp.FileSystemWriter, dcp.FileSystemReader),
        "tensorkeg": (tensorkeg.dcp.StorageWriter, tensorkeg.dcp.StorageReader),
    }

    def save(name: str) -> Work:
        return lambda: dcp.save(state, storage_writer=storages[name][0](folder / name))

    def load(name: str) -> Work:
        return lambda: dcp.load(state, storage_reader=storages[name][1](folder / name))

    def remove(name: str) -> None:
        if rank == 0:
            shutil.rmtree(folder / name, ignore_errors=True)
            os.sync()

    def evict(name: str) -> None:
        for path in (folder / name).iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def warm(name: str) -> None:
        for path in (folder / name).iterdir() if rank == 0 else ():
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass

    def write_bytes() -> None:
        (folder / "write + fsync").mkdir(exist_ok=True)
        with (folder / "write + fsync" / str(rank)).open("wb", buffering=0) as file:
            for tensor in state.values():
                file.write(tensor.to_local().numpy())
            os.fsync(file.fileno())

    savers = {**{name: save(name) for name in storages}, "write + fsync": write_bytes}
    compare("Save 1 GiB of DTensors, synced", 1 << 30, rounds, savers, remove)
    compare("Load them, cold cache", 1 << 30, rounds, {name: load(name) for name in storages}, evict)
    compare("Load them, warm cache", 1 << 30, rounds, {name: load(name) for name in storages}, warm)


def run_rank(rank: int, folder: str, sockets: list[socket.socket], options: argparse.Namespace) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    if options.only != "checkpoints":
        messages(rank, sockets)
    if options.only != "messages":
        checkpoints(rank, Path(folder), options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="build", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=5, help="for checkpoints")
    parser.add_argument("--only", choices=["messages", "checkpoints"])
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # As under torchrun.
    torch.set_num_threads(1)

    pairs = [tcp_pair(), tcp_pair(), socket.socketpair()]
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory(dir=Path(options.folder).resolve()) as folder:
        ranks = [
            fork.Process(target=run_rank, args=(rank, folder, [pair[rank] for pair in pairs], options))
            for rank in range(2)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    raise SystemExit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    main()
