"""Other processes: forked ones, and those that get a pickled File."""

import copy
import multiprocessing
import operator
import os
import pickle
import tarfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import assert_same, noise, raises, run_python

import tensorkeg

STATE = {"model": {"a": noise(1000), "b": [noise(50, seed=1), noise(60, seed=2)]}, "step": 3}


@pytest.mark.parametrize(
    "target",
    [
        "sys.argv[1], atomic=False",
        "sys.argv[1]",
        "open(sys.argv[1], 'wb')",
        "'local://' + sys.argv[1]",
    ],
)
@pytest.mark.parametrize("leave", ["sys.exit()", "pass"])
def test_a_child_that_exits_leaves_its_parents_writer_alone(path, target, leave):
    code = f"""
        import os
        with tensorkeg.Writer({target}) as writer:
            writer.add("first", 1)
            if (child := os.fork()) == 0:
                try:
                    writer.add("child", 2)
                except tensorkeg.Error as error:
                    print(error)
                {leave}
            else:
                assert os.waitpid(child, 0)[1] == 0
                writer.add("second", 3)
    """
    assert "belongs to the process that this one was forked from" in run_python(code, path)
    assert tensorkeg.load(path) == {"first": 1, "second": 3}


def test_a_child_does_not_wait_for_its_parents_background_save(path):
    code = """
        import os, threading
        forked = threading.Event()
        saving = tensorkeg.save_async(np.ones(3), sys.argv[1], progress=lambda *_: forked.wait())
        if (child := os.fork()) == 0:
            tensorkeg.save(2, sys.argv[1])
            try:
                saving.result()
            except tensorkeg.Error as error:
                print(error)
        else:
            assert os.waitpid(child, 0)[1] == 0
            forked.set()
    """
    assert "forked from" in run_python(code, path)
    assert_same(tensorkeg.load(path), np.ones(3))


def test_a_message_in_shared_memory_is_each_processes_own_after_a_fork():
    code = """
        import os
        sender, receiver = tensorkeg.Channel.pair(shared_memory=True, timeout=60)
        def transmit(value):
            sender.send(np.full(100_000, value))
            return receiver.receive()
        kept, dropped = transmit(1), transmit(2)
        wait, wake = os.pipe()
        if (child := os.fork()) == 0:
            os.read(wait, 1)
            print(set(kept.tolist()), set(dropped.tolist()), flush=True)
            kept[:] = 7
            sys.exit()
        del dropped
        kept[:10] = 5
        later = [int(transmit(10 + i)[-1]) for i in range(10)]
        os.write(wake, b"x")
        os.waitpid(child, 0)
        print(set(kept.tolist()), later == list(range(10, 20)))
    """
    assert run_python(code).splitlines() == ["{1} {2}", "{1, 5} True"]


@pytest.mark.not_under_asan
@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({"format": "keg"}, "sys.argv[1]"),
        ({"format": "torch"}, "sys.argv[1]"),
        ({"format": "npz", "compression": "auto"}, "sys.argv[1]"),
        ({"format": "keg"}, "io.BytesIO(open(sys.argv[1], 'rb').read())"),
    ],
)
def test_a_fork_while_another_thread_reads_the_same_file(path, options, source):
    small = {f"t{i}": np.full(3, i) for i in range(3000)}
    tensorkeg.save({"large": np.arange(2_000_000), **small}, path, **options)
    code = f"""
        import io, os, signal, threading, time
        def read():
            return file["t2999"][0] == 2999 and file["large"][1_000_000:1_000_002][1] == 1_000_001
        def keep_reading():
            while not done:
                assert read() and file.keys()
        for round in range(15):
            file, done = tensorkeg.open({source}, framework="numpy"), False
            thread = threading.Thread(target=keep_reading)
            thread.start()
            time.sleep(round / 2000)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(0 if read() and len(file) == 3001 else 1)
            done = True
            thread.join()
            assert os.waitpid(child, 0)[1] == 0
    """
    run_python(code, path)


