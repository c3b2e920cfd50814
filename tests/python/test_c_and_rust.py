"""The C interface and the Rust crate against Python, NumPy and a store. See also tests/capi and rust/."""

import ctypes
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import BUILD, ROOT
from manual import samples
from support import assert_same

import tensorkeg

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def c(name, *arguments, gives=True):
    """Calls a function of the C interface, and returns the handle that it makes."""
    library = ctypes.CDLL(BUILD / "libtensorkeg.so")
    out, error = ctypes.c_void_p(), ctypes.c_void_p()
    arguments = [one.encode() if isinstance(one, str) else one for one in arguments]
    if library[name](*arguments, *[ctypes.byref(out)] * gives, ctypes.byref(error)) != 0:
        library.keg_error_message.restype = ctypes.c_char_p
        raise OSError(library.keg_error_message(error).decode())
    return out


def capsule_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((f"PyCapsule_{name}", ctypes.pythonapi))


def test_numpy_gives_and_takes_the_versioned_struct():
    array = np.arange(24, dtype="i2").reshape(4, 6)[::-1, ::2]
    capsule = array.__dlpack__(max_version=(1, 0))
    fresh, used = b"dltensor_versioned", b"used_dltensor_versioned"
    pointer = capsule_api("GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, fresh)
    tensor = c("keg_from_dlpack", ctypes.c_void_p(pointer))
    capsule_api("SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(capsule, used)
    c("keg_save", "a.npy", tensor, None, gives=False)
    assert_same(np.load("a.npy"), array)

    class Loaded:
        def __dlpack__(self, **_):
            new = capsule_api("New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
            return new(c("keg_to_dlpack", c("keg_load", "a.npy", None)), fresh, None)

    assert_same(np.from_dlpack(Loaded()), array)


def test_a_store_is_set_up_by_options(minio, boto, monkeypatch):
    boto.create_bucket(Bucket="from-c")
    key_id, secret = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the one")
    options = c("keg_options_new")
    for name, text in {"s3_endpoint": minio, "s3_access_key_id": key_id}.items():
        c("keg_options_set", options, name, text, gives=False)
    with pytest.raises(OSError, match="need both"):
        c("keg_load", "s3://from-c/in.npy", options)
    c("keg_options_set", options, "s3_secret_access_key", secret, gives=False)

    np.save("in.npy", np.arange(999.0))
    boto.upload_file("in.npy", "from-c", "in.npy")
    c("keg_save", "s3://from-c/out.npy", c("keg_load", "s3://from-c/in.npy", options), options, gives=False)
    assert boto.get_object(Bucket="from-c", Key="out.npy")["Body"].read() == Path("in.npy").read_bytes()
    with pytest.raises(OSError, match='no option "s3_') as refused:
        c("keg_load", "in.npy", options)
    assert secret not in str(refused.value)


def cargo_run(*arguments):
    command = ["cargo", "run", "--quiet", "--offline", "--target-dir", BUILD / "rust-outside", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_rust_sample_builds_against_the_installed_library(installed):
    Path("tensorkeg").symlink_to(ROOT)
    package = '[package]\nname = "app"\nedition = "2021"\n'
    Path("Cargo.toml").write_text(package + samples("docs/rust.md", "toml")[0])
    Path("src").mkdir()
    Path("src/main.rs").write_text(samples("docs/rust.md", "rust")[0])
    assert cargo_run() == "5 6\n"
    assert_same(
        tensorkeg.Checkpoints("run").load(1200, framework="numpy"),
        tensorkeg.load("run.keg", framework="numpy"),
    )


def test_the_rust_example_exchanges_files_with_python(installed):
    weight = (np.arange(300_000) % 7).astype(ml_dtypes.bfloat16).reshape(600, 500)
    tensorkeg.save({"layers": [{"weight": weight}], "step": 3}, "a.keg", compression="auto")
    assert Path("a.keg").stat().st_size < weight.nbytes * 0.7
    tfrs, torsh = ROOT / "tests/golden/tfrs/f32_2x3.tfrs", ROOT / "tests/golden/torsh/tensor_f32_2x3.bin"
    crate = ("--manifest-path", ROOT / "rust/Cargo.toml")
    listing = cargo_run(*crate, "--example", "exchange", "--", tfrs, torsh, "a.keg", ".")
    assert listing == f"/layers/0/weight [600, 500] sums to {weight.astype('f8').sum():.0f}\n/step is Int\n"
    for theirs, ours in ((tfrs, "doubled.tfrs"), (torsh, "doubled.torsh")):
        assert_same(tensorkeg.load(ours, framework="numpy"), 2 * tensorkeg.load(theirs, framework="numpy"))
