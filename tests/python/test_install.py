"""A project outside the checkout builds the C++ samples of the README and the manual, and runs them."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import servers
from conftest import BUILD, ROOT
from manual import pages_with, samples

import tensorkeg

pytestmark = [pytest.mark.not_under_asan, pytest.mark.needs_real_sizes]

INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
# Where a sample goes on at another time or on another rank. Each part gets a number of its own.
LATER = re.compile(r"^(?=// (?:Each time|On one rank))", re.MULTILINE)
# A fixed port may be taken, the other samples have that bucket, and MinIO knows only its own keys.
STAND_INS = {
    '":5000"': '"unix:socket"',
    "s3://bucket/": "s3://samples/",
    '"id", "secret", "token"': f'"{servers.USER}", "{servers.SECRET}", ""',
}
# Three ranks on any number of cores, as any user, with no network but loopback.
MPIRUN = (
    "mpirun -n 3 --oversubscribe --allow-run-as-root --bind-to none --mca plm isolated "
    "--mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader "
    "--mca btl_vader_single_copy_mechanism none --mca mpi_yield_when_idle 1"
)

PROGRAM = ROOT / "tests/docs/samples.cpp"
PAGES = [page[len("docs/") : -len(".md")] for page in pages_with("cpp") if page != "docs/cpp.md"]


def program_to_run():
    """The samples of the C++ page run in order, before the README's main."""
    names = ("cassert", "iostream", "sstream", "tensorkeg/floats.hpp", "tensorkeg/mapping.hpp")
    headers = "".join(f"#include <{name}>\n" for name in names)
    body = "".join(f"{{\n{sample}}}\n" for sample in samples("docs/cpp.md", "cpp"))
    return f"{headers}{samples('README.md', 'cpp')[0]}const int ran = [] {{\n{body}return 1; }}();\n"


def files_to_include():
    """The samples of the other pages, under the names that PROGRAM has for them."""
    files = {"headers.inc": ""}
    for page in PAGES:
        parts = [part for code in samples(f"docs/{page}.md", "cpp") for part in LATER.split(code) if part]
        for number, code in enumerate(parts, 1):
            for shown, used in STAND_INS.items():
                code = code.replace(shown, used)
            files["headers.inc"] += "".join(INCLUDE.findall(code))
            files[f"{page}/{number}.inc"] = INCLUDE.sub("", code)
    return files


def run(*command, cwd, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, timeout=900, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    run("cmake", "--install", BUILD, "--prefix", "prefix", cwd=folder)
    app = samples("docs/install.md", "cmake")[0]
    (with_mpi,) = samples("docs/distributed.md", "cmake")
    (folder / "CMakeLists.txt").write_text(f"{app}add_executable(trainer trainer.cpp)\n{with_mpi}")
    (folder / "main.cpp").write_text(program_to_run())
    shutil.copy(PROGRAM, folder / "trainer.cpp")
    for name, code in files_to_include().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)
    run("cmake", "-S.", "-Bbuild", "-GNinja", f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}", cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def bucket_of_the_samples(boto):
    boto.create_bucket(Bucket="samples")


@pytest.fixture
def run_page(project, tmp_path, monkeypatch, minio, bucket_of_the_samples):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio)
    program = project / "build/trainer"
    return lambda page, *launcher, **options: run(*launcher, program, page, cwd=tmp_path, **options)


def test_an_outside_project_builds_with_find_package(project, tmp_path):
    run(project / "build/app", cwd=tmp_path)
    assert b"model.weight" in run(project / "prefix/bin/keg", "ls", "run.keg", cwd=tmp_path)
    assert b"layers.3" in run(project / "prefix/bin/keg", "ls", "layers.keg", cwd=tmp_path)


def test_each_sample_has_its_place_in_the_program():
    included = re.findall(r'^#include "(.*\.inc)"', PROGRAM.read_text(), re.MULTILINE)
    assert sorted(included) == sorted(files_to_include())


@pytest.mark.parametrize("page", sorted(set(PAGES) - {"distributed", "formats/tfrs", "gpu", "storage"}))
def test_the_samples_do_what_their_page_says(run_page, page):
    run_page(page)


def test_the_distributed_samples_run_on_three_ranks(run_page, tmp_path):
    run_page("distributed", *MPIRUN.split())
    assert tensorkeg.load(tmp_path / "run/step-100")["model"]["w"].shape == (11, 4)


def test_the_tfrs_sample_passes_records_on(run_page):
    records = tensorkeg.dumps({"a": np.arange(6, dtype="f4"), "b": np.ones((2, 3), "i4")}, format="tfrs")
    assert run_page("formats/tfrs", input=records) == records


def test_the_storage_sample_brings_its_own_keys(run_page, boto):
    wrong_keys = {**os.environ, "AWS_ACCESS_KEY_ID": "dummyother", "AWS_SECRET_ACCESS_KEY": "dummywrong"}
    run_page("storage", env=wrong_keys)
    assert boto.head_object(Bucket="samples", Key="run/step-100.keg")["ContentLength"] > 0


def test_the_gpu_sample_runs_on_the_mock(run_page, monkeypatch):
    mock = BUILD / "tests/device/mock"
    if not (mock / "libcuda.so.1").exists():
        pytest.skip("the mock GPU needs the CUDA toolkit")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(mock), prepend=os.pathsep)
    run_page("gpu")
