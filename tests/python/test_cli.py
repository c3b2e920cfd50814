"""Drives the built `keg` program, as a user would."""

import json
import os
import pty
import resource
import signal
import struct
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from conftest import BUILD

import tensorkeg

KEG = BUILD / "keg"


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keg(*args, status=0, **options):
    done = subprocess.run([KEG, *args], capture_output=True, timeout=120, check=False, **options)
    assert done.returncode == status, done.stderr
    return done


def text(*args, status=0):
    return keg(*args, status=status).stdout.decode()


def error(*args, status=2):
    return keg(*args, status=status).stderr.decode()


def report(*args, status=0):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(keg(*args, "--json", status=status).stdout.decode("ascii"), parse_constant=refuse)


def row(output, name):
    return next(" ".join(line.split()) for line in output.splitlines() if line.startswith(name + "  "))


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def flip_a_bit_of(file, array):
    data = bytearray(Path(file).read_bytes())
    data[data.index(array.tobytes()[:64])] ^= 1
    Path(file).write_bytes(data)


def write_safetensors(file, dtype, shape, data=None, size=None):
    """One tensor "x". With a size and no data the file is sparse, and takes no room."""
    size = len(data) if size is None else size
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    with open(file, "wb") as out:
        out.write(struct.pack("<Q", len(header)) + header + (data or b""))
        out.truncate(8 + len(header) + size)


@pytest.fixture
def state():
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)
    tree = {
        "model": {"embed": weight, "head": weight, "ids": np.arange(5)},
        "step": 1200,
        "betas": (0.9, 0.999),
    }
    tensorkeg.save(tree, "run.keg", metadata={"author": "Ada"})
    return tree


# Arguments


@pytest.mark.parametrize("command", ["", "ls", "show", "stats", "verify", "diff", "convert"])
def test_help_has_examples(command):
    assert f"  keg {command}" in text(*command.split(), "--help").split("Examples:")[1]


def test_version():
    assert text("--version") == f"keg {tensorkeg.__version__}\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "name a command"),
        (["list"], "list"),
        (["ls"], "FILE"),
        (["ls", "missing.keg"], "missing.keg"),
        (["ls", "a", "--from", "zip"], "safetensors"),
        (["ls", "a", "--threads", "-1"], "--threads"),
        (["convert", "a", "b", "--compress=lz4"], "zstd"),
        (["ls", "a", "--\x1b[31m"], "\\x1b"),
    ],
)
def test_mistakes_exit_with_2(args, words):
    assert words in error(*args)


