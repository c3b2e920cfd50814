"""From a checkpoint to a model that serves, beside the scripts that teams write for it.

Each timing is one call in a new process that has imported its libraries. Contestants take turns, and the
figures are medians. tensorkeg checks what it reads and syncs what it writes. Its peers do neither.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import safetensors.torch
import torch

import tensorkeg

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
import servers

RANKS = 4
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Makes ready in the new process, and returns the call to time.
Contestant = Callable[[], Callable[[], Any]]


def run_once(contestant: Contestant, before: Callable[[], object]) -> tuple[float, int]:
    call = contestant()
    before()
    held, start = common.memory("VmRSS"), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    del result
    return seconds, common.memory() - held


def race(title: str, runs: int, before: Callable[[], object], contestants: dict[str, Contestant]) -> None:
    """The last contestant is the peer."""
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in contestants}
    for _ in range(runs):
        for name, contestant in contestants.items():
            results[name].append(common.in_new_process(run_once, contestant, before))
    medians = {name: list(map(statistics.median, zip(*all, strict=True))) for name, all in results.items()}
    print(f"\n{title:<52}{'s':>8}{'x':>8}{'MiB':>8}")
    for name, (seconds, memory) in medians.items():
        ratio = list(medians.values())[-1][0] / seconds
        print(f"  {name:<50}{seconds:8.3f}{ratio:8.2f}{memory / 2**20:8.0f}", flush=True)


def calling(*call: Any, **options: Any) -> Contestant:
    return partial(partial, *call, **options)


def save_rank(rank: int, folder: Path, layers: int) -> None:
    """Layers of 128 MiB, as FSDP cuts them. They share their values, so that any size fits in memory."""
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}.ranks", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    shapes = {
        "qkv": (6144, 2048),
        "out": (2048, 2048),
        "up": (4096, 2048),
        "down": (2048, 4096),
        "norm": (2048,),
    }
    layer = {
        name: DTensor.from_local(torch.randn(rows // RANKS, *rest) / 50, mesh, [Shard(0)])
        for name, (rows, *rest) in shapes.items()
    }
    model = {f"layers.{i}.{name}.weight": weight for i in range(layers) for name, weight in layer.items()}
    moments = {
        name: {"step": torch.tensor(9e3), "exp_avg": one, "exp_avg_sq": one} for name, one in model.items()
    }
    groups = [{"lr": 1e-4, "betas": (0.9, 0.95), "params": list(model)}]
    dcp.save({"model": model, "optimizer": {"state": moments, "param_groups": groups}}, checkpoint_id=folder)
    dist.destroy_process_group()


def export_ours(folder: Path) -> None:
    source = tensorkeg.open(folder / "step", select="model.*", rename={"model.": ""}, dtype="bf16")
    tensorkeg.save(source, folder / "out", format="safetensors", max_shard_size="500MB")


def export_stock(folder: Path) -> Callable[[], None]:
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    def export() -> None:
        dcp_to_torch_save(folder / "step", folder / "out" / "all.pt")
        model = torch.load(folder / "out" / "all.pt", mmap=True)["model"]
        cast = {name: tensor.bfloat16() for name, tensor in model.items()}
        safetensors.torch.save_file(cast, folder / "stock.safetensors")

    return export


def clear_export(folder: Path, cache: Callable[[Path], None]) -> None:
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    os.sync()
    cache(folder / "step")


def race_export(folder: Path, arguments: argparse.Namespace) -> None:
    layers = round(arguments.gib * 8 / 3)
    torch.multiprocessing.spawn(save_rank, (folder / "step", layers), RANKS)
    contestants = {"tensorkeg": calling(export_ours, folder)}
    fits = arguments.gib <= 8
    if fits:
        contestants["dcp_to_torch_save, load, cast, save_file"] = partial(export_stock, folder)
    for word, cache in [("cold", common.evict), ("warm", common.warm)][: 1 + fits]:
        title = f"A DCP folder of {layers * 3 / 8:.1f} GiB to bf16 shards, {word}"
        race(title, arguments.runs, partial(clear_export, folder, cache), contestants)
    if fits:
        export_ours(folder)
        found = tensorkeg.load(folder / "out", framework="torch")
        expected = safetensors.torch.load_file(folder / "stock.safetensors")
        assert found.keys() == expected.keys()
        assert all(torch.equal(found[name], tensor) for name, tensor in expected.items())


def cast_stock(path: Path) -> object:
    return {name: tensor.to(torch.bfloat16) for name, tensor in safetensors.torch.load_file(path).items()}


def race_cast(folder: Path, arguments: argparse.Namespace) -> None:
    from huggingface_hub import hf_hub_download

    stock = Path(shutil.copy(hf_hub_download("openai-community/gpt2", "model.safetensors"), folder))
    tensorkeg.save(tensorkeg.open(stock), folder / "model.keg")
    common.evict(folder)
    load = partial(calling, tensorkeg.load, dtype="bf16", framework="torch")
    contestants = {
        "tensorkeg .keg": load(folder / "model.keg"),
        "tensorkeg, the stock file": load(stock),
        "safetensors and .to()": calling(cast_stock, stock),
    }
    race("GPT-2's f32 as bf16, warm", arguments.runs, partial(common.warm, folder), contestants)


def dequantise_stock(path: Path) -> Callable[[], object]:
    import gguf

    return lambda: [gguf.dequantize(one.data, one.tensor_type) for one in gguf.GGUFReader(path).tensors]


def race_blocks(folder: Path, arguments: argparse.Namespace) -> None:
    import gguf

    for kind in (gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q8_0):
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        writer = gguf.GGUFWriter(path := folder / f"{kind.name}.gguf", "llama")
        for i in range(16):
            blocks = np.random.default_rng(i).integers(0, 256, (4096 * 2048 // elements, size), "u1")
            blocks[:, 1:4:2] &= 0x1F  # small, finite scales
            writer.add_tensor(f"blk.{i}.weight", blocks.reshape(4096, -1), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        contestants = {
            "tensorkeg": calling(tensorkeg.load, path, dtype="f32"),
            "gguf": partial(dequantise_stock, path),
        }
        race(
            f"134 million {kind.name} values as f32, warm",
            arguments.runs,
            partial(common.warm, path),
            contestants,
        )


def first_logits(place: str, is_ours: bool, download_to: Path | None = None) -> Callable[[], object]:
    import boto3
    import transformers

    transformers.logging.disable_progress_bar()
    # Both import the model's code first.
    stock, ours = transformers.AutoModelForCausalLM.from_pretrained, tensorkeg.hf.from_pretrained
    assert transformers.LlamaForCausalLM

    def call() -> object:
        if download_to:
            client = boto3.client("s3")
            keys = [one["Key"] for one in client.list_objects_v2(Bucket="bench", Prefix=place)["Contents"]]
            with ThreadPoolExecutor() as pool:
                list(
                    pool.map(
                        lambda key: client.download_file("bench", key, download_to / Path(key).name), keys
                    )
                )
        model = (ours if is_ours else stock)(download_to or place)
        with torch.no_grad():
            return model(torch.tensor([[504, 2365, 6354, 16438]])).logits

    return call


def race_pretrained(folder: Path, arguments: argparse.Namespace) -> None:
    import boto3
    from huggingface_hub import hf_hub_download
    from storage import LINKS, link_to

    (model := folder / "model").mkdir()
    (copy := folder / "copy").mkdir()
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        shutil.copy(hf_hub_download(MODEL, name), model)
    tensorkeg.save(tensorkeg.open(model), folder / "small", max_shard_size="5GB", compression="auto")
    assert torch.equal(first_logits(str(folder / "small"), True)(), first_logits(str(model), False)())
    contestants = {
        "tensorkeg": partial(first_logits, str(model), True),
        "tensorkeg, compressed": partial(first_logits, str(folder / "small"), True),
        "stock": partial(first_logits, str(model), False),
    }
    race("SmolLM2 to its first logits, cold", arguments.runs, partial(common.evict, folder), contestants)

    servers.keep_aws_on_loopback()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as data, servers.minio(Path(data)) as minio:
        client = boto3.client("s3", endpoint_url=minio)
        client.create_bucket(Bucket="bench")
        for file in (*model.iterdir(), *(folder / "small").iterdir()):
            client.upload_file(file, "bench", f"{file.parent.name}/{file.name}")
        contestants = {
            "tensorkeg, compressed": partial(first_logits, "s3://bench/small", True),
            "boto3, then stock": partial(first_logits, "model/", False, copy),
        }
        for link in ("direct", "far"):
            with link_to(minio, LINKS[link]) as os.environ["AWS_ENDPOINT_URL"]:
                race(f"The same from MinIO, {link}", arguments.runs, os.sync, contestants)


def main() -> None:
    parts = {"export": race_export, "cast": race_cast, "blocks": race_blocks, "pretrained": race_pretrained}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--gib", type=float, default=4, help="of the DCP folder. Above 8 the peer is left out"
    )
    parser.add_argument("--folder", type=Path, default=common.BUILD, help="on the disk to measure")
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            parts[part](Path(folder), arguments)


if __name__ == "__main__":
    main()
