"""Folders that torch.distributed.checkpoint's own writer saved."""

import argparse
import contextlib
import io
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from command.running import KEG, error, keg, report, row, text
from safetensors.torch import load_file
from stock_ranks import WRITERS, whole_state
from support import assert_same, flip_bit_in, raises, run_python
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import tensorkeg
import tensorkeg.dcp

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:Detected an existing")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    program = Path(__file__).with_name("stock_ranks.py")
    subprocess.run([sys.executable, program, folder], env=environment, check=True, timeout=600)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    """A copy to damage."""
    return Path(shutil.copytree(saved / "plain", tmp_path / "step-10"))


def save(state, folder, planner=None, **options):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, sync_files=False, **options), planner=planner)
    return folder


@contextlib.contextmanager
def editing(folder, protocol=4):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    yield metadata
    (folder / ".metadata").write_bytes(pickle.dumps(metadata, protocol))


def places(metadata, name):
    return [place for index, place in metadata.storage_data.items() if index.fqn == name]


@pytest.mark.parametrize("writer", WRITERS)
def test_every_sharding_loads_as_the_whole_state(saved, writer):
    expected = whole_state()
    assert_same(tensorkeg.load(saved / writer), expected)
    with tensorkeg.open(saved / writer / ".metadata") as file:
        for name in ("rows", "columns", "grid"):
            assert_same(file["model", name][3:290:7, 1::2], expected["model"][name][3:290:7, 1::2])
    into = {"model": {name: torch.zeros_like(tensor) for name, tensor in expected["model"].items()}}
    tensorkeg.load_into(saved / writer, into)
    assert_same(into["model"], expected["model"])


def test_it_equals_what_torch_makes_of_the_folder(saved, tmp_path):
    dcp_to_torch_save(saved / "plain", tmp_path / "whole.pt")
    torch.testing.assert_close(
        tensorkeg.load(saved / "plain")["model"], torch.load(tmp_path / "whole.pt")["model"], rtol=0, atol=0
    )


