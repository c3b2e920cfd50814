"""Small files that claim to be huge or expand hugely are refused under caps on memory and CPU time."""

import io
import json
import struct
import zipfile
from functools import partial, reduce

import numpy as np
import pytest
from reference.keg import crc
from support import raises, run_python

import tensorkeg

HUGE = 1 << 50
SIZE = 0x1357
LOAD = """
    import json, resource
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    for limits in sys.argv[2:]:
        limits = tensorkeg.Limits(**json.loads(limits))
        try:
            tensorkeg.load(sys.argv[1], framework="numpy", threads=2, limits=limits)
        except tensorkeg.Error as error:
            print(error.code, error)
"""


@pytest.fixture
def refusals(tmp_path, monkeypatch):
    """Returns the code and message with which a file is refused, for each set of limits."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread takes address space

    def load(data, *limits):
        (tmp_path / "input").write_bytes(data)
        lines = run_python(LOAD, tmp_path / "input", *map(json.dumps, limits)).splitlines()
        assert len(lines) == len(limits)
        assert all(str(tmp_path / "input") in line for line in lines)
        return lines

    return load


def u64(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def saved(format):
    return tensorkeg.dumps({"w": np.zeros(SIZE, "i1")}, format=format, drop_unsupported=True)


def replaced(format, old, new):
    assert old in saved(format)
    return saved(format).replace(old, new)


def patched(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, content)
        file.writestr("x/data/0", bytes(4))
    return buffer.getvalue()


def keg(index):
    """A file with sound checksums, whose index starts with these hex digits."""
    data = tensorkeg.dumps(bytes(40))
    offset, size = struct.unpack("<2Q", data[-32:-16])
    index = bytes.fromhex(index).ljust(size, b"\0")
    table = struct.pack("<I", crc(index))
    locator = data[-32:-8] + struct.pack("<I", crc(table))
    return patched(data[:-32], offset, index + table) + locator + struct.pack("<I", crc(locator))


def safetensors(header):
    return u64(len(header)) + header.encode()


def npy(descr="'|u1'", shape="(1,)", data=b"\0"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x02\0" + struct.pack("<I", len(header)) + header + data


def torch(pickle):
    return zipped("x/data.pkl", b"\x80\x02" + pickle + b".")


def gguf(tensors, keys, rest=b""):
    return b"GGUF\3\0\0\0" + u64(tensors, keys) + rest + bytes(64)


PAIR = b"2\x86"
CALL = b"q\x000cm\nf\nh\0h\0\x86R"
SET = b"q\x000c__builtin__\nset\n(h\0h\0l\x85R"
TEXT = b"X" + struct.pack("<I", 1 << 20) + b"x" * (1 << 20)
BYTES = b"c_codecs\nencode\n" + TEXT + b"U\6latin1\x86R"
STORAGE = b"(U\7storagectorch\nFloatStorage\nU\x010U\3cpuK\1tQ"
BROADCAST = (
    b"ctorch._utils\n_rebuild_tensor_v2\n(" + STORAGE + b"K\0\x8a\x08" + u64(HUGE) + b"\x85K\0\x85\x89}tR"
)
KEY = u64(1) + b"k"

HOSTILE = {
    "keg size": (lambda: keg("00 00 08 00 02 01 ffffffffff7f 00 20"), "corrupt", "runs past"),
    "keg count": (lambda: keg("00 00 0a 0c000000 ffffffff0f"), "corrupt", "more children"),
    "keg string": (lambda: keg("00 00 06 ffffffff0f"), "corrupt", "runs past"),
    "safetensors header": (lambda: u64(1 << 30) + b'{"w":{}}', "truncated", "cut off"),
    "safetensors size": (
        lambda: safetensors(f'{{"w":{{"dtype":"U8","shape":[{HUGE}],"data_offsets":[0,{HUGE}]}}}}'),
        "truncated",
        "cut off",
    ),
    "safetensors depth": (lambda: safetensors('{"w":{"x":' + "[" * 10**6), "limit", "max_depth"),
    "shard index depth": (lambda: b'{"x":' + b"[" * 10**6, "limit", "max_depth"),
    "torch zero strides": (lambda: torch(BROADCAST), "limit", "max_inflated_bytes"),
    "torch string": (lambda: torch(b"\x8d" + u64(HUGE)), "truncated", "cut off"),
    "torch memo index": (lambda: torch(b"Nr\xff\xff\xff\x7f"), "corrupt", "memo"),
    "torch depth": (lambda: torch(b"N" + b"\x85" * 10**6), "limit", "max_depth"),
    "torch shared tuples": (lambda: torch(b"N" + PAIR * 60), "limit", "max_entries"),
    "torch shared calls": (lambda: torch(b"N" + CALL * 60), "limit", "max_entries"),
    "torch shared sets": (lambda: torch(b"N" + SET * 60), "limit", "max_entries"),
    "torch shared text": (lambda: torch(TEXT + PAIR * 20), "limit", "max_header_bytes"),
    "torch shared bytes": (lambda: torch(BYTES + PAIR * 20), "limit", "max_header_bytes"),
    "npy header": (lambda: patched(npy(), 8, b"\xff" * 4), "limit", "max_header_bytes"),
    "npy size": (lambda: npy(shape=f"({HUGE},)"), "truncated", "cut off"),
    "npy depth": (lambda: npy(descr="[" * 10**6), "corrupt", "header"),
    "npy shared objects": (
        lambda: npy("'|O'", "()", b"\x80\x02N" + CALL * 60 + b"."),
        "limit",
        "max_entries",
    ),
    "npz size": (lambda: zipped("w.npy", npy(shape=f"({HUGE},)")), "corrupt", "does not go with"),
    "gguf tensors": (lambda: gguf(HUGE, 0), "truncated", "tensors"),
    "gguf keys": (lambda: gguf(0, HUGE), "truncated", "header"),
    "gguf array": (lambda: gguf(0, 1, KEY + struct.pack("<IIQ", 9, 0, 40_000_000)), "truncated", "cut off"),
    "gguf depth": (
        lambda: gguf(0, 1, KEY + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 10**5),
        "limit",
        "max_depth",
    ),
    "gguf size": (lambda: replaced("gguf", u64(SIZE), u64(HUGE)), "truncated", "cut off"),
    "tfrs size": (lambda: replaced("tfrs", u64(SIZE)[:4], b"\xff" * 4), "truncated", "cut off"),
    "tfrs metadata": (lambda: replaced("tfrs", b"META", b"META\xff\xff\xff\x7f"), "truncated", "META"),
    "torsh size": (
        lambda: replaced("torsh", b"\xfb" + u64(SIZE)[:2], b"\xfd" + u64(HUGE)),
        "unknown_format",
        "no format",
    ),
    "tvm-tensor size": (lambda: replaced("tvm-tensor", u64(SIZE), u64(HUGE)), "truncated", "cut off"),
    "tvm-params size": (lambda: replaced("tvm-params", u64(SIZE), u64(HUGE)), "truncated", "cut off"),
    "tvm-params count": (lambda: patched(saved("tvm-params"), 16, u64(40_000_000)), "truncated", "cut off"),
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.not_under_asan
def test_a_small_file_that_claims_too_much(refusals, name):
    make, code, words = HOSTILE[name]
    (message,) = refusals(make(), {})
    assert message.startswith(code) and words in message and "out of memory" not in message


@pytest.mark.parametrize(
    ("format", "compression"), [("keg", "zstd"), ("keg", "auto"), ("npz", "auto"), ("torsh", "auto")]
)
@pytest.mark.not_under_asan
def test_a_file_that_inflates_past_the_limit_or_past_memory(refusals, format, compression):
    zeros = np.broadcast_to(np.zeros(1 << 16, "f4"), (4200, 1 << 16))
    data = tensorkeg.dumps(zeros, format=format, compression=compression)
    assert len(data) < zeros.nbytes / 100
    limited, starved = refusals(data, {"max_inflated_bytes": 1 << 29}, {})
    assert limited.startswith("limit") and "max_inflated_bytes" in limited
    assert starved.startswith("limit") and "out of memory" in starved


def test_65_dimensions_are_a_limit_on_saving_and_on_loading(path):
    import torch
    from safetensors.torch import save_file

    most, too_many = torch.ones([1] * 64), torch.ones([1] * 65)
    assert tensorkeg.loads(tensorkeg.dumps(most)).ndim == 64
    with raises("limit", path, '["w"]', "64 dimensions"):
        tensorkeg.save({"w": too_many}, path)
    for save in (torch.save, partial(torch.save, _use_new_zipfile_serialization=False), save_file):
        save({"w": too_many}, path)
        with raises("limit", path, "64 dimensions"):
            tensorkeg.load(path)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "auto"}, {"format": "safetensors"}, {"format": "torch"}]
)
def test_a_broadcast_past_any_file_is_blamed_on_its_bytes(path, options):
    with raises("limit", path, "2^50 bytes"):
        tensorkeg.save({"w": np.broadcast_to(np.uint8(1), 1 << 51)}, path, **options)


def test_nesting_says_which_limit_it_passes():
    def nested(depth):
        return reduce(lambda inner, _: [inner], range(depth), None)

    limits = tensorkeg.Limits(max_depth=5000)
    assert len(tensorkeg.loads(tensorkeg.dumps(nested(2000), limits=limits), limits=limits)) == 1
    with raises("limit", "more than 2000 deep", "however high max_depth is"):
        tensorkeg.dumps(nested(2001), limits=limits)
    with raises("limit", "max_depth of 256"):
        tensorkeg.dumps(nested(257))
