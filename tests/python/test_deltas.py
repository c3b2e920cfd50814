"""Compression, and files that store only what differs from a base."""

import io
import signal
import time

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, noise, raises

import tensorkeg


def version(step):
    """Weights of which each step changes one in a hundred."""
    w = noise(1_000_000, ml_dtypes.bfloat16)
    for done in range(step):
        w.view(np.uint16)[done::100] += 1
    return {"w": w, "same": noise(50_000, seed=1), "step": step}


@pytest.fixture
def chain(tmp_path):
    """A full file, a delta against it, and a delta against that."""
    paths = [tmp_path / name for name in ("0.keg", "1.keg", "2.keg")]
    tensorkeg.save(version(0), paths[0], durable=False)
    tensorkeg.save(version(1), paths[1], base=paths[0], durable=False)
    tensorkeg.save(version(2), paths[2], base=tensorkeg.open(paths[1], base=paths[0]), durable=False)
    return paths


@pytest.mark.parametrize("compression", ["auto", "zstd"])
def test_compression(compression, path):
    state = version(0)
    tensorkeg.save(state, path, compression=compression)
    assert_same(tensorkeg.load(path, mmap=True), state)
    lazy = tensorkeg.open(path)["w"]
    assert lazy.stored_bytes < 0.85 * lazy.nbytes
    assert_same(lazy[123_456:654_321:7], state["w"][123_456:654_321:7])


def test_a_base_can_be_a_path_a_file_or_arrays(chain):
    assert chain[1].stat().st_size < chain[0].stat().st_size / 25
    with open(chain[0], "rb") as file:
        for base in (chain[0], str(chain[0]), file, tensorkeg.open(chain[0]), version(0)):
            assert_same(tensorkeg.load(chain[1], base=base), version(1))
    assert tensorkeg.dumps(version(1), base=version(0)) == chain[1].read_bytes()


def test_a_chain_loads_and_becomes_a_full_file(chain):
    last = tensorkeg.open(chain[2], base=tensorkeg.open(chain[1], base=chain[0]))
    assert_same(last.read(), version(2))
    assert tensorkeg.dumps(last) == tensorkeg.dumps(version(2))


def test_a_delta_is_checked_and_then_applied_in_place(chain):
    live = version(0)
    with raises("base"):
        tensorkeg.load_into(chain[2], live, base=live)
    assert_same(live, version(0))
    for delta in chain[1:]:
        tensorkeg.load_into(delta, live, base=live)
    assert_same(live, version(2))


def test_ctrl_c_in_the_progress_bar_does_not_leave_a_delta_half_applied(chain):
    def interrupt(done, total):
        if not np.array_equal(live["w"], old):
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.06)

    live, old = version(0), version(0)["w"]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tensorkeg.load_into(chain[1], live, base=live, progress=interrupt, threads=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_same(live["w"], version(1)["w"])


def test_a_wrong_or_missing_base_says_so(chain, path):
    for base in (None, version(2), path):
        with raises("base", "base"):
            tensorkeg.load(chain[1], base=base)
    with pytest.raises(tensorkeg.Error, match="base"):
        tensorkeg.save(version(1), chain[0], base=chain[0])
    assert_same(tensorkeg.load(chain[0]), version(0))


def test_a_failing_progress_function_does_not_leave_a_delta_half_applied():
    def fail(done, total):
        if live[0] != 0:
            raise BrokenPipeError
        time.sleep(0.06)

    live = np.zeros(3 << 20, "float32")
    new = live.copy()
    new[::1000] = 1
    delta = io.BytesIO(tensorkeg.dumps(new, base=live))
    with pytest.raises(BrokenPipeError):
        tensorkeg.load_into(delta, live, base=live, progress=fail, threads=1)
    assert_same(live, new)


def test_a_delta_does_not_replace_a_base_given_as_a_url_or_a_file_object(path):
    url = f"memory://{path}"
    for place in (path, url):
        tensorkeg.save(noise(10), place)
    with open(path, "rb") as file:
        for place, base in ((path, file), (url, url)):
            with raises("base", "its own base"):
                tensorkeg.save(noise(10), place, base=base)
            assert_same(tensorkeg.load(place), noise(10))


def test_a_background_delta_waits_for_the_save_of_its_base(chain):
    tensorkeg.save_async(version(1), chain[0], progress=lambda done, total: time.sleep(0.1))
    tensorkeg.save_async(version(2), chain[2], base=chain[0]).result()
    assert_same(tensorkeg.load(chain[2], base=chain[0]), version(2))


def test_a_list_of_paths_is_a_chain(chain):
    assert_same(tensorkeg.load(chain[2], base=chain[:2]), version(2))
    assert tensorkeg.dumps(version(2), base=chain[:2]) == chain[2].read_bytes()
