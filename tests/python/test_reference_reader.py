"""A reader written from the specification agrees with the golden files, and with what is written today."""

import numpy as np
import pytest
from reference import keg as reference

import tensorkeg


@pytest.fixture(scope="module")
def files(root):
    def read(name, base=None):
        return reference.File((root / f"tests/golden/keg/v1/{name}.keg").read_bytes(), base)

    found = {name: read(name) for name in ("plain", "compressed", "streamed", "message")}
    tree = found["plain"].tree
    base = {f"dtypes.{number}": tensor for number, tensor in tree["dtypes"].items()} | tree
    return found | {"delta": read("delta", base)}


def counting(size, seed):
    return bytes((7 * i + seed) % 256 for i in range(size))


def test_the_golden_files_hold_the_specimen(files):
    tree = files["plain"].tree
    assert list(tree.items())[:7] == [
        ("null", None),
        ("bools", (False, True)),
        (-25, [0, -1, -(2**63), 2**64 - 1]),
        ("float", -2.5),
        ("text", "é\n"),
        ("bytes", b"\0\xff"),
        ("record", ("a.B", ["x"] * 17, {"version": 2})),
    ]
    assert tree["scalar"] == ("opaque", (), counting(3, 0))
    assert tree["empty"] == ("f32", (2, 0), b"")
    assert tree["two chunks"] == ("i32", (65537,), counting(4 * 65537, 0))
    for number, tensor in tree["dtypes"].items():
        name, elements, size = reference.DTYPES[number]
        assert tensor == (name, (2, elements), counting(2 * size, number))

    for name, file in files.items():
        assert file.metadata == {"format version": 1}
        assert file.attributes[("tied",)] == (2, 1, (2, 1), "bfloat16", [("k", "v")])
        assert file.tree == tree or name == "delta"
    before, after = (np.frombuffer(files[name].tree["tied"].data, "u2") for name in ("plain", "delta"))
    assert (before ^ after).tolist() == [int(i % 100 == 0) for i in range(5000)]


def test_the_golden_files_use_every_node_dtype_and_codec(files, root):
    path = root / "tests/golden/keg/v1/q2_0.keg"
    apart = reference.File(path.read_bytes())
    name, elements, size = reference.DTYPES[106]
    assert apart.tree == (name, (2, elements), counting(2 * size, 106))
    assert tensorkeg.load(path, framework="numpy").tobytes() == apart.tree.data
    assert files["plain"].tags == set(range(14))
    assert files["plain"].dtypes | apart.dtypes == {0, *reference.DTYPES}
    assert files["compressed"].codecs | files["delta"].codecs == {0, 1, 2, 16, 17}
    assert files["delta"].features == ["same", "xor"]


@pytest.mark.parametrize("compression", [None, "auto", "zstd"])
def test_it_reads_what_is_written_today(compression):
    state = {i: np.random.default_rng(i).standard_normal((i, 500)).astype("f4") for i in range(20)}
    tree = reference.File(tensorkeg.dumps(state, compression=compression)).tree
    assert tree == {key: ("f32", array.shape, array.tobytes()) for key, array in state.items()}
