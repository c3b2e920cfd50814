"""The first load of a new process, and then load, drop, load again, with no memory prepared for either.

Files are in the page cache. Each timing of `again` includes dropping what was loaded. The peer is
safetensors, whose mapped tensors are cloned. Figures are medians over new processes, which take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch

import tensorkeg

KIB = 1 << 10
STATES = {
    "Mixed, 482 MiB": [4 * KIB] * 200 + [64 * KIB] * 200 + [1024 * KIB + 192] * 100 + [8196 * KIB + 64] * 46,
    "2,048 of 200 KiB": [200 * KIB] * 2048,
    "20,480 of 20 KiB": [20 * KIB] * 20480,
    "40 of 40 KiB": [40 * KIB] * 40,
}


def load(path: str) -> object:
    if path.endswith(".keg"):
        return tensorkeg.load(path)
    return {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}


def time_this_process(path: str) -> tuple[float, float]:
    cycles = []
    for _ in range(8):
        start = time.perf_counter()
        state = load(path)
        loaded = time.perf_counter()
        del state
        cycles.append((loaded - start, time.perf_counter() - start))
    return cycles[0][0], statistics.median(whole for _, whole in cycles[1:])


def time_new_process(path: Path, package: str | None) -> list[float]:
    path.read_bytes()
    environment = {**os.environ, "PYTHONPATH": package} if package else None
    return json.loads(subprocess.check_output([sys.executable, __file__, "--child", path], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--beside", metavar="FOLDER", help="also time the tensorkeg package in this folder")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(time_this_process(arguments.child)))
        return

    with tempfile.TemporaryDirectory(dir=Path(__file__).resolve().parents[1] / "build") as folder:
        ours, theirs = Path(folder, "state.keg"), Path(folder, "state.safetensors")
        rows = [("tensorkeg", ours, None), ("safetensors", theirs, None)]
        rows += [(arguments.beside, ours, arguments.beside)] if arguments.beside else []
        print(f"{'ms':20}{'':16}{'first':>10}{'again':>10}")
        for title, sizes in STATES.items():
            state = {
                f"t{i}": torch.full((size // 2,), i, dtype=torch.bfloat16) for i, size in enumerate(sizes)
            }
            tensorkeg.save(state, ours)
            safetensors.torch.save_file(state, theirs)
            os.sync()
            times: dict[str, list[list[float]]] = {name: [] for name, _, _ in rows}
            for run in range(arguments.runs):
                for name, path, package in rows[run % len(rows) :] + rows[: run % len(rows)]:
                    times[name].append(time_new_process(path, package))
            for name, runs in times.items():
                first, again = (1000 * statistics.median(column) for column in zip(*runs, strict=True))
                print(f"{title:20}{name:16}{first:10.2f}{again:10.2f}", flush=True)


if __name__ == "__main__":
    main()
