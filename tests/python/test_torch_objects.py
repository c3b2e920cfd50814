"""What torch.save makes of whole modules, shared objects and tensors that have no plain values."""

import collections
import enum
import functools
import io
import pickle

import dill
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from command.running import error, keg, report, row, text
from support import assert_same, raises
from torch import nn

import tensorkeg
import tensorkeg.safetensors.numpy
import tensorkeg.safetensors.torch
from tensorkeg import Record

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
FLAT = ["safetensors", "npz", "gguf", "tfrs", "tvm-params"]


def saved(obj, **options):
    torch.save(obj, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def converted(data, **options):
    with tensorkeg.open(io.BytesIO(data)) as file:
        return tensorkeg.dumps(file, **options)


def model(seed):
    torch.manual_seed(seed)
    block = nn.Sequential(nn.Linear(3, 3, bias=False), nn.BatchNorm1d(3), nn.ReLU())
    whole = nn.Sequential(nn.Embedding(5, 3), block, nn.ModuleDict({"again": block}), nn.Linear(3, 5))
    whole[3].weight = whole[0].weight
    whole.register_buffer("mean", torch.randn(2))
    whole.register_buffer("cache", torch.randn(2), persistent=False)
    whole.register_module("absent", None)
    whole.loose = torch.randn(2)
    block(torch.randn(4, 3))
    return whole


def assert_equal_states(found, expected):
    assert_same({name: found[name].detach() for name in sorted(found)}, dict(sorted(expected.items())))


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_module": dill}], ids=str
)
def test_a_whole_module_fills_a_state_dict(options):
    source = model(0)
    data = saved(source, **options)
    for stored in (data, converted(data)):
        for wrap in (nn.Module.state_dict, lambda module: module):
            tensorkeg.load_into(io.BytesIO(stored), wrap(target := model(1)))
            assert_equal_states(target.state_dict(), source.state_dict())
            assert not torch.equal(target.cache, source.cache)


def test_a_module_inside_a_checkpoint_and_by_its_own_attributes():
    source, target = model(0), model(1)
    data = saved({"model": source, "others": [source[3]], "epoch": 3})
    state = {"model": target.state_dict(), "epoch": 0}
    tensorkeg.load_into(io.BytesIO(data), state)
    assert_equal_states(target.state_dict(), source.state_dict())
    assert state["epoch"] == 3

    bias = torch.zeros(5)
    tensorkeg.load_into(io.BytesIO(data), {"others": [{"_parameters": {"bias": bias}}]}, strict=False)
    assert torch.equal(bias, source[3].bias)
    with raises("mismatch", "no destination", "1.0.weight"):
        tensorkeg.load_into(io.BytesIO(saved(source)), {"0.weight": torch.zeros(5, 3)})


def test_a_class_that_dill_saved_with_its_code():
    class Local(nn.Linear):
        pass

    source, target = Local(2, 2), nn.Linear(2, 2)
    tensorkeg.load_into(io.BytesIO(saved(source, pickle_module=dill)), target)
    assert_equal_states(target.state_dict(), source.state_dict())


def test_convert_gives_the_names_of_state_dict(tmp_path):
    torch.save(source := model(0), tmp_path / "whole.pt")
    message = error("convert", tmp_path / "whole.pt", tmp_path / "out.safetensors")
    assert "state_dict()" in message and "--drop-unsupported" in message
    for name, load in (("out.safetensors", safetensors.torch.load_file), ("out.pt", torch.load)):
        keg("convert", tmp_path / "whole.pt", tmp_path / name, "--drop-unsupported")
        assert_equal_states(load(tmp_path / name), source.state_dict())
    keg("convert", tmp_path / "whole.pt", tmp_path / "out.keg", "--select", "*")
    assert_equal_states(tensorkeg.load(tmp_path / "out.keg"), source.state_dict())
    found = tensorkeg.load(tmp_path / "whole.pt", select="1.*", rename={"1.": ""})
    assert_equal_states(found, source[1].state_dict())


class Config:
    def __init__(self, entries):
        self.labels = {i: f"label {i}" for i in range(entries)}


def layers(count, attribute, container=nn.Sequential):
    all_layers = [nn.Linear(2, 2) for _ in range(count)]
    for layer in all_layers:
        layer.other = attribute(all_layers)
    return container(*all_layers)


CONFIG = Config(3000)
TEXT = "x" * 100_000
SHARING = {
    "one list of all": lambda: layers(12, lambda all_layers: all_layers),
    "a list of all each": lambda: layers(12, list),
    "a config": lambda: layers(100, lambda _: CONFIG),
    "a dict": lambda: layers(100, lambda _: CONFIG.labels),
    "a string": lambda: layers(100, lambda _: TEXT),
}


