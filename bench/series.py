"""A training run's checkpoints: GPT-2 with AdamW, on a disk and in MinIO on loopback.

Each row is a new process, which saves its state six times, and lets each save end before the next. "Blocked"
is the call itself: the first, and the median of the last four. "Done" is that median until the save has
ended. Each library has its defaults, so tensorkeg and DCP sync to the disk, and torch.save does not.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tensorkeg

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
import servers

MODEL = "openai-community/gpt2"
# It starts the save of a step, and returns what waits for that.
Saver = Callable[[int], Callable[[], object] | None]


def gpt2(lora: bool = False) -> tuple[Any, Any]:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    if lora:
        import peft

        model = peft.get_peft_model(
            model, peft.LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True)
        )
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4)
    train(model, optimizer)
    return model, optimizer


def train(model: Any, optimizer: Any) -> None:
    tokens = torch.randint(50257, (1, 16))
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def state_of(model: Any, optimizer: Any) -> dict[str, Any]:
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def tensors_of(model: Any, optimizer: Any) -> list[torch.Tensor]:
    return [
        *(p.data for p in model.parameters()),
        *(t for one in optimizer.state.values() for t in one.values()),
    ]


def one_copy(folder: str, model: Any, optimizer: Any) -> Saver:
    tensors = tensors_of(model, optimizer)
    copies = [torch.empty_like(tensor) for tensor in tensors]

    def save(step: int) -> None:
        for copy, tensor in zip(copies, tensors, strict=True):
            copy.copy_(tensor)

    return save


def series(folder: str, model: Any, optimizer: Any, **options: Any) -> Saver:
    run = tensorkeg.Checkpoints(folder, keep_last=1, **options)
    return lambda step: run.save(step, state_of(model, optimizer)) or run.wait


def torch_save(folder: str, model: Any, optimizer: Any) -> Saver:
    import fsspec

    def save(step: int) -> None:
        with fsspec.open(f"{folder}/{step % 2}.pt", "wb") as file:
            torch.save(state_of(model, optimizer), file if "://" in folder else file.name)

    return save


def dcp_async(folder: str, model: Any, optimizer: Any) -> Saver:
    import torch.distributed.checkpoint as dcp

    return lambda step: dcp.async_save(state_of(model, optimizer), checkpoint_id=f"{folder}/{step}").result


def orbax(folder: str, model: Any, optimizer: Any) -> Saver:
    import orbax.checkpoint as ocp

    state = {str(i): tensor.numpy() for i, tensor in enumerate(tensors_of(model, optimizer))}
    manager = ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(max_to_keep=1))
    return lambda step: manager.save(step, args=ocp.args.StandardSave(state)) and manager.wait_until_finished


def trainer(folder: str, model: Any, optimizer: Any, ours: bool) -> Saver:
    import transformers

    import tensorkeg.hf

    args = transformers.TrainingArguments(
        tempfile.mkdtemp() if "://" in folder else folder, save_total_limit=1, use_cpu=True
    )
    schedule = torch.optim.lr_scheduler.ConstantLR(optimizer)
    kind = (
        partial(tensorkeg.hf.Trainer, checkpoint_options={"folder": folder}) if ours else transformers.Trainer
    )
    made = kind(model, args, optimizers=(optimizer, schedule))

    def save(step: int) -> Callable[[], object] | None:
        made.state.global_step = step
        made._save_checkpoint(model, None)
        return made.checkpoints.wait if ours else None

    return save


def with_lightning(folder: str, model: Any, optimizer: Any, ours: bool) -> Saver:
    import lightning

    import tensorkeg.lightning

    module = lightning.LightningModule()
    module.model = model
    plugin = tensorkeg.lightning.CheckpointIO() if ours else None
    made = lightning.Trainer(plugins=plugin, accelerator="cpu", logger=False, enable_checkpointing=False)
    made.strategy.connect(module)
    made.strategy.optimizers = [optimizer]
    return lambda step: made.save_checkpoint(f"{folder}/{step % 2}.ckpt") or (plugin and plugin.wait)


ROWS: dict[str, tuple[Callable[[str, Any, Any], Saver], bool]] = {
    # With whether it can save to MinIO.
    "One copy, by torch": (one_copy, False),
    "Checkpoints": (series, True),
    "Checkpoints, full_every=10": (partial(series, full_every=10), True),
    "torch.save": (torch_save, True),
    "DCP async_save": (dcp_async, True),
    "Orbax": (orbax, False),
    "Trainer, tensorkeg.hf": (partial(trainer, ours=True), True),
    "Trainer, stock": (partial(trainer, ours=False), False),
    "Lightning, tensorkeg": (partial(with_lightning, ours=True), True),
    "Lightning, stock": (partial(with_lightning, ours=False), True),
}


def time_row(name: str, folder: str) -> str:
    warnings.simplefilter("ignore")
    model, optimizer = gpt2()
    save, blocked, done = ROWS[name][0](folder, model, optimizer), [], []
    for step in range(1, 7):
        train(model, optimizer)
        start = time.perf_counter()
        wait = save(step)
        blocked.append(time.perf_counter() - start)
        if wait:
            wait()
        done.append(time.perf_counter() - start)
    return f"{blocked[0]:.2f} | {statistics.median(blocked[2:]):.3f} | {statistics.median(done[2:]):.1f}"


def lora_bytes(folder: str) -> str:
    model, optimizer = gpt2(lora=True)
    stock = 0
    with tensorkeg.Checkpoints(f"{folder}/run", full_every=10) as run:
        for step in range(10):
            train(model, optimizer)
            run.save(step, state := state_of(model, optimizer))
            torch.save(state, f"{folder}/step.pt")
            stock += os.path.getsize(f"{folder}/step.pt")
    ours = sum(file.stat().st_size for file in Path(folder, "run").rglob("*") if file.is_file())
    return f"10 steps of LoRA, saved whole: {ours / 1e6:.0f} MB, {ours / stock:.3f} of torch.save's"


def latest_of_many(folder: str, count: int) -> str:
    with tensorkeg.Checkpoints(folder, durable=False) as run:
        for step in range(count):
            run.save(step, step)
    start = time.perf_counter()
    assert tensorkeg.Checkpoints(folder).latest() == count - 1
    return f"{(time.perf_counter() - start) * 1000:.0f} ms"


def apart(*call: Any) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(*call).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", default="build", help="on the disk to measure")
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    args = parser.parse_args()
    servers.keep_aws_on_loopback()
    with (
        tempfile.TemporaryDirectory(dir=args.folder) as scratch,
        servers.minio(Path(scratch).resolve()) as endpoint,
    ):
        import s3fs

        os.environ["AWS_ENDPOINT_URL"] = endpoint
        (bucket := s3fs.S3FileSystem(use_listings_cache=False)).mkdir("bench")
        disk = Path(scratch, "disk").resolve()
        print("| Seconds | Disk: first | Blocked | Done | MinIO: first | Blocked | Done |\n|" + " --- |" * 7)
        for name, (_, reaches_minio) in ROWS.items():
            if args.only not in name:
                continue
            disk.mkdir()
            cells = [apart(time_row, name, str(disk)), " | | "]
            shutil.rmtree(disk)
            if reaches_minio:
                cells[1] = apart(time_row, name, "s3://bench/run")
                bucket.rm("bench/run", recursive=True)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if args.only in "LoRA":
            disk.mkdir()
            print("\n" + apart(lora_bytes, str(disk)), flush=True)
        if args.only in "latest":
            times = [latest_of_many(folder, 10_000) for folder in (f"{scratch}/many", "s3://bench/many")]
            print(f"latest() among 10,000 steps: {times[0]} on the disk, {times[1]} in MinIO")


if __name__ == "__main__":
    main()
