"""Points the tests, and the processes they start, at the package and the command in build/release."""

import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import servers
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
os.environ["PATH"] += os.pathsep + str(
    Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tensorkeg/minio/bin")
)
servers.keep_aws_on_loopback()
# A shell starts a background job with Ctrl-C ignored, which the processes of the tests would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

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
def installed(tmp_path, monkeypatch):
    """The prefix of a copy of the library, which pkg-config and the loader find."""
    prefix = tmp_path / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
    (library,) = prefix.rglob("libtensorkeg.so")
    monkeypatch.setenv("PKG_CONFIG_PATH", str(library.parent / "pkgconfig"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    return prefix


@pytest.fixture
def path(tmp_path):
    """Where to save a .keg file, in an empty folder."""
    return tmp_path / "state.keg"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def boto(minio):
    import boto3

    return boto3.client("s3", endpoint_url=minio)


@pytest.fixture
def bucket(minio, boto, monkeypatch):
    """The name of an empty bucket, which s3:// URLs reach."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    boto.create_bucket(Bucket=(name := f"test-{uuid.uuid4().hex[:8]}"))
    yield name
    for page in boto.get_paginator("list_objects_v2").paginate(Bucket=name):
        for entry in page.get("Contents", []):
            boto.delete_object(Bucket=name, Key=entry["Key"])


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    """It stands between s3:// URLs and the bucket."""
    with servers.Proxy(minio) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running
