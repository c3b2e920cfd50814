import numpy as np
import pytest

import tensorkeg


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def state():
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)
    tree = {
        "model": {"embed": weight, "head": weight, "ids": np.arange(5)},
        "step": 1200,
        "betas": (0.9, 0.999),
    }
    tensorkeg.save(tree, "run.keg", metadata={"author": "Ada"})
    return tree
