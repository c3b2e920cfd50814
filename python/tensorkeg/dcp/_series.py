"""A series that all ranks save together."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from .. import _native, _places, _series
from .._options import WriteOptions
from ._storage import StorageReader, StorageWriter, batches, finished


def _all_gather(group: Any, own: bytes) -> list[bytes]:
    sizes = [torch.zeros(1, dtype=torch.int64, device="cpu") for _ in range(group.size())]
    dist.all_gather(sizes, torch.tensor([len(own)], device="cpu"), group)
    padded = torch.frombuffer(bytearray(own.ljust(int(max(sizes)))), dtype=torch.uint8)
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded, group)
    return [part[: int(size)].numpy().tobytes() for part, size in zip(parts, sizes, strict=True)]


class _Collector(StorageWriter):
    """It keeps what torch's planner gives this rank to save, and writes nothing."""

    def __init__(self, path: _places.Path, options: WriteOptions) -> None:
        super().__init__(path)
        self._options = options

    def write_data(self, plan: Any, planner: Any) -> Any:
        own = [piece for _, pieces in batches(plan, planner) for piece in pieces]
        self.pieces = _native.Pieces(own, self.checkpoint_id, self._options)
        return finished([])

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        pass


class Checkpoints(_series.Checkpoints):
    """`tensorkeg.Checkpoints` for a state that is spread over ranks, as `dcp.save` and `dcp.load` take it.

    Every rank makes one, and makes the same calls of `save`, `resume` and `rewind`. Each writes its own part
    in the background, and one commit covers them all. A failure on one rank is raised on every rank.
    `resume(into=state)` works on any number of ranks.

    Args:
        process_group: One of gloo, which nothing else uses. By default a new one, of all ranks.
    """

    def __init__(self, folder: _places.Path, *, process_group: Any = None, **options: Any) -> None:
        if process_group is None and dist.is_initialized():
            process_group = dist.new_group(backend="gloo")
        self._group = process_group
        super().__init__(folder, **options)

    def _ranks(self) -> tuple[int, Callable[[bytes], list[bytes]] | None]:
        return (
            (0, None)
            if self._group is None
            else (self._group.rank(), functools.partial(_all_gather, self._group))
        )

    def _converted(self, state: Any, options: WriteOptions) -> Any:
        collector = _Collector(self._folder, options)
        dcp.save(state, storage_writer=collector, process_group=self._group, no_dist=self._group is None)
        return collector.pieces

    def _restore(self, path: _places.Path, into: Any, own: Mapping[str, Any]) -> None:
        options = {**self._loading, **own}
        reader = StorageReader(
            path,
            **{name: options[name] for name in options.keys() & {"threads", "limits", "storage_options"}},
        )
        planner = dcp.DefaultLoadPlanner(allow_partial_load=not options.get("strict", True))
        dcp.load(
            into,
            storage_reader=reader,
            planner=planner,
            process_group=self._group,
            no_dist=self._group is None,
        )
