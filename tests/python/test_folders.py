"""Which file stands for a folder, and GGUF models of several files."""

import io
import json
import struct

import gguf
import numpy as np
import pytest
from command.running import error, keg, report, row, text
from support import assert_same, raises
from test_gguf import finish
from test_web import stock_server

import tensorkeg

NEW = {"a": np.arange(3, dtype="f4"), "b": np.arange(4, dtype="f4")}
OLD = {"a": -NEW["a"], "b": -NEW["b"]}
INDEX = "model.safetensors.index.json"


def put(folder, name, state=OLD):
    format = "safetensors" if "safetensors" in name else "keg" if name.endswith(".keg") else "torch"
    tensorkeg.save(state, folder / name, format=format, durable=False)


def put_shards(folder, index=INDEX, pattern="model-0000{}-of-00002.safetensors", state=NEW):
    names = {key: pattern.format(number) for number, key in enumerate(state, 1)}
    for key, name in names.items():
        put(folder, name, {key: state[key]})
    (folder / index).write_text(json.dumps({"weight_map": names}))
    return [folder / name for name in names.values()]


def load(place):
    return tensorkeg.load(place, framework="numpy")


@pytest.fixture(params=["disk", "http"])
def place(request, tmp_path):
    """How to reach tmp_path: as a folder, or on a site that cannot list it."""
    if request.param == "disk":
        yield tmp_path
    else:
        with stock_server(tmp_path, []) as url:
            yield url + "/"


@pytest.mark.parametrize(
    "weights",
    ["adapter_model.bin", "diffusion_pytorch_model.bin", "weights.bin", "best.pth.tar", "weights", "net.pt"],
)
def test_the_weights_are_taken_and_never_the_optimizer(tmp_path, weights):
    for name in ("optimizer.pt", "optimizer.bin", "scheduler.pt", "rng_state_0.pth", "training_args.bin"):
        put(tmp_path, name)
    (tmp_path / "tokens.bin").write_bytes(bytes(range(200)))
    (tmp_path / "README.md").write_text("A model")
    with raises("invalid_argument", "optimizer", "no weights"):
        load(tmp_path)
    put(tmp_path, weights, NEW)
    assert_same(load(tmp_path), NEW)


