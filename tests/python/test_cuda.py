"""torch's CUDA tensors. The tests that take `gpu` need one, and also run on a mock of CUDA.

The mock has no kernels, so they use only allocation, views and dense copies.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from manual import samples
from support import assert_same, flip_bit_in, raises, run_python

import tensorkeg
import tensorkeg.dcp
import tensorkeg.safetensors.torch

ON_MOCK = "libmock_runtime" in os.environ.get("LD_PRELOAD", "")


@pytest.fixture
def gpu():
    """The last device, which is not the current one where there are several."""
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device("cuda", torch.cuda.device_count() - 1)


@pytest.fixture(scope="module")
def mock_environment(keg):
    runtime = keg.parent / "tests" / "device" / "mock" / "libmock_runtime.so"
    if not runtime.exists() or not (torch.version.cuda or "").startswith("13."):
        pytest.skip("the mock GPU needs the CUDA toolkit, and a torch that was built for CUDA 13")
    return {**os.environ, "LD_PRELOAD": str(runtime)}


def weights(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def model(seed=0):
    return {
        "large": weights(1500, 1001, seed=seed),
        "half": weights(33, 7, seed=seed, dtype=torch.float16),
        "mask": weights(50, seed=seed) > 0,
        "step": torch.tensor(7 + seed),
        "empty": torch.empty(0, 3),
    }


def moved(state, device):
    return {name: tensor.to(device, copy=True) for name, tensor in state.items()}


def assert_on(device, state, expected):
    assert {tensor.device for tensor in state.values()} == {device}
    assert_same({name: state[name].cpu() for name in expected}, expected)


def copy_later(to, source):
    """Queues a copy on the current stream that will not run soon. The mock delays all work."""
    if not ON_MOCK:
        torch.cuda._sleep(200_000_000)
    to.copy_(source)


@pytest.mark.parametrize("name", ["state.keg", "state.safetensors", "state.pt", "state.npz"])
def test_saves_and_loads(gpu, tmp_path, name):
    tensorkeg.save(moved(model(), gpu), tmp_path / name)
    on_host = tensorkeg.load(tmp_path / name, framework="torch")
    assert_on(torch.device("cpu"), on_host, model())
    assert_on(gpu, tensorkeg.load(tmp_path / name, framework="torch", device=gpu), model())


def test_a_series_is_saved_from_and_followed_on_a_gpu(gpu, tmp_path):
    state, live = model(), moved(model(1), gpu)
    places = [tensor.data_ptr() for tensor in live.values()]
    follower = tensorkeg.Follower(tmp_path, live)
    with tensorkeg.Checkpoints(tmp_path, full_every=5) as run:
        for step in (1, 2, 3):
            state["large"][step::40, step] += 1
            run.save(step, moved(state, gpu))
            assert follower.prepare(timeout=60) == step
            assert step == 1 or [name for name, _, _ in follower.changes()] == ["large"]
            follower.commit()
            assert_on(gpu, live, state)
        assert_on(gpu, run.resume(device=gpu)[1], state)
    assert [tensor.data_ptr() for tensor in live.values()] == places


def test_memory_is_torchs_own_and_nothing_more_is_taken(gpu, path):
    tensorkeg.save(weights(1024, 1024), path)
    before = torch.cuda.memory_allocated(gpu)
    torch.cuda.reset_peak_memory_stats(gpu)
    tensor = tensorkeg.load(path, device=str(gpu))
    tensorkeg.save(tensor.t(), path)
    assert torch.cuda.max_memory_allocated(gpu) - before == tensor.nbytes
    assert tensor.untyped_storage().resizable()
    del tensor
    assert torch.cuda.memory_allocated(gpu) == before


def test_each_way_to_name_a_device(gpu):
    data = tensorkeg.dumps(weights(5))
    with torch.cuda.device(gpu):
        for name in ("cuda", str(gpu), gpu, gpu.index):
            assert tensorkeg.loads(data, device=name).device == gpu
    with raises("unsupported", f"the device cuda:{gpu.index + 1} is not available"):
        tensorkeg.loads(data, device=gpu.index + 1)


def test_records_each_device_and_keeps_ties(gpu, path):
    tied = torch.nn.Parameter(weights(300, 200).to(gpu))
    tensorkeg.save({"a": tied, "b": tied, "first": weights(9).cuda(), "host": weights(9)}, path)
    with tensorkeg.open(path) as file:
        assert [file[name].saved_on for name in ("first", "host")] == ["cuda:0", "cpu"]
    assert path.stat().st_size < 2 * tied.nbytes
    back = tensorkeg.load(path, device=gpu)
    assert back["a"] is back["b"]
    assert (type(back["a"]), back["a"].device, back["a"].requires_grad) == (torch.nn.Parameter, gpu, True)
    assert_same(back["a"].detach().cpu(), weights(300, 200))


def test_numpy_values_stay_on_the_host(gpu):
    tensor = weights(100)
    data = tensorkeg.dumps({"tensor": tensor, "same": tensor.numpy(), "best": np.float64(0.5)})
    back = tensorkeg.loads(data, device=gpu)
    assert back["tensor"].device == gpu
    assert_same([back["same"], back["best"]], [tensor.numpy(), np.float64(0.5)])
    assert_same(tensorkeg.loads(data, framework="torch", device=gpu)["best"], np.float64(0.5))


def test_a_dtype_that_torch_lacks_is_named(gpu):
    with raises("unsupported", '["text"]', "torch has no dtype"):
        tensorkeg.loads(tensorkeg.dumps({"text": np.array(["ab"])}), framework="torch", device=gpu)


@pytest.mark.parametrize(
    "view", [torch.t, lambda x: x[5:, 3:900:2], lambda x: x.view(10, 150, 11, 91).permute(0, 3, 1, 2)]
)
def test_views_are_saved_and_filled(gpu, path, view):
    host = weights(1500, 1001)
    tensor = host.to(gpu)
    assert_same(tensorkeg.loads(tensorkeg.dumps(view(tensor))), view(host))
    tensorkeg.save(weights(*view(host).shape, seed=1), path)
    tensorkeg.load_into(path, view(tensor))
    view(host).copy_(tensorkeg.load(path))
    assert_same(tensor.cpu(), host)


@pytest.mark.parametrize("rows", [65_535, 65_536, 65_537, 1_100_000])
def test_a_column_of_many_rows(gpu, path, rows):
    host = (weights(rows, 3) * 40).to(torch.int8)
    tensor = host.to(gpu)
    assert_same(tensorkeg.loads(tensorkeg.dumps(tensor[:, 1])), host[:, 1])
    tensorkeg.save(host[:, 0], path)
    tensorkeg.load_into(path, tensor[:, 2])
    host[:, 2] = host[:, 0]
    assert_same(tensor.cpu(), host)


def test_a_tensor_that_spans_several_of_the_allocators_mappings(gpu, path):
    """An expandable segment is mapped in pieces of 20 MiB."""
    host = torch.arange(12_000_000, dtype=torch.int32).view(3000, 4000)
    tensorkeg.save(host, path)
    tensor = tensorkeg.load(path, device=gpu)
    assert_same(tensorkeg.loads(tensorkeg.dumps(tensor[:, 5:9])), host[:, 5:9])
    assert_same(tensorkeg.loads(tensorkeg.dumps(tensor)), host)


def test_loads_into_a_module(gpu, path):
    source = torch.nn.Linear(300, 200)
    tensorkeg.save(source.state_dict(), path)
    module = torch.nn.Linear(300, 200).to(gpu)
    tensorkeg.load_into(path, module.state_dict())
    assert_on(gpu, module.state_dict(), dict(source.state_dict()))


def test_follows_the_current_stream(gpu, path):
    before, after = weights(3_000_000), weights(3_000_000, seed=1)
    tensor, update, seen = before.to(gpu), after.to(gpu), before.to(gpu)
    with torch.cuda.stream(torch.cuda.Stream(gpu)):
        copy_later(tensor, update)
        assert_same(tensorkeg.loads(tensorkeg.dumps(tensor)), after)

        tensorkeg.save(before, path)
        copy_later(seen, tensor)
        tensorkeg.load_into(path, tensor)
        assert_same([seen.cpu(), tensor.cpu()], [after, before])

        # torch hands this memory out again while work on it is still queued.
        scratch = torch.empty_like(update)
        address = scratch.data_ptr()
        copy_later(scratch, update)
        del scratch
        loaded = tensorkeg.load(path, device=gpu)
        assert loaded.data_ptr() == address
        assert_same(loaded.cpu(), before)


def test_a_background_save_takes_its_snapshot_first(gpu, path):
    state, update, later = moved(model(0), gpu), moved(model(1), gpu), moved(model(2), gpu)
    with torch.cuda.stream(torch.cuda.Stream(gpu)):
        copy_later(state["large"], update["large"])
        future = tensorkeg.save_async(state, path)
        state["large"].copy_(later["large"])
        torch.cuda.current_stream(gpu).synchronize()
    future.result()
    assert_same(tensorkeg.load(path), {**model(0), "large": model(1)["large"]})
    with tensorkeg.open(path) as file:
        assert file["large"].saved_on == str(gpu)


def test_lazy_reads(gpu, path):
    tensorkeg.save(model(), path, compression="auto")
    with tensorkeg.open(path, device=gpu) as file:
        part = file["large"][100:900, ::3]
        assert np.array_equal(file["half"], model()["half"])
    assert_on(gpu, {"part": part}, {"part": model()["large"][100:900, ::3]})


def test_deltas(gpu, path):
    base, changed = moved(model(), gpu), model()
    changed["large"][700, 5] = 1
    tensorkeg.save(moved(changed, gpu), path, base=base)
    assert path.stat().st_size < 10_000
    tensorkeg.load_into(path, base, base=base)
    assert_on(gpu, base, changed)


def test_a_writer(gpu, path):
    with tensorkeg.Writer(path) as writer:
        for name, tensor in model().items():
            writer.add(name, tensor.to(gpu))
    assert_same(tensorkeg.load(path), model())


def test_messages(gpu):
    message = tensorkeg.Message(moved(model(), gpu))
    assert_on(gpu, tensorkeg.decode_message(message.buffers, device=gpu), model())

    sender, receiver = tensorkeg.Channel.pair(timeout=60)
    into = {"large": torch.nn.Parameter(weights(1001, 1500).to(gpu).t())}
    with sender, receiver, ThreadPoolExecutor() as pool:
        sent = pool.submit(sender.send, moved(model(), gpu))
        received = receiver.receive(into=into, device=gpu)
        sent.result()
    assert received["large"].is_set_to(into["large"])
    assert_on(gpu, {**received, "large": received["large"].t()}, {**model(), "large": model()["large"].t()})


def test_the_safetensors_calls(gpu, tmp_path):
    ours, theirs = tmp_path / "ours.safetensors", tmp_path / "theirs.safetensors"
    tensorkeg.safetensors.torch.save_file(moved(model(), gpu), ours)
    assert_on(torch.device("cpu"), safetensors.torch.load_file(ours), model())
    safetensors.torch.save_file(model(), theirs)
    assert_on(gpu, tensorkeg.safetensors.torch.load_file(theirs, device=str(gpu)), model())
    with tensorkeg.safetensors.safe_open(theirs, "pt", device=gpu.index) as file:
        assert_on(gpu, {"rows": file.get_slice("large")[2:9]}, {"rows": model()["large"][2:9]})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_compressed_files_are_checked_and_decoded(gpu, path, dtype):
    dense = weights(700, 1001, dtype=dtype)
    state = {"dense": dense, "pruned": dense * (dense.abs() > 0.7), "sparse": dense.where(dense > 2.5, 0)}
    tensorkeg.save(state, path, compression="auto")
    for device in {gpu, torch.device("cuda:0")}:
        assert_on(device, tensorkeg.load(path, device=device), state)
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 1
    with raises("corrupt", "dense", "crc32c"):
        tensorkeg.loads(data, device="cuda:0")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_is_read_in_one_pass(gpu, tmp_path, monkeypatch):
    state = {f"layer{i}": weights(300, 200, seed=i) for i in range(20)}
    dcp.save(moved(state, gpu), storage_writer=tensorkeg.dcp.StorageWriter(tmp_path))
    into = {name: torch.empty_like(tensor, device=gpu) for name, tensor in state.items()}
    read = mock.Mock(wraps=tensorkeg._native.read_lazy_into)
    monkeypatch.setattr(tensorkeg._native, "read_lazy_into", read)
    dcp.load(into, storage_reader=tensorkeg.dcp.StorageReader(tmp_path))
    assert_on(gpu, into, state)
    assert read.call_count == 1


def test_the_sample_of_the_manual(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"tensorkeg": tensorkeg, "model": torch.nn.Linear(4, 4).to(gpu)}
    exec(samples("docs/gpu.md", "python")[0], names)
    assert_same(names["rows"].cpu(), names["state"]["weight"].cpu())


def test_damage_is_found_and_frees_the_memory(gpu, path):
    tensorkeg.save(model(), path)
    flip_bit_in(path, model()["large"].numpy())
    before = torch.cuda.memory_allocated(gpu)
    with raises("corrupt", "large"):
        tensorkeg.load(path, device=gpu)
    assert torch.cuda.memory_allocated(gpu) == before


def test_without_a_gpu_the_device_is_refused(path):
    tensorkeg.save(weights(3), path)
    code = """
        for device in ("cuda:0", "cuda", "gpu zero"):
            try:
                tensorkeg.load(sys.argv[1], device=device)
            except tensorkeg.Error as error:
                print(error)
    """
    lines = run_python(code, path, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}).splitlines()
    assert lines[0] == f"{path}: the device cuda:0 is not available: torch sees 0 CUDA devices"
    assert lines[1] == f"{path}: the device cuda is not available: torch sees 0 CUDA devices"
    assert lines[2].startswith(f"{path}: torch has no device 'gpu zero'")


@pytest.mark.not_under_asan
def test_the_gpu_tests_pass_on_the_mock(mock_environment):
    chosen = "not on_the_mock and not without_a_gpu"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    done = subprocess.run(command, env=mock_environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


@pytest.mark.not_under_asan
def test_the_benchmark_runs_on_the_mock(mock_environment, root, tmp_path):
    command = [sys.executable, root / "bench" / "gpu.py", "--gib=0.01", "--runs=1", f"--folder={tmp_path}"]
    command += ["--rows", "safetensors", "tensorkeg, compressed", "--columns", "save", "load", "cold"]
    done = subprocess.run(command, env=mock_environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert [len(re.findall(r"\d\.\d\d", line)) for line in done.stdout.splitlines()[-3:]] == [3, 3, 2]
