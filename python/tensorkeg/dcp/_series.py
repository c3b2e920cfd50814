"""A series that all ranks save together."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from .. import _native, _places, _series
from .._errors import make_error
from .._options import WriteOptions
from ._states import Template, expanded, unusual_maps, with_own_keys
from ._storage import MAP, StorageReader, StorageWriter, batches, finished

_Result = TypeVar("_Result")


def _all_gather(group: Any, own: bytes) -> list[bytes]:
    sizes = [torch.zeros(1, dtype=torch.int64, device="cpu") for _ in range(group.size())]
    dist.all_gather(sizes, torch.tensor([len(own)], device="cpu"), group)
    padded = torch.frombuffer(bytearray(own.ljust(int(max(sizes)))), dtype=torch.uint8)
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded, group)
    return [part[: int(size)].numpy().tobytes() for part, size in zip(parts, sizes, strict=True)]


@contextlib.contextmanager
def _plain_failures() -> Iterator[None]:
    """torch wraps the ranks' failures in something that is not even an Exception."""
    try:
        yield
    except dcp.CheckpointException as wrapper:
        raise next(iter(wrapper.failures.values()))[0] from wrapper


class _Collector(StorageWriter):
    """It keeps what torch's planner gives this rank to save, and writes nothing."""

    def __init__(self, path: _places.Path, state: Any, options: WriteOptions) -> None:
        super().__init__(path)
        self._state, self._options = state, options

    def write_data(self, plan: Any, planner: Any) -> Any:
        own = [
            piece._replace(path=with_own_keys(self._state, piece.path))
            for _, pieces in batches(plan, planner)
            for piece in pieces
        ]
        maps = [(path, MAP, (), ()) for path in unusual_maps(self._state)]
        self.pieces = _native.Pieces([*own, *maps], self.checkpoint_id, self._options)
        return finished([])

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        pass


class _Asking(dcp.DefaultLoadPlanner):  # type: ignore[misc]
    """It refuses, before anything is read, what is stored in the ranks' branches and none of them has."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def create_local_plan(self) -> Any:
        return dataclasses.replace(
            super().create_local_plan(), planner_data=(list(self.original_state_dict), list(self.state_dict))
        )

    def create_global_plan(self, plans: list[Any]) -> list[Any]:
        branches, asked = ({name for plan in plans for name in plan.planner_data[i]} for i in (0, 1))
        picks = not any(isinstance(item, torch.Tensor) for item in self.original_state_dict.values())
        starts = tuple(f"{branch}." for branch in branches) if picks else ""
        unused = [
            name
            for name in self.metadata.state_dict_metadata
            if name not in asked and name.startswith(starts)
        ]
        if unused:
            raise make_error("mismatch", f"{self._name}: there is no destination for {unused[:12]}")
        return super().create_global_plan(plans)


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

    def _together(self, work: Callable[[], _Result]) -> _Result:
        """A rank that failed alone would leave the others waiting."""
        if self._group is None:
            return work()
        try:
            result = work()
        except Exception as error:
            _all_gather(self._group, f"{getattr(error, 'code', 'io')}:{error}".encode(errors="replace"))
            raise
        for rank, said in enumerate(_all_gather(self._group, b"-")):
            if said != b"-":
                code, _, message = said.decode().partition(":")
                raise make_error(code, f"on rank {rank}: {message}")
        return result

    def _converted(self, state: Any, options: WriteOptions) -> Any:
        def plain() -> Any:
            if not isinstance(whole := expanded(state), dict):
                raise make_error(
                    "unsupported", f"the state of several ranks is a dict, not {type(state).__name__}"
                )
            return whole

        collector = _Collector(self._folder, whole := self._together(plain), options)
        with _plain_failures():
            dcp.save(whole, storage_writer=collector, process_group=self._group, no_dist=self._group is None)
        return collector.pieces

    def _restore(self, path: _places.Path, into: Any, own: Mapping[str, Any]) -> None:
        options = {**self._loading, **own}
        reader = StorageReader(
            path,
            **{name: options[name] for name in options.keys() & {"threads", "limits", "storage_options"}},
        )
        template, put = self._together(lambda: Template(reader.read_metadata()).of(into))
        planner = (
            _Asking(_places.name_of(path))
            if options.get("strict", True)
            else dcp.DefaultLoadPlanner(allow_partial_load=True)
        )
        with _plain_failures():
            dcp.load(
                template,
                storage_reader=reader,
                planner=planner,
                process_group=self._group,
                no_dist=self._group is None,
            )
        put(template)
