"""The C++ library's DLPack against torch and NumPy, and its small floats against ml_dtypes."""

import ctypes
from ctypes import c_bool, c_char_p, c_size_t, c_void_p, py_object

import ml_dtypes
import numpy as np
import pytest
import torch
from conftest import BUILD

import tensorkeg

pytestmark = pytest.mark.needs_real_sizes

NAMES = {False: b"dltensor", True: b"dltensor_versioned"}
USED = {False: b"used_dltensor", True: b"used_dltensor_versioned"}
BRIDGE = ctypes.PyDLL(str(BUILD / "tests/runtimes/libruntimes_bridge.so"))


def function(library, name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


load_as_dlpack = function(BRIDGE, "load_as_dlpack", c_void_p, c_char_p, c_bool)
save_dlpack = function(BRIDGE, "save_dlpack", None, c_char_p, c_void_p, c_bool)
convert_floats = function(BRIDGE, "convert_floats", c_bool, c_char_p, c_void_p, c_void_p, c_size_t, c_void_p)
new_capsule = function(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = function(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = function(ctypes.pythonapi, "PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)


def save_through_dlpack(path, array, versioned):
    capsule = array.__dlpack__(max_version=(1, 1) if versioned else None)
    pointer = capsule_pointer(capsule, NAMES[versioned])
    rename_capsule(capsule, USED[versioned])
    save_dlpack(bytes(path), pointer, versioned)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize(
    "dtype",
    ["float32", "float16", "bfloat16", "int64", "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2"],
)
def test_torch_and_cpp_exchange_tensors(path, dtype, versioned):
    whole = torch.arange(4 * 48, dtype=torch.uint8).reshape(4, 48).view(getattr(torch, dtype))
    for tensor in (whole, whole[1::2, 1:4], whole[2]):
        save_through_dlpack(path, tensor, versioned)
        # The dtype and shape that Python saves for the same tensor.
        assert (
            tensorkeg.load(path, framework="numpy").shape
            == tensorkeg.loads(tensorkeg.dumps(tensor), framework="numpy").shape
        )
        back = torch.from_dlpack(new_capsule(load_as_dlpack(bytes(path), versioned), NAMES[versioned], None))
        assert (back.dtype, back.shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(back.view(torch.uint8), tensor.view(torch.uint8))


def test_f4_pairs_that_lie_apart_gain_a_dimension(path):
    pairs = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    save_through_dlpack(path, pairs.view(torch.float4_e2m1fn_x2).T, True)
    assert torch.equal(tensorkeg.load(path, framework="torch").view(torch.uint8), pairs.T[..., None])


def test_a_read_only_array_needs_the_versioned_struct(path):
    array = np.arange(6.0)
    array.flags.writeable = False
    save_through_dlpack(path, array, True)
    assert np.array_equal(tensorkeg.load(path, framework="numpy"), array)


FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, *(getattr(ml_dtypes, f"float8_{name}") for name in FLOAT8)]
)
@np.errstate(all="ignore")
def test_small_floats_widen_and_round_as_ml_dtypes_does(path, dtype):
    def bits(values):
        wide = values.astype(np.float32)
        return np.where(np.isnan(wide), np.nan, wide).view(np.uint32)

    size = np.dtype(dtype).itemsize
    patterns = np.arange(256**size).astype(f"u{size}").view(dtype)
    tensorkeg.save(patterns, path)
    # Every value, every tie, what lies next to each tie, and a sweep of all floats.
    values = np.unique(patterns.astype(np.float32)).astype(np.float64)
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    sweep = np.arange(0, 2**32, 65_521).astype(np.uint32).view(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    floats = np.concatenate(
        [patterns.astype(np.float32), ties, *near, sweep, np.float32([np.inf, -np.inf, 0])]
    )

    widened = np.empty(patterns.size, np.float32)
    rounded = np.empty(floats.size, dtype)
    assert convert_floats(
        bytes(path), widened.ctypes.data, floats.ctypes.data, floats.size, rounded.ctypes.data
    )
    assert np.array_equal(bits(widened), bits(patterns))
    assert floats[bits(rounded) != bits(floats.astype(dtype))].tolist() == []
