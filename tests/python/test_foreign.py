"""Files from torch and NumPy give the objects that those libraries give, and they read ours."""

import argparse
import collections
import io
import pathlib
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from support import assert_same, noise, raises

import tensorkeg


def torch_file(obj, **options):
    file = io.BytesIO()
    torch.save(obj, file, **options)
    return file.getvalue()


def checkpoint():
    shared = torch.arange(24.0)
    return {
        "model": torch.nn.BatchNorm1d(3).state_dict(),
        "views": [shared, shared[4:10], shared.view(4, 6).T, shared],
        "parameter": torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16)),
        "numpy": [np.float64(0.5), np.arange(3), np.dtype("float32"), np.random.RandomState(0).get_state()],
        "python": [random.Random(0).getstate(), {1, 2}, b"\xff", 1j, {(1, 2): 3}],
        "collections": [collections.Counter([3]), collections.defaultdict(list), collections.deque([1], 4)],
        "torch": [torch.Size([1]), torch.float16, torch.device("cpu")],
        "args": argparse.Namespace(lr=0.1, out=pathlib.Path("/runs/a")),
    }


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_torch_checkpoint_loads_as_torch_loads_it(is_zip):
    data = torch_file(checkpoint(), _use_new_zipfile_serialization=is_zip)
    back = tensorkeg.loads(data)
    assert_same(back, torch.load(io.BytesIO(data), weights_only=False))
    assert back["views"][0] is back["views"][3]


def test_torch_loads_our_checkpoint():
    state = {key: checkpoint()[key] for key in ("model", "views", "parameter", "python", "torch")}
    assert_same(torch.load(io.BytesIO(tensorkeg.dumps(state, format="torch")), weights_only=True), state)


def test_attributes_on_tensors():
    tensors = [torch.ones(2), torch.nn.Parameter(torch.ones(2))]
    for tensor in tensors:
        tensor.group = "decay"
    back = tensorkeg.loads(torch_file(tensors))
    assert_same(back, tensors)
    assert [tensor.group for tensor in back] == ["decay", "decay"]


class Foreign:
    restored = 0

    def __init__(self):
        self.weight = torch.ones(2)

    def __setstate__(self, state):
        Foreign.restored += 1


def test_an_unknown_class_is_inert_and_can_be_saved_again():
    back = tensorkeg.loads(torch_file([Foreign()]))
    assert_same(back, [tensorkeg.Record("test_foreign.Foreign", {"weight": torch.ones(2)})])
    assert_same(tensorkeg.loads(tensorkeg.dumps(back)), back)
    assert Foreign.restored == 0


ARRAYS = {
    "fortran": np.asfortranarray(noise(12).reshape(3, 4)),
    "scalar": np.array(3),
    "text": np.array(["a", "bc"]),
    "dates": np.array(["2024-01-02"], "M8[D]"),
    "fields": np.array([(1, 2.5)], [("id", "u1"), ("x", "f8")]),
}


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_numpy_archives(write):
    file = io.BytesIO()
    write(file, **ARRAYS, big=np.arange(3, dtype=">i4"))
    assert_same(tensorkeg.loads(file.getvalue()), {**ARRAYS, "big": np.arange(3, dtype="<i4")})


def test_numpy_loads_ours():
    data = tensorkeg.dumps(ARRAYS, format="npz")
    assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    assert_same(dict(np.load(io.BytesIO(data))), ARRAYS)


def test_npy_never_drops_a_dtype():
    array = np.ones(2, ml_dtypes.bfloat16)
    assert_same(np.load(io.BytesIO(tensorkeg.dumps(array, format="npy"))), array)
    with raises("unsupported", "f4_e2m1fn"):
        tensorkeg.dumps(np.ones(2, ml_dtypes.float4_e2m1fn), format="npy")
