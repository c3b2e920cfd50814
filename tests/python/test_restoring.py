"""`load_into` restores all that it is given, or nothing."""

import argparse
import copy
import io
import os
import socket
import threading

import fsspec
import numpy as np
import pytest
import safetensors.torch
import torch
from support import assert_same, flip_bit_in, noise, raises, run_python

import tensorkeg


def training(seed, layers=2, steps=0):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(layers)), torch.nn.BatchNorm1d(8))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01 * (1 + seed))
    run = {"model": model, "optimizer": optimizer, "schedule": torch.optim.lr_scheduler.StepLR(optimizer, 2)}
    train(run, steps)
    return run


def train(run, steps):
    for _ in range(steps):
        run["optimizer"].zero_grad()
        run["model"](torch.arange(32.0).reshape(4, 8).sin()).pow(3).sum().backward()
        run["optimizer"].step()
        run["schedule"].step()


def state_of(run):
    return copy.deepcopy({name: part.state_dict() for name, part in run.items()})


@pytest.mark.parametrize("name", ["run.keg", "run.pt"])
@pytest.mark.parametrize("steps", [0, 1])
def test_a_run_resumes_through_its_objects(tmp_path, name, steps):
    first, second = training(0, steps=3), training(1, steps=steps)
    tensorkeg.save({**state_of(first), "step": 3}, tmp_path / name)
    address = second["model"][0].weight.data_ptr()
    target = {**second, "step": 0}
    assert tensorkeg.load_into(tmp_path / name, target) == ([], [])
    assert target["step"] == 3 and second["model"][0].weight.data_ptr() == address
    train(first, 2)
    train(second, 2)
    assert_same(state_of(second), state_of(first))


def test_a_fresh_optimizers_state_dict_is_refused(path):
    tensorkeg.save({**state_of(training(0, steps=1)), "step": 1}, path)
    run = training(1)
    target = {"model": run["model"].state_dict(), "optimizer": run["optimizer"].state_dict(), "step": 0}
    with raises("mismatch", "optimizer.state.0.exp_avg", "optimizer itself"):
        tensorkeg.load_into(path, target)
    assert target["step"] == 0
    assert_same(state_of(run), state_of(training(1)))


def test_an_object_that_refuses_leaves_all_as_it_was(path):
    tensorkeg.save({**state_of(training(0, steps=1)), "other": state_of(training(0, 3))["optimizer"]}, path)
    run = training(1, steps=2)
    with pytest.raises(ValueError, match="parameter group"):
        tensorkeg.load_into(path, {**run, "other": training(2)["optimizer"]})
    assert_same(state_of(run), state_of(training(1, steps=2)))


def test_plain_values_are_replaced_where_they_lie(path):
    def state(n):
        return {
            "w": np.full(3, n),
            "numbers": list(range(n)),
            "pair": (n, np.full(2, n)),
            "scalar": np.float32(n),
            "nested": {"a": [{"b": n}], **({"new": None} if n == 4 else {})},
            "arguments": argparse.Namespace(rate=n),
            "by_float": {0.5: n},
            "seen": {n},
        }

    tensorkeg.save(state(4), path)
    target = state(1)
    held = dict(target)
    tensorkeg.load_into(path, target)
    assert_same(target, state(4))
    assert [name for name in held if held[name] is not target[name]] == ["pair", "scalar"]
    with raises("not_found", "epoch"):
        tensorkeg.load_into(path, {**state(1), "epoch": 0})
    tensorkeg.save((4, np.ones(2)), path)
    with raises("invalid_argument", "cannot be replaced"):
        tensorkeg.load_into(path, (1, np.zeros(2)))


