"""The shared library's symbols, and each way in which a program outside the checkout links the library."""

import os
import re
import subprocess
import tarfile

import pytest
from conftest import BUILD, ROOT
from manual import samples

import tensorkeg

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]

LIBRARY = BUILD / "libtensorkeg.so"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def symbols(*arguments):
    return set(run("nm", "--just-symbols", *arguments).split())


@pytest.fixture(autouse=True)
def in_a_new_project(tmp_path, monkeypatch, installed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.c").write_text(samples("docs/c.md", "c")[0])
    (tmp_path / "main.cpp").write_text(samples("README.md", "cpp")[0])


def test_no_function_of_the_c_interface_has_gone():
    exported = {name for name in symbols("-D", "--defined-only", LIBRARY) if name.startswith("keg_")}
    assert exported == set((ROOT / "tests/capi/symbols.txt").read_text().split())
    declared = re.findall(
        r"^(?!static|typedef)\w[\w *]* (keg_\w+)\(", (ROOT / "include/tensorkeg.h").read_text(), re.M
    )
    assert {name.split("@")[0] for name in exported} == set(declared)
    assert re.search(r"SONAME +libtensorkeg\.so\.1$", run("objdump", "-p", LIBRARY), re.M)


def test_all_else_that_it_exports_is_named_in_a_public_header():
    headers = "".join(path.read_text() for path in (ROOT / "include").rglob("*.hpp"))
    words = set(re.findall(r"\w+", headers)) - {"Impl"}
    lines = run("nm", "--just-symbols", "-DC", "--defined-only", LIBRARY).splitlines()
    in_cpp = [line for line in lines if not line.startswith(("keg_", "TENSORKEG_"))]
    assert len(in_cpp) > 200
    for line in in_cpp:
        assert line.endswith(f"@@TENSORKEG_CXX_{tensorkeg.__version__}")
        name = re.search(r"keg::[\w:~]+(?=\[abi:|[(@<])|keg::[\w:]*operator", line)[0]
        assert set(re.findall(r"\w+", name)) <= words, line


def test_it_exports_all_that_the_command_the_package_and_the_examples_use():
    objects = [path for folder in ("cli", "python", "examples") for path in (BUILD / folder).rglob("*.o")]
    used = symbols("--undefined-only", *objects) - symbols("--defined-only", *objects)
    used &= symbols("--defined-only", BUILD / "libtensorkeg.a")
    exported = {name.split("@")[0] for name in symbols("-D", "--defined-only", LIBRARY)}
    assert len(used) > 150
    assert used - exported == set()


def test_the_library_has_no_local_static_that_a_forked_child_could_wait_for():
    listing = run("nm", "--print-file-name", "--undefined-only", BUILD / "libtensorkeg.a")
    assert [line for line in listing.splitlines() if "__cxa_guard_acquire" in line] == []


def test_pkg_config_serves_c_and_cpp():
    for line in samples("docs/install.md", "sh")[-1].splitlines():
        run("sh", "-c", f"{line} && ./a.out")
        assert "libtensorkeg.so.1" in run("ldd", "a.out")
    assert tensorkeg.load("run.keg")["step"] == 1200
    flags = run("pkg-config", "--static", "--cflags", "--libs", "tensorkeg")
    run("sh", "-c", "cc -std=c99 main.c " + flags.replace("-ltensorkeg", "-l:libtensorkeg.a"))
    assert run("./a.out") == "5 6\n"
    assert "libtensorkeg" not in run("ldd", "a.out")


def build_with(tmp_path, sample, *settings):
    (tmp_path / "CMakeLists.txt").write_text(samples("docs/install.md", "cmake")[sample])
    run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", *settings)
    run("cmake", "--build", "build", "--target", "app", "--parallel", str(os.cpu_count()))
    return run("build/app")


def test_a_c_project_finds_the_shared_library_without_its_dependencies(tmp_path, installed):
    absent = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "PkgConfig"))
    assert build_with(tmp_path, 1, f"-DCMAKE_PREFIX_PATH={installed}", *absent) == "5 6\n"


def test_a_project_fetches_the_source_and_builds_it(tmp_path):
    with tarfile.open("source.tar", "w") as archive:
        for name in ("CMakeLists.txt", "capi", "cli", "cmake", "include", "src"):
            archive.add(ROOT / name, f"tensorkeg/{name}")
    build_with(tmp_path, 2, f"-DSOURCE={tmp_path / 'source.tar'}")
    assert tensorkeg.load("run.keg")["step"] == 1200
