"""States over torch.distributed, checked and without pickle.

The group needs a backend for CPU tensors, as "gloo" and "cpu:gloo,cuda:nccl" have. Ranks are global, as in
torch's own calls. A state that is refused or damaged is still taken in full, so no rank is left waiting.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from . import _native
from ._messages import ReceiveKeywords, SendKeywords, encoded, receiving
from ._options import Compression

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["broadcast", "recv", "send"]


def _on_tensors(transfer: Callable[[Any], object]) -> Callable[[memoryview], object]:
    return lambda block: transfer(torch.frombuffer(block, dtype=torch.uint8))


def _name(src: int | None) -> str:
    return "<message from any rank>" if src is None else f"<message from rank {src}>"


def send(obj: Any, dst: int, group: Any = None, tag: int = 0, **options: Unpack[SendKeywords]) -> None:
    """Sends a `Message`, or whatever `save` takes. Its arrays may be changed as soon as this returns."""
    encoded(obj, options).send_blocks(_on_tensors(lambda block: dist.send(block, dst, group, tag)))


def recv(src: int | None = None, group: Any = None, tag: int = 0, **options: Unpack[ReceiveKeywords]) -> Any:
    """Returns what `send` sent, from any rank if `src` is None. The options are as for `Channel.receive`."""

    def take(block: Any) -> None:
        # The first block tells from whom the rest must come.
        nonlocal src
        src = dist.recv(block, src, group, tag)

    return _native.receive_blocks(_on_tensors(take), receiving(**options), _name(src))


def broadcast(
    obj: Any,
    src: int,
    group: Any = None,
    *,
    compression: Compression | None = None,
    **options: Unpack[ReceiveKeywords],
) -> Any:
    """Returns the `obj` of rank `src` on every rank of the group. The other ranks' `obj` is not used.

    All ranks may make the same call: `broadcast(state, 0, into=state)` fills their arrays from rank 0's. The
    options are those of `Channel.receive`. On the source, only `base`, `threads` and `limits` apply.
    """
    share = _on_tensors(lambda block: dist.broadcast(block, src, group))
    if dist.get_rank() != src:
        return _native.receive_blocks(share, receiving(**options), _name(src))
    given = {"compression": compression, **options}
    sending: Any = {name: given[name] for name in SendKeywords.__annotations__ if given.get(name) is not None}
    encoded(obj, sending).send_blocks(share)
    return obj