def test_weights_that_cannot_be_read_are_not_passed_over(tmp_path):
    put(tmp_path, "optimizer.pt")
    (tmp_path / "adapter_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with raises("unknown_format", "adapter_model.bin", "Git LFS"):
        load(tmp_path)


def test_a_bin_file_counts_by_its_contents(tmp_path):
    put(tmp_path, "weights.bin")
    put(tmp_path, "ema.pt")
    with raises("invalid_argument", "weights.bin", "ema.pt"):
        load(tmp_path)
    assert [file["file"] for file in report("verify", tmp_path)["files"]] == [
        str(tmp_path / name) for name in ("ema.pt", "weights.bin")
    ]
    (tmp_path / "ema.pt").unlink()
    put(tmp_path, "weights.safetensors", NEW)
    assert_same(load(tmp_path), NEW)


@pytest.mark.parametrize(
    ("index", "pattern"),
    [
        ("model.safetensors.index.fp16.json", "model.fp16-0000{}-of-00002.safetensors"),
        ("unet.safetensors.index.fp16.json", "unet-0000{}-of-00002.fp16.safetensors"),
        ("pytorch_model.bin.index.fp16.json", "pytorch_model.fp16-0000{}-of-00002.bin"),
    ],
)
def test_a_variants_index_counts_unless_there_is_a_plain_one(tmp_path, index, pattern):
    put_shards(tmp_path, index, pattern, OLD)
    assert_same(load(tmp_path), OLD)
    put_shards(tmp_path, index.replace("fp16", "bf16"), pattern.replace("fp16", "bf16"), OLD)
    with raises("invalid_argument", "fp16", "bf16"):
        load(tmp_path)
    put_shards(tmp_path, index.replace(".fp16", ""), pattern.replace(".fp16", ""))
    assert_same(load(tmp_path), NEW)


@pytest.mark.parametrize(
    ("single", "index"),
    [
        ("model.safetensors", INDEX),
        ("model.keg", INDEX),
        ("model.keg", "model.keg.index.json"),
        ("model.safetensors", "model.keg.index.json"),
        ("pytorch_model.bin", "pytorch_model.bin.index.json"),
    ],
)
def test_a_single_file_beside_shards_is_never_chosen_silently(tmp_path, place, single, index):
    put_shards(tmp_path, index, "part-0000{}-of-00002" + index[index.index(".") : -len(".index.json")])
    assert_same(load(place), NEW)
    put(tmp_path, single)
    with raises("invalid_argument", f'"{single}"', index, "stale"):
        load(place)
    assert_same(load(tmp_path / index), NEW)


@pytest.mark.parametrize(
    ("single", "index"),
    [
        ("unet.safetensors", "unet.safetensors.index.json"),
        ("unet.fp16.safetensors", "unet.safetensors.index.fp16.json"),
    ],
)
def test_nor_is_one_of_another_name(tmp_path, single, index):
    put_shards(tmp_path, index)
    put(tmp_path, single)
    with raises("invalid_argument", f'"{single}"', index):
        load(tmp_path)


def test_an_index_that_is_no_second_model(tmp_path, place):
    shards = put_shards(tmp_path, state=OLD)
    put(tmp_path, "model.safetensors", NEW)
    shards[0].unlink()
    with raises("invalid_argument", "two models"):
        load(place)
    shards[1].unlink()
    assert_same(load(place), NEW)

    put(tmp_path, "extra.safetensors", {"c": OLD["a"]})
    homes = {"a": "model.safetensors", "b": "model.safetensors", "c": "extra.safetensors"}
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": homes}))
    assert list(load(place)) == ["a", "b", "c"]


def test_a_lone_keg_is_a_usual_name(tmp_path, place):
    put(tmp_path, "pytorch_model.bin")
    put(tmp_path, "ema.keg")
    put(tmp_path, "model.keg", NEW)
    (tmp_path / ".metadata").write_text("another program's")
    assert_same(load(place), NEW)
    put(tmp_path, "model.safetensors")
    with raises("invalid_argument", "model.keg", "model.safetensors"):
        load(place)


@pytest.mark.parametrize("extension", ["safetensors", "keg"])
@pytest.mark.parametrize("live", [0, 1])
def test_shards_that_a_killed_save_left(tmp_path, extension, live):
    index = f"model.{extension}.index.json"
    patterns = [f"model-0000{{}}-of-00002{tag}.{extension}" for tag in ("", ".a1b2c3d4")]
    put_shards(tmp_path, index, patterns[1 - live], OLD)
    put_shards(tmp_path, index, patterns[live])
    put(tmp_path, f"model-00001-of-00003.{extension}")
    (tmp_path / f"model-00002-of-00002.ffffffff.{extension}").write_bytes(b"cut")
    assert_same(load(tmp_path), NEW)
    keg("verify", tmp_path)


def test_a_model_that_was_exported_into_its_checkpoints_folder(tmp_path):
    import torch
    import torch.distributed.checkpoint as dcp

    from tensorkeg.dcp import StorageReader, StorageWriter

    with pytest.warns(UserWarning, match="torch.distributed is"):
        dcp.save({"a": torch.ones(3)}, storage_writer=StorageWriter(tmp_path / "ours"))
        dcp.save({"a": torch.ones(3)}, checkpoint_id=tmp_path / "stock")
    for folder, name in ((tmp_path / "ours", "manifest.keg"), (tmp_path / "stock", ".metadata")):
        put(folder, "model.safetensors")
        with raises("invalid_argument", name, "model.safetensors"):
            load(folder)
        assert load(folder / name)["a"].tolist() == [1, 1, 1]
    assert list(StorageReader(tmp_path / "ours").read_metadata().state_dict_metadata) == ["a"]


def test_torchs_folder_on_a_site(root):
    with stock_server(root / "tests" / "golden", []) as url:
        assert_same(load(f"{url}/torch-dcp")["w"], np.arange(12, dtype="f4").reshape(3, 4))


TENSORS = {f"t{i}": np.full(3, i, "f4") for i in range(5)}


def write_gguf(path, tensors=TENSORS, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    finish(writer)
    return sorted(path.parent.glob(path.stem + "*.gguf"))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_a_split_gguf_model_is_one_model(tmp_path, place, small_first_shard):
    parts = write_gguf(tmp_path / "m.gguf", split_max_tensors=2, small_first_shard=small_first_shard)
    assert_same(load(f"{str(place).rstrip('/')}/{parts[0].name}"), TENSORS)
    assert_same(load(tmp_path), TENSORS)
    assert [file["tensors"] for file in report("verify", tmp_path)["files"]] == [5]

    assert list(load(parts[-1])) == ["t4"]
    assert list(load(io.BytesIO(parts[0].read_bytes()))) == ([] if small_first_shard else ["t0", "t1"])

    keg("convert", parts[0], tmp_path / "joined.gguf")
    (whole,) = write_gguf(tmp_path / "whole.gguf")
    assert (tmp_path / "joined.gguf").read_bytes() == whole.read_bytes()


@pytest.mark.parametrize("missing", range(3))
def test_a_missing_part_is_named(tmp_path, missing):
    (folder := tmp_path / "step-1").mkdir()
    part = write_gguf(folder / "m.gguf", split_max_tensors=2)[missing]
    part.unlink()
    with raises("not_found", part.name, "missing"):
        load(folder)
    assert part.name in error("verify", folder)
    with raises("corrupt", part.name):
        tensorkeg.latest_checkpoint(tmp_path)


def test_parts_that_do_not_belong_together(tmp_path):
    first, second, third = write_gguf(tmp_path / "m.gguf", split_max_tensors=2)
    kept = second.read_bytes()
    second.write_bytes(third.read_bytes())
    with raises("corrupt", second.name, "not part 2"):
        load(first)
    second.write_bytes(kept.replace(b"t2", b"t0"))
    with raises("corrupt", '"t0"', "two shards"):
        load(first)
    second.write_bytes(kept[:-40])
    with raises("truncated", second.name):
        load(first)
    with raises("unsupported", "first of 3 parts", "-00001-of-00003.gguf"):
        load(first.rename(tmp_path / "renamed.gguf"))
    write_gguf(tmp_path / "q8.gguf", split_max_tensors=4)
    write_gguf(tmp_path / "q4.gguf", split_max_tensors=4)
    with raises("invalid_argument", "Name one file"):
        load(tmp_path)


def with_type(path, name, number, elements):
    """Changes the type of a tensor of i8."""
    data = path.read_bytes()
    at = data.index(struct.pack("<Q", len(name)) + name.encode()) + 8 + len(name) + 4
    path.write_bytes(data[:at] + struct.pack("<QI", elements, number) + data[at + 12 :])


def test_q2_0_and_a_type_that_is_not_known(tmp_path):
    blocks = np.arange(36, dtype="i1")
    (path,) = write_gguf(tmp_path / "m.gguf", {"q": blocks, "w": NEW["a"]})
    with_type(path, "q", 42, 128)
    assert row(text("ls", path), "q") == "q q2_0 [128] 36 B"
    assert "".join(report("show", path, "q")["value"]) == blocks.tobytes().hex()
    with tensorkeg.open(path) as file:
        assert tensorkeg.dumps(load(path), format="gguf", metadata=file.metadata) == path.read_bytes()

    with_type(path, "q", 250, 128)
    assert "ggml type 250" in row(text("ls", path), "q")
    with tensorkeg.open(path) as file:
        assert (file.metadata["general.architecture"], file["q"].shape) == ("llama", (128,))
        assert_same(file["w"][...], NEW["a"])
        with raises("unsupported", path, '"q"', "ggml type 250"):
            file["q"][...]
    with raises("unsupported", '"q"', "ggml type 250"):
        load(path)
    assert "ggml type 250" in error("verify", path)
    for out in ("out.keg", "out.gguf"):
        assert "ggml type 250" in error("convert", path, tmp_path / out)
    keg("convert", path, tmp_path / "out.gguf", "--drop-unsupported")
    assert list(load(tmp_path / "out.gguf")) == ["w"]


@pytest.mark.parametrize(
    ("tensors", "metadata", "words"),
    [
        ({"n" * 64: NEW["a"]}, {}, "over 63 bytes"),
        ({"a\0b": NEW["a"]}, {}, "NUL"),
        ({"video": np.ones((1, 2, 1, 2, 1), "f4")}, {}, "more than 4 dimensions"),
        ({}, {"": 1}, "an empty key"),
        ({}, {"general.alignment": 1}, "an alignment under 8"),
        ({}, {"pairs": [[1], [2]]}, "an array of arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_llama_cpp_refuses_is_written_only_if_a_file_held_it(tmp_path, tensors, metadata, words):
    fine = {"n" * 63: NEW["b"]}
    with raises("unsupported", words, "llama.cpp"):
        tensorkeg.dumps({**tensors, **fine}, format="gguf", metadata=metadata)
    dropped = tensorkeg.dumps({**tensors, **fine}, format="gguf", metadata=metadata, drop_unsupported=True)
    assert dropped == tensorkeg.dumps(fine, format="gguf")

    held = tmp_path / "held.gguf"
    tensorkeg.save({**tensors, **fine}, held, metadata={**metadata, "tensorkeg.gguf.lenient": True})
    assert b"tensorkeg" not in held.read_bytes()
    keg("convert", held, tmp_path / "between.keg")
    keg("convert", tmp_path / "between.keg", tmp_path / "back.gguf")
    assert (tmp_path / "back.gguf").read_bytes() == held.read_bytes()


@pytest.mark.parametrize("is_padded", [True, False])
def test_a_gguf_file_with_no_tensors_converts_to_the_same_bytes(tmp_path, is_padded):
    writer = gguf.GGUFWriter(path := tmp_path / "vocabulary.gguf", "llama")
    writer.add_token_list(["a", "b"])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    if is_padded:
        writer.write_tensors_to_file()
    writer.close()
    assert (path.stat().st_size % 32 == 0) == is_padded
    keg("convert", path, tmp_path / "between.keg")
    keg("convert", tmp_path / "between.keg", tmp_path / "back.gguf")
    assert (tmp_path / "back.gguf").read_bytes() == path.read_bytes()
