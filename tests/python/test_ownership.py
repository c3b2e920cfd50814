"""Arrays keep their values whatever becomes of the memory around them, or the call says why it cannot."""

import gc

import ml_dtypes
import numpy as np
import pytest
import torch
from support import assert_same, noise, raises, run_python

import tensorkeg


@pytest.mark.parametrize("format", ["keg", "safetensors", "torch"])
def test_converting_each_tensor_changes_none_of_the_others(path, format):
    values = torch.from_numpy(noise(4096 * 12)).view(4096, 12)
    tensorkeg.save({f"t{i}": values + i for i in range(448)}, path, format=format, durable=False)
    got = tensorkeg.load(path, framework="torch")
    for key in got:
        got[key] = got[key].half()
    assert [i for i in range(448) if not torch.equal(got[f"t{i}"], (values + i).half())] == []


def test_dropping_the_first_arrays_changes_none_of_the_rest(path):
    tensorkeg.save([np.full(200 << 10, i + 1, "u1") for i in range(204)], path, durable=False)
    got = tensorkeg.load(path)
    del got[:143]
    assert [np.unique(array).tolist() for array in got] == [[i + 1] for i in range(143, 204)]


@pytest.mark.not_under_asan
def test_keeping_a_few_arrays_keeps_little_memory(path):
    tensorkeg.save(
        [np.broadcast_to(np.uint8(1 + i % 200), 20 << 10) for i in range(20480)], path, durable=False
    )
    code = """
        memory = lambda field: int(open("/proc/self/smaps_rollup").read().split(field)[1].split()[0]) >> 10
        got = tensorkeg.load(sys.argv[1])
        with_all = memory("Rss:")
        got = got[::100]
        print(with_all - memory("Rss:") + memory("LazyFree:"))
        tensorkeg.free_kept_memory()
        print(with_all - memory("Rss:"))
        print(all((array == 1 + 100 * i % 200).all() for i, array in enumerate(got)))
    """
    free_to_take, freed, are_whole = run_python(code, path).split()
    assert int(free_to_take) >= 380
    assert int(freed) >= 385
    assert are_whole == "True"


def fused(seed):
    qkv = torch.from_numpy(noise(300 * 1000, seed=seed)).view(300, 1000)
    return {"flat": qkv.view(-1), "qkv": qkv, "q": qkv[:100], "k": qkv[100:200], "v": qkv[200:]}


def test_a_delta_is_applied_once_to_a_fused_tensor_and_its_parts(path):
    new = fused(0)
    new["flat"][::1001] += 1
    tensorkeg.save(new, path, base=fused(0))
    live = fused(0)
    tensorkeg.load_into(path, live, base=live)
    assert_same(live, new)

    live = fused(0)
    sender, receiver = tensorkeg.Channel.pair(timeout=60)
    sender.send(new, base=fused(0))
    assert_same([receiver.receive(into=live, base=live), live], [new, new])


def by_writer(state, path, base):
    with tensorkeg.Writer(path, base=base) as writer:
        for key, value in state.items():
            writer.add(key, value)


SAVERS = {
    "save": lambda state, path, base: tensorkeg.save(state, path, base=base),
    "save_async": lambda state, path, base: tensorkeg.save_async(state, path, base=base).result(),
    "Writer": by_writer,
    "Message": lambda state, path, base: path.write_bytes(bytes(tensorkeg.Message(state, base=base))),
}


@pytest.mark.parametrize("how", SAVERS)
def test_a_base_that_changed_along_with_the_state_is_not_needed(path, how):
    model = torch.nn.Linear(300, 200)
    phases = torch.from_numpy(noise(4000)).view(torch.complex64)
    narrow = noise(4000).astype(ml_dtypes.float4_e2m1fn)
    flat = noise(4000)

    def state():
        # The bindings copy the second and the third in order to save them.
        return {
            **model.state_dict(),
            "conjugate": phases.conj(),
            "narrow": narrow[:],
            "matrix": flat.reshape(40, 100),
        }

    previous = {**state(), "matrix": flat}
    with torch.no_grad():
        model.weight += 1
    SAVERS[how](state(), path, previous)
    assert_same(tensorkeg.load(path), state())


