"""The drop-in modules, run beside the stock package."""

import inspect

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from support import assert_same, flip_bit_in, noise

import tensorkeg.safetensors
import tensorkeg.safetensors.numpy
import tensorkeg.safetensors.torch

STOCK, OURS = safetensors, tensorkeg.safetensors
BOTH_WAYS = pytest.mark.parametrize(
    ("writer", "reader"), [(STOCK, OURS), (OURS, STOCK)], ids=["read", "write"]
)

NAMES = """
    bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
""".split()
TENSORS = {
    **{name: torch.arange(24).reshape(4, 6).to(getattr(torch, name)) for name in NAMES},
    "scalar": torch.tensor(1.5),
    "empty": torch.zeros(2, 0),
    'é "large"': torch.randn(100, 100),
}
ARRAYS = {"w": noise(24).reshape(4, 6), "i": np.arange(3), "scalar": np.array(True)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bin"


def by_name(tensors):
    return dict(sorted(tensors.items()))


@BOTH_WAYS
@pytest.mark.parametrize(("module", "tensors"), [("torch", TENSORS), ("numpy", ARRAYS)])
def test_files_and_bytes(writer, reader, module, tensors, path):
    writer, reader = getattr(writer, module), getattr(reader, module)
    writer.save_file(tensors, path, {"format": "pt"})
    for backend in ("mmap", "pread"):
        assert_same(by_name(reader.load_file(path, backend=backend)), by_name(tensors))
    assert_same(by_name(reader.load(writer.save(tensors))), by_name(tensors))


@pytest.mark.parametrize("metadata", [None, {"a": "b"}])
def test_safe_open_answers_as_the_stock_one(metadata, path):
    def answers(library):
        with library.safe_open(path, framework="pt", device="cpu") as f:
            parts = {name: f.get_slice(name) for name in f.keys()}  # noqa: SIM118
            indices = [
                1,
                -1,
                slice(1, 3),
                (slice(None), slice(None, None, 2)),
                (..., 2),
                (None, 1),
                [0, 2],
                (1, 2),
            ]
            return [
                [f.keys(), f.offset_keys(), f.metadata(), list(f.get_tensors())],
                {name: (part.get_shape(), part.get_dtype()) for name, part in parts.items()},
                [f.get_tensor(name) for name in TENSORS],
                [parts["float32"][index] for index in indices],
            ]

    narrow = {
        name: torch.ones(2, 4, dtype=torch.uint8).view(getattr(torch, name))
        for name in ("float4_e2m1fn_x2", "float8_e8m0fnu")
    }
    STOCK.torch.save_file({**TENSORS, **narrow}, path, metadata)
    assert_same(answers(OURS), answers(STOCK))


@pytest.mark.parametrize("library", [STOCK, OURS], ids=["stock", "ours"])
def test_the_same_exceptions(library, path):
    x = torch.ones(2)
    with pytest.raises(FileNotFoundError):
        library.safe_open(path, "pt")
    library.torch.save_file({"x": x}, path)
    with library.safe_open(path, "np") as closed:
        pass
    for kind, call in [
        (library.SafetensorError, lambda: library.safe_open(path, "pt").get_tensor("y")),
        (library.SafetensorError, lambda: library.safe_open(path, "other")),
        (library.SafetensorError, lambda: library.safe_open(path, "np", device="cuda")),
        (library.SafetensorError, lambda: library.torch.load(b"xx")),
        (library.SafetensorError, closed.keys),
        (IndexError, lambda: library.safe_open(path, "pt").get_slice("x")[2]),
        (ValueError, lambda: library.torch.save({"x": 1})),
        (ValueError, lambda: library.torch.save([x])),
        (TypeError, lambda: library.torch.save({1: x})),
        (TypeError, lambda: library.torch.save({"x": x}, {"step": 1})),
    ]:
        with pytest.raises(kind):
            call()


@pytest.mark.parametrize("module", ["torch", "numpy"])
def test_the_same_parameters(module):
    for name in {"save", "save_file", "load", "load_file", "save_model", "load_model"} & {
        *dir(getattr(STOCK, module))
    }:
        stock, ours = (
            [
                (p.name, p.kind, p.default)
                for p in inspect.signature(getattr(getattr(library, module), name)).parameters.values()
            ]
            for library in (STOCK, OURS)
        )
        # What is mapped can change after it was checked, so torch's loaders copy by default.
        if name in ("load_file", "load_model") and module == "torch":
            stock = [(*row[:2], "pread") if row[0] == "backend" else row for row in stock]
        assert ours[: len(stock)] == stock


def tied_model():
    model = torch.nn.ModuleDict({"head": torch.nn.Linear(4, 4), "embed": torch.nn.Embedding(4, 4)})
    model["head"].weight = model["embed"].weight
    model.register_buffer("a_row", model["embed"].weight.data[1])
    return model


@BOTH_WAYS
def test_models_with_tied_weights(writer, reader, path):
    saved, loaded = tied_model(), tied_model()
    writer.torch.save_model(saved, str(path), {"note": "x"})
    with reader.safe_open(path, "pt") as f:
        assert f.keys() == ["embed.weight", "head.bias"]
        assert (
            f.metadata().items()
            >= {"note": "x", "head.weight": "embed.weight", "a_row": "embed.weight"}.items()
        )
    assert reader.torch.load_model(loaded, path) == (set(), [])
    assert_same(loaded.state_dict(), saved.state_dict())

    other = torch.nn.ModuleDict({"head": torch.nn.Linear(4, 4)})
    assert reader.torch.load_model(other, path, strict=False) == ({"head.weight"}, ["embed.weight"])
    with pytest.raises(RuntimeError, match=r'Missing key.*"head.weight"\n.*Unexpected key.*"embed.weight"'):
        reader.torch.load_model(other, path)


def test_views_and_shared_tensors_need_no_preparing():
    w = torch.randn(3, 4)
    tensors = {"a": w, "b": w, "c": w.T}
    assert_same(by_name(STOCK.torch.load(OURS.torch.save(tensors))), tensors)


def test_damage_that_the_stock_library_misses_is_an_error(path):
    OURS.numpy.save_file(ARRAYS, path)
    flip_bit_in(path, ARRAYS["w"])
    assert not np.array_equal(STOCK.numpy.load_file(path)["w"], ARRAYS["w"])
    with pytest.raises(OURS.SafetensorError, match='"w"'):
        OURS.torch.load_file(path)


@pytest.mark.parametrize("library", [safetensors.numpy, tensorkeg.safetensors.numpy])
def test_one_array_under_two_names_loads_as_two(library, path):
    w = noise(10)
    library.save_file({"model": w, "average": w}, path)
    for loaded in (library.load_file(path), library.load(path.read_bytes())):
        loaded["model"] += 1
        assert_same(loaded["average"], w)
