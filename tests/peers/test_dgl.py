"""Graphs, datasets and checkpoints, both ways against DGL's GraphBolt and the torch that it was built for."""

import json
import os
import subprocess
from pathlib import Path

import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)
import numpy as np
import pytest
from support import assert_same, raises

import tensorkeg

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PREFIX = "FusedCSCSamplingGraph/"
MAGIC = 0xDD2E60F0F6B4A128 - 2**64
OPTIONAL = "node_type_offset type_per_edge node_type_to_id edge_type_to_id node_attributes edge_attributes"
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()


def of_each_dtype(*shape):
    return {name: np.random.default_rng(1).integers(0, 100, shape).astype(name) for name in DTYPES}


SMALL = {"csc_indptr": np.array([0, 1, 3, 4]), "indices": np.array([1, 0, 2, 1])}
GRAPHS = {
    "homogeneous": SMALL,
    "no edges": {"csc_indptr": np.zeros(4, "i4"), "indices": np.zeros(0, "i4")},
    "heterogeneous": {
        "csc_indptr": np.array([0, 1, 3, 4]),
        "indices": np.array([1, 0, 2, 1], "i4"),
        "node_type_offset": np.array([0, 1, 3], "i4"),
        "type_per_edge": np.array([0, 1, 2, 2], "u1"),
        "node_type_to_id": {"user": 0, "größe": 1},
        "edge_type_to_id": {"größe:fits:user": 0, "user:has:größe": 1, "größe:near:größe": 2},
    },
    "attributes": {**SMALL, "node_attributes": of_each_dtype(3, 2), "edge_attributes": of_each_dtype(4)},
    "no attributes in its dicts": {**SMALL, "node_attributes": {}, "edge_attributes": {}},
    # More names than a pickle's short memo opcodes can number.
    "many attributes": {**SMALL, "edge_attributes": {f"w.{i}": np.full(4, i, "f4") for i in range(300)}},
    "large": {
        "csc_indptr": np.arange(0, 1_000_001, 10),
        "indices": np.random.default_rng(2).integers(0, 100_000, 1_000_000),
    },
}


def archive_of(graph):
    """The keys of FusedCSCSamplingGraph::Save, in its order."""
    archive = {"magic_num": MAGIC, "indptr": graph["csc_indptr"], "indices": graph["indices"]}
    for name in OPTIONAL.split():
        archive[f"has_{name}"] = name in graph
        if name in graph:
            archive[name] = graph[name]
    return {PREFIX + name: value for name, value in archive.items()}


def to_json(value):
    if isinstance(value, Path):
        return str(value)
    return {"dtype": value.dtype.name, "shape": value.shape, "hex": value.tobytes().hex()}


def from_json(entries):
    if "hex" not in entries:
        return entries
    return np.frombuffer(bytes.fromhex(entries["hex"]), entries["dtype"]).reshape(entries["shape"])


class Refused(Exception):
    """What DGL raised."""