def test_it_needs_no_torch_and_runs_no_code(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = save({"w": torch.ones(3), "trap": Trap()}, tmp_path / "trapped")
    with editing(folder) as metadata:
        metadata.storage_meta = Trap()
    code = """
        sys.modules["torch"] = None
        state = tensorkeg.load(sys.argv[1], framework="numpy")
        print(state["w"], state["trap"].type)
    """
    assert run_python(code, folder) == "[1. 1. 1.] posix.mkdir"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("options", [{}, {"_extensions": [ZStandard()]}], ids=["plain", "zstd"])
def test_dtypes_views_and_other_values(tmp_path, options):
    noise = torch.arange(48, dtype=torch.uint8).reshape(3, 16)
    dtypes = (torch.float8_e4m3fn, torch.uint16, torch.complex64, torch.int64, torch.float4_e2m1fn_x2)
    state = {
        **{str(dtype): noise.clone().view(dtype) for dtype in dtypes},
        "transposed": torch.arange(12.0).reshape(3, 4).t(),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "pair": (torch.arange(5), 2),
        "args": argparse.Namespace(name="run"),
        "array": np.arange(4),
        "bytes": b"\xff\x00",
    }
    found = tensorkeg.load(save(state, tmp_path / "c", **options))
    assert_same(found, state)


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_a_quantised_tensor_is_read_as_in_a_single_file(tmp_path):
    state = {"q": torch.quantize_per_tensor(torch.arange(4.0), 0.5, 1, torch.qint8)}
    torch.save(state, tmp_path / "q.pt")
    assert_same(tensorkeg.load(save(state, tmp_path / "c")), tensorkeg.load(tmp_path / "q.pt"))


def test_keys_that_the_planner_did_not_flatten(tmp_path):
    state = {"a.b": torch.ones(2), "nested": {"w": torch.zeros(3), 4: "four"}}
    planner = dcp.DefaultSavePlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    found = tensorkeg.load(save(state, tmp_path / "c", planner))
    assert_same(dict(sorted(found.items())), state)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_metadata_as_older_releases_wrote_it(folder, protocol):
    """They have no version or storage_meta, and the properties are another module's, without strides."""
    from torch.distributed._shard.sharded_tensor import TensorProperties

    with editing(folder, protocol) as metadata:
        del metadata.version, metadata.storage_meta
        for item in metadata.state_dict_metadata.values():
            if isinstance(item, dcp.TensorStorageMetadata):
                item.properties = TensorProperties(item.properties.dtype)
                # A planner that keeps replicas lists them all.
                item.chunks *= 2
    assert_same(tensorkeg.load(folder), whole_state())


def test_the_command(saved, tmp_path):
    assert row(text("ls", saved / "plain"), "model.grid") == "model.grid f16 [7, 9] 126 B"
    assert " zstd " in row(text("ls", saved / "zstd"), "model.rows")
    for writer in WRITERS:
        assert "readable (torch, 13 tensors" in text("verify", saved / writer)
    keg("convert", saved / "plain", tmp_path / "out.safetensors", "--drop-unsupported")
    found = load_file(tmp_path / "out.safetensors")
    for name, tensor in whole_state()["model"].items():
        assert_same(found[f"model.{name}"], tensor)
    keg("convert", saved / "zstd", tmp_path / "out.keg")
    assert_same(tensorkeg.load(tmp_path / "out.keg"), whole_state())


def test_what_is_excluded_is_never_looked_at(folder, tmp_path):
    with editing(folder) as metadata:
        place = places(metadata, "model.rows")[0]
    with open(folder / place.relative_path, "r+b") as file:
        file.seek(place.offset)
        file.write(bytes(place.length))
    options = ["--select", "model.*", "--exclude", "*.rows", "--rename", "model.=", "--dtype", "bf16"]
    keg("convert", folder, tmp_path / "model", "--to", "safetensors", "--max-shard-size", "1MB", *options)
    found, expected = tensorkeg.load(tmp_path / "model", framework="torch"), whole_state()["model"]
    assert set(found) == set(expected) - {"rows"}
    assert_same(found["columns"], expected["columns"].bfloat16())


def test_from_a_store(saved, boto, bucket):
    for file in (saved / "threads").iterdir():
        boto.put_object(Bucket=bucket, Key=f"run/step-1/{file.name}", Body=file.read_bytes())
    assert tensorkeg.latest_checkpoint(f"s3://{bucket}/run") == f"s3://{bucket}/run/step-1"
    assert_same(tensorkeg.load(f"s3://{bucket}/run/step-1"), whole_state())
    boto.delete_object(Bucket=bucket, Key="run/step-1/__2_0.distcp")
    with raises("not_found", "__2_0.distcp", "missing"):
        tensorkeg.open(f"s3://{bucket}/run/step-1")


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_a_tensor_that_is_not_read_costs_no_read(tmp_path):
    state = {f"t{i}": torch.full((3000,), i) for i in range(200)}
    folder = save(state, tmp_path / "c")
    tensorkeg.open(folder).close()
    before = bytes_read()
    with tensorkeg.open(folder) as file:
        found = file["t7"][...]
    assert bytes_read() - before < (folder / ".metadata").stat().st_size + 3 * state["t7"].nbytes
    assert_same(found, state["t7"])


@pytest.mark.not_under_asan
@pytest.mark.needs_real_sizes
def test_converting_holds_no_whole_piece(tmp_path):
    folder = save({"w": torch.zeros(160 << 20, dtype=torch.uint8)}, tmp_path / "c")
    code = """
        import os, subprocess
        child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        print(status, usage.ru_maxrss >> 10)
    """
    status, peak = run_python(code, KEG, "convert", folder, "-", "--to", "safetensors").split()
    assert status == "0" and int(peak) < 100


def test_a_damaged_piece_is_named_and_costs_only_its_tensor(folder):
    rows = whole_state()["model"]["rows"]
    flip_bit_in(folder / "__1_0.distcp", rows[300].numpy())
    with raises("corrupt", "__1_0.distcp", '"model.rows"', "crc32"):
        tensorkeg.load(folder)
    with tensorkeg.open(folder) as file:
        assert_same(file["model", "rows"][:276], rows[:276])
        with raises("corrupt", '"model.rows"'):
            file["model", "rows"][276]
    assert [one["name"] for one in report("verify", folder, status=1)["files"][0]["damaged"]] == [
        "model.rows"
    ]


@pytest.mark.parametrize("writer", ["plain", "zstd"])
@pytest.mark.parametrize("name", ["model.columns", "step"])
def test_a_piece_of_zeros(saved, tmp_path, writer, name):
    folder = Path(shutil.copytree(saved / writer, tmp_path / "c"))
    with editing(folder) as metadata:
        place = places(metadata, name)[0]
    with open(folder / place.relative_path, "r+b") as file:
        file.seek(place.offset)
        file.write(bytes(place.length))
    with raises("corrupt", place.relative_path, f'"{name}"', f"at offset {place.offset}"):
        tensorkeg.load(folder)


def test_files_that_are_missing_or_cut_off(folder):
    part = folder / "__3_0.distcp"
    size = part.stat().st_size
    os.truncate(part, size - 1)
    with raises("truncated", part, size, size - 1):
        tensorkeg.open(folder)
    part.unlink()
    with raises("not_found", part.name, "missing"):
        tensorkeg.open(folder)
    os.truncate(folder / ".metadata", 900)
    with raises("truncated", ".metadata"):
        tensorkeg.open(folder)
    (folder / ".metadata").rename(folder / ".metadata.tmp")
    with raises("truncated", "no .metadata", "did not finish"):
        tensorkeg.open(folder)


def drop_chunk(metadata, item):
    del item.chunks[1]


def drop_all_chunks(metadata, item):
    item.chunks.clear()


def drop_place(metadata, item):
    del metadata.storage_data[dcp.metadata.MetadataIndex("model.rows", item.chunks[1].offsets)]


def drop_description(metadata, item):
    del metadata.state_dict_metadata["model.rows"]


def overlap(metadata, item):
    index = dcp.metadata.MetadataIndex
    place = metadata.storage_data.pop(index("model.rows", item.chunks[1].offsets))
    item.chunks[1].offsets = torch.Size([275, 0])
    metadata.storage_data[index("model.rows", item.chunks[1].offsets)] = place


def shrink(metadata, item):
    item.size = torch.Size([1100, 260])


def swell(metadata, item):
    item.chunks[:] = [dcp.ChunkStorageMetadata(torch.Size([0, 0]), torch.Size([1 << 30, 260]))]
    item.size = item.chunks[0].sizes


def other_dtype(metadata, item):
    item.properties.dtype = torch.int32


def one_place(metadata, item):
    vars(places(metadata, "model.rows")[1]).update(vars(places(metadata, "model.rows")[0]))


def outside(metadata, item):
    places(metadata, "model.rows")[0].relative_path = "../step-10/__0_0.distcp"


def encrypted(metadata, item):
    places(metadata, "model.rows")[0].transform_descriptors = ["stream.zstd/1", "stream.rot13/1"]


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        (drop_chunk, "corrupt", ["model.rows", "gap"]),
        (drop_all_chunks, "corrupt", ["model.rows", "gap"]),
        (drop_place, "corrupt", ["model.rows", "no file", "[276, 0]"]),
        (drop_description, "corrupt", ["model.rows", "not described"]),
        (overlap, "corrupt", ["model.rows", "pieces overlap"]),
        (shrink, "corrupt", ["model.rows", "does not fit"]),
        (swell, "corrupt", ["model.rows", "cannot hold"]),
        (other_dtype, "corrupt", ["model.rows", "expected i32", "found f32"]),
        (one_place, "corrupt", ["model.rows", "overlap"]),
        (outside, "corrupt", ["not inside"]),
        (encrypted, "unsupported", ["model.rows", "stream.rot13/1"]),
    ],
)
def test_metadata_that_does_not_match(folder, edit, code, words):
    with editing(folder) as metadata:
        edit(metadata, metadata.state_dict_metadata["model.rows"])
    with raises(code, folder, *words):
        tensorkeg.load(folder)


