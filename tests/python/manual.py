"""The code samples of the manual, and what its Python ones take as given."""

import copy
import queue
import re
from types import SimpleNamespace

import torch
from conftest import ROOT

import tensorkeg


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def fences(page):
    """The language and text of every fenced block, however it is indented or marked."""
    pattern = r"^[ \t>]*(`{3,}|~{3,}) *([^\n]*)\n(.*?)^[ \t>]*\1"
    found = re.findall(pattern, (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for _, language, text in found]


def pages():
    return [str(path.relative_to(ROOT)) for path in sorted((ROOT / "docs").rglob("*.md"))]


def pages_with(language):
    return [page for page in pages() if samples(page, language)]


def given():
    """The names that the samples use. Their files go into the current folder."""
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(512, 64)})
    model.forward = model["embed"].forward
    steps = [copy.deepcopy(dict(model.state_dict())) for _ in range(3)]
    for number, step in enumerate(steps):
        step["embed.weight"][0] = number
    tensorkeg.save(steps[0], "step1.keg")
    tensorkeg.save(steps[2], "step3.keg")
    wire = queue.SimpleQueue()
    return {
        "tensorkeg": tensorkeg,
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters()),
        "state": steps[1],
        "weights": steps[1],
        "grads": steps[1],
        "live": steps[0],
        "step2": steps[1],
        "step3": steps[2],
        "names": ["a", "b"],
        "scores": [0.5, 0.25],
        "batch": torch.arange(3),
        "compute": lambda name: torch.ones(3),
        "train_on": lambda: None,
        "socket": SimpleNamespace(send_multipart=wire.put, recv_multipart=wire.get),
    }