@pytest.mark.parametrize("name", ["run.keg", "run.safetensors"])
@pytest.mark.parametrize("form", [lambda model: model, torch.nn.Module.state_dict])
def test_only_whole_branches_may_be_left(tmp_path, name, form):
    def linear(count):
        return torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(count)))

    path, saved, same, half = tmp_path / name, linear(4), linear(4), linear(2)
    tensorkeg.save({"model": saved.state_dict(), "opt": {"m": torch.ones(2)}}, path)
    assert tensorkeg.load_into(path, {"model": form(same)}) == ([], [])
    assert_same(same.state_dict(), saved.state_dict())
    with raises("mismatch", name, "model.2.weight", "model.3.weight"):
        tensorkeg.load_into(path, {"model": form(half)})

    tensorkeg.save(saved.state_dict(), path)
    with raises("mismatch", "2.weight", "3.weight"):
        tensorkeg.load_into(path, form(half))
    assert not torch.equal(half[0].weight, saved[0].weight)
    assert tensorkeg.load_into(path, form(half), strict=False) == ([], ["2.weight", "3.weight"])
    assert torch.equal(half[0].weight, saved[0].weight)
    assert tensorkeg.load_into(path, form(linear(5)), strict=False).missing == ["4.weight"]


def test_a_modules_extra_state(path):
    class Counting(torch.nn.Linear):
        def get_extra_state(self):
            return {"seen": self.seen}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    first, second = Counting(2, 2), Counting(2, 2)
    first.seen, second.seen = torch.arange(5), torch.arange(0)
    tensorkeg.save(first.state_dict(), path)
    tensorkeg.load_into(path, second)
    assert_same(second.state_dict(), first.state_dict())


def test_a_tied_model(tmp_path):
    def model(tied):
        both = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9, bias=False))
        both[1].weight = both[0].weight if tied else both[1].weight
        return both

    path, saved, target = tmp_path / "model.safetensors", model(True), model(True)
    safetensors.torch.save_model(saved, path)
    assert len(tensorkeg.load(path)) == 1
    tensorkeg.load_into(tmp_path, target.state_dict())
    assert_same(target.state_dict(), saved.state_dict())
    safetensors.torch.save_model(model(False), path)
    with raises("mismatch", "0.weight", "1.weight"):
        tensorkeg.load_into(tmp_path, target)
    assert_same(target.state_dict(), saved.state_dict())


def arrays(seed, size):
    return {name: noise(size, seed=seed + i) for i, name in enumerate("abc")}


def through_a_pipe(path):
    out, into = os.pipe()

    def feed():
        with open(into, "wb") as file:
            file.write(path.read_bytes())

    threading.Thread(target=feed).start()
    return open(out, "rb")


def as_url(path):
    fsspec.filesystem("memory").pipe("/restoring", path.read_bytes())
    return "memory://restoring"


# The larger is more than what is staged in memory.
@pytest.mark.parametrize("size", [1000, 1_500_000])
@pytest.mark.parametrize("source", [str, lambda path: io.BytesIO(path.read_bytes()), through_a_pipe, as_url])
@pytest.mark.parametrize("format", ["keg", "safetensors", "torch", "npz"])
def test_damage_changes_nothing(path, size, source, format):
    saved, live = arrays(0, size), arrays(9, size)
    tensorkeg.save(saved, path, format=format, durable=False)
    whole = path.read_bytes()
    flip_bit_in(path, saved["c"][-500:])
    with raises("corrupt"):
        tensorkeg.load_into(source(path), live)
    assert_same(live, arrays(9, size))
    path.write_bytes(whole)
    tensorkeg.load_into(source(path), live)
    assert_same(live, saved)


def test_a_file_object_is_read_once():
    class Counted(io.RawIOBase):
        def __init__(self, data):
            self.total, self.file = 0, io.BytesIO(data)
            self.seek, self.tell, self.seekable = self.file.seek, self.file.tell, self.file.seekable

        def readinto(self, buffer):
            self.total += (size := self.file.readinto(buffer))
            return size

    file = Counted(tensorkeg.dumps(arrays(0, 2_000_000), format="safetensors"))
    tensorkeg.load_into(file, arrays(9, 2_000_000))
    assert 1 <= file.total / 24_000_000 < 1.1