def test_a_child_is_refused_a_channel_that_a_thread_was_receiving_on():
    code = """
        import os, threading
        sender, receiver = tensorkeg.Channel.pair(timeout=60)
        sender.send(1)
        inside, forked = threading.Event(), threading.Event()
        pause = lambda *_: (inside.set(), forked.wait(), None)[-1]
        threading.Thread(target=receiver.receive, kwargs={"on_header": pause}).start()
        inside.wait()
        if os.fork() == 0:
            try:
                receiver.receive()
            except tensorkeg.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        forked.set()
    """
    assert "a thread of the parent was doing so" in run_python(code)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_file_and_its_tensors_go_to_a_new_process(path, method):
    tensorkeg.save(STATE, path)
    file = tensorkeg.open(path)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_same(pool.submit(tensorkeg.File.read, file).result(), STATE)
        lazy = file["model"]["b"][1]
        assert_same(pool.submit(operator.getitem, lazy, slice(5, 9)).result(), STATE["model"]["b"][1][5:9])


def test_a_data_loader_that_spawns_its_workers(path):
    rows = torch.arange(24.0).view(8, 3)
    tensorkeg.save({"rows": rows}, path)
    with tensorkeg.open(path) as file:
        dataset = file["rows"]
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=4, num_workers=1, multiprocessing_context="spawn"
    )
    assert_same(torch.cat(list(loader)), rows)


def test_a_copy_keeps_the_options_the_base_and_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states = [{"w": noise(1000)} for _ in range(3)]
    for step, state in enumerate(states):
        state["w"][0] = step
        tensorkeg.save(state, f"{step}.keg", base=states[step - 1] if step else None)
    with tensorkeg.open("1.keg", base="0.keg") as previous:
        files = [
            tensorkeg.open("2.keg", base=base, framework="torch")
            for base in (previous, ["0.keg", "1.keg"], states[1])
        ]
    monkeypatch.chdir("/")
    for other in pickle.loads(pickle.dumps(files)):
        assert_same(other.read(), {"w": torch.from_numpy(states[2]["w"])})


def test_tensors_that_are_pickled_together_share_a_descriptor(path):
    tensorkeg.save([np.full(2, i) for i in range(300)], path)
    pickled = pickle.dumps(tensorkeg.open(path)[()])
    before = len(os.listdir("/proc/self/fd"))
    copies = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert [lazy[0] for lazy in copies] == list(range(300))
    assert len(os.listdir("/proc/self/fd")) <= before + 2


def test_a_copy_refuses_a_file_or_a_shard_that_was_replaced(path, tmp_path):
    tensorkeg.save({"w": noise(10)}, path)
    folder = tmp_path / "model"
    folder.mkdir()
    safetensors.numpy.save_file({"w": noise(10)}, folder / "one.safetensors")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"w": "one.safetensors"}}')
    for opened, replaced in ((path, path), (folder, folder / "one.safetensors")):
        file = tensorkeg.open(opened)
        pickles = [pickle.dumps(file), pickle.dumps(file["w"])]
        assert_same(pickle.loads(pickles[1])[...], noise(10))
        tensorkeg.save({"w": noise(10, seed=1)}, replaced)
        for data in (*pickles, pickle.dumps(file)):
            with raises("mismatch", opened, "replaced"):
                pickle.loads(data)


def test_what_has_no_path_says_why_it_cannot_be_pickled(path):
    tensorkeg.save(STATE, path)
    with path.open("rb") as raw, raises("unsupported", path, "not opened by a path"):
        pickle.dumps(tensorkeg.open(raw)["model"])


def test_a_shallow_copy_stays_with_the_open_file(path):
    tensorkeg.save(STATE, path)
    with tensorkeg.open(path) as file:
        path.unlink()
        other, lazy = copy.copy(file), copy.copy(file["model", "a"])
    assert_same([other.read(), lazy[...]], [STATE, STATE["model"]["a"]])


def test_a_child_is_refused_a_file_object_whose_position_it_shares(tmp_path):
    safetensors.numpy.save_file({"w": noise(100_000)}, tmp_path / "w.safetensors")
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "w.safetensors", "w")
    code = """
        import fsspec, os, tarfile
        for source in tarfile.open(sys.argv[1]).extractfile("w"), fsspec.open(sys.argv[2]).open():
            file = tensorkeg.open(source)
            if os.fork() == 0:
                try:
                    file.read()
                except tensorkeg.Error as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            file.read()
    """
    assert (
        run_python(code, tmp_path / "all.tar", tmp_path / "w.safetensors").count("shares with its parent")
        == 2
    )
