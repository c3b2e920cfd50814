"""File objects, pipes and URLs."""

import gzip
import io
import os
import signal
import tempfile
import threading

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support import assert_same, noise, raises

import tensorkeg

STATE = {"w": noise(300_000), "empty": np.zeros((2, 0, 3)), "step": 3}
MESSAGES = [np.array(1.5), np.zeros(0), STATE, np.zeros((2, 0, 3)), "last"]


@pytest.mark.parametrize("buffering", [0, -1])
def test_saves_follow_each_other_in_a_file(buffering, path):
    with open(path, "wb", buffering) as file:
        file.write(b"head")
        for message in MESSAGES:
            tensorkeg.save(message, file)
        file.write(b"tail")
    with open(path, "rb", buffering) as file:
        assert file.read(4) == b"head"
        assert_same([tensorkeg.load(file) for _ in MESSAGES], MESSAGES)
        assert file.read() == b"tail"


def test_saves_follow_each_other_in_memory():
    file = io.BytesIO()
    for message in MESSAGES:
        tensorkeg.save(message, file)
    file.seek(0)
    assert_same([tensorkeg.load(file) for _ in MESSAGES], MESSAGES)


def test_a_pipe_stays_in_step_through_signals():
    def send():
        with open(write_end, "wb", 0) as pipe:
            for message in MESSAGES:
                tensorkeg.save(message, pipe)

    read_end, write_end = os.pipe()
    sender = threading.Thread(target=send)
    before = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    try:
        sender.start()
        with open(read_end, "rb") as pipe:
            assert_same([tensorkeg.load(pipe) for _ in MESSAGES], MESSAGES)
            assert pipe.read() == b""
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        sender.join()


class Trickle(io.RawIOBase):
    """Moves at most 1,000 bytes a call."""

    def __init__(self, data=b""):
        self.file = io.BytesIO(data)

    def write(self, data):
        return self.file.write(data[:1000])

    def read(self, size):
        return self.file.read(min(size, 1000))


def test_short_reads_and_writes():
    out = Trickle()
    tensorkeg.save(STATE, out)
    assert out.file.getvalue() == tensorkeg.dumps(STATE)
    assert_same(tensorkeg.load(Trickle(out.file.getvalue())), STATE)


def test_a_file_object_may_keep_what_it_is_given():
    class Keeper(list):
        write = list.append

    pieces = Keeper()
    tensorkeg.save(STATE, pieces)
    assert b"".join(pieces) == tensorkeg.dumps(STATE)


def test_a_wrapped_file_is_not_read_through_its_descriptor(path):
    with gzip.open(path, "wb", 1) as file:
        tensorkeg.save(STATE, file)
    with gzip.open(path) as file:
        assert_same(tensorkeg.load(file), STATE)


def test_a_file_objects_own_exception_reaches_the_caller():
    class Broken(io.BytesIO):
        def read(self, *_):
            raise ConnectionResetError

        write = read

    with pytest.raises(ConnectionResetError):
        tensorkeg.save(np.ones(1 << 22), Broken())
    with pytest.raises(ConnectionResetError):
        tensorkeg.load(Broken(tensorkeg.dumps(STATE)))
    with raises("invalid_argument", "text"):
        tensorkeg.load(io.StringIO())


class Store(MemoryFileSystem):
    """Notes the size of each ranged read."""

    protocol = "store"
    requests = []  # noqa: RUF012

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("store://"))

    def cat_file(self, path, start=None, end=None, **options):
        self.requests.append(end - start)
        return super().cat_file(path, start, end, **options)


@pytest.fixture
def store():
    fsspec.register_implementation("store", Store, clobber=True)
    yield Store()
    Store.store.clear()
    Store.requests.clear()


@pytest.mark.parametrize("extension", ["keg", "safetensors"])
@pytest.mark.needs_real_sizes
def test_small_neighbours_take_few_requests(extension, store):
    url = f"store://bucket/many.{extension}"
    state = {f"t{i:04}": noise(256, seed=i) for i in range(1000)}
    tensorkeg.save(state, url)
    assert tensorkeg.open(url).format == extension
    store.requests.clear()
    assert_same(tensorkeg.load(url, mmap=True), state)
    assert len(store.requests) <= 6


def test_a_slice_fetches_only_its_part(store):
    w = noise(8_000_000).reshape(8000, 1000)
    tensorkeg.save({"w": w}, "store://bucket/big.keg")
    assert_same(tensorkeg.open("store://bucket/big.keg")["w"][4000:4010], w[4000:4010])
    assert sum(store.requests) < w.nbytes / 10


def test_a_failed_save_leaves_a_url_as_it_was(store):
    url = "store://bucket/state.keg"
    tensorkeg.save(STATE, url)
    with raises("unsupported"):
        tensorkeg.save([object()], url)
    with pytest.raises(ZeroDivisionError), tensorkeg.Writer(url) as writer:
        writer.add("w", np.ones(1 << 22))
        raise ZeroDivisionError
    assert_same(tensorkeg.load(url), STATE)


def test_a_missing_url_is_named_without_its_secrets(store):
    with pytest.raises(FileNotFoundError, match=r"store://bucket/none\.keg:") as caught:
        tensorkeg.load("store://user:secret@bucket/none.keg?signature=secret")
    assert "secret" not in str(caught.value)


def test_a_file_url_is_a_path(path):
    tensorkeg.save(STATE, f"file://{path}")
    assert_same(tensorkeg.load(path), STATE)


def test_the_path_of_a_descriptor_reaches_a_file_with_no_name(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path, buffering=0) as file:
        file.write(bytes(10_000))
        tensorkeg.save(noise(10), f"/dev/fd/{file.fileno()}")
        file.seek(0)
        assert file.read() == tensorkeg.dumps(noise(10))
    assert not os.listdir(tmp_path)


def test_a_file_object_that_was_not_rewound_says_so(path):
    with open(path, "w+b") as on_disk:
        for file in (on_disk, io.BytesIO()):
            tensorkeg.save(noise(10), file)
            with raises("unknown_format", "seek(0)"):
                tensorkeg.load(file)
