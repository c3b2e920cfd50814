"""select, exclude, rename and transform."""

import collections
import io
import os
import pickle

import numpy as np
import pytest
import torch
from support import assert_same, flip_bit_in, noise, raises, run_python

import tensorkeg

A, B, C, D = (noise(5000, seed=seed) for seed in range(4))
STATE = {
    "model": {"embed.weight": A, "layers.0.rope.inv_freq": B, "layers.0.w": C},
    "optimizer": {"state": {0: {"m": D}}, "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}]},
    "ema": [A, B, C],
    "step": 9,
}
MODEL = STATE["model"]


def edited(state=STATE, **options):
    return tensorkeg.loads(tensorkeg.dumps(state), **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"select": "model.*"}, {"model": MODEL}),
        ({"select": "model"}, {"model": MODEL}),
        ({"select": "*"}, STATE),
        ({"select": ["step", "*.layers.[0-3].w"]}, {"model": {"layers.0.w": C}, "step": 9}),
        ({"select": "model.*", "rename": {"model.": ""}}, MODEL),
        (
            {"select": "model.*", "exclude": ["*.inv_freq"], "rename": {"model.": ""}},
            {"embed.weight": A, "layers.0.w": C},
        ),
        ({"exclude": ["model", "optimizer.*", "ema.2"]}, {"ema": [A, B], "step": 9}),
        ({"select": "ema.[12]"}, {"ema": {1: B, 2: C}}),
        ({"select": "opt*", "rename": {"optimizer": "opt"}}, {"opt": STATE["optimizer"]}),
        ({"select": "opt*", "rename": {"": "run."}}, {"run": {"optimizer": STATE["optimizer"]}}),
        ({"exclude": ["opt*", "ema"], "rename": {"model.": ""}}, {**MODEL, "step": 9}),
        (
            {"select": "model", "rename": {"model.": "", "model.layers.0.": "h."}},
            {"embed.weight": A, "h.rope.inv_freq": B, "h.w": C},
        ),
        (
            {"select": "*.w*", "rename": lambda name: name.replace("layers", "h")},
            {"model": {"embed.weight": A, "h.0.w": C}},
        ),
        ({"select": "ema.[01]", "rename": {"ema.0": "ema.1", "ema.1": "ema.0"}}, {"ema": {"1": A, "0": B}}),
        ({"select": "ema", "rename": {"ema.": ""}}, [A, B, C]),
    ],
    ids=str,
)
def test_the_tree_keeps_its_shape_as_far_as_the_names_allow(options, expected):
    assert_same(edited(**options), expected)


@pytest.mark.parametrize("format", ["keg", "safetensors", "torch", "npz", "gguf"])
def test_each_call_takes_them_in_each_format(format, tmp_path):
    state = {"model": MODEL, "other": {"x": D}}
    tensorkeg.save(state, path := tmp_path / "file", format=format)
    options = {"select": "model.*", "exclude": "*freq", "rename": {"model.": ""}}
    expected = {"embed.weight": A, "layers.0.w": C}
    assert_same(tensorkeg.load(path, framework="numpy", **options), expected)
    file = pickle.loads(pickle.dumps(tensorkeg.open(path, framework="numpy", **options)))
    assert_same(file.read(), expected)
    assert file.verify().tensors == 2
    destination = {name: np.zeros(5000, "f4") for name in expected}
    tensorkeg.load_into(path, destination, **options)
    assert_same(destination, expected)


def test_a_series_takes_them_and_a_mistake_sets_no_step_aside(tmp_path):
    with tensorkeg.Checkpoints(tmp_path) as run:
        run.save(1, {"w": np.float32([1, 2]), "x": A})
        run.save(2, {"w": np.float32([1, 1e9])})
        assert_same(run.load(1, select="w", dtype="f16"), {"w": np.float16([1, 2])})
        with raises("invalid_argument", '"x"'):
            run.resume(select="x")
        with raises("mismatch", "past the range"):
            run.resume(dtype="f16")
        assert run.latest() == 2


