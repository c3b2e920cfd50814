"""What `pip install .` builds works away from the checkout. tools/dist checks the manylinux wheels."""

import os
import subprocess
import sys
import venv

import pytest

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]


def test_the_wheel_works_in_a_new_environment(root, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # CMake's own choice, where Python's would be g++.
    environment.setdefault("CXX", "c++")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # With this environment's build tools and a folder beside build/release, ccache has all the objects.
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-build-isolation", "--no-deps", f"-Cbuild-dir={root / 'build' / 'wheel'}", root)
    (wheel,) = tmp_path.glob("tensorkeg-*.whl")
    home = tmp_path / "clean"
    venv.create(home)
    run(*pip, "--python", home / "bin" / "python", "install", "--no-compile", wheel)

    (site,) = home.glob("lib/*/site-packages")
    assert {path.name.split("-")[0] for path in site.glob("*.dist-info")} == {
        "ml_dtypes",
        "numpy",
        "tensorkeg",
        "tqdm",
    }
    assert (site / "tensorkeg" / "py.typed").exists()
    run(home / "bin" / "python", root / "tools" / "dist" / "smoke.py", tmp_path)
    assert "weight" in run(home / "bin" / "keg", "ls", "zstd.keg")

    (extension,) = site.glob("tensorkeg/_native*.so")
    assert run("nm", "--dynamic", "--defined-only", "--just-symbols", extension).split() == ["PyInit__native"]
