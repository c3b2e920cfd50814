"""Messages and channels."""

import gc
import select
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_same, noise, raises, run_python

import tensorkeg
from tensorkeg import Channel, Listener, Message, decode_message


def sample(seed=0):
    tied = noise(100_000, seed=seed)
    return {
        "step": np.int64(7),
        "embed": tied,
        "head": tied,
        "torch": torch.from_numpy(noise(30_000, seed=seed + 1)).bfloat16(),
        "odd": [np.zeros(()), np.zeros(0), np.zeros((2, 0, 3)), noise(12, seed=seed).reshape(3, 4).T],
        25: ("text", None),
    }


@pytest.fixture(params=["tcp", "unix", "shared memory"])
def ends(request, tmp_path):
    options = {"timeout": 120, "shared_memory": request.param == "shared memory"}
    address = ":0" if request.param == "tcp" else f"unix:{tmp_path}/s"
    with (
        Listener(address, **options) as listener,
        Channel.connect(listener.address, **options) as sender,
        listener.accept() as receiver,
    ):
        yield sender, receiver


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_buffers_point_at_the_arrays_and_keep_them_alive():
    state = sample()
    message = Message(state, metadata={"id": 1})
    buffers, size = message.buffers, message.nbytes
    assert sum(np.shares_memory(np.asarray(part), state["embed"]) for part in buffers) == 1
    assert bytes(message) == b"".join(buffers)
    del state, message
    gc.collect()
    assert sum(map(len, buffers)) == size
    assert_same(decode_message(buffers), sample())
    assert_same(tensorkeg.loads(b"".join(buffers)), sample())


def test_decoding_gives_views_only_when_asked_and_of_writable_buffers():
    data = bytes(Message(sample()))
    for buffer in (data, bytearray(data), np.frombuffer(data, np.uint8).copy()):
        assert not np.shares_memory(decode_message(buffer)["embed"], np.frombuffer(buffer, np.uint8))
        found = decode_message(buffer, copy=False)
        assert_same(found, sample())
        assert found["embed"] is found["head"]
        assert found["embed"].flags.writeable
        assert np.shares_memory(found["embed"], np.frombuffer(buffer, np.uint8)) == (buffer is not data)
    assert type(decode_message(data, framework="numpy")["torch"]) is np.ndarray
    with raises("invalid_argument", "contiguous"):
        decode_message(memoryview(data)[::2])


def test_checksums_compression_and_deltas():
    state = sample()
    data = bytearray(bytes(Message(state)))
    data[data.index(state["embed"].tobytes()) + 5] ^= 1
    with raises("corrupt", "embed"):
        decode_message(data)
    with raises("truncated"):
        decode_message(data[:-1])
    compressed = Message(state, compression="auto")
    assert compressed.nbytes < 0.9 * len(data)
    assert_same(decode_message(compressed.buffers), state)
    delta = Message(state, base=sample())
    assert delta.nbytes < 1000
    assert_same(decode_message(delta.buffers, base=sample()), state)


def test_a_channel_carries_states_until_it_is_closed(ends, meanwhile):
    sender, receiver = ends

    def send():
        with sender:
            sender.send(sample())
            sender.send(np.zeros((2, 0, 3)))
            sender.send(Message(sample(1), compression="auto"))
            sender.send(None)

    sending = meanwhile(send)
    assert select.select([receiver], [], [], 120)[0]
    found = list(receiver)
    sending.result()
    with pytest.raises(EOFError, match="closed the connection"):
        receiver.receive()
    receiver.close()
    assert_same(found, [sample(), np.zeros((2, 0, 3)), sample(1), None])
    with raises("invalid_argument", "closed"):
        receiver.receive()


def test_the_receiver_chooses_the_memory_or_refuses(ends, meanwhile):
    sender, receiver = ends
    sending = meanwhile(lambda: [sender.send(sample(), metadata={"id": i}) for i in range(5)])

    with raises("mismatch", "embed", "[5]"):
        receiver.receive(like={**sample(), "embed": np.empty(5, np.float32)})
    with pytest.raises(ZeroDivisionError):
        receiver.receive(on_header=lambda tree, metadata: 1 / 0)

    mine = sample(5)
    found = receiver.receive(into=mine, like=mine)
    assert_same(mine, sample())
    assert_same(found, sample())
    assert np.shares_memory(found["embed"], mine["embed"])

    supplied = {}

    def supply(tree, metadata):
        assert (metadata, tree[25], tree["torch"].dtype) == ({"id": 3}, ("text", None), "bf16")
        supplied["torch"] = torch.empty(tree["torch"].shape, dtype=torch.bfloat16)
        return supplied

    assert receiver.receive(on_header=supply)["torch"].data_ptr() == supplied["torch"].data_ptr()
    assert_same(supplied["torch"], sample()["torch"])
    with raises("limit", "max_bytes"):
        receiver.receive(max_bytes=1000)
    receiver.close()
    sending.exception()


