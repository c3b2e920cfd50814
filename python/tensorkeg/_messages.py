"""Objects as messages, for any transport."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from . import _native
from ._errors import make_error
from ._lazy import LazyTensor, Reading
from ._options import (
    Compression,
    Framework,
    Limits,
    ReadOptions,
    device_option,
    read_options,
    write_options,
)

if TYPE_CHECKING:
    from typing_extensions import Buffer, Unpack


class SendKeywords(TypedDict, total=False):
    """The options of `save` that apply to a message."""

    metadata: Mapping[str, Any] | None
    compression: Compression | None
    base: Any
    threads: int | None
    limits: Limits | None


class DecodeKeywords(TypedDict, total=False):
    """The options of `load` that apply to a message."""

    framework: Framework | None
    device: Any
    verify: bool
    base: Any
    threads: int | None
    limits: Limits | None


class ReceiveKeywords(DecodeKeywords, total=False):
    """The options of `Channel.receive`."""

    into: Any
    check_first: bool
    like: Any
    on_header: Callable[[Any, dict[str, Any]], Any] | None
    max_bytes: int | None


class Receiving(NamedTuple):
    """Those options, as the bindings take them."""

    options: ReadOptions | None
    framework: Framework | None
    device: Any
    into: Any
    like: Any
    on_header: Callable[[Any, dict[str, Any]], Any] | None
    max_bytes: int | None

    @property
    def wrap_lazy(self) -> Callable[[_native.Tensor], LazyTensor]:
        return functools.partial(LazyTensor, Reading(ReadOptions(), self.framework, None, ""))


def size_option(max_bytes: int, bits: int) -> int:
    if not 0 <= operator.index(max_bytes) < 1 << bits:
        raise make_error("invalid_argument", f"max_bytes must be from 0 to 2**{bits} - 1, not {max_bytes}")
    return max_bytes


def receiving(
    *,
    framework: Framework | None = None,
    device: Any = None,
    into: Any = None,
    like: Any = None,
    on_header: Callable[[Any, dict[str, Any]], Any] | None = None,
    max_bytes: int | None = None,
    **options: Any,
) -> Receiving:
    return Receiving(
        read_options(options) if options else None,
        framework,
        device_option(device, framework),
        into,
        like,
        on_header,
        None if max_bytes is None else size_option(max_bytes, 64),
    )


class Message:
    """An object encoded as a header, and buffers that point at its arrays. End to end they are a .keg file.

    The arrays must not be written to until the message has been sent, since their checksums are taken. If
    torch moves a tensor's memory meanwhile, as `share_memory_` does, the message refuses to be used. The
    options are those of `save`.
    """

    __slots__ = ("_message",)

    def __init__(self, obj: Any, **options: Unpack[SendKeywords]) -> None:
        self._message = _native.Message(obj, write_options(options) if options else None)

    @property
    def nbytes(self) -> int:
        """The size of all the buffers."""
        return self._message.size

    @property
    def buffers(self) -> list[memoryview]:
        """The header and then the data, as `sendmsg` takes them. They keep the arrays alive.

        Like the result of `Tensor.numpy`, they must not be used after torch has moved a tensor's memory.
        """
        return self._message.buffers()

    def __bytes__(self) -> bytes:
        return self._message.to_bytes()

    def __repr__(self) -> str:
        return f"<tensorkeg.Message of {self.nbytes} bytes>"


def encoded(obj: Any, options: SendKeywords) -> _native.Message:
    if not isinstance(obj, Message):
        return Message(obj, **options)._message
    if options:
        raise make_error("invalid_argument", "a Message is encoded already: give the options when making it")
    return obj._message


def decode_message(
    buffers: Buffer | Sequence[Buffer], *, copy: bool = True, **options: Unpack[DecodeKeywords]
) -> Any:
    """Checks a message, in one buffer or a list of any number, and returns its object.

    With `copy=False` and writable buffers, as a `bytearray` is, a large array that lies aligned and
    uncompressed in one of them is a view of it. The other options are those of `load`.
    """
    parts: Any = buffers if isinstance(buffers, (list, tuple)) else [buffers]
    chosen = receiving(**options) if copy else receiving(mmap=True, **options)
    return _native.decode_message(
        tuple(map(memoryview, parts)), chosen.options, chosen.framework, chosen.device
    )
