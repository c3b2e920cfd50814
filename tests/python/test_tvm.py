"""Parameter lists, both ways against Apache TVM, with safetensors as the other end of each conversion."""

import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import tvm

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
