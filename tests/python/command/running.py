"""Running the command, and files to run it on."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD

KEG = BUILD / "keg"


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


def check_stats(got, array):
    with np.errstate(invalid="ignore"):
        numbers = np.abs(array.astype(complex)) if array.dtype.kind == "c" else array.astype(np.float64)
    finite = numbers[np.isfinite(numbers)]
    assert (got["nan"], got["inf"]) == (np.isnan(numbers).sum(), np.isinf(numbers).sum())
    assert (got["min"], got["max"]) == pytest.approx((finite.min(), finite.max()), rel=1e-15, abs=0)
    assert got["mean"] == pytest.approx(finite.mean(), abs=1e-12 * np.abs(finite).max())
    assert got["std"] == pytest.approx(finite.std(), rel=1e-9)
    assert got["histogram"] == np.histogram(finite, 16)[0].tolist()