@pytest.mark.parametrize("options", [{}, {"_extensions": [ZStandard()]}], ids=["plain", "zstd"])
def test_limits_hold_for_all_values_together(tmp_path, options):
    folder = save({f"v{i}": "x" * 50_000 for i in range(8)}, tmp_path / "c", **options)
    assert len(tensorkeg.load(folder, limits=tensorkeg.Limits(max_header_bytes=1_000_000))) == 8
    with raises("limit", "max_header_bytes"):
        tensorkeg.load(folder, limits=tensorkeg.Limits(max_header_bytes=300_000))


def test_a_folder_that_torch_saves_over_while_it_is_open(tmp_path):
    folder = save({"a": torch.zeros(3), "b": torch.zeros(3)}, tmp_path / "c")
    os.utime(folder / "__0_0.distcp", (1, 1))
    with tensorkeg.open(folder) as file:
        assert_same(file["a"][...], torch.zeros(3))
        save({"a": torch.ones(3), "b": torch.ones(3)}, folder)
        with raises("corrupt", "__0_0.distcp", "has changed"):
            file["b"][...]


def test_what_is_refused_by_name(saved, tmp_path):
    with raises("unsupported", "use_collectives=False", "__0.metadata"):
        tensorkeg.load(saved / "alone")
    assert_same(tensorkeg.load(saved / "alone" / "__2.metadata"), {"rank": torch.tensor(2)})
    with raises("unsupported", "SAFETENSORS"):
        tensorkeg.load(
            save({"w": torch.ones(2)}, tmp_path, serialization_format=SerializationFormat.SAFETENSORS)
        )
    with raises("unsupported", "folder by its path"):
        tensorkeg.loads((saved / "plain" / ".metadata").read_bytes())
    with raises("unknown_format", "not safetensors"):
        tensorkeg.load(saved / "plain", format="safetensors")
    with raises("unsupported", "FileSystemReader"):
        tensorkeg.dcp.StorageReader(saved / "plain").read_metadata()


