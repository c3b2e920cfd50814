"""The writer and the reader."""

from __future__ import annotations

import argparse
import collections
import functools
import io
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import StorageMeta, TensorProperties
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.storage import WriteResult

from .. import _dtypes, _native, _places, _subclasses
from .._calls import loads
from .._errors import Error, make_error
from .._lazy import LazyTensor, Reading
from .._options import Compression, Limits, ReadOptions, write_options
from .._record import Record

_Keys = tuple[str | int, ...]

# A rank writes a shard whenever the copies that it holds reach this size.
_MOST_COPIED_BYTES = 1 << 30
# The metadata key for a custom planner's own data.
_PLANNER_DATA = "torch.distributed.checkpoint.planner_data"
_BYTES_IO = "io.BytesIO"
# A piece that says that its path is a dict.
MAP = Record("tensorkeg.Map", None)


class _Piece(NamedTuple):
    """A value, or with `whole` and `offset` a box of a tensor, counted in tensorkeg's elements."""

    path: _Keys
    value: Any
    whole: Sequence[int] = ()
    offset: Sequence[int] = ()


def _name(path: Sequence[object]) -> str:
    return ".".join(map(str, path))


def _is_path(name: object, path: object) -> bool:
    """Whether `path` is what the default planner records for a flattened name."""
    return isinstance(path, tuple) and all(type(key) in (str, int) for key in path) and _name(path) == name


def _scaled(sizes: Sequence[int], dtype: Any, factor: float = 2) -> list[int]:
    """torch counts 4-bit floats in pairs, and tensorkeg counts each."""
    packed = dtype is getattr(torch, "float4_e2m1fn_x2", None)
    return [*sizes[:-1], int(sizes[-1] * factor)] if packed and sizes else list(sizes)


@functools.cache
def _torch_dtypes() -> dict[tuple[str, str], Any]:
    return {(name, spelling): dtype for name, spelling, dtype in _dtypes.torch_rows()}


def _torch_dtype(tensor: LazyTensor) -> Any:
    """None if torch has none."""
    return _torch_dtypes().get((tensor.dtype, tensor._tensor.spelling))


def _keeps(planner: Any, default: type, *methods: str) -> bool:
    return all(getattr(type(planner), name, None) is getattr(default, name) for name in methods)


def _is_subclass(value: Any) -> bool:
    return isinstance(value, Record) and value.type == _subclasses.TYPE


def _tensor_bytes(value: Any) -> int:
    if _is_subclass(value):
        return sum(map(_tensor_bytes, value.value.values()))
    return value.nbytes if isinstance(value, torch.Tensor) else 0


def finished(result: object) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future


class _Folder:
    """What the writer and the reader share."""

    def __init__(self, path: _places.Path, storage_options: Mapping[str, Any] | None) -> None:
        self._path, self._storage_options = path, storage_options
        self.reset(path)

    def reset(self, checkpoint_id: _places.Path | None = None) -> None:
        self._id = str(uuid.uuid4())
        self._path = checkpoint_id or self._path

    @property
    def _folder(self) -> _native.Location:
        # Not kept, since torch pickles a writer to save in another process.
        return _places.folder_at(self._path, self._storage_options)

    @property
    def checkpoint_id(self) -> str:
        return _places.name_of(_places.local_path(self._path) or self._path)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: _places.Path) -> bool:
        return _places.local_path(checkpoint_id) is not None or _places.is_url(checkpoint_id)

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return plans


