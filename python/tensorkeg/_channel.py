"""Messages over TCP and Unix sockets."""

from __future__ import annotations

import contextlib
import math
import os
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import ClosedError, make_error
from ._messages import Message, ReceiveKeywords, SendKeywords, encoded, receiving, size_option
from ._options import write_options

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self, Unpack

_TORSH_LIMIT = 100 << 20


def _settings(timeout: float | None, shared_memory: bool) -> tuple[int | None, bool]:
    if timeout is not None and not timeout >= 0:
        raise make_error("invalid_argument", f"a timeout cannot be {timeout}")
    return None if timeout is None or timeout > 1e12 else math.ceil(timeout * 1000), bool(shared_memory)


def _address(address: str) -> bytes:
    if isinstance(address, (tuple, int)):
        raise make_error("invalid_argument", f'{address} is not an address: write a str, as in "HOST:PORT"')
    return os.fsencode(address)


class Channel:
    """One end of a connection that carries objects. It neither authenticates nor encrypts.

    Any number of threads may use one. Iterating gives each message until the peer closes its end. A timeout
    raises an `Error` that is a `TimeoutError`, and a peer that has closed its end one that is a
    `BrokenPipeError` and an `EOFError`.

    Args:
        connection: A connected stream socket, or its descriptor. It is duplicated, and stays the caller's.
        timeout: A call fails if it still has to wait this many seconds after it began.
        shared_memory: Send messages of 32 KiB and more through shared memory. It needs a Unix socket.
    """

    def __init__(
        self, connection: socket.socket | int, *, timeout: float | None = None, shared_memory: bool = False
    ) -> None:
        if hasattr(connection, "cipher"):
            raise make_error(
                "invalid_argument", "a Channel would bypass this socket's TLS: send a Message's buffers"
            )
        if isinstance(connection, (str, tuple)):
            raise make_error("invalid_argument", "expected a socket: for an address, use Channel.connect")
        fd = connection if isinstance(connection, int) else connection.fileno()
        self._channel: _native.Channel | None = _native.Channel.over(fd, _settings(timeout, shared_memory))

    @classmethod
    def _adopt(cls, native: _native.Channel) -> Self:
        channel = cls.__new__(cls)
        channel._channel = native
        return channel

    @classmethod
    def connect(cls, address: str, *, timeout: float | None = None, shared_memory: bool = False) -> Self:
        """Connects to "HOST:PORT", "[IPV6]:PORT", ":PORT" on loopback, or "unix:PATH"."""
        return cls._adopt(_native.Channel.connect(_address(address), _settings(timeout, shared_memory)))

    @classmethod
    def pair(cls, *, timeout: float | None = None, shared_memory: bool = False) -> tuple[Self, Self]:
        """Both ends of a new Unix socket, for threads or for a child that is forked later."""
        first, second = socket.socketpair()
        with first, second:
            return (
                cls(first, timeout=timeout, shared_memory=shared_memory),
                cls(second, timeout=timeout, shared_memory=shared_memory),
            )

    def _open(self) -> _native.Channel:
        if (channel := self._channel) is None:
            raise make_error("invalid_argument", "the channel is closed")
        return channel

    def send(self, obj: Any, **options: Unpack[SendKeywords]) -> None:
        """Sends a `Message`, or whatever `save` takes. Its arrays may be changed as soon as this returns."""
        if isinstance(obj, Message):
            self._open().send(encoded(obj, options))
        else:
            self._open().send_object(obj, write_options(options) if options else None)

    def receive(self, **options: Unpack[ReceiveKeywords]) -> Any:
        """Returns the next object. It stays valid and unchanged without the channel, and without the peer.

        Args:
            into: Arrays to fill, matched as by `File.read_into`. The message's others get new memory.
            check_first: False writes to them as the bytes arrive, so a failure leaves a mix of old and new.
            like: The message must have exactly these arrays, by path, dtype and shape. They are not touched.
            on_header: Called before the data is read, with the object and its metadata. Each array is a
                `LazyTensor` that can be inspected but not read. It returns what to use as `into`, or None, or
                refuses the message by raising.
            max_bytes: The most for one message, as it travels and when decoded: 64 GiB by default.
            **options: `framework`, `device`, `verify`, `base`, `threads` and `limits`, as for `load`.

        Raises:
            Error: A message that is refused or damaged is skipped if its size is sound and within the limit.
                After any other failure in mid-message, nothing more can be received.
        """
        return self._open().receive(receiving(**options))

    def wait(self) -> bool:
        """Waits for the start of a message. Returns False if the peer has closed its end instead."""
        return self._open().wait()

    def __iter__(self) -> Iterator[Any]:
        # After a `wait`, another thread could take the last message first.
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive()

    def send_frame(self, data: Buffer, *, max_bytes: int = _TORSH_LIMIT) -> None:
        """Sends bytes in ToRSh's framing: after their length, a big-endian u32."""
        self._open().send_frame(memoryview(data), size_option(max_bytes, 32))

    def receive_frame(self, *, max_bytes: int = _TORSH_LIMIT) -> bytes:
        """The inverse of `send_frame`."""
        return self._open().receive_frame(size_option(max_bytes, 32))

    def fileno(self) -> int:
        """For `select` and event loops: the channel never reads past a message."""
        return self._open().fileno()

    def shutdown(self) -> None:
        """Ends the connection, also for processes that share this end, and wakes each call that waits."""
        self._open().shutdown()

    def close(self) -> None:
        """Closes this process's end, once the calls that are running on it have returned."""
        self._channel = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Listener:
    """Accepts connections, by default on any free port of loopback.

    The address is as for `Channel.connect`. The options hold for `accept`, and for the channels it returns.
    On loopback or a Unix socket it serves only its own user and root, unless `any_user` is set.
    """

    def __init__(
        self,
        address: str = ":0",
        *,
        timeout: float | None = None,
        shared_memory: bool = False,
        any_user: bool = False,
    ) -> None:
        listener = _native.Listener.bind(_address(address), _settings(timeout, shared_memory), bool(any_user))
        self._listener: _native.Listener | None = listener
        self.address = os.fsdecode(listener.address)
        """What it is bound to, in the form that `Channel.connect` takes."""

    def _open(self) -> _native.Listener:
        if (listener := self._listener) is None:
            raise make_error("invalid_argument", f"{self.address}: the listener is closed")
        return listener

    def accept(self) -> Channel:
        # In a local variable, an error's traceback would keep the listener open after `close`.
        return Channel._adopt(self._open().accept())

    def close(self) -> None:
        """Stops listening, and removes a Unix socket's file. An `accept` that is waiting fails."""
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
