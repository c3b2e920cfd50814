"""Shards and their index, and from_pretrained, against stock transformers and safetensors."""

import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import assert_same, flip_bit_in, noise, raises, run_python

import tensorkeg

INDEX = "model.safetensors.index.json"
TOKENS = torch.tensor([[1, 5, 9, 2]])
STATE = {f"w{i}": noise(1000, seed=i) for i in range(5)}


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def stock_load(folder):
    homes = json.loads((folder / INDEX).read_text())["weight_map"]
    return {name: safetensors.numpy.load_file(folder / file)[name] for name, file in homes.items()}


def shard(state, folder, size=8000, format="safetensors", **options):
    tensorkeg.save(state, folder, format=format, max_shard_size=size, **options)


def logits(model):
    with torch.no_grad():
        return model(TOKENS).logits


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A small Llama with tied weights, and a Mixtral, whose experts transformers merges as it loads them."""
    import transformers

    folder = tmp_path_factory.mktemp("models")
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, tie_word_embeddings=True))
    llama.generation_config.max_length = 77
    llama.save_pretrained(folder / "llama")
    transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes)).save_pretrained(folder / "mixtral")
    for name in ("tokenizer.json", "merges.txt", ".env", "token", "wandb.json", "modeling.py"):
        (folder / "llama" / name).write_text(name)
    return folder


def stock(folder, **options):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def test_a_new_folder_has_stock_names_and_shards_of_the_size_asked_for(tmp_path):
    state = {"a": noise(1000), "b": noise(1000), "large": noise(5000), "c": noise(1), 'é"\n': noise(2000)}
    done = []
    shard(
        state,
        out := tmp_path / "new" / "out",
        "8KB",
        metadata={"k": "v"},
        progress=lambda *now: done.append(now),
    )
    files = [f"model-0000{i}-of-00004.safetensors" for i in range(1, 5)]
    assert names(out) == [*files, INDEX]
    assert json.loads((out / INDEX).read_text()) == {
        "metadata": {"total_size": 36004},
        "weight_map": dict(zip(state, [files[0], *files], strict=True)),
    }
    assert_same(stock_load(out), state)
    assert_same(tensorkeg.load(out), state)
    assert tensorkeg.open(out).metadata == {"k": "v"}
    assert done == sorted(done)
    assert done[-1] == (36004, 36004)


def test_keg_shards_keep_the_whole_tree_and_its_ties(tmp_path):
    weight = torch.randn(3000)
    state = {
        "model": torch.nn.Linear(40, 40).state_dict(),
        "a": [weight, 3, None],
        "x": noise(3000),
        "b": weight,
        7: {},
    }
    tensorkeg.save(state, tmp_path, max_shard_size=10_000, compression="auto")
    assert names(tmp_path) == [*(f"model-0000{i}-of-00003.keg" for i in (1, 2, 3)), "model.keg.index.json"]
    assert_same(found := tensorkeg.load(tmp_path), state)
    assert found["b"] is found["a"][0]
    assert tensorkeg.open(tmp_path).metadata == {}


@pytest.mark.parametrize("name", [INDEX, "unet.safetensors.index.json", "model.keg.index.json"])
def test_the_name_of_an_index_gives_shards_beside_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensorkeg.save(STATE, name)
    stem, format = name.split(".")[:2]
    assert names(tmp_path) == [f"{stem}-00001-of-00001.{format}", name]
    assert_same(tensorkeg.load(name), STATE)


@pytest.mark.parametrize(
    ("name", "options", "code", "word"),
    [
        ("pytorch_model.bin.index.json", {}, "unsupported", "index"),
        ("model.safetensors.index.fp16.json", {}, "unsupported", "index"),
        (INDEX, {"format": "keg"}, "unsupported", "index"),
        ("model.safetensors", {"max_shard_size": 9}, "invalid_argument", "name a folder"),
        ("out", {"max_shard_size": 9, "format": "torch"}, "unsupported", "not torch"),
        ("out", {"max_shard_size": 9, "base": STATE}, "unsupported", "deltas"),
        ("out", {"max_shard_size": 9, "format": "safetensors"}, "unsupported", '"step"'),
        *[
            ("out", {"max_shard_size": size}, "invalid_argument", "not a size")
            for size in (0, -1, "5G", "GB", "5 cats", True)
        ],
    ],
)
def test_what_cannot_be_written_touches_nothing(name, options, code, word, tmp_path):
    with raises(code, word):
        tensorkeg.save({**STATE, "step": 1}, tmp_path / name, **options)
    assert names(tmp_path) == []


def test_calls_that_write_one_file_refuse_shards(tmp_path):
    with raises("unsupported", "shards"):
        tensorkeg.dumps(STATE, max_shard_size=9)
    with raises("unsupported", "shards"):
        tensorkeg.Writer(tmp_path / INDEX)
    with raises("unsupported", "shards"), (tmp_path / INDEX).open("wb") as file:
        tensorkeg.save(STATE, file)
    with raises("unsupported", "shards"), tensorkeg.Checkpoints(tmp_path / "run") as run:
        run.save(1, STATE, max_shard_size=9)


@pytest.mark.parametrize("rival", ["model.safetensors", "model.keg", "model.keg.index.json", "manifest.keg"])
def test_shards_are_not_written_beside_a_file_that_readers_would_prefer(rival, tmp_path):
    (tmp_path / rival).touch()
    with raises("invalid_argument", rival):
        shard(STATE, tmp_path)
    assert names(tmp_path) == [rival]


def test_an_overwrite_takes_new_names_and_removes_only_what_was_listed(tmp_path):
    shard(STATE, out := tmp_path / "out")
    index = json.loads((out / INDEX).read_text())
    index["weight_map"] |= {"x": "notes.txt", "y": "../outside.safetensors"}
    (out / INDEX).write_text(json.dumps(index))
    (out / INDEX).chmod(0o640)
    others = ["model-00001-of-00009.safetensors", "notes.txt"]
    for file in (*others, "../outside.safetensors"):
        (out / file).touch()
    for turn in (1, 2):
        before = set(names(out))
        tensorkeg.save(
            state := {name: value + turn for name, value in STATE.items()}, out, max_shard_size=8000
        )
        new = set(names(out)) - before
        assert len(new) == 3
        assert all(re.fullmatch(r"model-0000.-of-00003\.\w{8}\.safetensors", name) for name in new)
        assert all((out / name).stat().st_mode & 0o777 == 0o640 for name in new)
        assert set(names(out)) == {*new, *others, INDEX}
        assert_same(stock_load(out), state)
    assert (tmp_path / "outside.safetensors").exists()


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_an_input_is_never_removed(where, tmp_path, request):
    out = str(tmp_path) if where == "disk" else f"s3://{request.getfixturevalue('bucket')}/model"
    shard(STATE, out)
    source = tensorkeg.open(out, select="w0", dtype="f16")
    shard(source, out)
    assert_same(tensorkeg.load(out), {"w0": STATE["w0"].astype("f2")})
    assert_same(tensorkeg.load(f"{out}/model-00003-of-00003.safetensors"), {"w4": STATE["w4"]})


def test_a_value_past_the_range_publishes_nothing(tmp_path, path):
    tensorkeg.save({**STATE, "last": np.float32([1e9])}, path)
    shard(STATE, tmp_path / "old")
    before = names(tmp_path / "old")
    for folder in ("old", "new"):
        with raises("mismatch", '"last"'):
            shard(tensorkeg.open(path, dtype="f16"), tmp_path / folder, 2000)
    assert names(tmp_path) == ["old", path.name]
    assert names(tmp_path / "old") == before


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_two_saves_into_one_new_folder_never_mix(where, tmp_path, request):
    root = str(tmp_path) if where == "disk" else f"s3://{request.getfixturevalue('bucket')}"
    barrier = threading.Barrier(2)

    def save(folder, number):
        barrier.wait()
        shard({name: np.full(50, number) for name in "abcd"}, folder, 400, durable=False)

    with ThreadPoolExecutor(2) as pool:
        for turn in range(40 if where == "disk" else 6):
            list(pool.map(save, [folder := f"{root}/{turn}"] * 2, [1, 2]))
            assert len(np.unique(list(tensorkeg.load(folder).values()))) == 1
    assert not list(tmp_path.glob("*/.*"))


def test_a_conversion_leaves_no_model_with_the_wrong_files(tmp_path):
    def convert(to, **options):
        shard(tensorkeg.open(source, **options), tmp_path / to)

    (source := tmp_path / "source").mkdir()
    tensorkeg.save(STATE, source / "model.safetensors")
    (source / "config.json").write_text(
        '{"transformers_weights": "model.safetensors", "quant_method": "fp8"}'
    )
    convert("first")
    config = (tmp_path / "first/config.json").read_text()
    assert json.loads(config) == {"transformers_weights": INDEX, "quant_method": "fp8"}
    with raises("unsupported", "config.json", "fp8"):
        convert("cast", dtype="bf16")

    shutil.copytree(tmp_path / "first", tmp_path / "links", copy_function=os.symlink)
    with raises("invalid_argument", "it is a link"):
        convert("links")
    (tmp_path / "first/tokenizer.json").touch()
    with raises("invalid_argument", "tokenizer.json"):
        convert("first")
    assert_same(stock_load(tmp_path / "first"), STATE)


def test_one_command_makes_a_model_that_stock_transformers_serves(models, keg, tmp_path):
    model = stock(models / "llama")
    with tensorkeg.Checkpoints(tmp_path / "run") as run:
        run.save(9000, {"model": model.state_dict(), "optimizer": {"m": torch.ones(3)}, "step": 9000})
    (tmp_path / "run" / "config.json").write_text('{"api_key": "secret"}')
    options = "--to safetensors --select model.* --rename model.= --dtype bf16 --max-shard-size 10KB".split()
    subprocess.run([keg, "convert", tmp_path / "run/step-9000", tmp_path / "out", *options], check=True)
    assert "config.json" not in names(tmp_path / "out")
    shutil.copy(models / "llama/config.json", tmp_path / "out")
    expected = stock(models / "llama", dtype="bfloat16")
    assert torch.equal(logits(stock(tmp_path / "out", dtype="bfloat16")), logits(expected))


def test_a_model_folder_takes_its_known_files_along(models, keg, tmp_path):
    expected = logits(stock(models / "llama", dtype="bfloat16"))
    for _ in range(2):
        options = "--to safetensors --dtype bf16 --max-shard-size 10KB".split()
        subprocess.run([keg, "convert", models / "llama", tmp_path, *options], check=True)
        assert torch.equal(logits(stock(tmp_path)), expected)
    others = [name for name in names(tmp_path) if not name.startswith("model")]
    assert others == ["config.json", "generation_config.json", "merges.txt", "tokenizer.json"]
    assert "modeling.py" not in names(tmp_path)
    config = (models / "llama/config.json").read_text()
    assert (tmp_path / "config.json").read_text() == config.replace('"float32"', '"bfloat16"') != config


@pytest.mark.parametrize("name", ["llama", "mixtral"])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_from_pretrained_gives_what_stock_does_from_a_folder_or_compressed_from_s3(
    name, dtype, models, bucket
):
    expected = stock(models / name, dtype=dtype)
    tensorkeg.save(
        tensorkeg.open(models / name), url := f"s3://{bucket}/m", max_shard_size="20KB", compression="auto"
    )
    for place in (models / name, models / name / "model.safetensors", url, f"{url}/model.keg.index.json"):
        model, report = tensorkeg.hf.from_pretrained(place, dtype=dtype, output_loading_info=True)
        assert type(model) is type(expected)
        assert not any(report.values())
        assert not model.training
        assert_same(dict(model.state_dict()), dict(expected.state_dict()))
        assert torch.equal(logits(model), logits(expected))
        assert model.generation_config.to_diff_dict() == expected.generation_config.to_diff_dict()
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == (name == "llama")


def test_from_pretrained_passes_options_on(models, tmp_path):
    import transformers

    options = {"attn_implementation": "eager", "num_labels": 3, "device_map": "cpu", "dtype": "float16"}
    kind = transformers.AutoModelForSequenceClassification
    model = tensorkeg.hf.from_pretrained(models, subfolder="llama", model_class=kind, **options)
    assert type(model) is transformers.LlamaForSequenceClassification
    assert (model.config._attn_implementation, model.score.out_features) == ("eager", 3)
    assert model.dtype == torch.float16

    expected = transformers.LlamaForCausalLM.from_pretrained(models / "llama", eos_token_id=5)
    model = tensorkeg.hf.from_pretrained(models / "llama", eos_token_id=5)
    assert model.generation_config.eos_token_id == expected.generation_config.eos_token_id == 5

    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=tower, vision_config=tower))
    clip.save_pretrained(tmp_path / "clip")
    model = tensorkeg.hf.from_pretrained(tmp_path / "clip", model_class=transformers.CLIPVisionModel)
    vision = transformers.CLIPVisionModel.from_pretrained(tmp_path / "clip")
    assert_same(dict(model.state_dict()), dict(vision.state_dict()))

    with tensorkeg.Checkpoints(tmp_path / "run") as run:
        run.save(1, {"model": expected.state_dict(), "step": 1})
    model = tensorkeg.hf.from_pretrained(tmp_path / "run", config=models / "llama", rename={"model.": ""})
    assert torch.equal(logits(model), logits(expected))


def test_from_pretrained_is_not_misled_by_ties_or_tensors_that_the_model_lacks(models, tmp_path):
    state = stock(models / "llama").state_dict()
    tensorkeg.save({**state, "model.layers.0.unused": torch.tensor([1e9])}, tmp_path / "model.keg")
    options = {"config": models / "llama", "tie_word_embeddings": False}
    for dtype in (torch.float32, torch.float16):
        model = tensorkeg.hf.from_pretrained(tmp_path, dtype=dtype, **options)
        assert model.lm_head.weight.data_ptr() != model.model.embed_tokens.weight.data_ptr()
        assert_same(dict(model.state_dict()), {name: tensor.to(dtype) for name, tensor in state.items()})


def test_from_pretrained_refuses_what_it_would_get_wrong(models, tmp_path):
    with raises("not_found", "config.json"):
        tensorkeg.hf.from_pretrained(tmp_path)
    with raises("invalid_argument", "variant"):
        tensorkeg.hf.from_pretrained(models / "llama", variant="fp16")
    tensorkeg.save(tensorkeg.open(models / "mixtral"), tmp_path, max_shard_size="1GB")
    name, expert = next(item for item in tensorkeg.load(tmp_path).items() if ".experts." in item[0])
    flip_bit_in(tmp_path / "model-00001-of-00001.keg", expert)
    with raises("corrupt", name):
        tensorkeg.hf.from_pretrained(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}")
    with raises("unsupported", "adapter"):
        tensorkeg.hf.from_pretrained(tmp_path)


def test_a_meta_destination_is_pointed_to_from_pretrained(path):
    tensorkeg.save(torch.nn.Linear(2, 2).state_dict(), path)
    with raises("unsupported", "meta", "tensorkeg.hf.from_pretrained"):
        tensorkeg.load_into(path, torch.nn.Linear(2, 2, device="meta").state_dict())


@pytest.mark.not_under_asan
@pytest.mark.needs_real_sizes
def test_from_pretrained_casts_a_real_model_without_holding_it_twice():
    import huggingface_hub

    for name in ("config.json", "model.safetensors"):
        weights = huggingface_hub.hf_hub_download("openai-community/gpt2", name)
    code = """
        import torch, transformers
        def memory(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) >> 10
        load, kind = tensorkeg.hf.from_pretrained, transformers.GPT2LMHeadModel
        before = memory("VmRSS:")
        model = load(sys.argv[1], dtype="bfloat16")
        print(memory("VmHWM:") - before - (model.get_memory_footprint() >> 20))
        expected = kind.from_pretrained(sys.argv[1].rpartition("/")[0], dtype="bfloat16").state_dict()
        assert all(torch.equal(tensor, expected[name]) for name, tensor in model.state_dict().items())
    """
    assert int(run_python(code, weights)) < 64
