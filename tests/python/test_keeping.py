"""A save keeps what it was not asked to change, and none is lost unnoticed."""

import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from support import assert_same, noise, raises

import tensorkeg
from tensorkeg.dcp import StorageWriter


@pytest.fixture(autouse=True)
def usual_umask():
    old = os.umask(0o022)
    yield
    os.umask(old)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def mode_of(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
@pytest.mark.parametrize("name", ["in.keg", "in.npz"])
def test_a_conversion_is_no_wider_than_its_input(tmp_path, keg, mode, name):
    source = tmp_path / name
    tensorkeg.save({"w": noise(9)}, source, compression="auto")
    source.chmod(mode)
    (tmp_path / "old.pt").touch(0o644)
    assert run(keg, "convert", source, tmp_path / "command.safetensors").returncode == 0
    tensorkeg.save(tensorkeg.open(source), tmp_path / "old.pt")
    tensorkeg.save({"part": tensorkeg.open(source)["w"]}, tmp_path / "part.keg", atomic=False)
    tensorkeg.save_async(tensorkeg.open(source), tmp_path / "later.keg").result()
    with tensorkeg.Writer(tmp_path / "pieces.keg") as writer:
        writer.add("w", tensorkeg.open(source)["w"])
    assert {path.name: mode_of(path) for path in tmp_path.iterdir() if mode_of(path) != mode} == {}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_new_shards_are_no_wider_than_the_old(tmp_path):
    dcp.save({"w": torch.ones(2)}, storage_writer=StorageWriter(tmp_path))
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    dcp.save({"w": torch.zeros(2)}, storage_writer=StorageWriter(tmp_path))
    assert [mode_of(path) for path in tmp_path.iterdir()] == [0o600, 0o600]


@pytest.mark.parametrize(
    ("save", "load"), [(torch.save, torch.load), (safetensors.torch.save_file, safetensors.torch.load_file)]
)
def test_a_file_keeps_its_format(tmp_path, keg, save, load):
    path, new = tmp_path / "pytorch_model.bin", {"w": torch.arange(3)}
    save({"w": torch.ones(3)}, path)
    tensorkeg.save(new, path)
    tensorkeg.save_async(new, path).result()
    assert run(keg, "convert", path, path).returncode == 0
    with raises("unsupported", path, "format="):
        tensorkeg.save(new, path, compression="auto")
    with raises("unsupported", path, "format="):
        tensorkeg.save({"model": {"w": torch.ones(3), "seen": frozenset()}}, path)
    with raises("unsupported", path, "format="):
        tensorkeg.Writer(path)
    assert "--to" in run(keg, "convert", path, path, "--compress").stderr
    assert_same(load(path), new)
    tensorkeg.save(new, path, format="keg")
    assert tensorkeg.open(path).format == "keg"


def test_a_kept_format_never_flattens_a_tree(tmp_path):
    safetensors.torch.save_file({"w": torch.ones(3)}, tmp_path / "weights")
    with raises("unsupported", "nesting", "format="):
        tensorkeg.save({"model": {"w": torch.ones(3)}}, tmp_path / "weights")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_converting_a_module_refuses_to_lose_its_code(tmp_path, keg):
    path = tmp_path / "module.pt"
    torch.jit._trace.trace_module(torch.nn.Linear(2, 2), {"forward": torch.ones(2)}).save(
        path, _extra_files={"vocabulary": "a b"}
    )
    before = path.read_bytes()
    for out in (path, tmp_path / "out.keg"):
        done = run(keg, "convert", path, out)
        assert (
            done.returncode == 2
            and "code and extra files" in done.stderr
            and "--drop-unsupported" in done.stderr
        )
        for save in (tensorkeg.save, lambda *arguments: tensorkeg.save_async(*arguments).result()):
            with raises("unsupported", "TorchScript code"):
                save(tensorkeg.open(path), out)
    assert path.read_bytes() == before
    assert run(keg, "convert", path, tmp_path / "out.keg", "--drop-unsupported").returncode == 0


@pytest.mark.parametrize("make", [torch.nn.Parameter, torch.clone])
def test_a_tensors_attributes(tmp_path, keg, make):
    weight = make(torch.ones(2))
    weight.partition = {"dim": 0, "sizes": [1, 1]}
    torch.save({"w": weight}, tmp_path / "stock.pt")
    weight.loader, weight.main_grad, weight.group = print, torch.ones(2), object()
    for name, load in [("a.keg", tensorkeg.load), ("a.pt", torch.load)]:
        tensorkeg.save({"w": weight}, tmp_path / name)
        assert run(keg, "convert", tmp_path / "stock.pt", tmp_path / f"b{name}").returncode == 0
        tensorkeg.save({"w": tensorkeg.open(tmp_path / "stock.pt")["w"]}, tmp_path / f"c{name}")
        for start in ("", "b", "c"):
            back = load(tmp_path / (start + name))["w"]
            assert type(back) is type(weight) and vars(back) == {"partition": weight.partition}
    tensorkeg.save({"w": weight}, tmp_path / "live.safetensors")
    assert (
        "--drop-unsupported" in run(keg, "convert", tmp_path / "stock.pt", tmp_path / "b.safetensors").stderr
    )


def test_attributes_that_hold_tensors_are_not_flattened_into_names(tmp_path):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.scale = torch.ones(1)
    torch.save({"w": weight}, tmp_path / "a.pt")
    with raises("unsupported", "attributes"):
        tensorkeg.save(tensorkeg.open(tmp_path / "a.pt"), tmp_path / "a.npz")
    tensorkeg.save(tensorkeg.open(tmp_path / "a.pt"), tmp_path / "a.npz", drop_unsupported=True)
    assert list(tensorkeg.load(tmp_path / "a.npz")) == ["w"]


def test_a_file_rebuilt_from_a_delta_is_no_wider_than_the_base(tmp_path):
    tensorkeg.save({"w": noise(999)}, tmp_path / "base.keg")
    (tmp_path / "base.keg").chmod(0o600)
    tensorkeg.save({"w": noise(999)}, tmp_path / "delta.keg", base=tmp_path / "base.keg")
    tensorkeg.save(tensorkeg.open(tmp_path / "delta.keg", base=tmp_path / "base.keg"), tmp_path / "full.keg")
    assert mode_of(tmp_path / "full.keg") == 0o600


def test_saving_a_file_keeps_its_metadata(path, tmp_path):
    tensorkeg.save(noise(3), path, metadata={"run": "a"})
    tensorkeg.save(tensorkeg.open(path), tmp_path / "copy.keg")
    assert tensorkeg.open(tmp_path / "copy.keg").metadata == {"run": "a"}
    tensorkeg.save(tensorkeg.open(path), tmp_path / "copy.keg", metadata={})
    assert tensorkeg.open(tmp_path / "copy.keg").metadata == {}


def finish_a_writer(obj, path):
    with tensorkeg.Writer(path) as writer:
        writer.add("w", obj["w"])


@pytest.mark.parametrize("save", [tensorkeg.save, tensorkeg.save_async, finish_a_writer])
def test_the_next_save_is_written_and_raises_the_failure(tmp_path, path, save):
    failed = tensorkeg.save_async(1, tmp_path / "missing" / "a.keg")
    while not failed.done():
        pass
    with raises("not_found", "this save is written", "missing"):
        save({"w": 2}, path)
    assert tensorkeg.load(path) == {"w": 2}
    tensorkeg.save(3, path)


FAILS = "future = tensorkeg.save_async(1, 'missing/a.keg')"
IN_CHILD = """
import multiprocessing
def work():
    global future
    {}
child = multiprocessing.get_context("fork").Process(target=work)
child.start(), child.join(), sys.exit(child.exitcode)
"""


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        (FAILS, 1, "missing/a.keg"),
        (FAILS + "; sys.exit(3)", 3, "missing/a.keg"),
        (FAILS + "; future.exception()", 0, ""),
        (FAILS + "; import atexit; atexit.register(future.exception)", 0, ""),
        (IN_CHILD.format(FAILS), 1, "missing/a.keg"),
        ("w = tensorkeg.Writer('a.keg'); w.add('a', 1)", 1, "a.keg: nothing was saved"),
        (FAILS + "; import atexit; atexit.register(tensorkeg.save, 1, 'b')", 1, "missing/a.keg"),
        ("tensorkeg.Writer('a.keg').add('a', 1)", 1, "a.keg: nothing was saved"),
        ("tensorkeg.Writer('a.keg').add('a', 1); tensorkeg.save(1, 'b')", 0, "was dropped"),
        (
            "w = tensorkeg.Writer('a.keg')\ntry: w.add('a', print)\nexcept TypeError: pass",
            1,
            "nothing was saved",
        ),
        ("w = tensorkeg.Writer('a.keg'); w.discard()", 0, ""),
        (IN_CHILD.format("future = tensorkeg.Writer('a.keg')"), 1, "a.keg: nothing was saved"),
        (
            "w = tensorkeg.Writer('b'); os.fork() or sys.exit(); assert not os.wait()[1]; w.finish()",
            0,
            "",
        ),
    ],
)
def test_a_process_that_ends_on_a_lost_save_fails(tmp_path, code, status, said):
    done = subprocess.run(
        [sys.executable, "-c", "import os, sys, tensorkeg\n" + code],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status and said in done.stderr and bool(said) == bool(done.stderr), done.stderr
    assert not (tmp_path / "a.keg").exists()