@pytest.mark.usefixtures("state")
def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([KEG, "ls", "run.keg"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 2
    assert b"standard output" in done.stderr


# ls


@pytest.mark.usefixtures("state")
def test_ls_prints_tables():
    assert text("ls", "run.keg").splitlines() == [
        "run.keg: keg, 3 tensors, 17 elements, 88 B",
        "",
        "TENSOR       DTYPE  SHAPE   SIZE  NOTES",
        "model.embed  f32    [3, 4]  48 B",
        "model.head   f32    [3, 4]  48 B  tied to model.embed",
        "model.ids    i64    [5]     40 B",
        "",
        "NAME   TYPE        VALUE",
        "step   integer     1200",
        "betas  tuple of 2  (0.9, 0.999)",
        "",
        "METADATA  TYPE    VALUE",
        'author    string  "Ada"',
    ]


@pytest.mark.usefixtures("state")
def test_ls_json():
    listing = report("ls", "run.keg")
    assert (listing["format"], listing["bytes"], listing["metadata"]) == ("keg", 88, {"author": "Ada"})
    assert [(t["path"], t["dtype"], t["shape"], t["tied_to"]) for t in listing["tensors"]] == [
        (["model", "embed"], "f32", [3, 4], None),
        (["model", "head"], "f32", [3, 4], "model.embed"),
        (["model", "ids"], "i64", [5], None),
    ]


def test_ls_shows_codec_and_ratio():
    tensorkeg.save({"ids": np.arange(100_000) % 7}, "plain.keg")
    keg("convert", "plain.keg", "small.keg", "--compress=zstd")
    assert "CODEC" not in text("ls", "plain.keg")
    (tensor,) = report("ls", "small.keg")["tensors"]
    assert tensor["codecs"] == ["zstd"]
    assert 0 < tensor["stored_bytes"] < 8000
    assert "zstd" in row(text("ls", "small.keg"), "ids")
    assert "%" in row(text("ls", "small.keg"), "ids")


def test_json_holds_any_value():
    values = [
        float("nan"),
        float("inf"),
        -float("inf"),
        0.1,
        2**200,
        -(2**64),
        2**5000,
        b"\x00\xff",
        None,
        "\x1b😀",
    ]
    tensorkeg.save({"v": values, "m": {25: 1, "25": 2}}, "odd.keg")
    *numbers, huge, raw, nothing, string = report("show", "odd.keg", "v")["value"]
    assert numbers == ["NaN", "Infinity", "-Infinity", 0.1, 2**200, -(2**64)]
    assert (int(huge, 16), raw, nothing, string) == (2**5000, "00ff", None, "\x1b😀")
    assert report("show", "odd.keg", "m")["value"] == {"25": 1, '"25"': 2}


def test_text_that_is_not_utf8_is_escaped():
    key, value = b"k\xff", b"\xc3("
    pair = struct.pack("<Q", 2) + key + struct.pack("<IQ", 8, 2) + value
    Path("odd.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + pair)
    assert report("ls", "odd.gguf")["metadata"] == {"k\\xff": "\\xc3("}
    assert row(text("ls", "odd.gguf"), "k\\xff") == 'k\\xff string "\\xc3("'


def test_names_cannot_control_the_terminal():
    name = "\x1b[2J\n\u202e\x9b"
    tensorkeg.save({name: np.ones(2), "v": name}, name, metadata={name: name})
    tensorkeg.save({}, "empty.keg")
    for output in (
        text("ls", name),
        text("stats", name),
        text("show", name, name),
        text("verify", name),
        text("diff", name, "empty.keg", status=1),
        error("show", name, name + "x"),
    ):
        assert "\\x1b[2J\\x0a\\u202e\\u009b" in output
        assert not set(output) & set("\x1b\u202e\x9b")


# show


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


# stats

NARROW = ["bfloat16", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"]
NARROW += [
    f"float8_{name}" for name in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
]
NARROW += ["float8_e8m0fnu"]


def check_stats(got, array):
    with np.errstate(invalid="ignore"):
        numbers = np.abs(array.astype(complex)) if array.dtype.kind == "c" else array.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    assert (got["nan"], got["inf"]) == (np.isnan(numbers).sum(), np.isinf(numbers).sum())
    assert (got["min"], got["max"]) == pytest.approx((finite.min(), finite.max()), rel=1e-15, abs=0)
    assert got["mean"] == pytest.approx(finite.mean(), abs=1e-12 * np.abs(finite).max())
    assert got["std"] == pytest.approx(finite.std(), rel=1e-9)
    assert got["histogram"] == np.histogram(finite, 16)[0].tolist()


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
def test_long_work_takes_bounded_memory_and_draws_no_bar_into_a_pipe(args):
    write_safetensors("big", "BF16", [1 << 28], size=1 << 29)
    # A child's peak would include the pages of this process, so a limit is set instead.
    limit = 200 << 20
    done = keg(
        *args, "--threads", "2", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    )
    assert done.stderr == b""


# verify


@pytest.mark.parametrize("file", ["x.keg", "x.safetensors"])
def test_verify_lists_every_damaged_tensor(file):
    tree = {name: normal(100_000, seed=i) for i, name in enumerate("abcd")}
    tensorkeg.save(tree, file)
    assert text("verify", file).startswith(f"{file}: ok (")
    flip_a_bit_of(file, tree["b"])
    flip_a_bit_of(file, tree["d"])
    (found,) = report("verify", file, status=1)["files"]
    assert (found["status"], [damage["name"] for damage in found["damaged"]]) == ("damaged", ["b", "d"])
    title, first, second = text("verify", file, status=1).splitlines()
    assert (title, '"b"' in first, '"d"' in second) == (f"{file}: DAMAGED in 2 tensors", True, True)


@pytest.mark.usefixtures("state")
def test_verify_goes_through_all_files_and_gives_the_worst_status():
    Path("cut.keg").write_bytes(Path("run.keg").read_bytes()[:-9])
    safetensors.numpy.save_file({"w": np.ones(3)}, "stock")
    assert "no checksums" in text("verify", "stock")
    assert "cut.keg: DAMAGED" in text("verify", "cut.keg", "run.keg", status=1)
    found = report("verify", "missing", "cut.keg", "stock", "run.keg", status=2)
    assert [file["status"] for file in found["files"]] == ["failed", "damaged", "unchecked", "ok"]


# diff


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


# convert


def test_convert_names_the_flag_that_drops_and_carries_metadata(state):
    assert "--drop-unsupported" in error("convert", "run.keg", "out.safetensors")
    assert os.listdir() == ["run.keg"]
    keg("convert", "run.keg", "out.safetensors", "--drop-unsupported", "--no-sync", "--threads", "3")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.metadata()["author"] == "Ada"
        np.testing.assert_array_equal(file.get_tensor("model.head"), state["model"]["head"])


def test_convert_a_torch_file_with_views():
    base = torch.arange(24.0).reshape(4, 6)
    torch.save({"t": base.T, "part": base[1:3, ::2]}, "views.pt")
    keg("convert", "views.pt", "out.bin", "--to", "safetensors", "--no-checksum")
    assert safetensors.numpy.load_file("out.bin")["t"].tolist() == base.T.tolist()
    assert "no checksums" in text("verify", "out.bin")
    keg("diff", "views.pt", "out.bin", "--ignore-metadata")


@pytest.mark.usefixtures("state")
def test_convert_through_pipes_and_in_place():
    original = Path("run.keg").read_bytes()
    assert keg("convert", "-", "-", input=original).stdout == original
    assert keg("ls", "-", input=original).stdout.startswith(b"<stdin>: keg")
    keg("convert", "run.keg", "run.keg")
    keg("convert", "run.keg", "copy.keg", "--no-atomic")
    assert Path("run.keg").read_bytes() == Path("copy.keg").read_bytes() == original


def test_a_chain_of_deltas():
    weight = normal(500_000)
    for step in (1, 2, 3):
        weight[step::1000] += 1
        tensorkeg.save({"w": weight}, f"{step}.keg")
    keg("convert", "2.keg", "d2.keg", "--base", "1.keg")
    chain = ["--base", "1.keg", "--base", "d2.keg"]
    keg("convert", *chain, "3.keg", "d3.keg")
    assert Path("d3.keg").stat().st_size < weight.nbytes / 50
    assert report("ls", "d3.keg")["delta"]
    keg("convert", "d3.keg", "full.keg", *chain)
    assert Path("full.keg").read_bytes() == Path("3.keg").read_bytes()

    keg("diff", "d3.keg", "3.keg", *chain)
    assert report("show", "d3.keg", "w[3]", *chain)["value"] == weight[3]
    check_stats(report("stats", "d3.keg", *chain)["tensors"][0], weight)
    assert "--base" in text("verify", "d3.keg")
    assert "--base" not in text("verify", "d3.keg", *chain)
    assert "--base" in error("convert", "d3.keg", "out.keg")
    assert "base" in error("verify", "d3.keg", "--base", "1.keg")


def read_until(terminal, wanted):
    seen = b""
    deadline = time.monotonic() + 60
    while wanted not in seen:
        assert time.monotonic() < deadline
        seen += os.read(terminal, 4096)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_gets_a_bar_and_an_interrupt_leaves_nothing(number):
    write_safetensors("big", "F32", [1 << 34], size=1 << 36)
    Path("out.keg").write_text("old")
    terminal, device = pty.openpty()
    command = [KEG, "convert", "big", "out.keg", "--compress"]
    with subprocess.Popen(
        command, stderr=device, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as child:
        os.close(device)
        try:
            read_until(terminal, b"of 64.0 GiB")
        finally:
            child.send_signal(number)
    os.close(terminal)
    assert child.returncode == -number
    assert (sorted(os.listdir()), Path("out.keg").read_text()) == (["big", "out.keg"], "old")


@pytest.mark.usefixtures("state")
def test_binary_output_is_not_sent_to_a_terminal():
    terminal, device = pty.openpty()
    done = subprocess.run(
        [KEG, "convert", "run.keg", "-"], stdout=device, stderr=subprocess.PIPE, check=False
    )
    os.close(terminal)
    os.close(device)
    assert (done.returncode, b"terminal" in done.stderr) == (2, True)


def test_a_limit_on_file_size_leaves_nothing():
    write_safetensors("big", "U8", [1 << 22], size=1 << 22)
    keg(
        "convert",
        "big",
        "out.keg",
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)),
    )
    assert os.listdir() == ["big"]
