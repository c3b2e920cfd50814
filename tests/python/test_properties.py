"""Random trees, dtypes, strides and slices, with NumPy as the oracle."""

import io

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as nps
from support import assert_same

import tensorkeg

WHOLE = [*"bBhHiIlLefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, "S3", "m8[s]"]
PACKED = {ml_dtypes.float4_e2m1fn: 4, ml_dtypes.float6_e3m2fn: 6, ml_dtypes.uint2: 2, np.bool_: 1}
COMPRESSIONS = st.sampled_from([None, "auto", "zstd"])


@st.composite
def arrays(draw, max_side=6):
    """Any bits, under any order and direction of the axes."""
    kind = draw(st.sampled_from([*WHOLE, *PACKED]))
    shape = draw(nps.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=max_side))
    bits = np.random.default_rng(draw(st.integers(0, 99))).integers(
        1 << PACKED.get(kind, 8), size=int(np.prod(shape)) * np.dtype(kind).itemsize, dtype=np.uint8
    )
    array = bits.view(kind).reshape(shape).transpose(draw(st.permutations(range(len(shape)))))
    steps = [slice(None, None, draw(st.sampled_from([1, 1, -1, 2, -3]))) for _ in shape]
    return array[(*steps, ...)]


KEYS = st.text(max_size=4) | st.integers()
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | arrays()
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.lists(inner, max_size=4).map(tuple)
        | st.dictionaries(KEYS, inner, max_size=12)
    ),
    max_leaves=20,
)


def opened(obj, **options):
    return tensorkeg.open(io.BytesIO(tensorkeg.dumps(obj, **options)))


@given(TREES, COMPRESSIONS)
def test_trees_come_back(tree, compression):
    assert_same(tensorkeg.loads(tensorkeg.dumps(tree, compression=compression)), tree)


@given(TREES)
def test_saving_an_open_file_gives_its_bytes_again(tree):
    assert tensorkeg.dumps(opened(tree)) == tensorkeg.dumps(tree)


@settings(max_examples=400)
@given(arrays(max_side=30), COMPRESSIONS, st.data())
def test_indexing_agrees_with_numpy(array, compression, data):
    index = data.draw(nps.basic_indices(array.shape, allow_newaxis=True))
    parts = index if isinstance(index, tuple) else (index,)
    expected = array[parts if Ellipsis in parts else (*parts, ...)]
    assert_same(opened({"a": array}, compression=compression)["a"][index], expected)


@given(arrays(), st.data())
def test_load_into_fills_any_view_and_nothing_around_it(array, data):
    order = data.draw(st.permutations(range(array.ndim)))
    parent = np.zeros([2 * array.shape[axis] for axis in order], array.dtype).transpose(np.argsort(order))
    index = (*(slice(None, None, data.draw(st.sampled_from([2, -2]))) for _ in order), ...)
    expected = np.zeros(parent.shape, parent.dtype)
    expected[index] = array
    tensorkeg.load_into(io.BytesIO(tensorkeg.dumps([array])), [parent[index]])
    assert_same(parent, expected)


@settings(max_examples=300)
@given(TREES, st.data())
def test_no_damage_goes_unnoticed(tree, data):
    file = bytearray(tensorkeg.dumps(tree))
    file[data.draw(st.integers(0, len(file) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    try:
        tensorkeg.open(io.BytesIO(file)).verify()
    except tensorkeg.Error:
        return
    raise AssertionError("the damaged file passed")
