"""Adds what only torch and NumPy write to the corpus in the folder given: old formats and rarer objects."""

import argparse
import collections
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch


def add(target, name, data):
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"seed-{name}").write_bytes(data)


def written(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def torch_save(file, obj, **options):
    torch.save(obj, file, **options)


grid = torch.arange(12.0).reshape(3, 4)
cycle = {"shared": [[1, 2]] * 2}
cycle["self"] = cycle
arrays = [
    np.arange(6, dtype=">i2").reshape(2, 3).T,
    np.zeros(2, np.dtype([("a", "u1"), ("b", [("c", "<f4", (2,))]), ("d", "M8[2s]")], align=True)),
    np.array(["a", "bc"]),
    np.array([None, {"a": 1}]),
]
objects = [
    [grid, grid.T[1:], grid[0].expand(2, 4)],
    [
        torch.ones(2, dtype=torch.complex64).conj(),
        torch.ones(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    ],
    [grid.to_sparse(), torch.quantize_per_tensor(grid, 0.1, 0, torch.qint8)],
    torch.nn.Linear(2, 2),
    [grid.shape, grid.dtype, grid.device, argparse.Namespace(a=1), cycle, 1 << 70, 1j, b"\xff", bytearray(2)],
    [{1}, frozenset({2}), collections.deque([3], 4), collections.Counter("a"), collections.defaultdict(list)],
    [*arrays, np.float32(1), np.zeros((2, 3, 2), "u1").transpose(1, 0, 2)],
]

for i, obj in enumerate(objects):
    add("torch", f"legacy-{i}", written(torch_save, obj, _use_new_zipfile_serialization=False))
    for protocol in (2, 5):
        with zipfile.ZipFile(io.BytesIO(written(torch_save, obj, pickle_protocol=protocol))) as file:
            add("pickle", f"{i}-{protocol}", file.read("archive/data.pkl"))
for i, array in enumerate(arrays):
    add("npy", f"numpy-{i}", written(np.save, array))
for save in (np.savez, np.savez_compressed):
    add("npz", save.__name__, written(save, *arrays))
