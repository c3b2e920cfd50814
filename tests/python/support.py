"""Helpers that several test files share."""

import argparse
import collections
import contextlib
import struct
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tensorkeg


def assert_same(found, expected, where="root"):
    """The same types, order and bits throughout."""
    assert type(found) is type(expected), where
    torch = sys.modules.get("torch")
    if isinstance(expected, (np.ndarray, np.generic)):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
        assert found.tobytes() == expected.tobytes(), where
    elif torch and isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), where
        assert found.requires_grad == expected.requires_grad, where
        assert torch_bytes(found) == torch_bytes(expected), where
    elif isinstance(expected, dict):
        assert_same(list(found), list(expected), f"{where} keys")
        for key, one, other in zip(expected, found.values(), expected.values(), strict=True):
            assert_same(one, other, f"{where}[{key!r}]")
        assert getattr(found, "__dict__", None) == getattr(expected, "__dict__", None), where
        assert getattr(found, "default_factory", None) == getattr(expected, "default_factory", None), where
    elif isinstance(expected, (list, tuple, collections.deque)):
        assert len(found) == len(expected), where
        assert getattr(found, "maxlen", None) == getattr(expected, "maxlen", None), where
        for i, (one, other) in enumerate(zip(found, expected, strict=True)):
            assert_same(one, other, f"{where}[{i}]")
    elif isinstance(expected, argparse.Namespace):
        assert_same(vars(found), vars(expected), where)
    elif isinstance(expected, tensorkeg.Record):
        assert_same(
            (found.type, found.value, found.extra), (expected.type, expected.value, expected.extra), where
        )
    elif isinstance(expected, float):
        assert struct.pack("d", found) == struct.pack("d", expected), where
    else:
        assert found == expected, where


def torch_bytes(tensor):
    import torch

    dense = tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    return dense.reshape(-1).view(torch.uint8).numpy().tobytes()


def round_trip(obj, **options):
    return tensorkeg.loads(tensorkeg.dumps(obj), **options)


def noise(count, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(count).astype(dtype)


@contextlib.contextmanager
def raises(code, *fragments):
    """Expects a tensorkeg.Error with this code, whose message holds each fragment."""
    with pytest.raises(tensorkeg.Error) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    for fragment in fragments:
        assert str(fragment) in str(caught.value)


def flip_bit_in(path, array):
    """Damages the place where the file holds the array's bytes."""
    data = bytearray(path.read_bytes())
    data[data.index(array.tobytes()) + array.nbytes // 2] ^= 1
    path.write_bytes(data)


def run_python(code, *arguments, status=0, **options):
    """Returns what code prints in a new interpreter, which has imported sys, numpy and tensorkeg."""
    source = "import sys, numpy as np, tensorkeg\n" + textwrap.dedent(code)
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stderr
    return done.stdout.strip()