@pytest.fixture(scope="module")
def dgl(tmp_path_factory):
    """Calls a function of dgl_side.py."""
    python = Path(os.environ["KEG_TEST_DGL"], "bin/python")
    command = [python, "-I", HERE / "dgl_side.py", ROOT / "build/peers/libgraphbolt_calls.so"]
    environment = {"DGLBACKEND": "pytorch", "HOME": str(tmp_path_factory.mktemp("home"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as side:

        def call(*request):
            print(json.dumps(request, default=to_json), file=side.stdin, flush=True)
            reply = json.loads(side.stdout.readline(), object_hook=from_json)
            if "error" in reply:
                raise Refused(reply["error"])
            return reply["result"]

        yield call


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keg(*arguments):
    subprocess.run([Path(os.environ["TENSORKEG_BUILD"], "keg"), *arguments], check=True, timeout=120)


def test_the_manual_names_these_versions(dgl):
    assert "DGL {} with torch {}".format(*dgl("versions")) in (ROOT / "docs/migrating.md").read_text()


@pytest.mark.parametrize("name", GRAPHS)
def test_graphbolt_loads_our_archive(dgl, tmp_path, name):
    tensorkeg.save(archive_of(GRAPHS[name]), "graph.pt", format="torch-archive")
    assert_same(dgl("load_archive", tmp_path / "graph.pt"), GRAPHS[name])


def test_graphbolt_samples_from_our_archive(dgl, tmp_path):
    graph = GRAPHS["large"]
    tensorkeg.save(archive_of(graph), "graph.pt", format="torch-archive")
    assert dgl("neighbours", tmp_path / "graph.pt", 99_999) == graph["indices"][-10:].tolist()


def test_graphbolt_checks_what_it_loads(dgl, tmp_path):
    tensorkeg.save({**archive_of(SMALL), f"{PREFIX}magic_num": 7}, "graph.pt", format="torch-archive")
    with pytest.raises(Refused, match="Magic numbers mismatch"):
        dgl("load_archive", tmp_path / "graph.pt")


@pytest.mark.parametrize("name", GRAPHS)
def test_we_load_graphbolts_archive_and_give_it_back(dgl, tmp_path, name):
    dgl("save_archive", GRAPHS[name], tmp_path / "theirs.pt")
    assert_same(tensorkeg.load("theirs.pt", framework="numpy"), archive_of(GRAPHS[name]))
    keg("verify", "theirs.pt")
    keg("convert", "theirs.pt", "graph.keg", "--compress")
    keg("convert", "graph.keg", "ours.pt", "--to", "torch-archive")
    assert_same(dgl("load_archive", tmp_path / "ours.pt"), GRAPHS[name])


def test_graphbolt_makes_a_dataset_of_our_files_and_we_read_its_graph(dgl, tmp_path):
    features = {"mapped": np.arange(6, dtype="f4").reshape(3, 2), "held": np.arange(9.0).reshape(3, 3)}
    tensorkeg.save(np.array([[1, 0, 2, 1], [0, 1, 1, 2]]), "edges.npy")
    tensorkeg.save(features["mapped"], "mapped.npy")
    tensorkeg.save(features["held"], "held.pt")
    tensorkeg.save(np.array([2, 0]), "train.pt")
    metadata = {
        "dataset_name": "small",
        "graph": {"nodes": [{"num": 3}], "edges": [{"format": "numpy", "path": "edges.npy"}]},
        "feature_data": [
            {"domain": "node", "name": "mapped", "format": "numpy", "path": "mapped.npy", "in_memory": False},
            {"domain": "node", "name": "held", "format": "torch", "path": "held.pt"},
        ],
        "tasks": [
            {"name": "t", "train_set": [{"data": [{"name": "seeds", "format": "torch", "path": "train.pt"}]}]}
        ],
    }
    Path("metadata.yaml").write_text(json.dumps(metadata))

    graph = {name: part.astype("i4") for name, part in SMALL.items()}
    expected = {"graph": graph, "features": features, "train": np.array([2, 0], "i4")}
    assert_same(dgl("load_dataset", tmp_path, list(features)), expected)

    theirs = tensorkeg.load("preprocessed/fused_csc_sampling_graph.pt", framework="numpy")
    tensors = theirs.value["_c_csc_graph"].value[0]["independent_tensors"]
    assert_same({"csc_indptr": tensors["indptr"], "indices": tensors["indices"]}, graph)
    assert_same(tensorkeg.load("preprocessed/held.npy"), features["held"])
    with raises("unsupported", "FusedCSCSamplingGraph"):
        tensorkeg.save(theirs, "again.pt")


STATE = {"model": of_each_dtype(3, 5), "name": "größe", "rate": 0.5, "step": 2**40}


@pytest.mark.parametrize("mmap", [False, True])
def test_its_torch_loads_our_checkpoint(dgl, tmp_path, mmap):
    tensorkeg.save(STATE, "state.pt", metadata={"by": "test"})
    assert_same(dgl("torch_load", tmp_path / "state.pt", mmap), STATE)


@pytest.mark.parametrize("call", ["torch_save", "dcp_save"])
def test_we_load_its_torchs_checkpoint(dgl, tmp_path, call):
    dgl(call, STATE, tmp_path / "state")
    assert_same(tensorkeg.load("state", framework="numpy"), STATE)
