import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorkeg

from .running import KEG, check_stats, error, keg, normal, report, text, write_safetensors


def test_convert_names_the_flag_that_drops_and_carries_metadata(state):
    assert "--drop-unsupported" in error("convert", "run.keg", "out.safetensors")
    assert os.listdir() == ["run.keg"]
    keg("convert", "run.keg", "out.safetensors", "--drop-unsupported", "--no-sync", "--threads", "3")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.metadata()["author"] == "Ada"
        np.testing.assert_array_equal(file.get_tensor("model.head"), state["model"]["head"])


def test_convert_a_torch_file_with_views():
    base = torch.arange(24.0).reshape(4, 6)
    torch.save({"t": base.T, "part": base[1:3, ::2]}, "views.pt")
    keg("convert", "views.pt", "out.bin", "--to", "safetensors", "--no-checksum")
    assert safetensors.numpy.load_file("out.bin")["t"].tolist() == base.T.tolist()
    assert "no checksums" in text("verify", "out.bin")
    keg("diff", "views.pt", "out.bin", "--ignore-metadata")


@pytest.mark.usefixtures("state")
def test_convert_through_pipes_and_in_place():
    original = Path("run.keg").read_bytes()
    assert keg("convert", "-", "-", input=original).stdout == original
    assert keg("ls", "-", input=original).stdout.startswith(b"<stdin>: keg")
    keg("convert", "run.keg", "run.keg")
    keg("convert", "run.keg", "copy.keg", "--no-atomic")
    assert Path("run.keg").read_bytes() == Path("copy.keg").read_bytes() == original


def test_a_chain_of_deltas():
    weight = normal(500_000)
    for step in (1, 2, 3):
        weight[step::1000] += 1
        tensorkeg.save({"w": weight}, f"{step}.keg")
    keg("convert", "2.keg", "d2.keg", "--base", "1.keg")
    chain = ["--base", "1.keg", "--base", "d2.keg"]
    keg("convert", *chain, "3.keg", "d3.keg")
    assert Path("d3.keg").stat().st_size < weight.nbytes / 50
    assert report("ls", "d3.keg")["delta"]
    keg("convert", "d3.keg", "full.keg", *chain)
    assert Path("full.keg").read_bytes() == Path("3.keg").read_bytes()

    keg("diff", "d3.keg", "3.keg", *chain)
    assert report("show", "d3.keg", "w[3]", *chain)["value"] == weight[3]
    check_stats(report("stats", "d3.keg", *chain)["tensors"][0], weight)
    assert "--base" in text("verify", "d3.keg")
    assert "--base" not in text("verify", "d3.keg", *chain)
    assert "--base" in error("convert", "d3.keg", "out.keg")
    assert "base" in error("verify", "d3.keg", "--base", "1.keg")


def read_until(terminal, wanted):
    seen = b""
    deadline = time.monotonic() + 60
    while wanted not in seen:
        assert time.monotonic() < deadline
        seen += os.read(terminal, 4096)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_gets_a_bar_and_an_interrupt_leaves_nothing(number):
    write_safetensors("big", "F32", [1 << 34], size=1 << 36)
    Path("out.keg").write_text("old")
    terminal, device = pty.openpty()
    command = [KEG, "convert", "big", "out.keg", "--compress"]
    with subprocess.Popen(
        command, stderr=device, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as child:
        os.close(device)
        try:
            read_until(terminal, b"of 64.0 GiB")
        finally:
            child.send_signal(number)
    os.close(terminal)
    assert child.returncode == -number
    assert (sorted(os.listdir()), Path("out.keg").read_text()) == (["big", "out.keg"], "old")


@pytest.mark.usefixtures("state")
def test_binary_output_is_not_sent_to_a_terminal():
    terminal, device = pty.openpty()
    done = subprocess.run(
        [KEG, "convert", "run.keg", "-"], stdout=device, stderr=subprocess.PIPE, check=False
    )
    os.close(terminal)
    os.close(device)
    assert (done.returncode, b"terminal" in done.stderr) == (2, True)


def test_a_limit_on_file_size_leaves_nothing():
    write_safetensors("big", "U8", [1 << 22], size=1 << 22)
    keg(
        "convert",
        "big",
        "out.keg",
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)),
    )
    assert os.listdir() == ["big"]


def test_convert_says_so_when_the_extension_names_no_format(state):
    def notice(*arguments):
        return subprocess.run([KEG, "convert", "run.keg", *arguments], capture_output=True, check=True).stderr

    assert b"model.onnx: written as keg" in notice("model.onnx")
    assert (
        notice("model.onnx", "--to", "keg")
        == notice("model.pt", "--drop-unsupported")
        == notice("model")
        == b""
    )
