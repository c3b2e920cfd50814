import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tensorkeg

from .running import normal, report, row, text


def test_diff_pairs_a_tree_with_its_flat_copy():
    tree = {"layers": [{"w": normal(10)}, {"w": normal(10, seed=1)}], "nan": np.array([np.nan])}
    tensorkeg.save(tree, "tree.keg")
    flat = {"nan": tree["nan"], "layers.1.w": tree["layers"][1]["w"], "layers.0.w": tree["layers"][0]["w"]}
    safetensors.numpy.save_file(flat, "flat")
    assert text("diff", "tree.keg", "flat") == "tree.keg and flat are equal (3 names)\n"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("f4", "f4"),
        ("f2", "f2"),
        ("f4", ml_dtypes.bfloat16),
        ("c8", "c16"),
        ("i8", "i1"),
        (ml_dtypes.int4,) * 2,
    ],
)
def test_diff_measures_as_numpy_does(first, second):
    a = normal(900_000).astype(first)
    b = a.astype(second)
    b[::1001] = np.array(3).astype(second)
    tensorkeg.save(a, "a.keg")
    tensorkeg.save(b, "b.keg")
    distance = np.abs(a.astype(complex) - b.astype(complex))
    (got,) = report("diff", "a.keg", "b.keg", status=1)["differences"]
    assert (got["differing"], got["max_abs"]) == (np.count_nonzero(distance), distance.max())
    assert got["mean_abs"] == pytest.approx(distance.mean())


def test_diff_names_each_kind_of_change():
    pairs = {
        "same": (np.ones(2), np.ones(2), None),
        "shape": (np.ones((2, 3)), np.ones((3, 2)), "f64 [2, 3] -> f64 [3, 2]"),
        "dtype": (np.ones(2), np.ones(2, np.float32), "f64 -> f32, equal values"),
        "zero": (np.zeros(2), -np.zeros(2), "2 of 2 elements (100.0%) 0 0"),
        "nan": (np.ones(2), np.array([np.nan, 3]), "2 of 2 elements (100.0%), 1 by NaN or Inf 2 2"),
        "wide": (np.array([2**62, 0]), np.array([2**62 + 1, 0]), "1 of 2 elements (50.0%) 1 0.5"),
        "step": (1, 2, "1 -> 2"),
        "kind": (1, 1.0, "1 (integer) -> 1.0 (float)"),
        "long": ([0] * 99, [0] * 98 + [7], "item 98: 0 -> 7"),
    }
    tensorkeg.save({name: pair[0] for name, pair in pairs.items()} | {"old": None}, "a.keg")
    tensorkeg.save({name: pair[1] for name, pair in pairs.items()} | {"new": np.ones(1)}, "b.keg")
    output = text("diff", "a.keg", "b.keg", status=1)
    assert output.startswith("a.keg (A) and b.keg (B) differ in 10 of 11 names\n")
    for name, (_, _, want) in list(pairs.items())[1:]:
        assert row(output, name) == f"{name} {want}"
    assert (row(output, "old"), row(output, "new")) == ("old only in A: null", "new only in B: f64 [1]")


def test_diff_compares_metadata_unless_told_not_to(state):
    tensorkeg.save(state, "other.keg", metadata={"author": "Bob"})
    assert row(text("diff", "run.keg", "other.keg", status=1), "author") == 'author "Ada" -> "Bob"'
    assert report("diff", "run.keg", "other.keg", "--ignore-metadata")["equal"]
