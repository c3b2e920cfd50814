from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tensorkeg

from .running import flip_a_bit_of, normal, report, text


@pytest.mark.parametrize("file", ["x.keg", "x.safetensors"])
def test_verify_lists_every_damaged_tensor(file):
    tree = {name: normal(100_000, seed=i) for i, name in enumerate("abcd")}
    tensorkeg.save(tree, file)
    assert text("verify", file).startswith(f"{file}: ok (")
    flip_a_bit_of(file, tree["b"])
    flip_a_bit_of(file, tree["d"])
    (found,) = report("verify", file, status=1)["files"]
    assert (found["status"], [damage["name"] for damage in found["damaged"]]) == ("damaged", ["b", "d"])
    title, first, second = text("verify", file, status=1).splitlines()
    assert (title, '"b"' in first, '"d"' in second) == (f"{file}: DAMAGED in 2 tensors", True, True)


@pytest.mark.usefixtures("state")
def test_verify_goes_through_all_files_and_gives_the_worst_status():
    Path("cut.keg").write_bytes(Path("run.keg").read_bytes()[:-9])
    safetensors.numpy.save_file({"w": np.ones(3)}, "stock")
    assert "no checksums" in text("verify", "stock")
    assert "cut.keg: DAMAGED" in text("verify", "cut.keg", "run.keg", status=1)
    found = report("verify", "missing", "cut.keg", "stock", "run.keg", status=2)
    assert [file["status"] for file in found["files"]] == ["failed", "damaged", "unchecked", "ok"]
