import resource

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tensorkeg

from .running import check_stats, error, keg, normal, report, row, text, write_safetensors

NARROW = ["bfloat16", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"]
NARROW += [
    f"float8_{name}" for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
]
NARROW += ["float8_e8m0fnu"]


@pytest.mark.parametrize(
    "dtype", [getattr(ml_dtypes, name) for name in NARROW] + [np.float16, np.int8, np.uint16]
)
def test_stats_and_show_of_every_bit_pattern(dtype):
    size = np.dtype(dtype).itemsize
    bits = (ml_dtypes.finfo if "float" in dtype.__name__ else ml_dtypes.iinfo)(dtype).bits
    patterns = np.arange(2**bits, dtype=f"u{size}")
    many = np.random.default_rng(0).choice(patterns, 1_200_000 * 8 // bits // 4 * 4)
    tree = {"each": patterns.view(dtype), "many": many.view(dtype)}
    tensorkeg.save(tree, "x.keg")
    for got in report("stats", "x.keg")["tensors"]:
        check_stats(got, tree[got["name"]])
    shown = [float(number) for number in report("show", "x.keg", "each")["value"]]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(shown, tree["each"].astype(np.float64))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i4", "u4", "i8", "u8", "?"])
def test_stats_of_wide_types(dtype):
    array = normal((701, 1003), np.float64) * 1000
    if dtype[0] in "fc":
        array.flat[[5, 300_000, 300_001, -1]] = [np.nan, np.inf, -np.inf, np.nan]
    if dtype[0] == "c":
        array = array + 1j * normal(array.shape, seed=1)
    array = (array > 900 if dtype == "?" else np.abs(array) if dtype[0] == "u" else array).astype(dtype)
    tree = {"large": array, "small": array[0, :13].copy(), "tied": array}
    tree["small"][0] = not tree["small"][1]
    tensorkeg.save(tree, "x.keg")
    one = report("stats", "x.keg", "--threads", "1")
    assert one == report("stats", "x.keg", "--threads", "5")
    assert len(one["tensors"]) == 3
    for got in one["tensors"]:
        check_stats(got, tree[got["name"]])


def test_stats_at_the_extremes():
    tree = {
        "u64": np.array([2**64 - 1, 2**63 + 1], np.uint64),
        "huge": np.array([1.7e308, 1.7e308, -1.7e308, 1.7e308] * 8),
        "tiny": np.array([0, 5e-324]),
        "constant": np.full(1000, 0.1),
        "nan": np.full(3, np.nan, np.float32),
        "empty": np.zeros((2, 0)),
    }
    tensorkeg.save(tree, "x.keg")
    got = {tensor["name"]: tensor for tensor in report("stats", "x.keg")["tensors"]}
    assert (got["u64"]["min"], got["u64"]["max"]) == (2**63 + 1, 2**64 - 1)
    assert (got["huge"]["mean"], got["huge"]["histogram"]) == (pytest.approx(0.85e308), [8] + [0] * 14 + [24])
    assert got["tiny"]["histogram"] == [1] + [0] * 14 + [1]
    assert (got["constant"]["mean"], got["constant"]["std"]) == (0.1, 0)
    assert (got["nan"]["min"], got["nan"]["nan"], got["empty"]["mean"]) == (None, 3, None)
    output = text("stats", "x.keg")
    assert output.startswith("x.keg: 6 tensors, 1 with NaN, 0 with Inf\n")
    assert row(output, "nan") == "nan f32 [3] - - - - 3 0"
    assert row(output, "constant") == "constant f64 [1000] 0.1 0.1 0.1 0 0 0 █"


def test_stats_of_part_of_a_file():
    safetensors.numpy.save_file({name: np.ones(1) for name in ("h.1.a", "h.1.b", "h.10.a")}, "flat")
    assert [t["name"] for t in report("stats", "flat", "h.1")["tensors"]] == ["h.1.a", "h.1.b"]
    assert "h.2" in error("stats", "flat", "h.2")


def test_stats_and_diff_of_a_large_fortran_array():
    array = normal((1500, 1700))
    np.save("f.npy", np.asfortranarray(array))
    check_stats(report("stats", "f.npy")["tensors"][0], array)
    array[[0, 777, -1], [-1, 850, 0]] = 9
    np.save("c.npy", array)
    assert report("diff", "f.npy", "c.npy", status=1)["differences"][0]["differing"] == 3


@pytest.mark.parametrize("args", [["stats", "big"], ["diff", "big", "big"], ["convert", "big", "/dev/null"]])
@pytest.mark.not_under_asan
def test_long_work_takes_bounded_memory_and_draws_no_bar_into_a_pipe(args):
    write_safetensors("big", "BF16", [1 << 28], size=1 << 29)
    # A child's peak would include the pages of this process, so a limit is set instead.
    limit = 200 << 20
    done = keg(
        *args, "--threads", "2", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    )
    assert done.stderr == b""