@pytest.mark.parametrize(("size", "check_first"), [(1000, True), (1_500_000, True), (1_500_000, False)])
def test_a_peer_that_dies(size, check_first):
    ours, theirs = socket.socketpair()

    def die():
        with theirs:
            theirs.sendall(bytes(tensorkeg.Message(arrays(0, size)))[:-size])

    threading.Thread(target=die).start()
    live = arrays(9, size)
    with ours, raises("truncated"):
        tensorkeg.Channel(ours).receive(into=live, check_first=check_first)
    assert np.array_equal(live["a"], arrays(9 if check_first else 0, size)["a"])


def test_ctrl_c_leaves_the_old_values_or_all_the_new(path):
    script = """
        import signal
        tensorkeg.save({"step": 1, "w": [np.ones(1 << 20) for _ in range(16)]}, sys.argv[1], durable=False)
        for delay in np.geomspace(1e-4, 0.2, 30):
            live = {"step": 0, "w": [np.zeros(1 << 20) for _ in range(16)]}
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                tensorkeg.load_into(sys.argv[1], live)
                while True:
                    pass
            except KeyboardInterrupt:
                assert all((w == live["step"]).all() for w in live["w"])
                print(live["step"])
    """
    assert set(run_python(script, path).split()) <= {"0", "1"}


@pytest.mark.parametrize("view", [np.transpose, np.ravel, np.flipud])
def test_other_views_of_the_same_memory_must_agree(path, view):
    saved, live = noise(9).reshape(3, 3), np.zeros((3, 3), "f4")
    tensorkeg.save({"a": saved, "b": view(saved + 1)}, path)
    with raises("mismatch", '"a"', '"b"'):
        tensorkeg.load_into(path, {"a": live, "b": view(live)})
    assert not live.any()
    tensorkeg.save({"a": saved, "b": view(saved)}, path)
    tensorkeg.load_into(path, {"a": live, "b": view(live)})
    assert_same(live, saved)


class Wrapper:
    def __init__(self, model):
        self.model = model

    def state_dict(self):
        return {"model": self.model.state_dict()}

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])


@pytest.mark.parametrize("name", ["run.keg", "run.safetensors"])
def test_an_object_that_wraps_a_model(tmp_path, name):
    tensorkeg.save({"app": Wrapper(training(0, layers=4)["model"]).state_dict()}, tmp_path / name)
    whole, half = training(1, layers=4)["model"], training(1)["model"]
    tensorkeg.load_into(tmp_path / name, {"app": Wrapper(whole)})
    assert_same(whole.state_dict(), training(0, layers=4)["model"].state_dict())
    with pytest.raises((RuntimeError, tensorkeg.Error), match=r"3\.bias"):
        tensorkeg.load_into(tmp_path / name, {"app": Wrapper(half)})
    assert_same(half.state_dict(), training(1)["model"].state_dict())


def test_a_module_that_refuses_its_extra_state_keeps_its_weights(path):
    class Versioned(torch.nn.Linear):
        def get_extra_state(self):
            return 2

        def set_extra_state(self, version):
            assert version == 2

    module = Versioned(2, 2)
    before = copy.deepcopy(module.state_dict())
    tensorkeg.save({**Versioned(2, 2).state_dict(), "_extra_state": 1}, path)
    with pytest.raises(AssertionError):
        tensorkeg.load_into(path, module)
    assert_same(module.state_dict(), before)


def test_a_further_layer_is_no_branch_to_leave(path):
    tensorkeg.save({f"layer{i}": {"w": noise(2)} for i in (0, 1, 10)}, path)
    with raises("mismatch", "layer10.w"):
        tensorkeg.load_into(path, {f"layer{i}": {"w": noise(2)} for i in (0, 1)})


def test_plain_values_under_joined_names_and_empty_containers(path):
    tensorkeg.save({"h": {"a.b": 1, "0": 2}}, path)
    tensorkeg.load_into(path, target := {"h": {"a": {"b": 0}, 0: 0}})
    assert target == {"h": {"a": {"b": 1}, 0: 2}}
    with raises("not_found", "history"):
        tensorkeg.load_into(path, {**target, "history": []})
