import struct
from pathlib import Path

import numpy as np
import pytest

import tensorkeg

from .running import error, keg, report, row, text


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