def test_a_lone_part_is_not_called_damaged(saved, tmp_path):
    for writer in WRITERS:
        assert "open its folder" in error("verify", saved / writer / "__1_0.distcp")
    # Pieces of one size put an end record just where the last one says that its own is.
    alike = save({"a": torch.zeros(3), "b": torch.ones(3)}, tmp_path)
    for part in (saved / "plain" / "__1_0.distcp", alike / "__0_0.distcp"):
        with raises("unsupported", "several zip files", "open its folder"):
            tensorkeg.load(io.BytesIO(part.read_bytes()))


def test_the_latest_whole_folder_is_found(saved, tmp_path):
    for step in (10, 20, 30):
        shutil.copytree(saved / "plain", tmp_path / f"step-{step}")
    torch.save({"step": 10}, tmp_path / "step-10" / "common.pt")
    assert tensorkeg.latest_checkpoint(tmp_path) == tmp_path / "step-30"
    (tmp_path / "step-30" / ".metadata").unlink()
    flip_bit_in(tmp_path / "step-20" / "__0_0.distcp", whole_state()["model"]["rows"][0].numpy())
    with pytest.warns(UserWarning) as warned:
        latest = tensorkeg.latest_checkpoint(tmp_path)
    assert latest == tmp_path / "step-10"
    assert "did not finish" in str(warned[0].message) and "model.rows" in str(warned[1].message)
    assert_same(tensorkeg.load(latest), whole_state())