def test_failures_are_pythons_own_exceptions_too(tmp_path):
    with Listener(timeout=0.01) as listener:
        assert listener.address.startswith("127.0.0.1:")
        with pytest.raises(TimeoutError, match="accept"):
            listener.accept()
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(f"{tmp_path}/s")
        with pytest.raises(ConnectionRefusedError):
            Channel.connect(f"unix:{tmp_path}/s")

    first, second = Channel.pair(timeout=0.01)
    with pytest.raises(TimeoutError):
        first.receive()
    with raises("unsupported", '["f"]'):
        first.send({"f": print})
    with raises("invalid_argument", "encoded already"):
        first.send(Message(1), compression="auto")
    with raises("invalid_argument", "max_bytes"):
        first.receive(max_bytes=-1)
    second.close()
    with pytest.raises(BrokenPipeError):
        first.send(1)
    with raises("invalid_argument", "timeout"):
        Channel.pair(timeout=-1)
    with (
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(socket.socket(), server_hostname="x") as secure,
        raises("invalid_argument", "TLS"),
    ):
        Channel(secure)


def test_a_plain_socket_can_be_the_peer():
    theirs, ours = socket.socketpair()
    with theirs, ours, Channel(ours, timeout=120) as channel:
        theirs.sendmsg(Message({"w": noise(5)}).buffers)
        assert_same(channel.receive(), {"w": noise(5)})
        theirs.sendall(struct.pack(">I", 3) + b"abc")
        assert channel.receive_frame() == b"abc"
        channel.send_frame(b"de")
        assert theirs.recv(100) == b"\0\0\0\2de"
        theirs.sendall(bytes(Message(noise(100)))[:200])
        theirs.close()
        with raises("truncated", "mid-message", "200"):
            channel.receive()


def test_two_senders_on_one_socket_never_give_a_stale_message():
    theirs, ours = socket.socketpair()
    with theirs, ours, Channel(ours, timeout=120) as receiver:
        senders = [Channel(theirs, shared_memory=True) for _ in range(2)]
        for i, sender in enumerate(senders):
            sender.send(np.full(50_000, i))
            assert receiver.receive()[0] == i
        senders[0].send(np.full(50_000, 2))
        with raises("corrupt", "only one Channel"):
            receiver.receive()


def test_a_listener_closes_while_its_error_is_kept(tmp_path):
    with pytest.raises(TimeoutError) as kept, Listener(f"unix:{tmp_path}/s", timeout=0) as listener:
        listener.accept()
    assert kept.value.__traceback__ and not (tmp_path / "s").exists()


def test_threads_that_iterate_over_one_channel_all_end():
    sender, receiver = Channel.pair(timeout=120)
    with ThreadPoolExecutor(4) as pool:
        takers = [pool.submit(list, receiver) for _ in range(4)]
        with sender:
            for i in range(200):
                sender.send(i)
        assert sorted(i for taker in takers for i in taker.result()) == list(range(200))


def test_shutdown_wakes_a_thread():
    first, _second = Channel.pair()
    threading.Timer(0.05, first.shutdown).start()
    assert not first.wait()


def test_a_forked_child_sends_through_shared_memory_and_ctrl_c_ends_a_wait():
    printed = run_python("""
        import os, signal
        parent, child = tensorkeg.Channel.pair(shared_memory=True)
        if os.fork() == 0:
            parent.close()
            for i in range(20):
                child.send(np.full(100_000, i))
            os.kill(os.getpid(), signal.SIGKILL)
        child.close()
        held = list(parent)
        print([int(array.mean()) for array in held] == list(range(20)))
        print(sum("memfd:tensorkeg" in line and " rw-s " in line for line in open("/proc/self/maps")))

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        first, second = tensorkeg.Channel.pair()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            first.receive()
        except KeyboardInterrupt:
            second.send("still in step")
            print(first.receive())
    """)
    assert printed.split("\n") == ["True", "20", "still in step"]
