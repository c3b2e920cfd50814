"""Loading whole files, parts of them, and damaged ones."""

import gc
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same, flip_bit_in, noise, raises

import tensorkeg

STATE = {"model": {"w": noise(60_000).reshape(300, 200), "b": noise(5, seed=1)}, "step": np.int32(3), 4: "x"}


@pytest.fixture
def saved(path):
    tensorkeg.save(STATE, path, durable=False)
    return path


def safetensors_bytes(header, data):
    return struct.pack("<Q", len(header)) + header.encode() + data


def test_an_open_file(saved):
    with tensorkeg.open(saved) as f:
        assert (f.format, f.metadata, f.keys(), len(f)) == ("keg", {}, ["model", "step", 4], 3)
        assert ("model", "w") in f and "model.w" not in f and "4" not in f
        assert_same([f["step"], f[np.int64(4)]], [STATE["step"], "x"])
        assert_same(f.read("model"), STATE["model"])
        assert f.verify() == (3, 240_024, 0)
        with pytest.raises(KeyError, match="nope"):
            f["model", "nope"]
        lazy = f["model"]["w"]
    with raises("invalid_argument", "closed"):
        f.keys()

    saved.unlink()
    w = STATE["model"]["w"]
    assert (lazy.shape, lazy.dtype, lazy.nbytes, len(lazy)) == ((300, 200), "f32", 240_000, 300)
    assert_same([lazy[...], lazy[10:20], lazy[[5, 1]], np.asarray(lazy)], [w, w[10:20], w[[5, 1]], w])
    assert_same(tensorkeg.loads(tensorkeg.dumps({"again": lazy})), {"again": w})
    for index in (300, (0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            lazy[index]


def test_mapped_arrays_are_the_file_and_can_be_written_to(saved):
    before = saved.read_bytes()
    w = tensorkeg.load(saved, mmap=True)["model"]["w"]
    with open("/proc/self/maps") as maps:
        spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if str(saved) in line]
    assert any(low <= w.ctypes.data < high for low, high in spans)
    w += 1
    assert_same(w, STATE["model"]["w"] + 1)
    assert saved.read_bytes() == before


def test_load_into_checks_everything_before_it_writes(saved):
    w = np.zeros((300, 200), np.float32)
    for code, name, other in [
        ("mismatch", "b", np.zeros(6, np.float32)),
        ("mismatch", "b", np.zeros(5, np.float64)),
        ("not_found", "c", np.zeros(5, np.float32)),
        ("invalid_argument", "b", np.frombuffer(bytes(20), np.float32)),
    ]:
        with raises(code, name):
            tensorkeg.load_into(saved, {"model": {"w": w, name: other}})
        assert not w.any()

    target = {"model": {"w": w}, "step": np.int32(0), "mine": 1}
    assert tensorkeg.load_into(saved, target, strict=False).missing == ["mine"]
    assert_same(w, STATE["model"]["w"])
    assert (target["step"], target["mine"]) == (STATE["step"], 1)
    b = np.zeros(5, np.float32)
    tensorkeg.open(saved).read_into("model", {"b": b})
    assert_same(b, STATE["model"]["b"])


@pytest.mark.parametrize("extension", ["keg", "safetensors", "pt", "npz"])
@pytest.mark.parametrize("mmap", [False, True])
def test_a_flipped_bit_names_its_tensor_and_spares_the_others(extension, mmap, tmp_path):
    path = tmp_path / f"state.{extension}"
    state = {"good": noise(9000), "hurt": noise(9000, seed=1)}
    tensorkeg.save(state, path, durable=False)
    flip_bit_in(path, state["hurt"])
    with raises("corrupt", path, "hurt"):
        tensorkeg.load(path, mmap=mmap)
    assert_same(tensorkeg.open(path, framework="numpy", mmap=mmap)["good"][...], state["good"])
    assert (tensorkeg.load(path, framework="numpy", verify=False)["hurt"] != state["hurt"]).sum() == 1


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
        (b"<!DOCTYPE html>\n<html><body>403 Forbidden</body></html>", "HTML"),
        (b"", "empty"),
    ],
)
def test_what_is_no_checkpoint_is_called_what_it_is(content, says, path):
    path.write_bytes(content)
    with pytest.raises(tensorkeg.Error, match=says):
        tensorkeg.load(path)


@pytest.mark.parametrize("format", ["keg", "safetensors"])
def test_a_cut_off_file_gives_both_sizes(format):
    data = tensorkeg.dumps(STATE["model"], format=format)
    with raises("truncated", len(data), 100_000):
        tensorkeg.loads(data[:100_000])


@pytest.mark.parametrize("name", ["model.safetensors", "MODEL.KEG", "model", "módèl 模型.bin", "\udcff.npy"])
def test_content_decides_the_format(name, tmp_path):
    tensorkeg.save(STATE["model"], tmp_path / name, format="torch", durable=False)
    with tensorkeg.open(tmp_path / name, framework="numpy") as f:
        assert f.format == "torch"
        assert_same(f.read(), STATE["model"])


@pytest.mark.parametrize("mmap", [False, True])
def test_data_at_an_odd_offset_loads_aligned(mmap, path):
    w = noise(10_000, "float64")
    header = json.dumps({"w": {"dtype": "F64", "shape": [w.size], "data_offsets": [0, w.nbytes]}})
    path.write_bytes(safetensors_bytes(header.ljust(101), w.tobytes()))
    back = tensorkeg.load(path, mmap=mmap)["w"]
    assert_same(back, w)
    assert back.flags.aligned


def test_a_name_that_stands_twice_is_an_error():
    entry = '"twice":{"dtype":"U8","shape":[1],"data_offsets":[%d,%d]}'
    with raises("corrupt", "twice"):
        tensorkeg.loads(safetensors_bytes(f"{{{entry % (0, 1)},{entry % (1, 2)}}}", b"ab"))


def test_a_name_in_two_shards_is_an_error(tmp_path):
    shards = {"a.safetensors": {"x": noise(2)}, "b.safetensors": {"y": noise(3)}}
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    for name, tensors in shards.items():
        tensorkeg.save(tensors, tmp_path / name)
    assert_same(tensorkeg.load(tmp_path), {"x": noise(2), "y": noise(3)})
    tensorkeg.save({"x": noise(2), "y": noise(3)}, tmp_path / "b.safetensors")
    with raises("corrupt", '"x"', "two shards"):
        tensorkeg.load(tmp_path)


def test_arrays_outlive_their_file_and_buffer(path):
    state = {i: noise(50_000, seed=i) for i in range(40)}
    tensorkeg.save(state, path, durable=False)
    with tensorkeg.open(path) as f, ThreadPoolExecutor(4) as pool:
        first = f[0][...]
        assert all(pool.map(lambda i: np.array_equal(f[i][...], state[i]), range(1, 40)))
    buffer = bytearray(path.read_bytes())
    loaded = tensorkeg.loads(buffer)
    buffer.clear()
    gc.collect()
    assert_same([first, loaded], [state[0], state])
