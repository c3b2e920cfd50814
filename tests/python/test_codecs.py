"""What the codecs write, read by the decoder that follows docs/format-codecs.md."""

import ml_dtypes
import numpy as np
import pytest
from reference import keg as reference
from support import assert_same, noise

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


def read_delta(old, new, **options):
    base = reference.File(tensorkeg.dumps({"w": old})).tree
    file = reference.File(tensorkeg.dumps({"w": new}, base={"w": old}, **options), base)
    assert file.tree["w"][2] == new.tobytes()
    return file.codecs


@pytest.mark.parametrize("share", [0.01, 0.3, 1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_flipped_bits(dtype, share):
    old = noise(COUNT, dtype)
    new = old.copy()
    new.view(f"u{new.itemsize}")[chosen(share)] ^= 5
    assert read_delta(old, new) == {17}
    assert read_delta(old, new, deltas="overwrite") <= ({19} if share < 1 else {0, 2})


@pytest.mark.parametrize("rate", [0.01, 0.2, 20])
@pytest.mark.parametrize("dtype", DTYPES[:-1])
def test_updates_of_one_size(dtype, rate):
    exact = noise(COUNT, "f8")
    update = noise(COUNT, "f8", seed=1) * rate * float(ml_dtypes.finfo(dtype).eps) / (8 if rate > 1 else 1)
    assert read_delta(exact.astype(dtype), (exact + update).astype(dtype)) == {18}


@pytest.mark.parametrize("name", ["steps", "overwrite"])
def test_the_golden_deltas(root, name):
    folder = root / "tests/golden/keg/v1"
    old, new = (tensorkeg.load(folder / f"update-{step}.keg") for step in ("before", "after"))
    assert_same(tensorkeg.load(folder / f"{name}.keg", base=old), new)
    file = reference.File((folder / f"{name}.keg").read_bytes(), reference.File(tensorkeg.dumps(old)).tree)
    assert file.features == [name]
    assert {key: tensor.data for key, tensor in file.tree.items()} == {
        key: array.tobytes() for key, array in new.items()
    }
