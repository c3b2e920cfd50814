"""Calls on one path take effect in their order, also around save_async and the end of the program."""

import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_same, noise, raises, run_python

import tensorkeg

FIRST, SECOND = {"w": noise(1000, seed=1)}, {"w": noise(1000, seed=2)}


def slowly(state, place):
    return tensorkeg.save_async(state, place, progress=lambda *_: time.sleep(0.2))


def test_a_later_save_wins_by_any_name_of_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.keg").symlink_to("state.keg")
    for name in ("state.keg", tmp_path / "link.keg", f"file://{tmp_path}/state.keg"):
        saving = slowly(FIRST, "state.keg")
        tensorkeg.save(SECOND, name)
        saving.result()
        assert_same(tensorkeg.load("state.keg"), SECOND)


def test_a_writer_publishes_after_a_save_that_came_before_its_finish(path):
    with tensorkeg.Writer(path) as writer:
        writer.add("w", SECOND["w"])
        saving = slowly(FIRST, path)
    saving.result()
    assert_same(tensorkeg.load(path), SECOND)


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_a_later_call_reads_the_new_file(tmp_path, scheme):
    base, delta = f"{scheme}{tmp_path}/base.keg", tmp_path / "delta.keg"
    tensorkeg.save(SECOND, base)
    slowly(FIRST, base)
    changed = {"w": FIRST["w"].copy()}
    changed["w"][0] = 5
    tensorkeg.save(changed, delta, base=base)
    assert_same(tensorkeg.load(delta, base=FIRST), changed)
    slowly(SECOND, base)
    assert_same(tensorkeg.load(base), SECOND)


def test_a_folder_is_read_after_the_saves_into_it(tmp_path):
    slowly(FIRST, tmp_path / "step-1.keg")
    assert_same(tensorkeg.load(tmp_path), FIRST)
    slowly(SECOND, tmp_path / "step-2.keg")
    assert tensorkeg.latest_checkpoint(tmp_path).name == "step-2.keg"


def test_saves_to_one_file_object_keep_their_order():
    file = io.BytesIO()
    slowly(FIRST, file)
    tensorkeg.save(SECOND, file)
    assert file.getvalue() == tensorkeg.dumps(FIRST) + tensorkeg.dumps(SECOND)


def test_other_paths_and_the_reader_of_a_pipe_do_not_wait(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    saving = tensorkeg.save_async(FIRST, tmp_path / "pipe")
    tensorkeg.save(SECOND, tmp_path / "other.keg")
    assert tensorkeg.latest_checkpoint(tmp_path) is None
    assert not saving.done()
    assert_same(tensorkeg.load(tmp_path / "pipe"), FIRST)
    saving.result()


@pytest.mark.parametrize(
    "later",
    [
        "atexit.register(save)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), save())).start()",
    ],
)
def test_a_background_save_after_the_main_thread_has_ended(path, later):
    code = f"""
        import atexit, threading, time
        save = lambda: tensorkeg.save_async("last", sys.argv[1])
        {later}
        tensorkeg.save_async(np.ones(3), sys.argv[1], progress=lambda *_: time.sleep(0.2))
    """
    run_python(code, path)
    assert tensorkeg.load(path) == "last"


@pytest.mark.parametrize("has_started", [False, True])
def test_an_interrupt_in_save_async_leaves_nothing_to_wait_for(path, monkeypatch, has_started):
    start = threading.Thread.start

    def interrupted(thread):
        if has_started:
            start(thread)
            thread.join()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", interrupted)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                tensorkeg.save_async(FIRST, path)
    tensorkeg.save_async(SECOND, path)
    assert_same(tensorkeg.load(path), SECOND)


DAEMON_WORK = {
    "wait": "first.wait()",
    "receive": "first.receive(on_header=lambda *_: time.sleep(0.001))",
    "accept": "listener.accept()",
    "save": "tensorkeg.save(np.zeros(5 << 20), io.BytesIO())",
    "save to Python code": "tensorkeg.save(np.zeros(5 << 20), Slow(), progress=lambda *_: time.sleep(0.001))",
    "load": "tensorkeg.load(io.BytesIO(data))",
}


@pytest.mark.parametrize("work", DAEMON_WORK)
def test_a_daemon_thread_may_wake_while_the_interpreter_exits(work):
    code = f"""
        import io, threading, time
        class Slow:
            write = staticmethod(lambda data, sleep=time.sleep: sleep(0.01))
        first, second = tensorkeg.Channel.pair()
        listener = tensorkeg.Listener(timeout=0.1)
        data = tensorkeg.dumps(np.zeros(5 << 20))
        def work():
            while True:
                try:
                    {DAEMON_WORK[work]}
                except TimeoutError:
                    pass
        class Lingers:
            def __del__(self, sleep=time.sleep, shutdown=second._channel.shutdown):
                shutdown()
                sleep(0.4)
        sys.modules["lingers"] = Lingers()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
    """
    run_python(code)


@pytest.mark.parametrize("address", [":0", "unix:{}/socket"])
def test_closing_a_listener_wakes_accept(tmp_path, address):
    listener = tensorkeg.Listener(address.format(tmp_path), timeout=60)
    with ThreadPoolExecutor() as pool:
        accepting = pool.submit(listener.accept)
        time.sleep(0.1)
        listener.close()
        assert not any(tmp_path.iterdir())
        with raises("invalid_argument", "the listener is closed"):
            accepting.result()
