"""With no option set, a load is whole or refused, what was loaded stays, and a save changes only contents."""

import io
import json
import os
import socket
import struct
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.distributed.checkpoint as dcp
from support import assert_same, noise, raises, run_python

import tensorkeg
import tensorkeg.safetensors.torch
from tensorkeg.dcp import StorageReader, StorageWriter

XY, YX = np.dtype([("x", "f4"), ("y", "f4")]), np.dtype([("y", "f4"), ("x", "f4")])


@pytest.mark.parametrize(("saved", "other"), [("M8[s]", "M8[ms]"), (XY, YX), ("<U2", "S8")])
@pytest.mark.parametrize("name", ["a.keg", "a.npz"])
def test_dtypes_of_one_size_are_not_one_dtype(tmp_path, keg, name, saved, other):
    array = np.arange(1, 4).view(saved)
    (np.savez if name == "a.npz" else lambda path, **tree: tensorkeg.save(tree, path))(
        tmp_path / name, t=array
    )
    same, wrong = {"t": np.zeros(3, saved)}, {"t": np.zeros(3, other)}
    tensorkeg.load_into(tmp_path / name, same)
    assert_same(same["t"], array)
    with raises("mismatch", '"t"'):
        tensorkeg.load_into(tmp_path / name, wrong)
    sender, receiver = tensorkeg.Channel.pair(timeout=60)
    sender.send(same)
    with raises("mismatch", '"t"'):
        receiver.receive(like=wrong)
    tensorkeg.save({"t": array.view(other)}, tmp_path / "b.keg")
    done = subprocess.run([keg, "diff", tmp_path / name, tmp_path / "b.keg"], capture_output=True, text=True)
    assert done.returncode == 1 and " -> " in done.stdout


PADDED = np.dtype([("a", "u1"), ("b", "u4")], align=True)


@pytest.mark.parametrize("format", ["keg", "npz"])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("kind", ["u8", PADDED, (PADDED, 3), np.longdouble])
def test_the_gaps_of_a_structure_are_neither_saved_nor_filled(format, step, kind):
    def table(byte):
        dtype = np.dtype([("before", "S3"), ("id", kind), ("secret", "S6")])
        whole = np.full(6 * dtype.itemsize, byte, "u1").view(dtype)
        whole["id"] = 7
        return whole

    first, second = table(0xAA), table(0xBB)
    data = tensorkeg.dumps({"t": first[["id"]][::step]}, format=format)
    assert data == tensorkeg.dumps({"t": second[["id"]][::step]}, format=format)
    assert bytes(tensorkeg.Message(first[["id"]])) == bytes(tensorkeg.Message(second[["id"]]))
    second["id"][::step] = 9
    tensorkeg.load_into(io.BytesIO(data), {"t": second[["id"]][::step]})
    assert (second["id"] == first["id"]).all()
    assert set(second["secret"]) == {b"\xbb" * 6} and set(second["before"]) == {b"\xbb" * 3}


@pytest.mark.parametrize("listed", [1, 2])
def test_an_index_that_leaves_out_a_shard(tmp_path, listed):
    names = {number: f"model-0000{number}-of-00002.safetensors" for number in (1, 2)}
    for number, name in names.items():
        safetensors.numpy.save_file({f"t{number}": noise(4)}, tmp_path / name)
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {f"t{listed}": names[listed]}})
    )
    with raises("corrupt", "but not", names[3 - listed]):
        tensorkeg.load(tmp_path)


def test_two_files_on_standard_input(keg):
    done = subprocess.run([keg, "verify", "-"], input=2 * tensorkeg.dumps(noise(4)), capture_output=True)
    assert done.returncode == 2 and b"more bytes follow" in done.stderr


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_folder_that_both_writers_have_saved_into(tmp_path):
    state = {"w": torch.ones(2)}
    dcp.save(state, storage_writer=StorageWriter(tmp_path))
    dcp.save(state, checkpoint_id=tmp_path)
    with raises("unsupported", "two checkpoints"):
        StorageReader(tmp_path).read_metadata()
    with raises("unsupported", "two checkpoints"):
        tensorkeg.load(tmp_path)
    with pytest.raises(dcp.CheckpointException, match="torch's own writer"):
        dcp.save(state, storage_writer=StorageWriter(tmp_path))


def test_the_drop_in_gives_tensors_of_their_own(tmp_path):
    path, tied = tmp_path / "w.safetensors", torch.ones(100_000)
    tensorkeg.safetensors.torch.save_file({"a": tied, "b": tied}, path)
    data = path.read_bytes()
    with tensorkeg.safetensors.safe_open(path, "pt") as file:
        results = [
            tensorkeg.safetensors.torch.load_file(path),
            tensorkeg.safetensors.torch.load(data),
            file.get_tensors(),
        ]
    path.write_bytes(bytes(len(data)))
    for loaded in results:
        loaded["a"] += 1
        assert_same(loaded, {"a": tied + 1, "b": tied})


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_with_no_checksums_that_changes_in_place(tmp_path, mmap):
    path = tmp_path / "w.safetensors"
    first, second = (safetensors.numpy.save({"w": noise(10_000, seed=seed)}) for seed in (1, 2))
    path.write_bytes(first)
    os.utime(path, (0, 0))
    file = tensorkeg.open(path, mmap=mmap)
    path.write_bytes(second)
    for use in (file.read, lambda: file["w"][:5], lambda: tensorkeg.save(file, io.BytesIO())):
        with raises("corrupt", path, "changed since it was opened"):
            use()

    file = tensorkeg.open(path, mmap=mmap)
    tensorkeg.save({"w": noise(3)}, path)
    path.unlink()
    assert_same(file.read(), {"w": noise(10_000, seed=2)})


