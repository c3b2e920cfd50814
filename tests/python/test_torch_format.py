"""The torch and torch-archive formats, against torch itself."""

import argparse
import collections
import enum
import io
import pickle
import random
import struct
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorkeg
from tensorkeg import Record

GOLDEN = Path(__file__).parents[1] / "golden" / "graphbolt"

DTYPES = [
    *(getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float4_e2m1fn_x2),
    *(getattr(torch, f"float8_{kind}") for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
    *(torch.bool, torch.complex32, torch.complex64, torch.complex128),
]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def every_pattern(dtype):
    """Each 8-bit and 16-bit pattern, and so NaN payloads and -0."""
    if dtype == torch.bool:
        return torch.tensor([[True, False]])
    return torch.arange(-32768, 32768, dtype=torch.int16).reshape(256, 256).view(torch.uint8).view(dtype)


def bits(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.element_size() == 1:
        tensor = tensor.view(torch.uint8)
    return tensor.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8).tolist()


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape, found.requires_grad) == (
            expected.dtype,
            expected.shape,
            expected.requires_grad,
        )
        assert bits(found) == bits(expected)
        assert vars(found) == vars(expected)
    elif isinstance(expected, np.ndarray | np.generic):
        assert found.dtype.newbyteorder("<") == expected.dtype.newbyteorder("<")
        assert np.array_equal(found, expected)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert getattr(found, "__dict__", None) == getattr(expected, "__dict__", None)
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


def saved(obj, **options):
    file = io.BytesIO()
    torch.save(obj, file, **options)
    return file.getvalue()


def saved_without_crcs(obj):
    torch.serialization.set_crc32_options(False)
    try:
        return saved(obj)
    finally:
        torch.serialization.set_crc32_options(True)


def converted(data, **options):
    """Read and written by the library, with no Python objects between."""
    with tensorkeg.open(io.BytesIO(data)) as file:
        return io.BytesIO(tensorkeg.dumps(file, **options))


def rezipped(data, change=lambda name, content: (name, content), compression=zipfile.ZIP_STORED):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w", compression) as new:
        new.writestr("archive/", "")
        if compression:
            new.writestr("__MACOSX/archive/._data.pkl", "resource fork")
        for name in reversed(old.namelist()):
            new.writestr(*change(name, old.read(name)))
    return out.getvalue()


