"""The option `dtype`, bit for bit against torch, ml_dtypes and the gguf package."""

import os

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Quant
from support import assert_same, flip_bit_in, noise, raises, run_python, torch_bytes

import tensorkeg

TARGETS = [torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn]
TARGETS += [torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
FRACTIONS = dict(zip(TARGETS, [52, 23, 7, 10, 3, 3, 2, 2], strict=True))
BLOCKS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K MXFP4".split()


def cast(tensor, dtype):
    return tensorkeg.loads(tensorkeg.dumps(tensor), dtype=dtype)


def patterns(dtype):
    """All of a narrow type. Of a wide one, each rounding boundary of the narrow ones, with its neighbours."""
    if dtype.itemsize <= 2:
        integers = torch.int16 if dtype.itemsize == 2 else torch.uint8
        return torch.arange(256**dtype.itemsize).to(integers).view(dtype)
    tops = np.arange(1 << 20, dtype="u4") << 12
    if dtype == torch.float32:
        return torch.from_numpy(np.concatenate([tops - 1, tops, tops + 1]).view("f4"))
    tops = torch.from_numpy(tops.view("f4")).double().view(torch.int64)
    return torch.cat([tops - 1, tops, tops + 1, tops[::64] + (1 << 28), tops[::64] + (3 << 28)]).view(dtype)


def first_past(dtype):
    """The least size that rounds past the type's largest number, give or take a tie."""
    largest = torch.finfo(dtype).max
    return largest + 2.0 ** np.floor(np.log2(largest)) * (2.0 ** -FRACTIONS[dtype]) / 2


@pytest.mark.parametrize("source", [*TARGETS, torch.float8_e8m0fnu], ids=str)
def test_every_finite_value_in_range_is_cast_as_by_torch(source):
    values = patterns(source)
    sizes = values.double().abs()
    for target in TARGETS:
        bound = np.inf if target == torch.float64 else first_past(target)
        integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[source.itemsize]
        chosen = values.view(integers)[sizes < bound].view(source)
        assert torch_bytes(cast(chosen, target)) == torch_bytes(chosen.to(target)), target


@pytest.mark.parametrize("target", TARGETS[1:], ids=str)
@pytest.mark.parametrize("at", [0, 255, 256, 2047, 2048, 70_001])
def test_a_value_past_the_range_is_refused_with_its_tensor(target, at):
    for source in (torch.float64, torch.float32)[: 1 if target == torch.float32 else 2]:
        values = torch.zeros(70_002, dtype=source)
        values[at] = -first_past(target) * (1 + 2**-20)
        with raises("mismatch", '"w"', f"element {at} is -", "past the range"):
            tensorkeg.loads(tensorkeg.dumps({"w": values}), dtype=target)


@pytest.mark.parametrize("source", TARGETS[:4], ids=str)
def test_what_is_not_finite_stays_so(source):
    values = torch.tensor([np.inf, -np.inf, np.nan, 1], dtype=source)
    for target in TARGETS:
        has_infinity = "fn" not in str(target)
        expected = values.double() if has_infinity else torch.tensor([np.nan] * 3 + [1]).double()
        np.testing.assert_array_equal(cast(values, target).double(), expected)


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("float8_e3m4", 8),
        ("float8_e4m3", 8),
        ("float8_e4m3b11fnuz", 8),
        ("float6_e2m3fn", 6),
        ("float6_e3m2fn", 6),
        ("float4_e2m1fn", 4),
    ],
)
def test_the_types_that_torch_lacks_widen_as_in_ml_dtypes(name, bits):
    for count in (1, 3, 255, 1_100_001):
        values = np.resize(
            np.arange(1, 1 + 2**bits).astype("u1") % 2**bits if bits < 8 else np.arange(256, dtype="u1"),
            count,
        )
        values = values.view(getattr(ml_dtypes, name))
        np.testing.assert_array_equal(cast(values, "f32"), values.astype("f4"))


