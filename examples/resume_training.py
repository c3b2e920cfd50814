"""Trains a small model, with a checkpoint every ten steps.

Kill it at any moment and run it again: it ends with the same bits as a run that was never stopped.

    python examples/resume_training.py run.keg
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch

import tensorkeg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()

    # Python picks the batch sizes, NumPy the data and torch the dropout, so all three generators matter.
    random.seed(0)
    data = np.random.default_rng(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    model = torch.nn.Sequential(
        torch.nn.Linear(8, 256),
        torch.nn.BatchNorm1d(256),
        torch.nn.GELU(),
        torch.nn.Dropout(0.1),
        torch.nn.Linear(256, 1),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    done = 0

    if args.checkpoint.exists():
        state = tensorkeg.load(args.checkpoint)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        scheduler.load_state_dict(state["scheduler"])
        random.setstate(state["random"]["python"])
        data.bit_generator.state = state["random"]["numpy"]
        torch.set_rng_state(state["random"]["torch"])
        done = state["step"]
        print(f"resuming after step {done}", flush=True)

    saving = None
    for step in range(done + 1, args.steps + 1):
        x = torch.from_numpy(data.standard_normal((random.randint(512, 1024), 8), np.float32))
        loss = torch.nn.functional.mse_loss(model(x), x.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()

        if step % 10 == 0 or step == args.steps:
            state = {
                "step": step,
                "model": model.state_dict(),
                "optimizer": optimizer.state_dict(),
                "scheduler": scheduler.state_dict(),
                "random": {
                    "python": random.getstate(),
                    "numpy": data.bit_generator.state,
                    "torch": torch.get_rng_state(),
                },
            }
            if saving:
                saving.result()  # Raises if the previous save failed.
            saving = tensorkeg.save_async(state, args.checkpoint)
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    if saving:
        saving.result()


if __name__ == "__main__":
    main()