@pytest.mark.parametrize("kind", SHARING)
def test_what_layers_share_is_stored_once(kind):
    source, target = SHARING[kind](), SHARING[kind]()
    data = saved(source)
    kept = converted(data)
    assert len(kept) < 4 * len(data)
    tensorkeg.load_into(io.BytesIO(kept), target.state_dict())
    assert_equal_states(target.state_dict(), source.state_dict())


def test_a_reference_names_the_first_place():
    found = tensorkeg.loads(saved(layers(2, lambda _: CONFIG))).value["_modules"]
    assert found["0"].value["other"].value["labels"] == CONFIG.labels
    assert found["1"].value["other"] == Record("pickle.Reference", "_modules.0.other")


def test_plain_data_is_still_copied():
    state = {"a": CONFIG.labels, "b": [CONFIG.labels] * 3}
    assert_same(tensorkeg.loads(saved(state)), state)
    source, target = model(0), model(1)
    tensorkeg.load_into(io.BytesIO(saved({"model": source, "ema": source})), {"ema": target})
    assert_equal_states(target.state_dict(), source.state_dict())


def test_dicts_that_each_hold_a_list_of_all():
    dicts = [{"w": torch.full((2,), float(i))} for i in range(12)]
    for one in dicts:
        one["others"] = list(dicts)
    data = saved(dicts)
    assert len(converted(data)) < 16 * len(data)
    flat = tensorkeg.loads(converted(data, format="safetensors", drop_unsupported=True))
    assert {float(tensor[0]) for tensor in flat.values()} == set(range(12))


def test_submodules_in_a_circle_or_doubled_at_each_level():
    doubled = nn.Linear(1, 1)
    for _ in range(40):
        doubled = nn.Sequential(doubled, doubled)
    for whole in (layers(12, nn.ModuleList), doubled):
        data = saved(whole)
        assert len(converted(data)) < 8 << 20
        with raises("not_found", "no tensor"):
            tensorkeg.load_into(io.BytesIO(data), {"0.weight": torch.zeros(2, 2)})


@pytest.mark.parametrize("module", [pickle, dill])
@pytest.mark.parametrize("entries", [{}, {"a": 1, "items": 2}])
def test_a_defaultdict_whose_factory_is_code_keeps_its_entries(module, entries):
    mapping = collections.defaultdict(functools.partial(collections.defaultdict, int), entries)
    found = tensorkeg.loads(saved(mapping, pickle_module=module))
    assert (found.type, found.value, found.extra.type) == (
        "collections.defaultdict",
        entries,
        "functools.partial",
    )
    assert tensorkeg.loads(tensorkeg.dumps(found)) == found


def test_what_dill_writes():
    plain = [
        collections.defaultdict(list, a=[1]),
        {1},
        frozenset([2]),
        b"",
        bytearray(b"a"),
        1j,
        np.arange(3),
    ]
    assert_same(tensorkeg.loads(saved(plain, pickle_module=dill)), plain)
    found = tensorkeg.loads(saved(collections.defaultdict(lambda: 1, a=2), pickle_module=dill))
    assert (found.type, found.value) == ("collections.defaultdict", {"a": 2})


class Reduced:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    "odd",
    [
        Reduced(collections.OrderedDict, ({"a": 1},), None, None, iter([("b", 2)])),
        Reduced(collections.Counter, ({"a": 1},), {"note": 2}),
        Reduced(collections.defaultdict, (list, {"a": [1]}), None, None, iter([("b", [2])])),
    ],
    ids=lambda odd: odd.reduced[0].__name__,
)
def test_an_unusual_call_of_a_known_type_is_a_record(odd):
    found = tensorkeg.loads(saved(odd))
    assert found.type == "pickle.Call"
    assert found.value["callable"] == Record("pickle.Global", f"collections.{odd.reduced[0].__name__}")


class Scaled(torch.Tensor):
    pass


def scaled(scale):
    tensor = torch.ones(4, dtype=torch.int8).as_subclass(Scaled)
    tensor.scale = scale
    return tensor


def of_several_parts():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(layer := nn.Linear(4, 4), Int8WeightOnlyConfig())
    return layer.weight.data


GRID = torch.eye(4)
PARTS = {
    "per tensor": lambda: torch.quantize_per_tensor(GRID, 0.5, 1, torch.qint8),
    "per channel": lambda: torch.quantize_per_channel(GRID, torch.ones(4), torch.arange(4), 1, torch.qint8),
    "four bits": lambda: torch.quantize_per_tensor(GRID, 0.5, 1, torch.quint4x2),
    "sparse": GRID.to_sparse,
    "a number as an attribute": lambda: scaled(0.5),
    "a tensor as an attribute": lambda: scaled(torch.ones(1)),
    "torchao": of_several_parts,
}


