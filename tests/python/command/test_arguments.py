import subprocess

import pytest

import tensorkeg

from .running import KEG, error, text


@pytest.mark.parametrize("command", ["", "ls", "show", "stats", "verify", "diff", "convert"])
def test_help_has_examples(command):
    assert f"  keg {command}" in text(*command.split(), "--help").split("Examples:")[1]


def test_version():
    assert text("--version") == f"keg {tensorkeg.__version__}\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "name a command"),
        (["list"], "list"),
        (["ls"], "FILE"),
        (["ls", "missing.keg"], "missing.keg"),
        (["ls", "a", "--from", "zip"], "safetensors"),
        (["ls", "a", "--threads", "-1"], "--threads"),
        (["convert", "a", "b", "--compress=lz4"], "zstd"),
        (["ls", "a", "--\x1b[31m"], "\\x1b"),
    ],
)
def test_mistakes_exit_with_2(args, words):
    assert words in error(*args)


@pytest.mark.usefixtures("state")
def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([KEG, "ls", "run.keg"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 2
    assert b"standard output" in done.stderr
