"""Compression of real weights and Adam state, beside ZipNN, Blosc2 and zstd.

Prints Markdown tables. The first run downloads five models (1.9 GB) and trains one for a minute.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any
from unittest import mock

import blosc2
import numpy as np
import safetensors.torch
import torch
import zstandard
from huggingface_hub import hf_hub_download
from matplotlib import rc_context
from matplotlib.figure import Figure

import tensorkeg

# ZipNN 0.5 decorates helpers of its lossy mode with a function that PyTorch has since removed.
with mock.patch("torch.jit.script", lambda function: function, create=True):
    import zipnn

MIB = 1 << 20
# Twice a large L3 cache, so that every codec works from memory.
SAMPLE_MIB = 64
TRAINED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tensorkeg" / "adam.safetensors"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sample(tensors: Iterable[torch.Tensor], mib: int = SAMPLE_MIB) -> torch.Tensor:
    """Evenly spaced pieces of 1 MiB, as one flat tensor, which is the peers' best case."""
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    pieces = flat.split(MIB // flat.element_size())[:-1]
    count = min(mib, len(pieces))
    return torch.cat([pieces[i * len(pieces) // count] for i in range(count)])


def weights(model: str) -> dict[str, torch.Tensor]:
    return safetensors.torch.load_file(hf_hub_download(model, "model.safetensors"))


def train() -> dict[str, torch.Tensor]:
    """Fine-tunes DistilGPT2 on Python's manual."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokenizer: Any = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = " ".join(" ".join(topics.values()).split())[:40_000]
    batches = torch.tensor(tokenizer(text, verbose=False).input_ids[: 10 * 256]).view(10, 2, 128)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(batch: torch.Tensor, rate: float) -> None:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()

    for batch in batches[:-1]:
        step(batch, 5e-5)
    step(batches[-1], 1e-5)
    return {
        k: sample((s[k] for s in optimizer.state.values()), 2 * SAMPLE_MIB) for k in ("exp_avg", "exp_avg_sq")
    }


def trained() -> dict[str, torch.Tensor]:
    if not TRAINED.exists():
        TRAINED.parent.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(train(), TRAINED)
    return safetensors.torch.load_file(TRAINED)


def inputs() -> Iterator[tuple[str, torch.Tensor]]:
    yield "SmolLM2 bf16", sample(weights(SMOLLM).values())
    models = {
        "GPT-2": "openai-community/gpt2",
        "BERT": "google-bert/bert-base-uncased",
        "T5": "google-t5/t5-small",
    }
    for name, model in models.items():
        tensors = weights(model).values()
        yield f"{name} f32", sample(tensors)
        yield f"{name} cast to bf16", sample(tensor.bfloat16() for tensor in tensors)
    yield "Adam first moment f32", sample([trained()["exp_avg"]])
    yield "Adam second moment f32", sample([trained()["exp_avg_sq"]])


def as_bytes(data: Any) -> np.ndarray:
    return data.view(torch.uint8).numpy() if torch.is_tensor(data) else np.frombuffer(data, np.uint8)


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


Codec = tuple[Callable[[torch.Tensor], Any], Callable[[Any], Any]]


def codecs(dtype: torch.dtype, threads: int) -> dict[str, Codec]:
    znn = zipnn.ZipNN(input_format="torch", threads=threads)
    zstd = zstandard.ZstdCompressor(level=1, threads=threads if threads > 1 else 0)

    def blosc(codec: blosc2.Codec, shuffle: blosc2.Filter) -> Codec:
        options = {"codec": codec, "clevel": 1, "filters": [shuffle], "typesize": dtype.itemsize}
        return (
            lambda data: blosc2.compress2(as_bytes(data), nthreads=threads, **options),
            partial(blosc2.decompress2, nthreads=threads),
        )

    return {
        "tensorkeg": (
            partial(tensorkeg.dumps, compression="auto", threads=threads),
            partial(tensorkeg.loads, threads=threads),
        ),
        "ZipNN": (znn.compress, znn.decompress),
        "Blosc2 zstd": blosc(blosc2.Codec.ZSTD, blosc2.Filter.SHUFFLE),
        "Blosc2 LZ4": blosc(blosc2.Codec.LZ4, blosc2.Filter.BITSHUFFLE),
        "zstd -1": (lambda data: zstd.compress(as_bytes(data)), zstandard.decompress),
    }


@dataclass
class Result:
    """The size in percent of the input, and speeds in GB of input a second."""

    size: float
    encode: float
    decode: float


def best_of(rounds: int, work: Callable[[Any], Any], argument: Callable[[], Any]) -> tuple[float, Any]:
    earlier = [timed(work, argument())[0] for _ in range(rounds - 1)]
    last, result = timed(work, argument())
    return min([*earlier, last]), result


def measure(codec: Codec, data: torch.Tensor, rounds: int) -> Result:
    encode, decode = codec
    # Each round gets a copy, since ZipNN reorders its input in place.
    encode_seconds, stored = best_of(rounds, encode, data.clone)
    decode_seconds, back = best_of(rounds, decode, lambda: stored)
    assert np.array_equal(as_bytes(back), as_bytes(data))
    gigabytes = data.nbytes / 1e9
    return Result(100 * len(stored) / data.nbytes, gigabytes / encode_seconds, gigabytes / decode_seconds)


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def draw(results: dict[str, dict[str, Result]], path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, speed in zip(panels, ("encode", "decode"), strict=True):
        for codec, marker in zip(next(iter(results.values())), "os^vD", strict=True):
            points = [row[codec] for row in results.values()]
            panel.scatter(
                [getattr(p, speed) for p in points], [p.size for p in points], 26, marker=marker, label=codec
            )
        panel.set(xlabel=f"{speed.capitalize()}, GB/s")
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="Size, % of the input", xlim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensorkeg"}):
        figure.savefig(path, metadata={"Date": None})


def bench_codecs(options: argparse.Namespace) -> None:
    results = {
        name: {
            codec_name: measure(codec, data, options.rounds)
            for codec_name, codec in codecs(data.dtype, options.threads).items()
        }
        for name, data in inputs()
    }
    rows = []
    for name, row in results.items():
        ours, theirs = row["tensorkeg"], row["ZipNN"]
        cells = [f"{r.size:.1f} %, {r.encode:.2f}, {r.decode:.2f}" for r in row.values()]
        rows.append(
            [name, *cells, f"{ours.encode / theirs.encode:.1f} x, {ours.decode / theirs.decode:.1f} x"]
        )
    header = ["Input", *next(iter(results.values())), "Against ZipNN"]
    print_table("Size, encode GB/s, decode GB/s, memory to new memory", header, rows)
    if options.chart:
        draw(results, options.chart)


def bench_files(options: argparse.Namespace) -> None:
    state = {name: tensor.clone() for name, tensor in weights(SMOLLM).items()}
    size = sum(tensor.nbytes for tensor in state.values())
    seconds: dict[str | None, list[tuple[float, float]]] = {None: [], "auto": []}
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder) / "weights.keg"
        for _ in range(3 * options.rounds):
            for compression, times in seconds.items():
                save, _ = timed(partial(tensorkeg.save, state, path, compression=compression))
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                times.append((save, timed(tensorkeg.load, path)[0]))
                path.unlink()
    rows = [
        [str(compression), *(f"{size / statistics.median(t) / 1e9:.2f}" for t in zip(*times, strict=True))]
        for compression, times in seconds.items()
    ]
    print_table("SmolLM2 bf16, all threads, median GB/s", ["compression", "Durable save", "Cold load"], rows)


def main() -> None:
    parts = {"codecs": bench_codecs, "files": bench_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    parser.add_argument("--threads", type=int, default=1, help="for the parts in memory")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path.cwd(), help="on the disk to measure")
    parser.add_argument("--chart", type=Path, help="draw size against speed in this SVG file")
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options)


if __name__ == "__main__":
    main()
