"""Deltas of real AdamW steps, and a server that follows them.

The model is DistilGPT2, fine-tuned on Python's manual in f32 and cast to bf16. The first run trains it for a
minute. Each time is of one thread unless it says otherwise, and the best of seven.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import safetensors.torch
import torch
import zstandard

import tensorkeg

State = dict[str, torch.Tensor]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tensorkeg", "steps")
# Each step's learning rate, by about how many per cent of the bf16 values it changes.
RATES = {"0.5": 1.1e-6, "1": 2.8e-6, "4": 1.5e-5, "25": 1.7e-4, "50": 6e-4}


def train() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokenizer: Any = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = " ".join(" ".join(topics.values()).split())[:40_000]
    batches = torch.tensor(tokenizer(text, verbose=False).input_ids[: 10 * 256]).view(10, 2, 128)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    for number, (batch, rate) in enumerate(zip(batches, [1e-5] * 5 + [*RATES.values()], strict=True)):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        if number >= 4:
            safetensors.torch.save_file(
                {name: p.detach() for name, p in model.named_parameters()}, CACHE / f"{number - 4}"
            )


def around(name: str, dtype: torch.dtype = torch.bfloat16) -> list[State]:
    """The weights before and after that step."""
    first = list(RATES).index(name)
    files = (safetensors.torch.load_file(CACHE / f"{number}") for number in (first, first + 1))
    return [{key: tensor.to(dtype, copy=True) for key, tensor in file.items()} for file in files]


def seconds(
    call: Callable[[], object], before: Callable[[], object] = lambda: None, rounds: int = 7
) -> float:
    times = []
    for _ in range(rounds):
        before()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def bits_of(state: State) -> list[np.ndarray]:
    return [
        tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int32).numpy().ravel()
        for tensor in state.values()
    ]


def copy(to: State, source: State) -> None:
    for one, other in zip(bits_of(to), bits_of(source), strict=True):
        np.copyto(one, other)


def baselines(old: State, new: State) -> dict[str, float]:
    zstd, sizes = zstandard.ZstdCompressor(level=1).compress, np.zeros(4)
    for before, after in zip(bits_of(old), bits_of(new), strict=True):
        places = np.flatnonzero(before != after)
        gaps = np.diff(places, prepend=0)
        gaps = gaps.astype(np.min_scalar_type(gaps.max(initial=0)))
        values = after[places]
        sizes += (
            values.nbytes,
            len(zstd((before ^ after).data)),
            4 * len(places) + values.nbytes,
            len(zstd(gaps.data)) + len(zstd(values.data)),
        )
    return dict(zip(["changed", "xor", "indices", "gaps"], sizes, strict=True))


def own_figures(name: str) -> dict[str, float]:
    """Of whichever release this process has imported."""
    old, new = around("4", torch.float32) if name == "f32" else around(name)
    delta, live = tensorkeg.dumps(new, base=old), {key: tensor.clone() for key, tensor in old.items()}
    make = seconds(partial(tensorkeg.dumps, new, base=old, threads=1))
    apply = seconds(
        lambda: tensorkeg.load_into(io.BytesIO(delta), live, base=live, threads=1), partial(copy, live, old)
    )
    assert all(map(torch.equal, live.values(), new.values()))
    return {"size": len(delta), "make": make, "apply": apply}


def bench_deltas(release: str | None) -> None:
    print(
        "| Changed | Size | Overwrite | XOR, zstd | int32, values | Gaps, zstd | Make, GB/s | Apply |", end=""
    )
    print(" Of the release's size | Its make | Its apply |" if release else "")
    for name in ("0.5", "4", "25", "50", "f32"):
        old, new = around("4", torch.float32) if name == "f32" else around(name)
        total, peers, ours = (
            sum(tensor.nbytes for tensor in new.values()),
            baselines(old, new),
            own_figures(name),
        )
        overwrite = len(tensorkeg.dumps(new, base=old, deltas="overwrite"))
        sizes = peers["changed"], ours["size"], overwrite, peers["xor"], peers["indices"], peers["gaps"]
        cells = [f"{100 * size / total:.2f} %" for size in sizes] + [
            f"{total / ours[work] / 1e9:.2f}" for work in ("make", "apply")
        ]
        if release:
            theirs = json.loads(
                subprocess.check_output(
                    [sys.executable, __file__, "--figures", name], env={**os.environ, "PYTHONPATH": release}
                )
            )
            cells += [
                f"{ours['size'] / theirs['size']:.2f}",
                *(f"{total / theirs[work] / 1e9:.2f}" for work in ("make", "apply")),
            ]
        print(f"| {'f32, ' if name == 'f32' else ''}{' | '.join(cells)} |", flush=True)


def bench_commit(folder: Path) -> None:
    old, new = around("1")
    live = {key: tensor.clone() for key, tensor in old.items()}
    print(f"\nOne memcpy of the model: {1000 * seconds(partial(copy, live, old)):.1f} ms")
    for threads in (1, None):
        with tensorkeg.Checkpoints(folder / f"run-{threads}", full_every=100) as run:
            follower = tensorkeg.Follower(folder / f"run-{threads}", live, threads=threads)

            def prepare(run: Any = run, follower: Any = follower) -> None:
                step = (run.latest() or 0) + 1
                run.save(step, new if step % 2 else old)
                follower.prepare(timeout=60)

            prepare()
            follower.commit()
            print(
                f"commit(), 1 % changed, threads={threads}: {1000 * seconds(follower.commit, prepare):.1f} ms"
            )


def bench_link(folder: Path) -> None:
    import storage

    old, new = around("4")
    live = {key: tensor.clone() for key, tensor in old.items()}
    storage.servers.keep_aws_on_loopback()
    with storage.servers.minio(folder) as endpoint:
        import boto3
        from boto3.s3.transfer import TransferConfig

        boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="bench")
        for delay in (0, 0.03):
            storage.DELAY, storage.EACH_CONNECTION = delay, 100e6
            with storage.link_to(endpoint, 100e6) as link:
                os.environ["AWS_ENDPOINT_URL"] = link
                client, many = boto3.client("s3"), TransferConfig(max_concurrency=16)

                def whole(client: Any = client, many: Any = many) -> None:
                    client.upload_fileobj(
                        io.BytesIO(safetensors.torch.save(new)), "bench", "whole", Config=many
                    )
                    client.download_fileobj("bench", "whole", back := io.BytesIO(), Config=many)
                    copy(live, {**live, **safetensors.torch.load(back.getvalue())})

                with tensorkeg.Checkpoints(
                    url := f"s3://bench/run-{delay}", keep_last=2, full_every=100
                ) as run:
                    follower = tensorkeg.Follower(url, live)

                    def sync(run: Any = run, follower: Any = follower) -> None:
                        run.save(step := (follower.step or 0) + 1, new if step % 2 else old)
                        follower.prepare(timeout=60)
                        follower.commit()

                    sync()
                    ours = seconds(sync, run.wait)
                theirs = seconds(whole, rounds=3)
                print(
                    f"From save to commit, 4 % changed, all threads, {delay} s a request: ",
                    end="",
                )
                print(f"{ours:.3f} s, and {theirs:.2f} s for a whole safetensors file")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--release", help="the folder of another release's Python package, to compare with")
    parser.add_argument("--only", choices=["deltas", "commit", "link"])
    parser.add_argument("--figures", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not (CACHE / f"{len(RATES)}").exists():
        train()
    if args.figures:
        print(json.dumps(own_figures(args.figures)))
        return
    with tempfile.TemporaryDirectory(dir="build") as scratch:
        folder = Path(scratch).resolve()
        parts = {
            "deltas": partial(bench_deltas, args.release),
            "commit": partial(bench_commit, folder),
            "link": partial(bench_link, folder),
        }
        for name in [args.only] if args.only else parts:
            parts[name]()


if __name__ == "__main__":
    main()