class StorageWriter(_Folder, dcp.StorageWriter):  # type: ignore[misc]
    """Writes a .keg file for each rank, and last a manifest that makes them the folder's checkpoint.

    Until every rank has finished, the folder holds its previous checkpoint, if any. All ranks must see the
    folder. The options are those of `tensorkeg.save`.
    """

    def __init__(
        self,
        path: _places.Path,
        *,
        compression: Compression | None = None,
        metadata: Mapping[str, Any] | None = None,
        durable: bool = True,
        atomic: bool = True,
        threads: int | None = None,
        limits: Limits | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(path, storage_options)
        self._rank = 0
        self._options = write_options(
            {
                "compression": compression,
                "metadata": metadata,
                "durable": durable,
                "atomic": atomic,
                "threads": threads,
                "limits": limits,
            }
        )

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise make_error("unsupported", "with use_collectives=False no rank knows when all have finished")
        self._rank = kwargs.get("rank", 0)

    def storage_meta(self) -> Any:
        return StorageMeta(checkpoint_id=self.checkpoint_id, save_id=self._id)

    def write_data(self, plan: Any, planner: Any) -> Any:
        options = self._options._replace(metadata=None)
        results = []
        for items, pieces in batches(plan, planner):
            shard = _native.save_shard(self._folder, self._rank, pieces, options)
            sizes = (_tensor_bytes(piece.value) for piece in pieces)
            results += [WriteResult(item.index, size, shard) for item, size in zip(items, sizes, strict=True)]
        return finished(results)

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        options, data = self._options, metadata.planner_data
        if data is not None and not (
            isinstance(data, dict) and all(_is_path(*item) for item in data.items())
        ):
            options = options._replace(metadata={**(options.metadata or {}), _PLANNER_DATA: data})
        shards = dict.fromkeys(result.storage_data for rank in results for result in rank)
        _native.publish_shards(self._folder, list(shards), options)


def batches(plan: Any, planner: Any) -> Iterator[tuple[list[Any], list[_Piece]]]:
    """A rank's items with their pieces. There is one batch unless resolving them takes much memory."""
    gives_originals = _keeps(planner, dcp.DefaultSavePlanner, "resolve_data", "transform_object")
    gives_own_tensors = gives_originals and _keeps(planner, dcp.DefaultSavePlanner, "lookup_object")
    paths = plan.planner_data if isinstance(plan.planner_data, dict) else {}
    items: list[Any] = []
    pieces: list[_Piece] = []
    copied = 0
    for item in plan.items:
        name = item.index.fqn
        path = paths[name] if _is_path(name, paths.get(name)) else (name,)
        items.append(item)
        if item.type == WriteItemType.BYTE_IO:
            pieces.append(_Piece(path, _plain_value(item, planner, gives_originals)))
            continue
        tensor = planner.resolve_data(item).detach()
        if type(tensor) is not torch.Tensor and hasattr(tensor, "wait"):
            # The result of a collective that may still be running.
            tensor = tensor.wait()
        # A planner of the user's own may give the same memory for the next item.
        value = _subclasses.take_apart(tensor, copy=not gives_own_tensors)
        box = item.tensor_data
        whole, offset = _scaled(box.size, tensor.dtype), _scaled(box.chunk.offsets, tensor.dtype)
        if _is_subclass(value):
            # Its tensors are no boxes of anything, so each piece stands under a key of its own.
            value = Record(
                value.type, value.value, {**value.extra, "whole": box.size, "offset": box.chunk.offsets}
            )
            pieces.append(_Piece((*path, f"at {offset}"), value))
        else:
            pieces.append(_Piece(path, value, whole, offset))
        copied += 0 if gives_own_tensors and (tensor.is_cpu or tensor.is_cuda) else _tensor_bytes(value)
        if copied >= _MOST_COPIED_BYTES:
            yield items, pieces
            items.clear()
            pieces.clear()
            copied = 0
    if items:
        yield items, pieces


def _plain_value(item: Any, planner: Any, gives_originals: bool) -> Any:
    if gives_originals:
        value = planner.lookup_object(item.index)
        return Record(_BYTES_IO, value.getvalue()) if type(value) is io.BytesIO else value
    # Planners hand over a pickle, which is stored as the data that it stands for.
    try:
        value = loads(planner.resolve_data(item).getvalue(), format="torch")
    except Error as error:
        message = f'"{item.index.fqn}": the planner must encode it with torch.save: {error}'
        raise make_error("unsupported", message) from None
    if isinstance(value, Record) and value.type == "_io.BytesIO":
        return Record(_BYTES_IO, value.value[0])
    # Loading would give the record in place of the object.
    for record in _records(value):
        message = f'"{item.index.fqn}": the type {record.type} is not supported: convert it to plain data'
        raise make_error("unsupported", message)
    return value


def _records(value: Any) -> Iterator[Record]:
    if isinstance(value, Record):
        yield value
    elif isinstance(value, argparse.Namespace):
        yield from _records(vars(value))
    elif isinstance(value, (dict, list, tuple, set, frozenset, collections.deque)):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _records(part)


class StorageReader(_Folder, dcp.StorageReader):  # type: ignore[misc]
    """Reads what `StorageWriter` wrote, on any number of ranks. Each reads and checks only what it needs.

    The options are those of `tensorkeg.load`.
    """

    def __init__(
        self,
        path: _places.Path,
        *,
        verify: bool = True,
        threads: int | None = None,
        limits: Limits | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(path, storage_options)
        self._options = ReadOptions(verify=verify, threads=threads, limits=limits)
        self._values: dict[tuple[str, tuple[int, ...]], Any] = {}

    def read_metadata(self) -> Any:
        wrap = functools.partial(LazyTensor, Reading(self._options, "torch", None, self.checkpoint_id))
        pieces, metadata = _native.open_sharded(self._folder, self._options, wrap)
        entries: dict[str, Any] = {}
        paths: dict[str, _Keys] = {}
        self._values = {}
        for path, value, whole, offset in pieces:
            if isinstance(value, Record) and value.type == MAP.type:
                continue
            path = path[:-1] if _is_subclass(value) else path
            name = _name(path)
            if paths.setdefault(name, path) != path:
                raise make_error("corrupt", f'{self.checkpoint_id}: two paths give the name "{name}"')
            # To torch, another library's array is an object like any other.
            is_tensor = isinstance(value, LazyTensor) and value._tensor.framework in ("torch", None)
            if _is_subclass(value):
                dtype, size, start, lengths = map(value.extra.get, ("dtype", "whole", "offset", "shape"))
            elif is_tensor and (dtype := _torch_dtype(value)) is not None:
                size, start, lengths = (
                    torch.Size(_scaled(sizes, dtype, 0.5))
                    for sizes in (whole or value.shape, offset or (0,) * value.ndim, value.shape)
                )
            else:
                entries[name] = dcp.BytesStorageMetadata()
                self._values[name, ()] = value
                continue
            if name not in entries:
                entries[name] = dcp.TensorStorageMetadata(TensorProperties(dtype), size, [])
            # An empty piece may share its offset with one that is not.
            if lengths.numel():
                entries[name].chunks.append(dcp.ChunkStorageMetadata(start, lengths))
                self._values[name, tuple(start)] = value
        about = StorageMeta(checkpoint_id=self.checkpoint_id, load_id=self._id)
        return dcp.Metadata(entries, (metadata or {}).get(_PLANNER_DATA, paths), storage_meta=about)

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        pass

    def read_data(self, plan: Any, planner: Any) -> Any:
        # Taken, so that the files are closed when the load is over.
        values, self._values = self._values, {}
        # A custom planner may give the same memory for each item.
        at_once = _keeps(
            planner,
            dcp.DefaultLoadPlanner,
            "resolve_tensor",
            "commit_tensor",
            "transform_tensor",
            "lookup_tensor",
        )
        sources, targets = [], []
        for item in plan.items:
            index = item.storage_index
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, self._pickled(values[index.fqn, ()]))
                continue
            piece = values[index.fqn, tuple(index.offset)]
            target = planner.resolve_tensor(item).detach()
            if target.shape != item.lengths:
                message = f"expected shape {list(item.lengths)}, but the planner gave {list(target.shape)}"
                raise make_error("mismatch", f'{self.checkpoint_id}: "{index.fqn}": {message}')
            if _is_subclass(piece):
                target.copy_(self._subclass_part(piece, item, target))
                planner.commit_tensor(item, target)
                continue
            dtype = _torch_dtype(piece)
            box = zip(_scaled(item.storage_offsets, dtype), _scaled(item.lengths, dtype), strict=True)
            source = piece._tensor.subscript([slice(start, start + length) for start, length in box])
            fits = type(target) is torch.Tensor and target.dtype is dtype and not target.is_meta
            if fits and at_once and (target.is_cpu or target.is_cuda):
                sources.append(source)
                targets.append(target)
                continue
            if fits:
                _native.read_lazy_into(source, target, self._options)
            else:
                target.copy_(_native.read(source, self._options, "torch", None, self.checkpoint_id))
            planner.commit_tensor(item, target)
        _native.read_lazy_into(sources, targets, self._options)
        return finished(None)

    def _subclass_part(self, piece: Record, item: Any, target: Any) -> Any:
        name = f'{self.checkpoint_id}: "{item.storage_index.fqn}"'
        tensor = _subclasses.put_together(_native.read_lazy(piece, self._options), target, name)
        for axis, (start, length) in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
            if length != tensor.shape[axis]:
                tensor = tensor.narrow(axis, start, length)
        return tensor

    def _pickled(self, lazy: Any) -> io.BytesIO:
        """Planners unpickle what they are given, so it is made here, from plain data, and never by a file."""
        value = _native.read_lazy(lazy, self._options)
        if isinstance(value, Record) and value.type == _BYTES_IO and isinstance(value.value, bytes):
            value = io.BytesIO(value.value)
        pickled = io.BytesIO()
        torch.save(value, pickled)
        pickled.seek(0)
        return pickled
