"""The manual's Python, shell and byte samples run, and none in any language is left out.

test_install.py has the C++ ones.
"""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.distributed.checkpoint as dcp
from conftest import BUILD, ROOT
from manual import fences, given, pages, pages_with, samples
from reference import codecs
from support import assert_same, flip_bit_in, noise

import tensorkeg
from tensorkeg.dcp import StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

MESSAGES = "docs/messages.md"
# test_cuda.py runs the first on a GPU, and ranks.py the second on two ranks. The third has a test here,
# and the fourth in test_plugins.py.
NOT_ALONE = {"docs/gpu.md", "docs/distributed.md", MESSAGES, "docs/trainers.md"}
# These build and test the project, so CI, test_install.py and test_wheel.py are runs of them.
BUILDING = ("./dev ", "cmake ", "pip ", "build/", "cc ", "c++ ")


@pytest.fixture(scope="module")
def bucket_of_the_samples(boto):
    boto.create_bucket(Bucket="bucket")


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch, minio, bucket_of_the_samples):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(BUILD), prepend=os.pathsep)


def shell(script):
    return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, timeout=120)


def run_lines(page):
    commands = re.findall(r"^  (\w+) ", shell(f"'{ROOT}/dev' help").stdout, re.MULTILINE)
    for line in "".join(samples(page, "sh")).splitlines():
        if line.startswith("./dev "):
            assert line.split()[1] in commands, line
        if not line.startswith(BUILDING):
            done = shell(line)
            assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize("page", ["README.md", *pages()])
def test_no_sample_is_left_out(page):
    """Python, shell and C++ samples are found on any page. Any other needs a test that names its page."""
    tests = [path.read_text() for path in (ROOT / "tests").rglob("*.py") if path != Path(__file__)]
    found = fences(page)
    for language, text in found:
        if not language:
            is_code = re.search(r"^(keg|pip|cmake|cargo|\./dev|import|#include) ", text, re.MULTILINE)
            assert not is_code, f"this needs its language:\n{text}"
            continue
        assert text in samples(page, language), f"no test finds a fence that is written so:\n{text}"
        if language not in ("python", "sh", "cpp") or (
            language == "python" and page in NOT_ALONE - {MESSAGES}
        ):
            assert any(f'"{page}", "{language}"' in test for test in tests), f"no test runs:\n{text}"
    if page == "README.md":
        assert [len(samples(page, language)) for language in ("python", "cpp")] == [1, 1]


def test_the_readme_works_from_python_and_the_shell():
    exec(samples("README.md", "python")[0], {})
    run_lines("README.md")
    assert tensorkeg.load("small.keg")["step"] == 1200


@pytest.mark.parametrize("page", [page for page in pages_with("python") if page not in NOT_ALONE])
def test_the_python_samples_run_in_order(page):
    names = given()
    before = set(Path().iterdir())
    for sample in samples(page, "python"):
        exec(sample, names)
    assert set(Path().iterdir()) > before or "s3://" in samples(page, "python")[0]


def test_the_samples_of_messages_reach_each_other(tmp_path):
    names = given()
    address = f"unix:{tmp_path / 'socket'}"
    by_hand, server, client = (code.replace(":5000", address) for code in samples(MESSAGES, "python"))
    exec(by_hand, names)
    assert_same(names["state"]["grads"], names["grads"])
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(exec, server, dict(names))
        while not (tmp_path / "socket").exists() and not serving.done():
            time.sleep(0.01)
        exec(client, names)
        serving.result()
    assert torch.equal(names["reply"]["y"], names["model"](names["batch"]))


@pytest.mark.parametrize("page", pages_with("sh"))
def test_the_shell_samples_run_in_order(page):
    names = given()
    tensorkeg.save(names["step2"], "step2.keg")
    tensorkeg.save(names["step3"], "delta3.keg", base=names["step2"])
    for name in ("model.safetensors", "model.gguf", "checkpoint.pt", "graph.keg"):
        tensorkeg.save(names["state"], name)
    dcp.save({"model": names["state"], "step": 100}, storage_writer=StorageWriter("run/step-100"))
    with tensorkeg.Checkpoints("series", full_every=2) as run:
        for step in (100, 200):
            run.save(step, names["state"])
    run_lines(page)


def test_the_command_prints_what_its_page_shows():
    embed = np.arange(12, dtype="f4").reshape(3, 4)
    model = {"embed": embed, "head": embed, "ids": np.arange(5)}
    tensorkeg.save(
        {"model": model, "step": 1200, "betas": (0.9, 0.999)}, "run.keg", metadata={"run": "baseline"}
    )
    state = {"embed": np.arange(131072, dtype="f4") / 1024, "bias": noise(256)}
    for name in ("good.keg", "bad.keg"):
        tensorkeg.save(state, name)
    flip_bit_in(Path("bad.keg"), state["embed"])
    safetensors.numpy.save_file(state, "stock.safetensors")
    tensorkeg.save({**state, "step": 100}, "step100.keg")
    state["embed"][:2816] += 0.25
    tensorkeg.save({**state, "step": 200}, "step200.keg")

    shown = re.findall(
        r"^\$ (keg .*?)\n(.*?)^```", (ROOT / "docs/cli.md").read_text(), re.DOTALL | re.MULTILINE
    )
    assert len(shown) == 4
    assert [(command, shell(command).stdout) for command, _ in shown] == shown


def bytes_shown(page):
    """The blocks that give bytes in hexadecimal, each line with its meaning after two spaces or more."""
    line = re.compile(r"^(?:[0-9a-f]{2} ?)+(?= )", re.MULTILINE)
    blocks = [text for language, text in fences(page) if not language and line.match(text)]
    return [bytes.fromhex("".join(line.findall(text))) for text in blocks]


def test_the_formats_example_is_that_file():
    (shown,) = bytes_shown("docs/format.md")
    assert len(shown) == 104
    assert_same(tensorkeg.loads(shown, framework="numpy"), {"w": np.array([1, 2], "f4"), "step": 7})


def test_the_codecs_examples_are_those_values():
    def bf16(*values):
        return np.array(values, ml_dtypes.bfloat16).tobytes()

    floats, steps = bytes_shown("docs/format-codecs.md")
    assert codecs.decode(2, floats, "bf16", 16, None) == bf16(1, 2, 1, -1, 1.5, 0.5, 1, 2)
    changed = bf16(1.0078125, 1, 1.96875, -1)
    assert codecs.decode(18, bytes(4) + steps, "bf16", 8, bf16(1, 1, 2, -1)) == changed
