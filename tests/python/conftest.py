"""Points the tests, and the processes they start, at the package and the command in build/release."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSORKEG_BUILD", ROOT / "build" / "release"))

if not any((BUILD / "python" / "tensorkeg").glob("_native*.so")):
    pytest.exit(f"{BUILD} has no Python package: run ./dev test, or build with -DTENSORKEG_PYTHON=ON")

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")])
)
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session")
def root():
    """The top of the checkout."""
    return ROOT


@pytest.fixture(scope="session")
def keg():
    """The path of the command."""
    return BUILD / "keg"


@pytest.fixture
def path(tmp_path):
    """Where to save a .keg file, in an empty folder."""
    return tmp_path / "state.keg"