@pytest.fixture(scope="module")
def state():
    """What `weights_only` allows."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 5])
    model(torch.randn(2, 3)).sum().backward()
    optimizer.step()
    base = torch.randn(4, 6)
    waves = torch.randn(2, 3, dtype=torch.complex64)
    tagged = torch.nn.Parameter(torch.ones(2))
    tagged.group = "head"
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "rng": [torch.get_rng_state(), random.getstate()],
        "parameters": [model[0].weight, torch.nn.Parameter(base, requires_grad=False), tagged],
        "buffer": torch.nn.Buffer(torch.ones(2)),
        "tied": [base, base],
        "views": [base.t(), base[1:3, ::2], base[2, 3], base[0].expand(3, 6), base.unfold(1, 3, 1), base[:0]],
        "flags": [
            waves.conj(),
            waves.clone().conj().imag,
            torch._neg_view(waves.t()),
            torch._neg_view(torch.arange(3)),
        ],
        "leaf": torch.ones(2, requires_grad=True),
        "plain": [None, True, -(2**63), 2**200, -0.0, float("inf"), "é\n", b"\0\xff", b"", (), [], {}],
        "objects": [{1, 2}, 1j, bytearray(b"a"), {(1, 2): 3, 0.5: 4}, collections.OrderedDict({None: 1})],
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1), torch.device("cpu")],
        25: "an integer key",
    }


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_loads_what_torch_saved(state, protocol, is_zip):
    found = tensorkeg.loads(saved(state, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip))
    assert_same(found, state)
    assert found["tied"][0].data_ptr() == found["tied"][1].data_ptr()


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("checksum", [False, True])
def test_torch_loads_what_we_saved(state, tmp_path, mmap, checksum):
    path = tmp_path / "state.pt"
    with tensorkeg.open(io.BytesIO(saved(state))) as file:
        tensorkeg.save(file, path, metadata={"step": 3}, checksum=checksum)
    found = torch.load(path, weights_only=True, mmap=mmap)
    assert_same(found, state)
    assert found["tied"][0].data_ptr() == found["tied"][1].data_ptr()
    assert (zipfile.ZipFile(path).testzip() is None) == checksum


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_exact_both_ways(dtype):
    tensors = [every_pattern(dtype), every_pattern(dtype)[:3, :2].t()]
    assert_same(tensorkeg.loads(saved(tensors)), tensors)
    ours = tensorkeg.dumps(tensors[0], format="torch")
    assert_same(torch.load(io.BytesIO(ours), weights_only=True), tensors[0])


@pytest.mark.parametrize("dtype", [torch.bits8, torch.bits16], ids=str)
def test_other_dtypes_are_carried(dtype):
    tensor = every_pattern(dtype)
    found = torch.load(converted(saved(tensor), format="torch"), weights_only=True)
    assert found.dtype == dtype
    assert torch.equal(found.view(torch.uint8), tensor.view(torch.uint8))


def test_a_file_that_was_zipped_again_loads(state, monkeypatch):
    assert_same(tensorkeg.loads(rezipped(saved(state), compression=zipfile.ZIP_DEFLATED)), state)
    without_folder = rezipped(saved(state), lambda name, content: (name.removeprefix("archive/"), content))
    assert_same(tensorkeg.loads(without_folder), state)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    assert_same(tensorkeg.loads(rezipped(saved(state))), state)


def test_a_file_without_crcs_loads(state):
    assert_same(tensorkeg.loads(saved_without_crcs(state)), state)


def test_a_big_endian_file_from_a_gpu_loads():
    def change(name, content):
        if "/data/" in name:
            return name, np.frombuffer(content, "<u4").byteswap().tobytes()
        return name, content.replace(b"little", b"big").replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:1")

    tensors = [torch.randn(2, 3).t(), torch.randn(2, dtype=torch.complex64)]
    data = rezipped(saved(tensors), change)
    assert_same(torch.load(io.BytesIO(data), map_location="cpu"), tensors)
    assert_same(tensorkeg.loads(data), tensors)


def test_the_first_releases_tar_file_loads(tmp_path):
    class Pickler(pickle.Pickler):
        def persistent_id(self, obj):
            return {"whole": "20", "part": "21"}.get(obj) if isinstance(obj, str) else None

    def dumps(*objects):
        return b"".join(pickle.dumps(obj, 2) for obj in objects)

    tree = io.BytesIO()
    Pickler(tree, 2).dump(collections.OrderedDict(a="whole", b="part"))
    members = {
        "sys_info": dumps({"protocol_version": 1000}),
        "pickle": tree.getvalue(),
        "tensors": dumps(2, (20, 10, None))
        + struct.pack("<6q", 2, 3, 2, 1, 3, 0)
        + dumps((21, 11, None))
        + struct.pack("<4q", 1, 2, 1, 1),
        "storages": dumps(1, (10, "cpu", torch.FloatStorage))
        + struct.pack("<q6f", 6, *range(6))
        + dumps([(11, 10, 2, 4)]),
    }
    path = tmp_path / "old.pth"
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(content), 1.5
            tar.addfile(info, io.BytesIO(content))
    assert_same(tensorkeg.load(path), torch.load(path, weights_only=False))
    with pytest.raises(tensorkeg.Error, match="cut off"):
        tensorkeg.loads(path.read_bytes()[:4000])


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_and_standard_objects_load(protocol):
    grid = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    aligned = np.dtype([("a", "i1"), ("b", "f4", (2,)), ("c", [("d", "S3")])], align=True)
    objects = {
        "scalars": [np.float32(0.5), np.int64(-3), np.bool_(True), np.datetime64("2020-01-02")],
        "arrays": [grid, np.asfortranarray(grid), grid.transpose(1, 0, 2), grid.astype(">f8"), grid[:0]],
        "dtypes": [
            grid.astype(ml_dtypes.bfloat16),
            np.array(["ab", "é"]),
            np.ones(2, aligned),
            np.dtype("f2"),
        ],
        "rng": np.random.RandomState(1).get_state(),
        "args": argparse.Namespace(lr=0.1, name="run"),
        "containers": [collections.deque([1], 3), collections.defaultdict(list, a=[1]), frozenset([1])],
    }
    assert_same(tensorkeg.loads(saved(objects, pickle_protocol=protocol)), objects)


class Colour(enum.Enum):
    RED = 1


class Node:
    def __init__(self, parent=None):
        self.parent = parent


class Call:
    def __reduce__(self):
        return (textwrap.dedent, (" a",))


def test_bytes_are_latin_1_text_both_ways():
    every = bytes(range(256))
    assert torch.load(io.BytesIO(tensorkeg.dumps(every, format="torch")), weights_only=True) == every
    torch.save(every, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    assert tensorkeg.loads(file.getvalue()) == every
    # A character above 0xff, one that is cut off, one that is not continued, and one that is too long.
    for last in (b"\xc4\x80", b"a\xc3", b"\xc3a", b"\xc1\xbf"):
        with pytest.raises(tensorkeg.Error, match="not Latin-1"):
            tensorkeg.loads(file.getvalue().replace(b"\xc3\xbf", last))


def test_unknown_classes_are_records():
    root = Node()
    root.child = Node(root)
    found = tensorkeg.loads(saved({"colour": Colour.RED, "call": Call(), "tree": root}))
    assert found["colour"] == Record(f"{__name__}.Colour", (1,))
    assert found["call"] == Record("textwrap.dedent", (" a",))
    assert found["tree"].value["child"].value == {"parent": Record("pickle.Cycle", "tree")}


def test_nothing_is_imported():
    data = saved(Node())
    data = rezipped(data, lambda name, content: (name, content.replace(__name__.encode(), b"colorsys")))
    sys.modules.pop("colorsys", None)
    assert tensorkeg.loads(data) == Record("colorsys.Node", {"parent": None})
    assert "colorsys" not in sys.modules


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_whole_module_is_records_around_its_weights(is_zip):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1))
    found = tensorkeg.loads(saved(model, _use_new_zipfile_serialization=is_zip))
    assert found.type == "torch.nn.modules.container.Sequential"
    for i, layer in enumerate(found.value["_modules"].values()):
        assert layer.type == "torch.nn.modules.linear.Linear"
        assert_same(layer.value["_parameters"]["weight"], model[i].weight)


def test_sparse_and_quantised_tensors_load_and_convert_back():
    dense = torch.eye(4)
    tensors = [
        dense.to_sparse(),
        dense.to_sparse_csr(),
        dense.to_sparse_bsc((2, 2)),
        torch.quantize_per_tensor(dense, 0.5, 1, torch.quint8),
        torch.quantize_per_channel(dense, torch.full((4,), 0.25), torch.arange(4), 1, torch.qint8),
    ]
    loaded = tensorkeg.loads(saved(tensors))
    assert_same(loaded[1].col_indices(), tensors[1].col_indices())
    assert_same(loaded[3].value["values"], tensors[3].int_repr())
    back = torch.load(converted(saved(tensors), format="torch"), weights_only=True)
    for found, expected in zip(back, tensors, strict=True):
        assert (found.layout, found.dtype) == (expected.layout, expected.dtype)
        assert torch.equal(found.dequantize() if found.is_quantized else found.to_dense(), dense)


def test_any_change_to_a_pickle_gives_a_tree_or_an_error(state):
    objects = {
        **state,
        "rng": [np.ones((2, 2), [("a", "f4", (2,))]), np.float32(1), torch.eye(2).to_sparse()],
    }
    data = saved_without_crcs(objects)
    rng = random.Random(0)
    errors = []
    for _ in range(1000):
        changed = bytearray(data)
        changed[rng.randrange(64, data.index(b".format_version"))] = rng.choice([0, 1, 2, 255, *b"()]}NhKRb"])
        try:
            converted(changed)
        except tensorkeg.Error as error:
            errors.append(error)
    assert 0 < len(errors) < 1000


def test_a_flipped_bit_names_its_tensor():
    data = bytearray(saved({"good": torch.ones(9), "bad": torch.full((99,), 7, dtype=torch.uint8)}))
    data[data.index(b"\7" * 99) + 50] ^= 1
    with tensorkeg.open(io.BytesIO(data)) as file:
        assert_same(file["good"][...], torch.ones(9))
        with pytest.raises(tensorkeg.Error, match=r'"bad".*crc32'):
            file["bad"][...]


def libtorch_load(file):
    """The call behind torch.jit.load, which new releases no longer export."""
    return torch._C.import_ir_module_from_buffer(torch._C.CompilationUnit(), file.read(), None, {}, False)


def libtorch_keys(module):
    names = [name for name, _ in torch._C._jit_debug_module_iterators(module)["named_attributes"]]
    values = {name: module.getattr(name) for name in names}
    return {k: libtorch_keys(v) if isinstance(v, torch._C.ScriptModule) else v for k, v in values.items()}


@pytest.mark.parametrize(
    "path", sorted(set(GOLDEN.glob("*.pt")) - {GOLDEN / "python_graph.pt"}), ids=lambda p: p.name
)
def test_libtorch_sees_a_rewritten_golden_file_as_the_original(path):
    expected = libtorch_keys(libtorch_load(io.BytesIO(path.read_bytes())))
    assert expected
    assert_same(libtorch_keys(libtorch_load(converted(path.read_bytes(), format="torch-archive"))), expected)


def test_libtorch_reads_every_kind_of_value_and_key():
    awkward = ["", "class", "None", "__parameters__", "a.b", 'q"', "b\\", "n\n", "\0" + "7", "é", "{}"]
    tensor = torch.ones(2)
    values = {
        **{key: torch.tensor(i) for i, key in enumerate(awkward)},
        **{str(dtype): every_pattern(dtype) for dtype in DTYPES},
        "scalars": {
            "flag": True,
            "n": -(2**63),
            "x": 0.5,
            "text": 'é"\n',
            "none": None,
            "deeper": {"a": 1, "b": ""},
        },
        "dicts": {"ids": {"a": 2**40}, "tensors": {"w": tensor}, "names": {1: "a"}, "empty": {}},
        "sequences": {"ints": [1, 2], "floats": [0.5], "tensors": [tensor], "pair": (1, "a"), "unit": ()},
    }
    data = tensorkeg.dumps({**values, "names": ["a", "b"]}, format="torch-archive", metadata={"by": "test"})
    expected = {**values, "names/size": torch.tensor(2), "names/0": "a", "names/1": "b"}
    assert_same(libtorch_keys(libtorch_load(io.BytesIO(data))), expected)


def test_loads_a_torchscript_module_that_libtorch_saved():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3))
    scale = torch.randn(3)

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = model

        def forward(self, x):
            return self.inner(x) * scale

    traced = torch.jit._trace.trace(Scaled(), torch.ones(2))
    with tensorkeg.open(io.BytesIO(traced._c.save_to_buffer())) as file:
        assert file.format == "torch-archive"
        assert torch.equal(file["inner"].value["0"].value["weight"][...], model[0].weight)
        assert torch.equal(file["CONSTANTS"][0][...], scale)
