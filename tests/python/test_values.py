"""Plain data and NumPy arrays come back exactly, and what cannot is refused by name."""

import argparse
import collections
import enum
import math
import pathlib
import pickle
import random

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, noise, raises, round_trip

import tensorkeg
from tensorkeg import Record

MATRIX = np.arange(24, dtype=np.float32).reshape(4, 6)
FIELDS = np.array([(1, 2.5, b"ab"), (3, 4.5, b"c")], [("id", "u1"), ("x", ">f8"), ("tag", "S2")])

EXACT = {
    "keys": {25: "int", "25": "str", "a.b": 1, "a": {"b": 2}, "a/b": 3, "": 4, "\0\n": 5, -1: 6},
    "other keys": {(1, "x"): 1, None: 2, 2.5: 3, True: 4, 1 << 70: 5, b"k": MATRIX, frozenset([1]): 6},
    "empty": [[], {}, (), "", b"", None, set(), collections.OrderedDict()],
    "integers": [0, -1, 2**63 - 1, -(2**63), 2**63, -(2**63) - 1, 2**127 + 1, -(2**200), True, False],
    "floats": [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 1 + 2j],
    "text": ["é漢😀", "lone \udc80 surrogate", b"\xff\0", bytearray(b"ab")],
    "collections": [
        collections.Counter("abca"),
        collections.defaultdict(list, a=[1]),
        collections.defaultdict(None, a=1),
        collections.deque([1, 2], maxlen=5),
        {1, "a", (2, 3)},
        argparse.Namespace(lr=0.1, betas=(0.9, 0.99), out=pathlib.Path("runs/a")),
    ],
    "scalars": [
        np.float64(1.5),
        np.float32(2),
        np.int8(-3),
        np.bool_(True),
        ml_dtypes.bfloat16(3),
        np.str_("a"),
    ],
    "dtypes": [np.dtype("f4"), np.dtype(">i2"), np.dtype("U3"), np.dtype(ml_dtypes.bfloat16), FIELDS.dtype],
    "shapes": [np.array(1.5), np.zeros(0), np.zeros((2, 0, 3), "i2"), np.ones((1,) * 40)],
    "other arrays": [np.array(["a", "bcd"]), np.array(["2024-01-02"], "M8[D]"), FIELDS, np.zeros(2, "V5")],
    "records": [Record("my.Class", {"w": MATRIX}), Record("a.B", (1,), {"note": "x"})],
    "bare array": MATRIX,
    "bare none": None,
}


@pytest.mark.parametrize("obj", EXACT.values(), ids=EXACT)
def test_comes_back_exactly(obj, path):
    tensorkeg.save(obj, path, durable=False)
    assert_same(tensorkeg.load(path), obj)
    assert path.read_bytes() == tensorkeg.dumps(obj)


def test_generators_continue():
    python, legacy, modern = random.Random(1), np.random.RandomState(2), np.random.default_rng(3)
    states = round_trip([python.getstate(), legacy.get_state(), modern.bit_generator.state])
    expected = [python.random(), legacy.rand(), modern.random()]
    python.setstate(states[0])
    legacy.set_state(states[1])
    modern.bit_generator.state = states[2]
    assert [python.random(), legacy.rand(), modern.random()] == expected


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray(MATRIX),
        MATRIX.T,
        MATRIX[::2, 1::3],
        MATRIX[::-1, ::-1],
        np.broadcast_to(MATRIX[0], (3, 6)),
        MATRIX.astype(">f4"),
        MATRIX.astype(">c16").T,
        FIELDS["x"],
        np.frombuffer(bytes(range(33)), np.uint32, offset=1),
        FIELDS[::-1],
    ],
)
def test_views_save_their_logical_values(view):
    expected = view.copy() if view.dtype.names else view.astype(view.dtype.newbyteorder("<"))
    assert_same(round_trip(view), expected)


def test_a_view_leaves_the_rest_of_its_parent_out():
    parent = np.full(1_000_000, 7.25, np.float32)
    parent[5000:6000] = 1
    data = tensorkeg.dumps(parent[5000:6000])
    assert len(data) < 4500
    assert parent[:1].tobytes() not in data


@pytest.mark.parametrize("count", [100, 100_000])
def test_tied_arrays_are_stored_once_and_equal_ones_stay_apart(count):
    w = noise(count)
    assert len(tensorkeg.dumps({"embed": w, "head": w})) < len(tensorkeg.dumps({"embed": w})) + 200
    back = round_trip({"embed": w, "head": w[:], "equal": w.copy(), "e1": np.zeros(0), "e2": np.zeros(0)})
    assert back["embed"] is back["head"]
    assert not np.shares_memory(back["embed"], back["equal"])
    assert back["e1"] is not back["e2"]


@pytest.mark.parametrize("name", [n for n in ml_dtypes.__all__ if n.startswith("float8")])
def test_every_f8_pattern(name):
    patterns = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    assert_same(round_trip(patterns), patterns)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("compression", [None, "auto", "zstd"])
