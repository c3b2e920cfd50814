"""After `cmake --install`, a project outside the checkout builds the C++ samples of the docs."""

import re
import subprocess

from conftest import BUILD


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


def test_an_outside_project_builds_with_find_package(root, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    (tmp_path / "CMakeLists.txt").write_text(blocks(root / "docs/cpp.md", "cmake")[0])
    (tmp_path / "main.cpp").write_text(blocks(root / "README.md", "cpp")[0])
    run("cmake", "-S", ".", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run("cmake", "--build", "build")
    run("build/app")
    assert "model.weight" in run("prefix/bin/keg", "ls", "run.keg")
