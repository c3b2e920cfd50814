"""The npy and npz formats, against NumPy itself."""

import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
from support import run_python

import tensorkeg
from tensorkeg import Record

NUMBERS = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    **{f"little {code}": GRID.astype(code) for code in NUMBERS},
    **{f"big {code}": GRID.astype(">" + code) for code in NUMBERS},
    "fortran": np.asfortranarray(GRID),
    "big fortran": np.asfortranarray(GRID.astype(">f4")),
    "scalar": np.array(2.5),
    "empty": np.zeros((2, 0, 3), "f4", order="F"),
    "text": np.array(["ab", "é€"]),
    "bytes": np.array([b"ab", b"c"]),
    "dates": np.array(["2020-01-02"], "M8[10s]"),
    "long double": GRID.astype(np.longdouble),
    "fields": np.ones(2, [("a'\\", ">i2"), ("é", "f4", (2, 3)), (("title", "c"), [("d", "S3")])]),
    "escaped names": np.ones(2, [("\x85", "i1"), ("\xa0\xff", "i1")]),
    "padded": np.ones(2, np.dtype([("a", "i1"), ("b", "f8")], align=True)),
    "dir/é": np.arange(3),
}

pytestmark = pytest.mark.filterwarnings("ignore:Stored array in format")


def assert_same(found, expected):
    assert found.dtype.newbyteorder("<") == expected.dtype.newbyteorder("<")
    assert found.shape == expected.shape
    assert np.array_equal(found, expected)


def assert_all_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert_same(found[name], array)


def saved(save, *args, **options):
    file = io.BytesIO()
    save(file, *args, **options)
    return file.getvalue()


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_both_ways(name):
    array = ARRAYS[name]
    for version in [(1, 0), (2, 0), (3, 0)]:
        assert_same(tensorkeg.loads(saved(np.lib.format.write_array, array, version)), array)
    assert_same(np.load(io.BytesIO(tensorkeg.dumps(array, format="npy"))), array)


def test_names_that_repr_escapes_are_read():
    array = np.ones(2, [(name, "i1") for name in ("\x7f", "\u0600", "\u2028", "\U000e0001")])
    assert_same(tensorkeg.loads(saved(np.save, array)), array)


def test_a_long_header_takes_version_2():
    array = np.ones(2, [(f"field{i}", "u1") for i in range(5000)])
    data = tensorkeg.dumps(array, format="npy")
    assert data[6] == 2
    assert_same(np.load(io.BytesIO(data), max_header_size=len(data)), array)


def test_both_sides_can_map_our_files(tmp_path):
    tensorkeg.save(GRID, tmp_path / "a.npy")
    assert_same(np.load(tmp_path / "a.npy", mmap_mode="r"), GRID)
    tensorkeg.save(ARRAYS, tmp_path / "a.npz")
    assert_all_same(tensorkeg.load(tmp_path / "a.npz", mmap=True), ARRAYS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_limit", [1, zipfile.ZIP64_LIMIT])
def test_loads_numpys_npz(save, zip64_limit, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    arrays = {**ARRAYS, "large": np.arange(1_000_000) % 251}
    assert_all_same(tensorkeg.loads(saved(save, **arrays)), arrays)
    assert tensorkeg.loads(saved(save)) == {}


def test_a_deflated_array_is_inflated_into_its_own_memory(tmp_path):
    tensorkeg.save({"x": np.arange(1 << 24)}, tmp_path / "a.npz", compression="auto", durable=False)
    script = """
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        before = peak()
        x = tensorkeg.load(sys.argv[1])["x"]
        print((peak() - before) / x.nbytes, x[-1] + 1 == x.size)
    """
    growth, is_right = run_python(script, tmp_path / "a.npz").split()
    assert float(growth) < 1.5 and is_right == "True"


@pytest.mark.parametrize("compression", [None, "auto"])
def test_numpy_loads_our_npz(compression):
    arrays = {**ARRAYS, "large": np.arange(2_000_000), "noise": np.random.default_rng(0).random(200_000)}
    data = tensorkeg.dumps(arrays, format="npz", compression=compression)
    assert_all_same(np.load(io.BytesIO(data)), arrays)
    assert (len(data) < 10_000_000) == (compression == "auto")


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_ml_dtypes_keep_their_type_and_bits(name):
    array = np.arange(65536, dtype="u2").view(getattr(ml_dtypes, name))
    data = tensorkeg.dumps(array, format="npy")
    for found in [np.load(io.BytesIO(data)), tensorkeg.loads(data)]:
        assert (found.dtype, found.tobytes()) == (array.dtype, array.tobytes())


def test_a_packed_type_is_refused():
    with pytest.raises(tensorkeg.Error, match="f4_e2m1fn"):
        tensorkeg.dumps(np.zeros((2, 8), ml_dtypes.float4_e2m1fn), format="npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_object_arrays_are_inert_records(save):
    ragged = np.array([[np.arange(2), "a"], [None, range(3)]], dtype=object, order="F")
    found = tensorkeg.loads(saved(save, config={"lr": 0.5}, ragged=ragged, plain=GRID))
    assert found["config"] == Record("numpy.ndarray", {"lr": 0.5}, ())
    assert found["ragged"].extra == (2, 2)
    assert_same(found["ragged"].value[0], np.arange(2))
    assert found["ragged"].value[1:] == ["a", None, Record("range", (0, 3, 1))]
    assert_same(found["plain"], GRID)


def test_arrays_saved_one_after_another_are_a_list():
    first, second = tensorkeg.loads(saved(np.save, GRID) + saved(np.save, np.array([None])))
    assert_same(first, GRID)
    assert second == Record("numpy.ndarray", [None], (1,))


def test_other_entries_are_bytes_as_in_numpy():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = b"PK" * 2000
        archive.writestr("notes.txt", "hello")
        archive.writestr("a.npy", saved(np.save, GRID))
    found = tensorkeg.loads(file.getvalue())
    assert found["notes.txt"] == np.load(io.BytesIO(file.getvalue()))["notes.txt"]
    assert_same(found["a"], GRID)


def test_a_flipped_bit_names_its_array():
    data = bytearray(saved(np.savez, bad=np.full(99, 7, "u1"), good=GRID))
    data[data.index(b"\7" * 99) + 50] ^= 1
    with tensorkeg.open(io.BytesIO(data)) as file:
        assert_same(file["good"][...], GRID)
        with pytest.raises(tensorkeg.Error, match=r'"bad".*crc32'):
            file["bad"][...]