def test_a_state_dict_stays_one_and_other_records_go_whole_or_lose_their_type():
    state = torch.nn.BatchNorm1d(2).state_dict()
    assert_same(edited({"model": state, "step": 1}, select="model", rename={"model.": ""}), state)
    assert type(edited(state, exclude="num_*")) is collections.OrderedDict
    record = tensorkeg.Record("Pair", {"a": A, "b": B})
    assert_same(edited({"r": record, "s": {1, 2}}, select="*"), {"r": record, "s": {1, 2}})
    assert_same(edited({"r": record}, select="r.a"), {"r": {"a": A}})


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_tensor_is_never_parted_from_its_scales(tmp_path):
    tensor = torch.quantize_per_channel(
        torch.ones(2, 2), torch.tensor([0.1, 0.3]), torch.zeros(2), 0, torch.qint8
    )
    torch.save({"q": tensor, "w": torch.ones(1)}, path := tmp_path / "q.pt")
    assert_same(tensorkeg.load(path, select="q", dtype="bf16"), {"q": tensorkeg.load(path)["q"]})
    with raises("invalid_argument", "matches no name"):
        tensorkeg.load(path, select="q.*")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"select": ["step", "modle.*"]}, ['"modle.*"', "`select`", '"model.embed.weight"']),
        ({"exclude": "*.bias"}, ['"*.bias"', "`exclude`"]),
        ({"exclude": "*"}, ["leaves nothing"]),
        ({"select": "step", "rename": {"model.": ""}}, ['"model."', "`rename`"]),
        ({"rename": {"ema.0": "step"}}, ['"ema.0" and "step" would both be called "step"']),
        ({"rename": {"step": "model.layers.0.w"}}, ["would both be called"]),
        ({"rename": {"step": "model"}}, ["one inside the other"]),
        ({"rename": lambda name: "w"}, ["would both be called"]),
        ({"rename": {"step": ""}}, ["no name"]),
        ({"rename": lambda name: None}, ["must be a str"]),
        ({"rename": "model."}, ["rename must be"]),
        ({"select": []}, ["select must be"]),
        ({"exclude": 3}, ["exclude must be"]),
        ({"transform": lambda name, array: None}, ['"model.embed.weight"', "gave a null"]),
        ({"transform": lambda name, array: {"w": array}}, ["would both be called"]),
        ({"transform": lambda name, array: {name: 3}}, ["gave a integer"]),
    ],
    ids=str,
)
def test_mistakes_are_refused(options, words):
    with raises("invalid_argument", *words):
        edited(**options)


def test_a_message_refuses_them():
    with pytest.raises(TypeError, match="select"):
        tensorkeg.decode_message(bytes(tensorkeg.Message(A)), select="*")


@pytest.mark.needs_real_sizes
def test_what_is_left_out_is_not_read(path):
    class Counted(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    tensorkeg.save({"a": A, "optimizer": (large := noise(1_000_000)), "b": B}, path)
    flip_bit_in(path, large)
    assert_same(tensorkeg.load(file := Counted(path.read_bytes()), exclude="optimizer"), {"a": A, "b": B})
    assert file.count < 300_000


def split(name, array):
    if name == "qkv":
        return dict(zip("qkv", np.split(array, 3), strict=True))
    array *= 2
    return {} if name == "junk" else array.T


@pytest.mark.parametrize("call", ["load", "open", "load_into", "convert"])
def test_a_transform_sees_each_tensor_once_after_the_other_options(call, path, tmp_path):
    qkv, w = noise(600).reshape(30, 20), noise(3_000_000).reshape(1000, -1)
    tensorkeg.save({"m": {"qkv": qkv, "w": w, "tied": w, "junk": A, "n": 3}, "x": B}, path)
    seen = []
    options = {"select": "m", "rename": {"m.": ""}, "dtype": "f64"}
    options["transform"] = lambda name, array: seen.append((name, array.dtype)) or split(name, array)
    doubled = np.ascontiguousarray(2 * w.T.astype("f8"))
    expected = {
        **dict(zip("qkv", np.split(qkv.astype("f8"), 3), strict=True)),
        "w": doubled,
        "tied": doubled,
        "n": 3,
    }
    if call == "load":
        found = tensorkeg.load(path, **options)
    elif call == "load_into":
        tensorkeg.load_into(path, found := {name: 0 * value for name, value in expected.items()}, **options)
    elif call == "open":
        found = tensorkeg.open(path, **options).read()
    else:
        path.chmod(0o600)
        tensorkeg.save(tensorkeg.open(path, **options), tmp_path / "out.keg")
        assert (tmp_path / "out.keg").stat().st_mode & 0o777 == 0o600
        found = tensorkeg.load(tmp_path / "out.keg")
    assert_same(found, expected)
    assert seen == [(name, np.float64) for name in ("qkv", "w", "tied", "junk")]


def test_a_transform_may_reuse_its_array_hold_tensors_back_or_fail():
    buffer, held = torch.zeros(5000), []
    found = edited({"a": A, "b": B}, framework="torch", transform=lambda _, tensor: buffer.copy_(tensor))
    assert_same(found, {"a": torch.from_numpy(A), "b": torch.from_numpy(B)})

    def fuse(name, array):
        held.append(array)
        return {"ab": np.stack(held)} if name == "b" else {}

    assert_same(edited({"a": A, "b": B}, transform=fuse), {"ab": np.stack([A, B])})
    with pytest.raises(ZeroDivisionError):
        edited(transform=lambda name, array: 1 // 0)


@pytest.mark.not_under_asan
@pytest.mark.needs_real_sizes
def test_a_conversion_with_every_option_stays_in_bounded_memory(path, tmp_path):
    with tensorkeg.Writer(path, durable=False) as writer:
        for i in range(20):
            writer.add(("model", f"w{i}"), np.full((1000, 2000), i, "f4"))
    code = """
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        before = peak()
        for transform in (None, lambda name, array: array.T):
            file = tensorkeg.open(sys.argv[1], rename={"model.": ""}, dtype="f64", transform=transform)
            tensorkeg.save(file, sys.argv[2], format="safetensors", max_shard_size="200MB", durable=False)
        print(peak() - before)
    """
    assert int(run_python(code, path, tmp_path / "out", env={**os.environ, "TMPDIR": str(tmp_path)})) < 160
    assert_same(tensorkeg.open(tmp_path / "out")["w19"][...], np.full((2000, 1000), 19, "f8"))
