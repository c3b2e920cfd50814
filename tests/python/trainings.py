"""Real Lightning and Hugging Face trainings, each in a forked child that may be killed."""

import multiprocessing
import os
import random
import signal
import threading
import warnings

import lightning
import peft
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint

import tensorkeg.hf
import tensorkeg.lightning

STEPS = 24


def die_soon(step, fatal):
    """Anywhere in the next step or in the save that is under way."""
    if step == fatal:
        threading.Timer(random.Random(fatal).uniform(0, 0.02), os.kill, (os.getpid(), signal.SIGKILL)).start()


def in_child(work, *arguments, **options):
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments, kwargs=options)
    child.start()
    child.join(300)
    child.kill()
    return child.exitcode


def killed_and_resumed(work, *arguments, **options):
    for fatal in (2, 8, 12, 17):
        assert in_child(work, *arguments, fatal=fatal, **options) in (0, -signal.SIGKILL)
    assert in_child(work, *arguments, **options) == 0


class Regression(lightning.LightningModule):
    fatal = None

    def __init__(self, width=64, config=None):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(8, width), torch.nn.Dropout(0.1), torch.nn.Linear(width, 1)
        )

    def training_step(self, batch, index):
        die_soon(self.global_step, self.fatal)
        # Lightning does not save the generators.
        torch.manual_seed(self.global_step)
        loss = (self.net(x := torch.randn(32, 8)) - x.sin().sum(1, keepdim=True)).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=1e-2)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.9)]


def lightning_trainer(folder, plugin, **keeping):
    return lightning.Trainer(
        max_epochs=STEPS // 2,
        plugins=plugin,
        callbacks=ModelCheckpoint(folder, save_on_train_epoch_end=True, **keeping),
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def train_with_lightning(folder, ours, save_last, fatal=None):
    torch.manual_seed(0)
    model = Regression()
    model.fatal = fatal
    plugin = tensorkeg.lightning.CheckpointIO() if ours else None
    trainer = lightning_trainer(folder, plugin, save_last=save_last, enable_version_counter=False)
    with warnings.catch_warnings(action="ignore"):
        trainer.fit(model, [0, 1], ckpt_path="last")
    torch.save(model.state_dict(), folder / "final.pt")


class Dying(transformers.TrainerCallback):
    def __init__(self, fatal):
        self.fatal = fatal

    def on_step_end(self, args, state, control, **_):
        die_soon(state.global_step, self.fatal)


def hf_trainer(folder, kind, lora=False, fatal=None, arguments=(), **options):
    transformers.set_seed(0)
    config = transformers.GPT2Config(
        n_layer=1, n_embd=32, n_head=2, vocab_size=64, n_positions=16, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    if lora:
        adapter = peft.LoraConfig(
            target_modules=["c_attn"], fan_in_fan_out=True, lora_dropout=0.1, modules_to_save=["ln_f"]
        )
        model = peft.get_peft_model(model, adapter)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(64, (48, 16))]
    # It overfits, so the best step is not the last.
    chosen = {
        "max_steps": STEPS,
        "learning_rate": 0.02,
        "per_device_train_batch_size": 4,
        "save_steps": 4,
        "eval_strategy": "steps",
        "eval_steps": 4,
        "save_total_limit": 2,
        "load_best_model_at_end": True,
        "use_cpu": True,
        "report_to": "none",
        "disable_tqdm": True,
        "label_names": ["labels"],
        **dict(arguments),
    }
    args = transformers.TrainingArguments(str(folder), **chosen)
    return kind(
        model, args, train_dataset=rows[:40], eval_dataset=rows[40:], callbacks=[Dying(fatal)], **options
    )


def train_with_hf(folder, ours, lora, fatal=None, port=None, rank=0):
    if port:
        place = {
            "RANK": rank,
            "LOCAL_RANK": rank,
            "WORLD_SIZE": 2,
            "LOCAL_WORLD_SIZE": 2,
            "MASTER_PORT": port,
        }
        os.environ.update(
            {name: str(value) for name, value in place.items()},
            MASTER_ADDR="127.0.0.1",
            GLOO_SOCKET_IFNAME="lo",
        )
    options = {"checkpoint_options": {"full_every": 2}} if ours else {}
    trainer = hf_trainer(
        folder, tensorkeg.hf.Trainer if ours else transformers.Trainer, lora, fatal, **options
    )
    trainer.train(resume_from_checkpoint=ours)
    trainer.save_model(folder / "final")
    if rank == 0:
        trainer.state.save_to_json(folder / "state.json")