@pytest.mark.parametrize("redirection", [">>", ">"])
def test_converting_to_standard_output_by_its_name(tmp_path, keg, redirection):
    tensorkeg.save(1, tmp_path / "a.keg")
    (tmp_path / "all").write_bytes(b"before")
    script = f'(for i in 1 2; do "$0" convert a.keg /dev/stdout; done) {redirection} all'
    subprocess.run(["sh", "-ec", script, keg], cwd=tmp_path, check=True)
    assert (tmp_path / "all").read_bytes() == b"before" * (redirection == ">>") + 2 * tensorkeg.dumps(1)


@pytest.mark.parametrize("sends_first", [False, True])
def test_a_reset_between_messages_is_no_clean_end(sends_first):
    with tensorkeg.Listener(timeout=60) as listener:
        host, _, port = listener.address.rpartition(":")
        peer = socket.create_connection((host, int(port)))
        channel = listener.accept()
    peer.sendall(bytes(tensorkeg.Message(1)))
    assert channel.receive() == 1
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()
    if sends_first:
        with pytest.raises(BrokenPipeError):
            while True:
                channel.send(2)
    for use in (list, tensorkeg.Channel.wait, tensorkeg.Channel.receive):
        with pytest.raises(ConnectionResetError, match="may have been lost"):
            use(channel)


def test_a_listener_removes_only_its_own_file(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "socket").touch()
    monkeypatch.chdir(tmp_path)
    first = tensorkeg.Listener("unix:socket")
    os.unlink("socket")
    second = tensorkeg.Listener("unix:socket")
    first.close()
    assert (tmp_path / "socket").is_socket()
    monkeypatch.chdir("other")
    second.close()
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("socket")] == ["other/socket"]


def test_a_timeout_of_zero_connects_to_a_listener_that_waits():
    with (
        tensorkeg.Listener(timeout=60) as listener,
        tensorkeg.Channel.connect(listener.address, timeout=0) as client,
    ):
        client.send(5)
        assert listener.accept().receive() == 5


@pytest.mark.parametrize("format", tensorkeg.format_names())
def test_what_verify_calls_checked_cannot_change_unnoticed(format):
    is_single = format in ("npy", "torsh", "tvm-tensor")
    tree = noise(5) if is_single else {"a": noise(5), "b": np.arange(3, dtype="i4")}
    whole = tensorkeg.dumps(tree, format=format)
    expected = tensorkeg.loads(whole, framework="numpy")
    flips = [
        whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at in range(len(whole)) for bit in (1, 2)
    ]
    for data in [*flips, *(whole[:size] for size in range(len(whole)))]:
        try:
            file = tensorkeg.open(io.BytesIO(data), framework="numpy")
            verified = file.verify()
        except tensorkeg.Error:
            continue
        if verified.tensors and not verified.unchecked_tensors:
            assert_same(file.read(), expected)


def test_a_tfrs_file_is_only_readable(tmp_path, keg):
    tensorkeg.save({"a": noise(5)}, tmp_path / "a.tfrs")
    done = subprocess.run([keg, "verify", tmp_path / "a.tfrs"], capture_output=True, text=True)
    assert done.returncode == 0 and ": readable" in done.stdout and "a changed dtype" in done.stdout


def test_two_parameter_lists_in_one_file():
    one = tensorkeg.dumps({"a": noise(5)}, format="tvm-params")
    with raises("corrupt", "a second parameter list", len(one)):
        tensorkeg.loads(2 * one)


def test_a_connection_probes_a_silent_peer():
    with (
        tensorkeg.Listener() as listener,
        tensorkeg.Channel.connect(listener.address) as channel,
        socket.socket(fileno=os.dup(channel.fileno())) as same,
    ):
        assert same.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert same.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60


REFUSED_MESSAGE = """
ours, theirs = socket.socketpair()
theirs.sendall(bytes(tensorkeg.Message(np.zeros(1 << 20)))[:50_000])
tensorkeg.Channel(ours).receive(like=np.zeros(3))
"""


@pytest.mark.parametrize(
    "waiting",
    [
        "os.mkfifo('pipe'); tensorkeg.load('pipe')",
        "os.mkfifo('pipe'); tensorkeg.save(1, 'pipe')",
        "os.mkfifo('pipe'); os.open('pipe', os.O_RDWR); tensorkeg.save(np.zeros(1 << 22), 'pipe')",
        "tensorkeg.save(np.zeros(1 << 18), open(os.pipe()[1], 'wb', 0), threads=1)",
        "os.dup2(os.pipe()[0], 0); tensorkeg.open('/dev/stdin')",
        REFUSED_MESSAGE,
    ],
)
def test_ctrl_c_ends_a_wait(tmp_path, waiting):
    script = f"""
        import os, signal, socket, threading
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            exec(compile({waiting!r}, "", "exec"))
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(script, cwd=tmp_path) == "stopped"


def test_signals_are_handled_while_a_long_header_is_read(tmp_path):
    tensorkeg.save([np.full(1, i) for i in range(60_000)], tmp_path / "many.pt", durable=False)
    script = """
        import signal
        calls = []
        signal.signal(signal.SIGALRM, lambda *_: calls.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        tensorkeg.open(sys.argv[1])
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(len(calls))
    """
    assert int(run_python(script, tmp_path / "many.pt")) > 2
