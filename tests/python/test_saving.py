"""A save is all or nothing, whatever happens to it."""

import errno
import hashlib
import io
import os
import signal
import stat
import subprocess
import threading
import time

import numpy as np
import pytest
from support import assert_same, noise, raises, run_python

import tensorkeg
from tensorkeg._progress import Bar

OLD = {"w": np.arange(10)}
BIG = {f"w{i}": np.full(1 << 20, i, np.float32) for i in range(8)}


def test_a_failure_on_the_way_leaves_the_old_file_and_no_other(path):
    def fail(done, total):
        raise ZeroDivisionError

    tensorkeg.save(OLD, path)
    with pytest.raises(ZeroDivisionError):
        tensorkeg.save(BIG, path, progress=fail)
    assert_same(tensorkeg.load(path), OLD)
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_or_a_full_disk_leaves_the_old_file(path):
    tensorkeg.save(OLD, path)
    script = """
        import os, resource
        new = {"w": np.ones(1 << 23)}
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, -1))
        try:
            tensorkeg.save(new, sys.argv[1])
        except OSError as error:
            print(error.errno, os.listdir(os.path.dirname(sys.argv[1])), flush=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        tensorkeg.save(new, sys.argv[1], progress=lambda done, total: os.kill(os.getpid(), 9))
    """
    assert run_python(script, path, status=-signal.SIGKILL) == f"{errno.EFBIG} {[path.name]}"
    assert_same(tensorkeg.load(path), OLD)


def test_mapped_arrays_can_be_saved_over_their_file(path):
    tensorkeg.save(BIG, path, durable=False)
    mapped = tensorkeg.load(path, mmap=True)
    tensorkeg.save({"w7": mapped["w7"][:100]}, path, durable=False)
    assert_same(mapped, BIG)
    assert_same(tensorkeg.load(path), {"w7": BIG["w7"][:100]})


def test_modes_and_links_are_kept(path):
    before = os.umask(0o022)
    try:
        tensorkeg.save(OLD, path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path.name)
    tensorkeg.save(2, link)
    assert link.is_symlink()
    assert (tensorkeg.load(path), stat.S_IMODE(path.stat().st_mode)) == (2, 0o640)


@pytest.mark.not_under_asan
def test_a_mount_that_can_only_write(tmp_path, path):
    calls = [
        "rename",
        "renameat",
        "renameat2",
        "fallocate",
        "fallocate64",
        "fchmod",
        "fchown",
        "sync_file_range",
    ]
    source = "#include <errno.h>\n" + "".join(f"int {c}() {{ errno = ENOSYS; return -1; }}\n" for c in calls)
    mount = tmp_path / "mount.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", mount], input=source, text=True, check=True)
    tensorkeg.save(OLD, path)
    script = """
        try:
            tensorkeg.save(np.ones(1 << 22), sys.argv[1])
        except tensorkeg.Error as error:
            print(error)
        assert list(tensorkeg.load(sys.argv[1])) == ["w"]
        tensorkeg.save(np.ones(1 << 22), sys.argv[1], atomic=False)
    """
    environment = {**os.environ, "LD_PRELOAD": str(mount), "PYTHONDONTWRITEBYTECODE": "1"}
    assert "atomic" in run_python(script, path, env=environment)
    assert_same(tensorkeg.load(path), np.ones(1 << 22))
    assert sorted(tmp_path.iterdir()) == [mount, path]


def test_the_bytes_depend_on_the_state_alone():
    script = """
        import hashlib
        state = {"w": np.sin(np.arange(3e6, dtype="f4")), "names": {f"n{i}" for i in range(9)}}
        options = {"metadata": {f"k{i}": str(i) for i in range(16)}, "threads": int(sys.argv[1])}
        digest = hashlib.sha256(tensorkeg.dumps(state, **options))
        digest.update(tensorkeg.dumps(state, compression="auto", **options))
        digest.update(tensorkeg.dumps({"w": state["w"]}, format="safetensors", **options))
        print(digest.hexdigest())
    """
    one, other = (run_python(script, n, env={**os.environ, "PYTHONHASHSEED": str(n)}) for n in (1, 5))
    assert one == other
    assert len(one) == 2 * hashlib.sha256().digest_size


