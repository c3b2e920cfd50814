"""A project outside the checkout builds the C++ samples of the README and the manual."""

import re
import subprocess

import pytest
from conftest import BUILD
from manual import pages_with, samples

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]

INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)


def program_to_run():
    """The samples of the C++ page run in order, before the README's main."""
    names = ("cassert", "iostream", "sstream", "tensorkeg/floats.hpp", "tensorkeg/mapping.hpp")
    headers = "".join(f"#include <{name}>\n" for name in names)
    body = "".join(f"{{\n{sample}}}\n" for sample in samples("docs/cpp.md", "cpp"))
    return f"{headers}{samples('README.md', 'cpp')[0]}const int ran = [] {{\n{body}return 1; }}();\n"


def program_to_link(context):
    """Those of the other pages need a GPU or a peer. Each becomes a function that is not called."""
    found = [code for page in pages_with("cpp") if page != "docs/cpp.md" for code in samples(page, "cpp")]
    parts = [*INCLUDE.findall("".join(found)), f'#include "{context}"\n']
    for number, code in enumerate(INCLUDE.sub("", code) for code in found):
        parts.append(code if code.startswith("template") else f"void sample{number}() {{\n{code}}}\n")
    return "".join(parts) + "int main() { return keg::encode(Timeout(5)).size() == 8 ? 0 : 1; }\n"


def test_an_outside_project_builds_with_find_package(root, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    (app,) = samples("docs/cpp.md", "cmake")
    (with_mpi,) = samples("docs/distributed.md", "cmake")
    (tmp_path / "CMakeLists.txt").write_text(f"{app}add_executable(trainer trainer.cpp)\n{with_mpi}")
    (tmp_path / "main.cpp").write_text(program_to_run())
    (tmp_path / "trainer.cpp").write_text(program_to_link(root / "tests/docs/context.hpp"))
    run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run("cmake", "--build", "build")
    run("build/app")
    run("build/trainer")
    assert "model.weight" in run("prefix/bin/keg", "ls", "run.keg")
    assert "layers.3" in run("prefix/bin/keg", "ls", "layers.keg")
