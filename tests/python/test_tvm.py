"""Parameter lists and tensor blobs, both ways against Apache TVM."""

import base64
import json
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import tvm
from support import assert_same, raises

import tensorkeg

DTYPES = {
    "BOOL": np.bool_,
    "U8": np.uint8,
    "I8": np.int8,
    "U16": np.uint16,
    "I16": np.int16,
    "U32": np.uint32,
    "I32": np.int32,
    "U64": np.uint64,
    "I64": np.int64,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}
# Those that the tests through safetensors leave out.
MORE_FLOATS = "e3m4 e4m3 e4m3b11fnuz e4m3fnuz e5m2fnuz e8m0fnu".split()
EVERY_DTYPE = [np.dtype(dtype).name for dtype in DTYPES.values()] + [f"float8_{kind}" for kind in MORE_FLOATS]


def convert(keg, source, target):
    subprocess.run([keg, "convert", source, target], check=True, timeout=60)


def described(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@pytest.fixture
def arrays():
    random = np.random.default_rng(1)
    arrays = {name: random.integers(0, 100, (3, 5)).astype(dtype) for name, dtype in DTYPES.items()}
    return arrays | {
        "scalar": np.array(2.5, np.float32),
        "empty": np.zeros((0, 3), np.int32),
        "größe.0/w": random.standard_normal((700, 1001)).astype(np.float32),
    }


def test_tvm_loads_ours(keg, tmp_path, arrays):
    safetensors.numpy.save_file(arrays, tmp_path / "in.safetensors")
    convert(keg, tmp_path / "in.safetensors", tmp_path / "out.params")
    loaded = tvm.runtime.load_param_dict_from_file(str(tmp_path / "out.params"))
    assert described({str(name): tensor.numpy() for name, tensor in loaded.items()}) == described(arrays)


def test_we_load_and_rewrite_tvms(keg, tmp_path, arrays):
    theirs = tmp_path / "in.params"
    tvm.runtime.save_param_dict_to_file(
        {name: tvm.runtime.tensor(a) for name, a in arrays.items()}, str(theirs)
    )
    convert(keg, theirs, tmp_path / "out.safetensors")
    stored = safetensors.deserialize((tmp_path / "out.safetensors").read_bytes())
    loaded = {name: np.frombuffer(t["data"], DTYPES[t["dtype"]]).reshape(t["shape"]) for name, t in stored}
    assert described(loaded) == described(arrays)

    convert(keg, theirs, tmp_path / "out.params")
    assert (tmp_path / "out.params").read_bytes() == theirs.read_bytes()


def blob_from_tvm(tensor):
    """TVM's JSON holds what SaveDLTensor writes, and is Python's only way to it."""
    return base64.b64decode(json.loads(tvm.ir.save_json(tensor))["nodes"][0]["data"])


def blob_to_tvm(blob):
    graph = json.loads(tvm.ir.save_json(tvm.runtime.tensor(np.zeros(1, "f4"))))
    graph["nodes"][0]["data"] = base64.b64encode(blob).decode()
    return tvm.ir.load_json(json.dumps(graph))


def params_from_tvm(**arrays):
    return bytes(tvm.runtime.save_param_dict({name: tvm.runtime.tensor(a) for name, a in arrays.items()}))


def params_to_tvm(data):
    return {str(name): tensor.numpy() for name, tensor in tvm.runtime.load_param_dict(data).items()}


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3, 5)])
@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_a_lone_blob_both_ways(dtype, shape):
    array = np.asarray(np.random.default_rng(1).integers(0, 9, shape)).astype(dtype)
    ours, theirs = tensorkeg.dumps(array, format="tvm-tensor"), blob_from_tvm(tvm.runtime.tensor(array))
    assert_same(blob_to_tvm(ours).numpy(), array)
    assert_same(tensorkeg.loads(theirs, framework="numpy"), array)
    assert ours == theirs


def test_tvm_loads_a_nested_tree_with_tied_and_strided_tensors():
    embed = np.arange(12, dtype="f4").reshape(3, 4)
    tree = {"model": {"embed": embed, "head": embed}, "layers": [embed.T, embed[::2].astype(">f4")]}
    expected = {"model.embed": embed, "model.head": embed, "layers.0": embed.T, "layers.1": embed[::2]}
    assert described(params_to_tvm(tensorkeg.dumps(tree, format="tvm-params"))) == described(expected)


def test_an_empty_list_both_ways():
    assert params_to_tvm(tensorkeg.dumps({}, format="tvm-params")) == {}
    assert tensorkeg.loads(params_from_tvm()) == {}


def test_the_differences_from_tvms_reader_are_those_in_the_manual():
    one = {"a": np.arange(9, dtype="f4")}
    whole = params_from_tvm(**one)

    assert params_to_tvm(whole[:-35])["a"].shape == (9,)
    with raises("truncated"):
        tensorkeg.loads(whole[:-35])

    no_columns = params_from_tvm(a=np.zeros((4, 0), "f4"))
    with pytest.raises(tvm.error.InternalError, match="Invalid DLTensor"):
        params_to_tvm(no_columns)
    assert tensorkeg.loads(no_columns)["a"].shape == (4, 0)

    two = tensorkeg.dumps({"first": one["a"], "later": one["a"] + 1}, format="tvm-params")
    twice = two.replace(b"later", b"first")
    assert_same(params_to_tvm(twice), {"first": one["a"] + 1})
    with raises("corrupt", "first"):
        tensorkeg.loads(twice)

    assert_same(params_to_tvm(whole + whole), one)
    with raises("corrupt"):
        tensorkeg.loads(whole + whole)
    assert_same(params_to_tvm(whole + b"more"), one)
    assert_same(tensorkeg.loads(whole + b"more", framework="numpy"), one)

    blob = blob_from_tvm(tvm.runtime.tensor(one["a"]))
    assert_same(blob_to_tvm(blob + b"more").numpy(), one["a"])
    with raises("corrupt"):
        tensorkeg.loads(blob + b"more")