@pytest.mark.parametrize("kind", PARTS)
def test_a_tensor_of_several_parts_is_dropped_whole(kind):
    data = saved({"q": PARTS[kind](), "w": GRID})
    for format in FLAT:
        with raises("unsupported", "tensor", '"q"'):
            converted(data, format=format)
        assert list(tensorkeg.loads(converted(data, format=format, drop_unsupported=True))) == ["w"]


@pytest.mark.parametrize("format", ["torch", "torch-archive"])
def test_integers_are_not_written_without_the_attribute_that_scales_them(format):
    data = converted(saved({"q": scaled(0.5), "w": GRID}), format=format, drop_unsupported=True)
    assert list(tensorkeg.loads(data)) == ["w"]


def test_meta_tensors(tmp_path):
    with torch.device("meta"):
        state = {"w": torch.empty(2, 3).t(), "p": nn.Parameter(torch.empty(4, dtype=torch.bfloat16))}
        state["noted"] = torch.empty(())
        state["noted"].note = "kept"
    torch.save(state, path := tmp_path / "meta.pt")
    assert row(text("ls", path), "w") == "w meta tensor float32 (3, 2)"
    assert [(one["name"], one["type"]) for one in report("ls", path)["values"]] == [
        (name, "meta tensor") for name in state
    ]
    keg("convert", path, tmp_path / "between.keg")
    keg("convert", tmp_path / "between.keg", tmp_path / "back.pt")
    back = torch.load(tmp_path / "back.pt", weights_only=True)
    describe = lambda one: (type(one), one.device, one.dtype, one.shape, one.stride(), one.requires_grad)  # noqa: E731
    assert list(map(describe, back.values())) == list(map(describe, state.values()))
    assert back["noted"].note == "kept"
    assert torch.load(io.BytesIO(tensorkeg.dumps(tensorkeg.load(path)["w"], format="torch"))).is_meta

    for format in [*FLAT, "torch-archive"]:
        with raises("unsupported", "meta tensor", '"w"'):
            converted(saved({"w": state["w"]}), format=format)
    with raises("mismatch", "meta tensor", '"w"'):
        tensorkeg.load_into(path, {"w": torch.zeros(3, 2)}, strict=False)


class Name(str, enum.Enum):
    BIAS = "bias"


def test_the_drop_in_takes_what_the_stock_library_takes(tmp_path):
    metadata = {"torch": torch.__version__, np.str_("key"): Name.BIAS}
    tensors = {np.str_("w"): GRID.clone().as_subclass(Scaled), Name.BIAS: nn.Parameter(torch.ones(2))}
    arrays = {np.str_("w"): np.ma.masked_less(np.arange(3), 1), Name.BIAS: np.arange(2).view(np.recarray)}
    for ours, stock, state in (
        (tensorkeg.safetensors.torch, safetensors.torch, tensors),
        (tensorkeg.safetensors.numpy, safetensors.numpy, arrays),
    ):
        expected = dict(sorted(stock.load(stock.save(state)).items()))
        assert_same(dict(sorted(stock.load(ours.save(state, metadata)).items())), expected)
        ours.save_file(state, path := tmp_path / "w.safetensors", metadata)
        with safetensors.safe_open(path, "np") as file:
            assert file.metadata().items() >= {("torch", str(torch.__version__)), ("key", "bias")}
        with tensorkeg.safetensors.safe_open(path, np.str_("np")) as file:
            assert (
                file.get_tensor(Name.BIAS).shape == (2,) == tuple(file.get_slice(np.str_("bias")).get_shape())
            )


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("format", [None, "torch", "torch-archive", "safetensors", "npz", "gguf", "keg"])
def test_a_plain_pickle_is_called_one(protocol, format):
    for obj in ({"w": [1.5] * 40}, [np.ones(2)], collections.OrderedDict(w=GRID), {}):
        with raises("unknown_format", "a pickle that torch.save did not write"):
            tensorkeg.loads(pickle.dumps(obj, protocol), format=format)


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5"), (b"\x1f\x8b" + bytes(99), "gzip"), (b"a,b\n" * 30, "text")],
)
def test_other_files_are_called_what_they_are_whatever_format_is_named(data, words):
    for format in ("torch", "safetensors", "npy"):
        with raises("unknown_format", words):
            tensorkeg.loads(data, format=format)
