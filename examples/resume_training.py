"""Trains a small model, with a checkpoint every ten steps.

Kill it at any moment and run it again: it ends with the same bits as a run that was never stopped.

    python examples/resume_training.py run        # or s3://bucket/run
    keg ls run
"""

import argparse
import random
from typing import Any

import numpy as np
import torch

import tensorkeg


class Generators:
    """Python picks the batch sizes, NumPy the data and torch the dropout, so all three matter."""

    def __init__(self) -> None:
        random.seed(0)
        torch.manual_seed(0)
        self.data = np.random.default_rng(0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": self.data.bit_generator.state,
            "torch": torch.get_rng_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        self.data.bit_generator.state = state["numpy"]
        torch.set_rng_state(state["torch"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", help="a folder or a URL")
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()

    torch.set_num_threads(1)
    generators = Generators()
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 256),
        torch.nn.BatchNorm1d(256),
        torch.nn.GELU(),
        torch.nn.Dropout(0.1),
        torch.nn.Linear(256, 1),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "random": generators}

    with tensorkeg.Checkpoints(args.run, keep_last=3, keep_best=1, best_by="loss", full_every=5) as run:
        done, _ = run.resume(into=state)
        if done is not None:
            print(f"resuming after step {done}", flush=True)

        for step in range((done or 0) + 1, args.steps + 1):
            x = torch.from_numpy(generators.data.standard_normal((random.randint(512, 1024), 8), np.float32))
            loss = torch.nn.functional.mse_loss(model(x), x.sin().sum(1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            if step % 10 == 0 or step == args.steps:
                run.save(step, state, metrics={"loss": loss})
                print(f"step {step}: loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
