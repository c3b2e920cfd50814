"""How the package lives in a process: imports, copies, threads, signals and forks."""

import os
import sys
import threading

import numpy as np
import pytest
import torch
from support import run_python

import tensorkeg


def test_torch_is_imported_only_when_needed(path):
    tensorkeg.save({"w": torch.nn.Parameter(torch.ones(2)), "dtype": torch.float32}, path)
    script = """
        import tensorkeg.safetensors.numpy
        tensorkeg.loads(tensorkeg.dumps({"a": np.ones(2), "b": {1}}))
        tensorkeg.load(sys.argv[1], framework="numpy")
        print({"torch", "jax", "fsspec"} & set(sys.modules))
        sys.modules["torch"] = None
        try:
            tensorkeg.load(sys.argv[1])
        except tensorkeg.Error as error:
            print(error)
    """
    imported, error = run_python(script, path).splitlines()
    assert imported == "set()"
    assert 'framework="numpy"' in error


def test_arrays_cross_without_a_copy(path):
    script = """
        import ml_dtypes, torch
        def growth(work):
            with open("/proc/self/clear_refs", "w") as file:
                file.write("5")
            peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
            before = peak()
            work()
            return peak() - before

        path = sys.argv[1]
        for array in (np.ones(64 << 20, ml_dtypes.bfloat16), torch.ones(64 << 20, dtype=torch.bfloat16)):
            print(growth(lambda: tensorkeg.save(array, path, durable=False)))
            print(growth(lambda: tensorkeg.load_into(path, array)))
            print(growth(lambda: tensorkeg.load(path)) - 128)
    """
    extra_mib = [int(line) for line in run_python(script, path).split()]
    assert len(extra_mib) == 6
    assert max(extra_mib) < 64


def test_other_threads_run_during_a_call():
    ran = threading.Event()
    go = threading.Lock()
    go.acquire()
    thread = threading.Thread(target=lambda: go.acquire() and ran.set())
    thread.start()
    array = np.broadcast_to(np.float32(1), 1 << 24)
    tensorkeg.dumps(array[:1])
    before = sys.getswitchinterval()
    # The other thread now runs only if this one lets go of the GIL by itself.
    sys.setswitchinterval(1000)
    try:
        go.release()
        for _ in range(100):
            if not ran.is_set():
                tensorkeg.dumps(array)
        assert ran.is_set()
    finally:
        sys.setswitchinterval(before)
        thread.join()


def test_ctrl_c_stops_a_long_save(path):
    tensorkeg.save("old", path)
    script = """
        import os, signal, threading
        endless = np.broadcast_to(np.float32(1), (1 << 18, 1 << 19))
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            tensorkeg.save(endless, sys.argv[1], compression="zstd")
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(script, path) == "stopped"
    assert tensorkeg.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.not_under_asan
def test_a_forked_child_can_save_and_load(path):
    script = """
        import os
        state = np.arange(1 << 22)
        pending = tensorkeg.save_async(state, sys.argv[1])
        if os.fork() == 0:
            tensorkeg.save_async(state + 1, sys.argv[1] + ".child").result()
            sys.exit(int(tensorkeg.load(sys.argv[1] + ".child")[-1] != 1 << 22))
        pending.result()
        print(os.wait()[1], tensorkeg.load(sys.argv[1])[-1])
    """
    assert run_python(script, path) == f"0 {(1 << 22) - 1}"


def test_the_interpreter_exits_while_daemon_threads_read(path):
    tensorkeg.save(np.ones(1 << 18), path)
    script = """
        import threading, time
        def read():
            while True:
                tensorkeg.load(sys.argv[1])
        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert run_python(script, path) == "done"


def test_a_call_keeps_no_reference(path):
    array = np.ones(100_000)
    before = sys.getrefcount(array)
    tensorkeg.save([array, array[::2]], path, base=[array])
    tensorkeg.load_into(path, [array, array[::2]], base=[array])
    tensorkeg.save_async([array], path).result()
    assert sys.getrefcount(array) == before


@pytest.mark.not_under_asan
@pytest.mark.parametrize("is_confined", [False, True])
def test_threads_get_the_cores_of_the_process_when_openmp_has_pinned_the_caller(is_confined, path):
    tensorkeg.save({"w": np.ones(8 << 20, "f4")}, path, durable=False)
    given = sorted(os.sched_getaffinity(0))[: 1 if is_confined else None]
    script = """
        import io, os, time
        os.sched_setaffinity(0, map(int, sys.argv[2:]))
        import torch
        seen = set()

        class Sink(io.RawIOBase):
            def write(self, data):
                time.sleep(0.01)
                seen.update(os.sched_getaffinity(0))
                return len(data)

        own = os.sched_getaffinity(0)
        tensorkeg.save(tensorkeg.open(sys.argv[1]), Sink())
        print(len(own), own == os.sched_getaffinity(0), sorted(seen))
    """
    environment = {**os.environ, "OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}
    assert run_python(script, path, *given, env=environment) == f"1 True {given}"
