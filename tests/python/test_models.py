"""Real work from end to end: a pretrained model through each format, and a training run that is killed."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import torch
from support import assert_same

import tensorkeg


def test_gpt2_gives_identical_logits_after_each_format(tmp_path):
    import huggingface_hub
    import transformers

    def logits(folder):
        model, report = transformers.GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
        assert not report["missing_keys"]
        with torch.no_grad():
            return model(torch.tensor([[464, 2068, 7586, 21831, 18045, 625]])).logits

    names = ["config.json", "model.safetensors"]
    config, source = (Path(huggingface_hub.hf_hub_download("openai-community/gpt2", name)) for name in names)
    expected = logits(source.parent)

    for name, format in [("model.keg", "keg"), ("model.pt", "torch"), ("model.safetensors", "safetensors")]:
        tensors = tensorkeg.load(source, framework="torch", mmap=True)
        if source.parent == tmp_path:
            source.unlink()
        source = tmp_path / name
        tensorkeg.save(tensors, source, durable=False)
        assert tensorkeg.open(source).format == format
    shutil.copy(config, tmp_path)
    assert torch.equal(logits(tmp_path), expected)
    source.unlink()


def test_a_killed_training_run_resumes_to_the_same_bits(root, tmp_path):
    def command(name, steps):
        return [sys.executable, root / "examples" / "resume_training.py", tmp_path / name, f"--steps={steps}"]

    with subprocess.Popen(command("killed", 200), stdout=subprocess.PIPE, text=True) as run:
        next(line for line in run.stdout if line.startswith("step 50:"))
        run.kill()
    assert run.returncode == -signal.SIGKILL
    step = tensorkeg.Checkpoints(tmp_path / "killed").latest()
    assert 0 < step < 200

    resumed = subprocess.run(command("killed", 200), check=True, capture_output=True, text=True)
    assert resumed.stdout.startswith(f"resuming after step {step}")
    subprocess.run(command("whole", 200), check=True, capture_output=True)
    assert_same(tensorkeg.load(tmp_path / "killed"), tensorkeg.load(tmp_path / "whole"))
