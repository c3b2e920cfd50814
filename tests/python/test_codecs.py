"""What the codecs write, read by the decoder that follows docs/format-codecs.md."""

import ml_dtypes
import numpy as np
import pytest
from reference import keg as reference
from support import noise

import tensorkeg

# More than one block, and not a whole number of vectors.
COUNT = 32768 + 1003
DTYPES = [ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16, np.float16, np.float32, np.float64]


def chosen(share):
    return np.random.default_rng(7).random(COUNT) < share


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_kind_of_block(dtype):
    w = noise(COUNT)
    kinds = {
        "dense": w,
        "constant": np.ones(COUNT),
        "masked": np.where(chosen(0.5), w, 0),
        "signed": w * chosen(0.5),
        "sparse": np.where(chosen(0.005), w, 0),
    }
    state = {name: values.astype(dtype) for name, values in kinds.items()}
    file = reference.File(tensorkeg.dumps(state, compression="auto"))
    assert file.codecs == {2}
    for name, values in state.items():
        assert file.tree[name][2] == values.tobytes(), name


@pytest.mark.parametrize("share", [0.01, 0.3, 1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_deltas(dtype, share):
    old = noise(COUNT, dtype)
    new = old.copy()
    new.view(f"u{new.itemsize}")[chosen(share)] += 1
    base = reference.File(tensorkeg.dumps({"w": old})).tree
    file = reference.File(tensorkeg.dumps({"w": new}, base={"w": old}), base)
    assert file.codecs == {17}
    assert file.tree["w"][2] == new.tobytes()