def test_every_16_bit_pattern(dtype, compression):
    patterns = np.arange(65536, dtype=np.uint16).view(dtype)
    assert_same(tensorkeg.loads(tensorkeg.dumps(patterns, compression=compression)), patterns)


@pytest.mark.parametrize(
    ("name", "values", "packed"),
    [
        ("float4_e2m1fn", [1, 2, 15, 0, 7], "21 0f 07"),
        ("int4", [15, 8, 1, 2, 3, 4], "8f 21 43"),
        ("uint2", [0, 1, 2, 3, 3, 3, 0, 1, 2], "e4 4f 02"),
        ("float6_e2m3fn", [1, 2, 3, 63, 33], "81 30 fc 21"),
    ],
)
def test_narrow_types_are_packed_lowest_bits_first(name, values, packed):
    array = np.array(values, np.uint8).view(getattr(ml_dtypes, name))
    data = tensorkeg.dumps({"a": array, "b": array})
    assert data.count(bytes.fromhex(packed)) == 1
    assert_same(tensorkeg.loads(data), {"a": array, "b": array})


def test_quantised_blocks_are_structures_named_after_their_type(path):
    blocks = np.zeros((3, 2), [("q4_0", "u1", (18,))])
    blocks["q4_0"] = np.arange(108).reshape(3, 2, 18)
    tensorkeg.save({"w": blocks}, path)
    lazy = tensorkeg.open(path)["w"]
    assert (lazy.dtype, lazy.shape) == ("q4_0", (3, 64))
    assert_same(lazy[1:], blocks[1:])


class Colour(enum.IntEnum):
    RED = 1


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (object(), "type object"),
        (print, "builtin_function_or_method"),
        (Colour.RED, "test_values.Colour"),
        (collections.namedtuple("Point", "x")(1), "plain tuple"),
        (collections.defaultdict(lambda: 1), "factory"),
        (np.array([{}]), "Python objects"),
        (np.ma.masked_array([1]), "MaskedArray"),
        (Record(1, 2), "must be a str"),
    ],
)
def test_an_unsupported_object_is_named_before_the_target_is_touched(bad, says, path):
    path.write_bytes(b"old")
    with raises("unsupported", path, '["opt"][1][7]', says) as caught:
        tensorkeg.save({"w": MATRIX, "opt": [0, {7: bad}]}, path, atomic=False)
    assert isinstance(caught.value, TypeError)
    assert path.read_bytes() == b"old"


def test_cycles_and_limits():
    cycle = collections.OrderedDict()
    cycle["self"] = [cycle]
    for limits in (None, tensorkeg.Limits(max_depth=2**31)):
        with raises("limit", "contains itself"):
            tensorkeg.dumps(cycle, limits=limits)
    few = tensorkeg.Limits(max_entries=10)
    with raises("limit", "max_entries"):
        tensorkeg.dumps(list(range(20)), limits=few)
    with raises("limit", "max_entries"):
        tensorkeg.loads(tensorkeg.dumps(list(range(20))), limits=few)


@pytest.mark.parametrize(
    "record",
    [
        Record("os.system", ("true",)),
        Record("set", [[1]]),
        Record("bytearray", 1 << 60),
        Record("collections.defaultdict", {}, "eval"),
        Record("collections.OrderedDict", {}, {"items": 1}),
        Record("numpy.dtype", "O"),
        Record("numpy.scalar", MATRIX),
        Record("torch.dtype", "load"),
        Record("complex", ("a", "b")),
    ],
)
def test_a_record_unlike_its_type_stays_inert(record):
    assert_same(round_trip(record), record)


def test_metadata(path):
    metadata = {"step": 3, "note": "é", "nested": {"a": [1.5, None]}}
    tensorkeg.save({}, path, metadata=metadata)
    assert_same(tensorkeg.open(path).metadata, metadata)
    with pytest.raises(tensorkeg.Error, match="metadata"):
        tensorkeg.save({}, path, metadata={"w": MATRIX})


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: tensorkeg.dumps(1, compression="gzip"), "'gzip'"),
        (lambda: tensorkeg.dumps(1, format="hdf5"), "safetensors"),
        (lambda: tensorkeg.dumps(1, threads="many"), "threads"),
        (lambda: tensorkeg.dumps(1, metadata=[1]), "metadata"),
        (lambda: round_trip(1, framework="tf"), "'tf'"),
        (lambda: round_trip(1, framework="numpy", device="cuda"), "cuda"),
        (lambda: tensorkeg.load(tensorkeg.dumps(1)), "use loads"),
        (lambda: tensorkeg.save("state.keg", {"w": 1}), "not dict"),
    ],
)
def test_wrong_arguments(call, says):
    with raises("invalid_argument", says):
        call()


def test_errors_are_pythons_own_too_and_can_cross_processes(path):
    with pytest.raises(FileNotFoundError) as caught:
        tensorkeg.load(path)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, tensorkeg.Error)
    assert (copy.errno, copy.code, str(copy)) == (2, caught.value.code, str(caught.value))