@pytest.mark.not_under_asan
def test_over_a_million_tensors(path):
    values = (np.arange(1_300_000) % 251).astype(np.uint8)
    tensorkeg.save(dict(enumerate(values[:, None])), path, durable=False)
    assert_same(tensorkeg.open(path)[1_299_999][...], values[-1:])


def test_flat_formats_name_what_they_cannot_hold(tmp_path):
    path = tmp_path / "flat.safetensors"
    state = {"model": {"w": noise(3)}, "step": 7}
    with raises("unsupported", "step", "drop_unsupported"):
        tensorkeg.save(state, path)
    assert not path.exists()
    tensorkeg.save(state, path, drop_unsupported=True, checksum=False)
    assert_same(tensorkeg.load(path), {"model.w": state["model"]["w"]})
    assert tensorkeg.open(path).verify().unchecked_tensors == 1


def test_progress(path, capsys):
    calls = []
    tensorkeg.save(BIG, path, progress=lambda *counts: calls.append(counts), durable=False)
    assert calls == sorted(calls)
    assert calls[-1] == (32 << 20, 32 << 20)
    tensorkeg.load(path, progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert last.startswith("100%") and "33.6M/33.6M" in last and last.endswith("\n")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_bar_is_drawn_in_place_on_a_terminal_and_seldom_in_a_log(monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr", screen := io.StringIO())
    screen.isatty = lambda: is_terminal
    bar = Bar()
    bar(100, 400)
    time.sleep(0.15)
    bar(200, 400)
    assert "50%" in screen.getvalue() if is_terminal else not screen.getvalue()
    assert "\n" not in screen.getvalue()

    # That save fails, and the same options serve two more.
    for done in (1, 4, 8):
        bar(done, max(done, 4))
    assert "4.00/4.00" in screen.getvalue() and "8.00/8.00" in screen.getvalue()
    assert screen.getvalue().count("\n") == 3


def test_the_bar_needs_no_standard_error(path, monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    tensorkeg.save(np.ones(3), path, progress=True)
    assert_same(tensorkeg.load(path), np.ones(3))


def test_metadata_that_could_not_be_read_back_is_refused(path):
    with raises("invalid_argument", "tensorkeg.shards", "reserved"):
        tensorkeg.save(1, path, metadata={"tensorkeg.shards": 1})
    with raises("unsupported", '"loss"', "make it a number"):
        tensorkeg.save(1, path, metadata={"loss": np.float32(0.5)})
    assert not path.exists()


def test_a_writer_publishes_when_it_finishes(path):
    buffer = np.zeros(100_000, np.float32)
    with tensorkeg.Writer(path, metadata={"a": 1}, compression="auto") as writer:
        for i in range(3):
            buffer[:] = i
            writer.add(("layers", i), buffer)
        with raises("unsupported", "bad", "object"):
            writer.add("bad", object())
        with pytest.raises(tensorkeg.Error, match="layers"):
            writer.add(("layers", 1), buffer)
        with raises("invalid_argument", "a key must be", "ndarray"):
            writer.add(buffer, "swapped")
        writer.add("step", 5)
        assert not path.exists()
    assert_same(tensorkeg.load(path), {"layers": {i: np.full_like(buffer, i) for i in range(3)}, "step": 5})
    with raises("invalid_argument", "finished"):
        writer.add("late", 1)


def test_a_writer_that_does_not_finish_changes_nothing(path):
    tensorkeg.save(OLD, path)
    with pytest.raises(ZeroDivisionError), tensorkeg.Writer(path) as writer:
        writer.add("w", BIG)
        raise ZeroDivisionError
    with pytest.warns(RuntimeWarning, match="nothing was saved"):
        tensorkeg.Writer(path).add("w", BIG)
    assert_same(tensorkeg.load(path), OLD)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.not_under_asan
def test_a_writer_streams_into_a_pipe_within_its_budget():
    script = """
        import resource, subprocess
        counter = subprocess.Popen(["wc", "-c"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        tensor = np.ones(1 << 20, np.float32)
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        before = peak()
        with tensorkeg.Writer(counter.stdin, memory_budget=16 << 20) as writer:
            for i in range(64):
                writer.add(i, tensor)
        print(peak() - before, int(counter.communicate()[0]))
    """
    growth, written = map(int, run_python(script).split())
    assert growth < 18 << 20
    assert written > 64 << 22


class Gate(io.RawIOBase):
    """A file whose writes wait until it is opened."""

    def __init__(self):
        self.opened = threading.Event()
        self.data = bytearray()

    def write(self, data):
        assert self.opened.wait(60)
        self.data += data
        return len(data)


def test_an_asynchronous_save_holds_the_values_of_its_call(path, monkeypatch):
    w, base = noise(2_000_000), noise(2_000_000)
    state = {"w": w, "tied": w, "odd": w[::-3], "empty": w[:0], "log": [1]}
    expected = tensorkeg.dumps(state)
    gate = Gate()
    first = tensorkeg.save_async(state, gate)
    monkeypatch.chdir(path.parent)
    second = tensorkeg.save_async({"w": w}, path.name, base={"w": base})
    monkeypatch.undo()
    w[:] = base[:] = 0
    state["log"].append(2)
    assert not first.done()
    gate.opened.set()
    assert (first.result(), second.result()) == (None, None)
    assert gate.data == expected
    assert_same(tensorkeg.load(path, base={"w": noise(2_000_000)}), {"w": noise(2_000_000)})


@pytest.mark.not_under_asan
def test_snapshot_memory_is_reused_until_it_is_freed(path):
    script = """
        import resource
        state = {"w": np.ones(1 << 23)}
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
        tensorkeg.save_async(state, sys.argv[1], durable=False).result()
        kept = resident()
        future = tensorkeg.save_async(state, open("/dev/null", "wb"), threads=1)
        during = resident()
        future.result()
        tensorkeg.free_snapshot_memory()
        print(during - kept, kept - resident())
    """
    growth, freed = map(int, run_python(script, path).split())
    assert growth < 16
    assert freed > 48


@pytest.mark.not_under_asan
@pytest.mark.parametrize("through", ["save_async", "Checkpoints"])
def test_snapshot_memory_can_be_faulted_in_ahead(through, path):
    script = """
        state = {"w": np.ones(1 << 23)}
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
        run = tensorkeg.Checkpoints(sys.argv[1] + "-run", full_every=2, durable=False)
        before = resident()
        run.reserve(state) if sys.argv[2] == "Checkpoints" else tensorkeg.reserve_snapshot_memory(state)
        ready = resident()
        for step in (1, 2):
            state["w"] += 1
            if sys.argv[2] == "Checkpoints":
                run.save(step, state)
                run.reserve(state)
                assert (run.load(step)["w"] == 1 + step).all()
            else:
                tensorkeg.save_async(state, sys.argv[1], durable=False).result()
        tensorkeg.free_kept_memory()
        print(ready - before, resident() - ready)
        run.close()
    """
    reserved, growth = map(int, run_python(script, path, through).split())
    assert reserved >= (127 if through == "Checkpoints" else 63)
    assert growth < 32


def test_a_background_failure_reaches_the_caller(tmp_path):
    nowhere = tmp_path / "missing" / "state.keg"
    with pytest.raises(FileNotFoundError, match="missing"):
        tensorkeg.save_async(OLD, nowhere).result()
    for _ in range(3):
        with raises("unsupported", "object"):
            tensorkeg.save_async([object()], nowhere)


def test_background_saves_finish_in_order_before_exit(path):
    run_python("for i in range(5): tensorkeg.save_async(np.full(1 << 20, i), sys.argv[1])", path)
    assert_same(tensorkeg.load(path), np.full(1 << 20, 4))
