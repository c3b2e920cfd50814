"""The wheel works in a clean environment, away from the checkout."""

import os
import re
import subprocess
import sys
import venv

import pytest

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]


def test_the_wheel_carries_all_that_it_needs(root, tmp_path):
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
    }
    assert (site / "tensorkeg" / "py.typed").exists()
    script = (
        "import numpy, tensorkeg; tensorkeg.save({'weight': numpy.ones(9999)}, 'a.keg', compression='zstd')"
    )
    run(home / "bin" / "python", "-c", script)
    assert "weight" in run(home / "bin" / "keg", "ls", "a.keg")

    for program in (*site.glob("tensorkeg/_native*.so"), site / "tensorkeg" / "bin" / "keg"):
        found = re.findall(r"(\S+)\.so\S* => (\S+)", run("ldd", program))
        from_system = {name for name, place in found if not place.startswith(str(site))}
        assert "libisal" in dict(found)
        assert from_system <= {"libc", "libm", "libgcc_s", "libstdc++", "libz"}
