"""The safetensors format against the stock library, in both directions, through the command."""

import json
import subprocess

import pytest
import safetensors
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from support import assert_same

import tensorkeg

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64
float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"""


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def assert_same_files(found, expected):
    with safetensors.safe_open(found, "pt") as one, safetensors.safe_open(expected, "pt") as other:
        assert one.keys() == other.keys()
        assert other.metadata().items() <= one.metadata().items()
        for name in other.keys():  # noqa: SIM118
            assert_same(one.get_tensor(name), other.get_tensor(name), name)


def test_every_dtype_goes_through_a_keg_and_back(keg, tmp_path):
    bits = torch.randint(0, 256, (3, 16), dtype=torch.uint8, generator=torch.manual_seed(0))
    tensors = {
        name: (bits % 2 if name == "bool" else bits.clone()).view(getattr(torch, name))
        for name in DTYPES.split()
    }
    tensors |= {"scalar": torch.tensor(2.5), 'empty "\n名': torch.zeros(2, 0, 3)}
    safetensors.torch.save_file(tensors, tmp_path / "stock", {"format": "pt", 'é"': "\\\n"})
    assert "no checksums" in run(keg, "verify", tmp_path / "stock")

    run(keg, "convert", tmp_path / "stock", tmp_path / "a.keg")
    loaded = tensorkeg.load(tmp_path / "a.keg", framework="torch")
    assert_same({name: loaded[name] for name in tensors}, tensors)
    run(keg, "convert", tmp_path / "a.keg", tmp_path / "ours.safetensors")
    assert_same_files(tmp_path / "ours.safetensors", tmp_path / "stock")
    assert "no checksums" not in run(keg, "verify", tmp_path / "ours.safetensors")


def test_six_bit_floats_are_what_the_stock_parser_expects(keg, tmp_path):
    entries = {
        "a": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "b": {"dtype": "F6_E3M2", "shape": [2, 4], "data_offsets": [3, 9]},
    }
    header = json.dumps(entries).encode()
    given = len(header).to_bytes(8, "little") + header + bytes(range(9))
    (tmp_path / "given").write_bytes(given)
    run(keg, "convert", tmp_path / "given", tmp_path / "ours.safetensors")
    ours = (tmp_path / "ours.safetensors").read_bytes()
    assert dict(safetensors.deserialize(ours)) == dict(safetensors.deserialize(given))


@pytest.mark.parametrize("padding", range(8))
def test_checksums_that_another_tool_copied_raise_no_alarm(tmp_path, padding):
    path = tmp_path / "m.safetensors"
    tensorkeg.save({"w": torch.ones(4)}, path, metadata={"pad": "x" * padding})
    with safetensors.safe_open(path, "pt") as file:
        copied = file.metadata()
    safetensors.torch.save_file({"w": torch.zeros(4)}, path, copied)
    with tensorkeg.open(path) as file:
        assert file.metadata == {"pad": "x" * padding}
        assert file.verify().unchecked_tensors == 1
        assert file["w"][...].tolist() == [0, 0, 0, 0]


def test_gpt2_converts_verifies_and_comes_back_bit_for_bit(keg, tmp_path):
    original = hf_hub_download("openai-community/gpt2", "model.safetensors")
    converted, back = tmp_path / "gpt2.keg", tmp_path / "back.safetensors"
    run(keg, "convert", original, converted)
    run(keg, "convert", converted, back)
    run(keg, "verify", converted, back)
    assert_same_files(back, original)

    with safetensors.safe_open(original, "np") as file:
        sample = file.get_tensor("h.7.mlp.c_fc.weight")[300].tobytes()
    for path in (converted, back):
        at = path.read_bytes().index(sample)
        with path.open("r+b") as file:
            file.seek(at)
            file.write(bytes([sample[0] ^ 16]))
        assert "h.7.mlp.c_fc.weight" in run(keg, "verify", path, status=1)
        path.unlink()
