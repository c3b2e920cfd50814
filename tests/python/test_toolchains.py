"""The oldest compilers that docs/serial.md names build a program, which trades a struct with Python."""

import re
import subprocess

import numpy as np
import pytest
from conftest import BUILD, ROOT

import tensorkeg

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]

INCLUDE = f"-I{ROOT / 'include'}"
STRICT = ["-Wall", "-Wextra", "-Werror"]
COMPILERS = {
    "g++-11": STRICT,
    "clang++-14": STRICT,
    "clang++-19": STRICT,
    "nvcc": ["-x", "cu", "-Werror", "all-warnings", "-Wno-deprecated-gpu-targets"],
}
LIBRARIES = [BUILD / "libtensorkeg.a", "-lfmt", "-lisal", "-lzstd"]

NAMES = """\
Native {title:string,bias:list<f32>,edges:list<i32{kLeast:-128,kZero:0,kGreatest:255}>,\
plain:u32{kOff:0,kOn:1},optimiser:variant{Sgd:{momentum:f32},Adam<f64>:{moments:list<f64>}},\
layer:optional<{Module:{id_:i32},weights:f32[2][2]}>,times:map<string,i64*1/1000>,tree:{children:list<^1>}}@2
Native tuple<bool{kNo:0,kYes:1},u8{kFirst:0,kLast:255},i32{kHere:0}>
monostate string i64 u8 Inside Fixed Nested Local set<char> pair<bool,i64> \n"""

STATE = {
    "__version__": 2,
    "name": "tiny",
    "bias": np.array([0.5, 1.5], np.float32),
    "edges": [-129, "kLeast", "kZero", "kGreatest", 256],
    "plain": "kOn",
    "optimiser": ("Adam<f64>", {"moments": np.array([1.0, 2.0])}),
    "layer": {"Module": {"id_": 3}, "weights": np.array([[0, 0], [7, 0]], np.float32)},
    "times": {"load": (2000, "ms")},
    "tree": {"children": [{"children": []}]},
}


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 or not check, done.stderr
    return done


def fnv1a(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state


@pytest.mark.parametrize("compiler", COMPILERS)
def test_each_compiler_finds_the_same_names_and_python_reads_a_dict(compiler, tmp_path):
    source, built, program = ROOT / "tests/serial/portable.cc", tmp_path / "portable.o", tmp_path / "portable"
    run(compiler, "-std=c++20", INCLUDE, *COMPILERS[compiler], "-c", source, "-o", built)
    run(compiler, built, *LIBRARIES, "-o", program)
    looser = {"bias": np.array([0.5, 1.5]), "layer": {}, "times": {"load": (2, "s")}}
    tensorkeg.save(STATE | looser, tmp_path / "python.keg")

    assert run(program, tmp_path).stdout == NAMES
    state = tensorkeg.load(tmp_path / "state.keg")
    np.testing.assert_equal(state, STATE)
    assert (type(state), state["bias"].dtype) == (dict, np.float32)
    fingerprint = (tmp_path / "state.sealed").read_bytes()[8:16]
    assert int.from_bytes(fingerprint, "little") == fnv1a(NAMES.splitlines()[0])


@pytest.mark.parametrize("compiler", ["g++", "clang++-14"])
def test_cpp17_stops_at_one_clear_error(compiler):
    headers = ROOT / "include/tensorkeg"
    mpi = run("pkg-config", "--cflags", "ompi-c").stdout.split()
    chosen = sorted(headers.rglob("*.hpp")) if compiler == "g++" else [headers / "tensorkeg.hpp"]
    for header in chosen:
        errors = run(compiler, "-std=c++17", "-E", "-w", INCLUDE, *mpi, "-xc++", header, check=False).stderr
        first, last = re.findall(r"\d: (?:fatal )?error: (.*)", errors)
        assert "tensorkeg needs C++20" in first, header
        assert "compilation stops here" in last, header


@pytest.mark.parametrize("flag", ["-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_DEBUG"])
def test_another_layout_of_strings_or_vectors_fails_to_link(flag, tmp_path):
    source = tmp_path / "main.cpp"
    source.write_text("#include <tensorkeg/value.hpp>\nint main() { return !keg::Value().is_null(); }\n")
    command = ["g++", "-std=c++20", INCLUDE, flag, "-O2", "-ffunction-sections", "-Wl,--gc-sections", source]
    done = run(*command, *LIBRARIES, "-o", tmp_path / "main", check=False)
    assert done.returncode != 0
    assert "needs_the_library_built_with_the_same_GLIBCXX_USE_CXX11_ABI" in done.stderr


def test_the_headers_that_need_no_library_work_with_the_old_abi(tmp_path):
    flags = ["-std=c++20", INCLUDE, "-D_GLIBCXX_USE_CXX11_ABI=0", *STRICT]
    run("clang++-14", *flags, ROOT / "examples/plugin.cpp", "-o", tmp_path / "plugin")
    assert "expected the crc32c" in run(tmp_path / "plugin").stdout
