"""One trainer and two servers that follow its bf16 weights, one of which holds half of each matrix.

    python examples/weight_sync.py run        # or s3://bucket/run

Each prints a digest of its weights at each step. Kill any of them and start it again with --role.
"""

import argparse
import hashlib
import subprocess
import sys
import time

import ml_dtypes
import numpy as np

import tensorkeg

Weights = dict[str, np.ndarray]
SHAPES = {"up": (256, 1024), "down": (1024, 256), "bias": (256,)}
# As in tensor parallelism: one matrix is cut by columns, and the next by rows.
HALVES = {"up": np.s_[:, :512], "down": np.s_[:512]}


def half_of(weights: Weights) -> Weights:
    return {name: array[HALVES.get(name, ...)].copy() for name, array in weights.items()}


def digest(weights: Weights) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in weights.values())).hexdigest()[:12]


def train(folder: str, steps: int) -> None:
    random = np.random.default_rng(0)
    master = {name: random.normal(0, 0.02, shape).astype("f4") for name, shape in SHAPES.items()}
    with tensorkeg.Checkpoints(folder, keep_last=2, full_every=20, deltas="overwrite") as run:
        done, _ = run.resume(into={"master": master})
        for step in range((done or 0) + 1, steps + 1):
            random = np.random.default_rng(step)
            for array in master.values():
                array += random.normal(0, 1e-6, array.shape).astype("f4")
            policy = {name: array.astype(ml_dtypes.bfloat16) for name, array in master.items()}
            print("trainer step", step, digest(policy), digest(half_of(policy)), flush=True)
            run.save(step, {"policy": policy, "master": master})
            time.sleep(0.05)


def serve(folder: str, steps: int, role: str) -> None:
    weights = {name: np.zeros(shape, ml_dtypes.bfloat16) for name, shape in SHAPES.items()}
    weights = half_of(weights) if role == "half" else weights
    follower = tensorkeg.Follower(folder, weights, branch="policy", slices=HALVES if role == "half" else None)
    while follower.step != steps:
        # A real server prepares on another thread, and pauses only to commit.
        if follower.prepare(timeout=30) is not None:
            follower.commit()
            print(role, "step", follower.step, digest(weights), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", help="a folder or a URL")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--role", choices=["trainer", "whole", "half"], help="by default, all three")
    args = parser.parse_args()
    if args.role == "trainer":
        train(args.run, args.steps)
    elif args.role:
        serve(args.run, args.steps, args.role)
    else:
        processes = [
            subprocess.Popen([sys.executable, *sys.argv, "--role", role])
            for role in ("trainer", "whole", "half")
        ]
        sys.exit(max(process.wait() != 0 for process in processes))


if __name__ == "__main__":
    main()