def write_blocks(path, quant, rows):
    """Random bytes, so every field takes every value."""
    elements, size = gguf.GGML_QUANT_SIZES[quant]
    data = np.random.default_rng(0).integers(0, 256, (rows, 768 // elements * size), "u1")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("w", data, raw_dtype=quant)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return data


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_are_dequantised_as_by_the_gguf_package(name, tmp_path):
    expected = gguf.dequantize(write_blocks(tmp_path / "m.gguf", Quant[name], 1500), Quant[name])
    is_number = ~np.isnan(expected)
    # A .keg has checksums of chunks, which blocks straddle.
    tensorkeg.save(tensorkeg.open(tmp_path / "m.gguf"), tmp_path / "m.keg", durable=False)
    for file in ("m.gguf", "m.keg"):
        found = tensorkeg.load(tmp_path / file, dtype="f32")["w"]
        assert np.array_equal(np.isnan(found), ~is_number)
        assert_same(found[is_number], expected[is_number])
    lazy = tensorkeg.open(tmp_path / "m.gguf", dtype="f64")["w"]
    np.testing.assert_array_equal(lazy[3:900:7, 5:300], expected[3:900:7, 5:300])


def test_q8_1_and_q8_k_are_a_scale_times_bytes():
    numbers = np.arange(-128, 128, dtype="i1")
    for name, data, count in [
        ("q8_1", np.float16([0.5, 9]).tobytes() + numbers[:32].tobytes(), 32),
        ("q8_k", np.float32(0.5).tobytes() + numbers.tobytes() + bytes(32), 256),
    ]:
        blocks = np.frombuffer(data, [(name, "u1", (len(data),))])
        assert_same(cast(blocks, "f32"), numbers[:count] * np.float32(0.5))


def test_other_blocks_and_targets_are_refused_by_name(tmp_path):
    write_blocks(tmp_path / "m.gguf", Quant.IQ2_XXS, 1)
    with raises("unsupported", "m.gguf", '"w"', "iq2_xxs"):
        tensorkeg.load(tmp_path / "m.gguf", dtype="bf16")
    with raises("unsupported", "i32"):
        cast(noise(3), np.int32)
    with raises("invalid_argument", "'half precision'"):
        cast(noise(3), "half precision")


@pytest.mark.parametrize("spelling", ["bf16", "bfloat16", torch.bfloat16, ml_dtypes.bfloat16], ids=str)
def test_only_floating_tensors_are_cast_and_ties_stay(spelling):
    weight = torch.randn(5, 3)
    others = {
        "ids": torch.arange(3),
        "z": torch.ones(2, dtype=torch.complex64),
        "lr": np.float64(0.1),
        "f": 0.1,
    }
    state = {"a": weight, "b": weight, "p": torch.nn.Parameter(torch.randn(2)), "none": torch.ones(0, 2)}
    found = cast({**state, **others}, spelling)
    expected = {name: value.detach().bfloat16() for name, value in state.items()}
    expected["p"] = torch.nn.Parameter(expected["p"])
    assert_same(found, {**expected, **others})
    assert found["a"] is found["b"]


@pytest.mark.parametrize("name", ["m.keg", "m.safetensors", "m.pt", "m.npz", "small.keg", "delta.keg"])
def test_any_stored_form_is_cast_into_any_other(name, tmp_path):
    base = {"odd": noise(7), "w": noise(1500 * 1601).reshape(1500, 1601), "f16": noise(70_001, "f2")}
    state = {**base, "w": base["w"] + (base["w"] > 2), "t": np.asfortranarray(base["w"][:300])}
    options = {"small.keg": {"compression": "auto"}, "delta.keg": {"base": base}}.get(name, {})
    tensorkeg.save(state, tmp_path / name, durable=False, **options)
    expected = {key: np.ascontiguousarray(value).astype("f2") for key, value in state.items()}
    reading = {"dtype": "f16", "base": options.get("base"), "framework": "numpy"}
    assert_same(tensorkeg.load(tmp_path / name, mmap=True, **reading), expected)
    file = tensorkeg.open(tmp_path / name, **reading)
    assert_same(file["w"][::-3, 7:1100:2], np.ascontiguousarray(expected["w"][::-3, 7:1100:2]))
    # In a zip, a window can start in the middle of an element.
    for format in ("safetensors", "npz", "tvm-params"):
        assert_same(tensorkeg.loads(tensorkeg.dumps(file, format=format), framework="numpy"), expected)


def test_a_cast_still_checks_what_it_reads(path):
    tensorkeg.save({"w": (values := noise(100_000))}, path)
    assert tensorkeg.open(path, dtype="bf16").verify().unchecked_tensors == 0
    flip_bit_in(path, values)
    with raises("corrupt", '"w"'):
        tensorkeg.load(path, dtype="bf16")


def test_load_into_casts_only_when_asked_and_all_or_nothing(path):
    model = torch.nn.Linear(300, 300).half()
    stored = {"weight": torch.randn(300, 300), "bias": torch.randn(300).double()}
    tensorkeg.save(stored, path)
    with raises("mismatch", "`cast`"):
        tensorkeg.load_into(path, model.state_dict())
    tensorkeg.load_into(path, model, cast=True)
    expected = {name: value.half() for name, value in stored.items()}
    assert_same(dict(model.state_dict()), expected)

    tensorkeg.save({"weight": torch.ones(300, 300), "bias": torch.full([300], 1e5)}, path)
    with raises("mismatch", '"bias"', "past the range of f16"):
        tensorkeg.load_into(path, model.state_dict(), cast=True)
    assert_same(dict(model.state_dict()), expected)
    with raises("mismatch", "i64"):
        tensorkeg.load_into(path, {"weight": torch.ones(300, 300).long(), "bias": torch.ones(300)}, cast=True)


def test_a_delta_whose_base_is_being_filled_is_cast_from_the_old_values(path):
    base = {"a": noise(200_000), "b": noise(200_000, seed=1)}
    new = {name: values + (values > 2) for name, values in base.items()}
    tensorkeg.save(new, path, base=base)
    destination = {"a": base["b"].view("f2")[:200_000], "b": base["a"].view("f2")[:200_000]}
    tensorkeg.load_into(path, destination, base=base, cast=True)
    assert_same(destination, {name: values.astype("f2") for name, values in new.items()})


def test_flushing_subnormals_changes_no_half(path):
    tensorkeg.save(halves := np.arange(2048, dtype="u2").view("f2"), path)
    code = """
        import ctypes
        libm = ctypes.CDLL("libm.so.6")
        state = (ctypes.c_uint32 * 8)()
        libm.fegetenv(state)
        state[0 if sys.argv[2] == "aarch64" else 7] |= 1 << 24 if sys.argv[2] == "aarch64" else 0x8040
        libm.fesetenv(state)
        wide = tensorkeg.dumps(tensorkeg.load(sys.argv[1], dtype="f32"))
        print(tensorkeg.loads(wide, dtype="f16").tobytes().hex())
    """
    assert run_python(code, path, os.uname().machine) == halves.tobytes().hex()
