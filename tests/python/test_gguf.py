"""GGUF files, both ways against the `gguf` package."""

import json
import subprocess

import gguf
import ml_dtypes
import numpy as np
import pytest
from conftest import BUILD
from gguf import GGMLQuantizationType as Quant
from gguf import GGUFValueType as Type

import tensorkeg

KEG = BUILD / "keg"

SCALARS = {
    Type.UINT8: 255,
    Type.INT8: -128,
    Type.UINT16: 65535,
    Type.INT16: -300,
    Type.UINT32: 2**32 - 1,
    Type.INT32: -70000,
    Type.FLOAT32: 0.15625,
    Type.BOOL: True,
    Type.STRING: "größe 😀",
    Type.UINT64: 2**64 - 1,
    Type.INT64: -(2**63),
    Type.FLOAT64: 0.1,
}
ARRAYS = {
    name: np.arange(-3, 21).astype(name).reshape(2, 3, 4)
    for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
}
# The package's table has an older size for Q8_1 than ggml, which uses that type only in memory.
QUANTS = [quant for quant, (block, _) in gguf.GGML_QUANT_SIZES.items() if block > 1 and quant != Quant.Q8_1]


def keg(*args, status=0):
    done = subprocess.run([KEG, *args], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_plain(path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for kind, value in SCALARS.items():
        writer.add_key_value(kind.name, value, kind)
        writer.add_key_value(f"{kind.name}s", [value] * 3, Type.ARRAY, kind)
    writer.add_array("nested", [[1, 2], ["a"], [[0.5]]])
    for name, array in ARRAYS.items():
        writer.add_tensor(name, array)
    return writer


def add_blocks(writer, quant):
    blocks = np.random.default_rng(quant).integers(0, 256, (3, 2 * gguf.GGML_QUANT_SIZES[quant][1]), np.uint8)
    writer.add_tensor(quant.name, blocks, raw_dtype=quant)
    return blocks


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_we_read_what_the_package_writes(tmp_path, order):
    finish(write_plain(tmp_path / "m", endianess=order))
    np.testing.assert_equal(tensorkeg.load(tmp_path / "m"), ARRAYS)
    metadata = json.loads(keg("ls", tmp_path / "m", "--json"))["metadata"]
    for kind, value in SCALARS.items():
        assert (metadata[kind.name], metadata[f"{kind.name}s"]) == (value, [value] * 3)
    assert metadata["nested"] == [[1, 2], ["a"], [[0.5]]]


@pytest.mark.parametrize("quant", QUANTS, ids=lambda quant: quant.name)
def test_blocks_have_the_packages_sizes(tmp_path, quant):
    writer = gguf.GGUFWriter(tmp_path / "m", "llama")
    blocks = add_blocks(writer, quant)
    finish(writer)
    (tensor,) = json.loads(keg("ls", tmp_path / "m", "--json"))["tensors"]
    elements = gguf.GGML_QUANT_SIZES[quant][0]
    assert (tensor["dtype"], tensor["shape"], tensor["bytes"]) == (
        quant.name.lower(),
        [3, 2 * elements],
        blocks.size,
    )
    shown = json.loads(keg("show", tmp_path / "m", f"{quant.name}[1]", "--json"))["value"]
    assert "".join(shown) == blocks[1].tobytes().hex()


@pytest.mark.parametrize("alignment", [None, 8, 4096])
@pytest.mark.parametrize("flags", [[], ["--compress"]])
def test_a_file_comes_back_from_keg_byte_for_byte(tmp_path, alignment, flags):
    writer = write_plain(tmp_path / "a.gguf")
    if alignment:
        writer.add_custom_alignment(alignment)
    for quant in QUANTS:
        add_blocks(writer, quant)
    finish(writer)
    keg("convert", tmp_path / "a.gguf", tmp_path / "b.keg", *flags)
    keg("convert", tmp_path / "b.keg", tmp_path / "c.gguf")
    assert (tmp_path / "c.gguf").read_bytes() == (tmp_path / "a.gguf").read_bytes()


def test_a_file_comes_back_from_python_byte_for_byte(tmp_path):
    writer = write_plain(tmp_path / "a.gguf")
    add_blocks(writer, Quant.Q4_K)
    finish(writer)
    with tensorkeg.open(tmp_path / "a.gguf") as file:
        tensorkeg.save(tensorkeg.load(tmp_path / "a.gguf"), tmp_path / "b.gguf", metadata=file.metadata)
    assert (tmp_path / "b.gguf").read_bytes() == (tmp_path / "a.gguf").read_bytes()


def test_the_package_reads_what_we_write(tmp_path):
    weight = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    metadata = {
        "general.alignment": 64,
        "llama.block_count": tensorkeg.Record("gguf.u32", 12),
        "scores": tensorkeg.Record("gguf.f32", [0.5, -1.0]),
        "tokens": ["a", "é"],
        "step": 7,
    }
    tensorkeg.save({"blk": [{"w": weight.T}], **ARRAYS}, tmp_path / "m.gguf", metadata=metadata)
    reader = gguf.GGUFReader(tmp_path / "m.gguf")
    assert {key: (reader.fields[key].types, reader.fields[key].contents()) for key in metadata} == {
        "general.alignment": ([Type.UINT32], 64),
        "llama.block_count": ([Type.UINT32], 12),
        "scores": ([Type.ARRAY, Type.FLOAT32], [0.5, -1.0]),
        "tokens": ([Type.ARRAY, Type.STRING], ["a", "é"]),
        "step": ([Type.INT64], 7),
    }
    first, *others = reader.tensors
    assert (first.name, first.tensor_type) == ("blk.0.w", Quant.BF16)
    assert gguf.dequantize(first.data, first.tensor_type).tolist() == weight.T.tolist()
    np.testing.assert_equal({tensor.name: tensor.data for tensor in others}, ARRAYS)
    assert all(tensor.data_offset % 64 == 0 for tensor in reader.tensors)


def test_big_endian_blocks_are_refused(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m", "llama", endianess=gguf.GGUFEndian.BIG)
    add_blocks(writer, Quant.Q8_0)
    finish(writer)
    assert '"Q8_0" has big-endian q8_0 blocks' in keg("ls", tmp_path / "m", status=2)


def test_the_command_compares_blocks_and_does_not_decode_them(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a", "llama")
    blocks = add_blocks(writer, Quant.Q6_K)
    finish(writer)
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes().replace(blocks[2, :9].tobytes(), bytes(9)))
    assert "1 of 6 blocks" in keg("diff", tmp_path / "a", tmp_path / "b", status=1)
    assert "not decoded" in keg("stats", tmp_path / "a")
