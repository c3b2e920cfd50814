"""The samples of the README and the C++ manual work, the C++ ones in a project outside the checkout."""

import os
import re
import subprocess

from conftest import BUILD
from support import run_python

import tensorkeg


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def test_an_outside_project_builds_with_find_package(root, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    (tmp_path / "CMakeLists.txt").write_text(blocks(root / "docs/cpp.md", "cmake")[0])
    # The manual's samples run in order, before the README's main.
    headers = "".join(f"#include <{name}>\n" for name in ("cassert", "iostream", "sstream"))
    samples = "".join(f"{{\n{sample}}}\n" for sample in blocks(root / "docs/cpp.md", "cpp"))
    program = blocks(root / "README.md", "cpp")[0]
    (tmp_path / "main.cpp").write_text(f"{headers}{program}const int ran = [] {{\n{samples}return 1; }}();\n")
    run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run("cmake", "--build", "build")
    run("build/app")
    assert "model.weight" in run("prefix/bin/keg", "ls", "run.keg")
    assert "layers.3" in run("prefix/bin/keg", "ls", "layers.keg")


def test_the_readme_works_from_python_and_the_shell(root, tmp_path):
    run_python(blocks(root / "README.md", "python")[0], cwd=tmp_path)
    commands = blocks(root / "README.md", "sh")[-1]
    environment = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)
    assert tensorkeg.load(tmp_path / "small.keg")["step"] == 1200