MOVES = {
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "resize_": lambda tensor: tensor.resize_(2 * tensor.numel()),
    "free": lambda tensor: tensor.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_message_refuses_a_tensor_that_has_moved(move):
    tensor = torch.arange(3_000_000)
    plain, compressed = tensorkeg.Message({"w": tensor}), tensorkeg.Message(tensor, compression="auto")
    MOVES[move](tensor)
    sender, _receiver = tensorkeg.Channel.pair(timeout=1)
    for use in (bytes, sender.send, lambda message: message.buffers):
        with raises("invalid_argument", "moved or freed"):
            use(plain)
    assert_same(tensorkeg.decode_message(bytes(compressed)), torch.arange(3_000_000))


@pytest.mark.parametrize("move", MOVES)
def test_whatever_reads_from_a_base_refuses_one_that_has_moved(path, tmp_path, move, request):
    base = {"w": torch.arange(3_000_000)}
    tensorkeg.save({"w": base["w"].clone()}, path, base=base)
    file = tensorkeg.open(path, base=base)
    lazy, chained = file["w"], tensorkeg.open(path, base=file)
    writer = tensorkeg.Writer(tmp_path / "next.keg", base=file)
    request.addfinalizer(writer.discard)
    saving = tensorkeg.save_async(file, tmp_path / "full.keg")
    MOVES[move](base["w"])
    for use in (
        file.read,
        file.verify,
        chained.read,
        lambda: lazy[...],
        lambda: lazy[2:9],
        lambda: np.asarray(lazy),
        lambda: tensorkeg.dumps(file),
        lambda: tensorkeg.dumps([lazy]),
        lambda: tensorkeg.load(path, base=file),
        lambda: writer.add("w", torch.arange(3_000_000)),
    ):
        with raises("invalid_argument", "moved or freed"):
            use()
    saving.result()
    assert_same(tensorkeg.load(tmp_path / "full.keg"), {"w": torch.arange(3_000_000)})


@pytest.mark.parametrize("framework", [None, "numpy"])
def test_what_was_received_into_a_tensor_outlasts_its_move(framework):
    sender, receiver = tensorkeg.Channel.pair(timeout=60)
    into = {"w": torch.zeros(10_000)}
    sender.send({"w": torch.ones(10_000)})
    received = receiver.receive(into=into, framework=framework)
    into["w"].share_memory_()
    gc.collect()
    reuse = [torch.zeros(10_000) for _ in range(10)]
    assert (received["w"] == 1).all() and not any(tensor.any() for tensor in reuse)


def test_a_long_chain_of_deltas():
    code = """
        import io, threading
        def follow():
            state = np.zeros(100)
            chain = tensorkeg.open(io.BytesIO(tensorkeg.dumps(state)))
            for step in range(10_000):
                previous, state = state, state.copy()
                state[step % 100] += 1
                chain = tensorkeg.open(io.BytesIO(tensorkeg.dumps(state, base=previous)), base=chain)
            print(set(chain.read().tolist()))
        threading.stack_size(1 << 20)
        threading.Thread(target=follow).start()
    """
    assert run_python(code) == "{100.0}"


def test_a_delta_is_not_saved_over_a_url_that_its_base_was_loaded_from(tmp_path):
    url = f"memory://{tmp_path.name}/state.keg"
    tensorkeg.save({"w": noise(1000)}, url)
    for base in (tensorkeg.load(url), tensorkeg.open(url)):
        with raises("base", "its own base"):
            tensorkeg.save({"w": noise(1000, seed=1)}, url, base=base)
    for _ in range(2):
        tensorkeg.save({"w": noise(1000).clip(max=2)}, url + "2", base=tensorkeg.load(url))
    assert_same(tensorkeg.load(url + "2", base=url), {"w": noise(1000).clip(max=2)})
    with raises("base", "its own base"):
        tensorkeg.save({"w": noise(1000, seed=2)}, url, base=tensorkeg.open(url + "2", base=url))

    base = {"w": noise(1000), "frozen": noise(10)}
    for step in range(3):
        tensorkeg.save({"w": base["w"] + step, "frozen": base["frozen"]}, url + "3", base=base)
