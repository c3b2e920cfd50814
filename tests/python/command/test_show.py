import ml_dtypes
import numpy as np
import pytest

import tensorkeg

from .running import error, flip_a_bit_of, report, row, text, write_safetensors


def test_every_name_that_ls_prints_leads_to_its_value():
    keys = [
        "a.b",
        25,
        "25",
        -1,
        "007",
        "",
        ".",
        "w[0]",
        'q"q',
        "back\\slash",
        " pad",
        "\x1b\u2028\x85",
        "é",
        "l.0",
    ]
    tree = {key: np.array(i) for i, key in enumerate(keys)}
    tree |= {"a": {"b": np.array(100), "c.d": np.array(101)}, "a.c": {"d": np.array(102)}, "l": [1, 2]}
    tensorkeg.save(tree, "names.keg")
    tensors = report("ls", "names.keg")["tensors"]
    assert [report("show", "names.keg", t["name"])["value"] for t in tensors] == [
        *range(len(keys)),
        100,
        101,
        102,
    ]
    names = [t["name"] for t in tensors]
    assert names[:3] + names[-3:] == ['"a.b"', "25", '"25"', "a.b", 'a."c.d"', '"a.c".d']
    assert "write 'a.\"c.d\"' or '\"a.c\".d'" in error("show", "names.keg", "a.c.d")


@pytest.mark.usefixtures("state")
def test_show_prints_values_tensors_and_containers():
    assert text("show", "run.keg", "step") == "1200\n"
    assert text("show", "run.keg", "betas.1") == "0.999\n"
    assert text("show", "run.keg", "model.head[1:]").splitlines() == [
        "model.head[1:]: f32 [2, 4]",
        "[[ 4,  5,  6,  7],",
        " [ 8,  9, 10, 11]]",
    ]
    assert row(text("show", "run.keg", "model"), "model.ids") == "model.ids i64 [5] 40 B"


@pytest.mark.parametrize(
    "subscript",
    [
        "",
        "0",
        "-1, 2",
        "1, 2, 3",
        "::-1",
        "..., 1",
        "1:99, ::2, -3:",
        "3:1",
        "3:0:-2, -99::-1",
        "9::-3, ..., 4:-99:-1",
    ],
)
@pytest.mark.parametrize("layout", ["dense", "fortran", "big-endian"])
def test_show_slices_as_numpy_does(subscript, layout):
    array = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)
    np.save(
        "a.npy",
        {"dense": array, "fortran": np.asfortranarray(array), "big-endian": array.astype(">i4")}[layout],
    )
    want = eval(f"array[{subscript or '...'}]")
    shown = report("show", "a.npy", f"[{subscript}]")
    assert (shown["shape"], shown["value"]) == (list(want.shape), want.tolist() if want.size else [])


@pytest.mark.usefixtures("state")
@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("embed", "there is model.embed"),
        ("model.embed[3]", "size 3"),
        ("model.embed[0, 0, 0]", "too many"),
        ("model.embed[::0]", "step"),
        ("model.embed[x]", "start:stop:step"),
        ("model.embed[99999999999999999999]", "start:stop:step"),
        ("step[0]", "no tensor"),
    ],
)
def test_show_explains_a_bad_path(path, words):
    assert words in error("show", "run.keg", path)


def test_show_reads_only_what_it_prints():
    array = np.arange(2048 * 1024, dtype=np.int32).reshape(2048, 1024)
    tensorkeg.save({"w": array}, "w.keg")
    flip_a_bit_of("w.keg", array[1000])
    lines = text("show", "w.keg", "w").splitlines()
    assert lines[4] == " ...,"
    assert lines[-1] == " [2096128, 2096129, 2096130, ..., 2097149, 2097150, 2097151]]"
    assert "..." not in text("show", "w.keg", "w[5]", "--all")
    assert '"w"' in error("show", "w.keg", "w[1000, 0]", status=1)


def test_show_splits_the_bytes_of_packed_types():
    codes = np.arange(64, dtype=np.uint8)
    bits = np.unpackbits(codes[:, None], axis=1, bitorder="little")[:, :6]
    write_safetensors("f6", "F6_E2M3", [8, 8], np.packbits(bits, bitorder="little").tobytes())
    want = codes.view(ml_dtypes.float6_e2m3fn).astype(float).reshape(8, 8)
    assert report("show", "f6", "x[1:, 1::3]")["value"] == want[1:, 1::3].tolist()
