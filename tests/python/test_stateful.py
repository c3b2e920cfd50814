"""Random programs against a model made of NumPy arrays: no live array or file ever holds a wrong value.

The model of a state is its mirror: arrays that share memory exactly as the real ones should, and that the
library never sees. `./dev fuzz model` runs this for long, with new seeds.
"""

import contextlib
import io
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import fsspec
import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import tensorkeg

SECONDS = float(os.environ.get("KEG_TEST_MODEL_SECONDS", 0))
IS_TINY = os.environ.get("TENSORKEG_TEST_SIZES") == "tiny"
# Enough to fill many pages, slabs, tasks and windows.
MOST_VALUES = 400_000 if IS_TINY else 10_000_000
MOST_LIVE = 4

NOISE = np.random.default_rng(0).standard_normal(MOST_VALUES + 1000, "f4").astype("f2").astype("f4")


def same(found, expected):
    return (found.dtype, found.shape) == (expected.dtype, expected.shape) and np.array_equal(
        found.view("u4"), expected.view("u4")
    )


def assert_holds(found, expected, what):
    assert sorted(found) == sorted(expected), what
    wrong = [name for name in expected if not same(found[name], expected[name])]
    assert not wrong, f"{what}: wrong values in {wrong[:5]}"


def values_of(state):
    return {name: array.copy() for name, array in state.items()}


def mirror_of(loaded, values):
    """Arrays that came back as one are one in the mirror too."""
    copies = {}
    return {name: copies.setdefault(id(array), values[name].copy()) for name, array in loaded.items()}


def views_of(matrix, names):
    rows = len(matrix)
    views = {
        "w": matrix,
        "tied": matrix,
        "flat": matrix.reshape(-1),
        "q": matrix[: rows // 2],
        "k": matrix[rows // 2 :],
        "middle": matrix[rows // 4 : rows - rows // 4],
        "transposed": matrix.T,
        "even": matrix[:, ::2],
        "odd": matrix[:, 1::2],
        "reversed": matrix[::-1],
    }
    return {name: views[name] for name in names}


@dataclass(frozen=True)
class Many:
    """Tensors that share nothing."""

    count: int
    sizes: tuple

    def build(self, seed, shared):
        state, at = {}, seed
        for i in range(self.count):
            size = self.sizes[i % len(self.sizes)]
            if at + size > len(NOISE):
                break
            state[f"t{i}"] = NOISE[at : at + size].copy()
            at += size
        return state


@dataclass(frozen=True)
class Views:
    """Views of one matrix, or separate arrays of their shapes."""

    rows: int
    names: tuple

    def build(self, seed, shared):
        def matrix(at):
            return NOISE[at : at + self.rows * 100].reshape(-1, 100).copy()

        if shared:
            return views_of(matrix(seed), self.names)
        return {name: views_of(matrix(seed + i), [name])[name] for i, name in enumerate(self.names)}


seeds = st.integers(0, 900)
picks = st.integers(0, 11)
sizes = st.sampled_from([0, 1, 300, 1024, 4096, 4097, 5120, 49_152, 51_200, 65_536, 65_537, 300_000])
layouts = st.one_of(
    st.builds(
        Many,
        st.sampled_from([1, 3, 40, 200]),
        st.lists(sizes | st.integers(1, 70_000), min_size=1, max_size=3).map(tuple),
    ),
    st.builds(
        Many, st.just(400), st.integers(30_000, 65_536).map(lambda size: (size // (8 if IS_TINY else 1),))
    ),
    st.builds(
        Views,
        st.sampled_from([2, 50, 1000, 3000 if IS_TINY else 12_000]),
        st.permutations(
            list(views_of(np.zeros((2, 2)), "w tied flat q k middle transposed even odd reversed".split()))
        ).flatmap(lambda names: st.integers(2, 4).map(lambda count: tuple(names[:count]))),
    ),
)
paths = st.sampled_from(["a", "b"])
compressions = st.sampled_from([None, "auto"])
formats = st.sampled_from(["keg", "keg", "safetensors", "torch", "npz"])
threads = st.sampled_from([None, 1, 3])


@dataclass
class Live:
    real: dict
    mirror: dict
    layout: object

    def assign(self, values):
        for name, array in self.mirror.items():
            array[...] = values[name]

    @contextlib.contextmanager
    def filled_with(self, values):
        """Values that disagree about the same memory are refused, and then nothing changes."""
        first = {}
        for name, array in self.mirror.items():
            low, high = np.lib.array_utils.byte_bounds(array)
            is_solid = high - low == array.nbytes
            laid_out = values[name]
            if is_solid and array.size:
                laid_out = np.empty(array.size, "f4")
                np.ndarray(array.shape, "f4", laid_out, array.ctypes.data - low, array.strides)[...] = values[
                    name
                ]
            place = (low, high) if is_solid else (low, array.shape, array.strides)
            if array.size and not same(first.setdefault(place, laid_out), laid_out):
                with pytest.raises(tensorkeg.Error, match="differ"):
                    yield
                return
        yield
        self.assign(values)


@dataclass
class Saved:
    values: dict
    layout: object
    base: dict | None = None


@dataclass
class Background:
    """A save that is held back until the step after its own is over, or is waiting for it."""

    path: str
    gate: threading.Event = field(default_factory=threading.Event)
    future: object = None
    is_fresh: bool = True

    def hold(self, done, total):
        self.gate.wait(0.1)
        self.gate.set()


def train(state, seed, one_in):
    for i, array in enumerate(state.values()):
        if array.size and (i + seed) % 3:
            array[..., seed % one_in :: one_in] += np.float32(1 + seed)


class Machine(RuleBasedStateMachine):
    steps = 0
    bucket = None

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.live = []
        self.urls = []
        self.files = {}
        self.unchecked = set()
        self.opened = []
        self.background = []
        self.child = None
        self.run = self.new_run()
        self.saved_steps = {}
        self.following = None
        self.channels = {
            shared: tensorkeg.Channel.pair(timeout=60, shared_memory=shared) for shared in (False, True)
        }

    def teardown(self):
        try:
            for save in self.background:
                save.gate.set()
                save.future.result()
            self.end_child()
            self.run.close()
            self.background = []
            self.unchecked = set(self.files)
            self.everything_holds()
        finally:
            shutil.rmtree(self.folder)
            for url in self.urls:
                system, path = fsspec.core.url_to_fs(url)
                with contextlib.suppress(FileNotFoundError):
                    system.rm_file(path)

    def keep(self, real, mirror, layout):
        self.live = [*self.live[1 - MOST_LIVE :], Live(real, mirror, layout)]
        return self.live[-1]

    def keep_loaded(self, loaded, values, layout):
        assert_holds(loaded, values, "what was read")
        self.keep(loaded, mirror_of(loaded, values), layout)

    def pick(self, number):
        return self.live[-1 - number % len(self.live)]

    def pick_file(self, number):
        name = sorted(self.files)[number % len(self.files)]
        return self.folder / name, self.files[name]

    def destination_for(self, values, layout, seed, shared):
        real, mirror = (
            {k: v for k, v in layout.build(seed, shared).items() if k in values} for _ in range(2)
        )
        return self.keep(real, mirror, layout)

    def transmit(self, state, shared_memory, sending, **receiving):
        sender, receiver = self.channels[shared_memory]
        with ThreadPoolExecutor(1) as pool:
            sent = pool.submit(sender.send, state, **sending)
            try:
                return receiver.receive(**receiving)
            finally:
                sent.result()

    def write(self, state, name, how, **options):
        path, options = self.folder / name, {"durable": False, "format": "keg", **options}
        if how == "async":
            save = Background(name)
            save.future = tensorkeg.save_async(state, path, progress=save.hold, **options)
            self.background.append(save)
        elif how == "writer" and options["format"] == "keg":
            with tensorkeg.Writer(path, **options) as writer:
                for key, array in state.items():
                    writer.add(key, array)
        else:
            tensorkeg.save(state, path, **{**options, "durable": how == "durable"})
        self.unchecked.add(name)

    @initialize(layout=layouts, seed=seeds, shared=st.booleans())
    def start(self, layout, seed, shared):
        self.make(layout, seed, shared)
        self.save(0, "a", "plain", "keg", None, None)

    @rule(layout=layouts, seed=seeds, shared=st.booleans())
    def make(self, layout, seed, shared):
        self.keep(layout.build(seed, shared), layout.build(seed, shared), layout)

    @rule(which=picks, seed=seeds, one_in=st.sampled_from([1, 3, 100]))
    def change(self, which, seed, one_in):
        live = self.pick(which)
        train(live.real, seed, one_in)
        train(live.mirror, seed, one_in)

    @rule(which=picks, seed=seeds, kind=st.sampled_from(["front", "back", "few", "half", "most"]))
    def drop(self, which, seed, kind):
        """One at a time, as a loop that converts each array does."""
        live = self.pick(which)
        names = list(live.real)
        random = np.random.default_rng(seed)
        kept = names.pop(-1 if kind == "front" else 0 if kind == "back" else random.integers(len(names)))
        share = {"few": 0.1, "half": 0.5, "most": 0.95}.get(kind, 1 - seed / 1000)
        ordered = {"front": names, "back": names[::-1]}.get(kind) or random.permutation(names).tolist()
        for i, name in enumerate(ordered[: round(share * len(names))]):
            del live.real[name], live.mirror[name]
            neighbour = ordered[i + 1] if i + 1 < len(ordered) else kept
            assert same(live.real[neighbour], live.mirror[neighbour]), f"dropping {name} changed {neighbour}"

    @rule(
        which=picks,
        name=paths,
        how=st.sampled_from(["plain", "durable", "async", "async", "writer"]),
        format=formats,
        compression=compressions,
        threads=threads,
    )
    def save(self, which, name, how, format, compression, threads):
        live = self.pick(which)
        compression = compression if format == "keg" else None
        self.write(live.real, name, how, format=format, compression=compression, threads=threads)
        self.files[name] = Saved(values_of(live.mirror), live.layout)

    @rule(which=picks, seed=seeds, how=st.sampled_from(["plain", "async", "writer"]))
    def save_delta_against_a_file(self, which, seed, how):
        path, base = self.pick_file(which)
        if base.base is not None:
            return
        values = values_of(base.values)
        train(values, seed, 100)
        name = "b" if path.name == "a" else "a"
        self.write(values, name, how, base=path)
        self.files[name] = Saved(values, base.layout, base.values)

    @rule(which=picks, name=paths)
    def save_delta_against_itself(self, which, name):
        """A base in the state's own memory exists nowhere, so the file must not need it."""
        live = self.pick(which)
        self.write(live.real, name, "plain", base=dict(live.real))
        self.files[name] = Saved(values_of(live.mirror), live.layout)

    @rule(which=picks, seed=seeds, extra=st.booleans())
    def save_delta_over_its_base(self, which, seed, extra):
        path, saved = self.pick_file(which)
        base = tensorkeg.load(path, base=saved.base, framework="numpy")
        needs_file = any(
            array.size and not same(array, (saved.base or {}).get(name, array[:0]))
            for name, array in base.items()
        )
        if not needs_file:
            return
        values = values_of(base)
        train(values, seed, 3)
        with pytest.raises(tensorkeg.Error, match="its own base"):
            tensorkeg.save(values, path, format="keg", base={**base, "more": np.ones(3)} if extra else base)
        self.unchecked.add(path.name)

    @rule(which=picks, mmap=st.booleans(), threads=threads)
    def load(self, which, mmap, threads):
        path, saved = self.pick_file(which)
        loaded = tensorkeg.load(path, mmap=mmap, threads=threads, base=saved.base, framework="numpy")
        self.keep_loaded(loaded, saved.values, saved.layout)

    @rule(which=picks, mmap=st.booleans())
    def open(self, which, mmap):
        path, saved = self.pick_file(which)
        file = tensorkeg.open(path, mmap=mmap, base=saved.base, framework="numpy")
        self.opened = [*self.opened[-1:], (file, saved)]

    @precondition(lambda self: self.opened)
    @rule(which=picks, tensor=seeds, part=st.slices(70_000))
    def slice(self, which, tensor, part):
        file, saved = self.opened[which % len(self.opened)]
        name = list(saved.values)[tensor % len(saved.values)]
        assert same(file[name][part], saved.values[name][part])
        self.keep_loaded({name: file[name][...]}, {name: saved.values[name]}, saved.layout)

    @rule(which=picks, seed=seeds, shared=st.booleans(), threads=threads, check_first=st.booleans())
    def load_into(self, which, seed, shared, threads, check_first):
        path, saved = self.pick_file(which)
        live = self.destination_for(saved.values, saved.layout, seed, shared)
        options = {"base": saved.base, "threads": threads, "check_first": check_first}
        with live.filled_with(saved.values):
            unused = tensorkeg.load_into(path, live.real, strict=False, **options).unused
            assert sorted(unused) == sorted(saved.values.keys() - live.real.keys())

    @rule(which=picks, seed=seeds, fault=st.sampled_from(["damage", "surplus"]), is_local=st.booleans())
    def load_into_what_must_be_refused(self, which, seed, fault, is_local):
        live = self.pick(which)
        values = values_of(live.mirror)
        train(values, seed, 1)
        data = bytearray(tensorkeg.dumps({**values, "surplus": NOISE[:9]} if fault == "surplus" else values))
        if fault == "damage":
            last = next((array for array in reversed(values.values()) if array.size), None)
            data[-1 if last is None else data.rindex(last.tobytes())] ^= 1
        (self.folder / "refused").write_bytes(data)
        with pytest.raises(tensorkeg.Error):
            tensorkeg.load_into(self.folder / "refused" if is_local else io.BytesIO(data), live.real)

    @rule(
        layout=layouts,
        seed=seeds,
        by=st.sampled_from(["file", "socket", "shared memory"]),
        compression=compressions,
        check_first=st.booleans(),
    )
    def fill_views_in_order(self, layout, seed, by, compression, check_first):
        """The values disagree where the views overlap, and are stored in the opposite order."""
        values = dict(reversed(layout.build(seed, False).items()))
        live = self.destination_for(values, layout, seed + 50, True)
        with live.filled_with(values):
            if by == "file":
                tensorkeg.save(values, self.folder / "views", compression=compression, durable=False)
                tensorkeg.load_into(self.folder / "views", live.real, threads=3, check_first=check_first)
            else:
                sending = {"compression": compression}
                self.transmit(values, by != "socket", sending, into=live.real, check_first=check_first)

    @rule(which=picks, shared_memory=st.booleans(), compression=compressions)
    def receive(self, which, shared_memory, compression):
        live = self.pick(which)
        received = self.transmit(live.real, shared_memory, {"compression": compression})
        self.keep_loaded(received, live.mirror, live.layout)

    @rule(
        which=picks,
        seed=seeds,
        one_in=st.sampled_from([1, 3, 100]),
        by=st.sampled_from(["file", "socket", "shared memory"]),
    )
    def apply_a_delta_in_place(self, which, seed, one_in, by):
        live = self.pick(which)
        base = values_of(live.mirror)
        train(live.mirror, seed, one_in)
        if by == "file":
            path = self.folder / "delta"
            path.unlink(missing_ok=True)
            tensorkeg.save(values_of(live.mirror), path, base=base, durable=False)
            tensorkeg.load_into(path, live.real, base=live.real)
        else:
            self.transmit(
                values_of(live.mirror), by != "socket", {"base": base}, into=live.real, base=live.real
            )

    @rule(
        which=picks,
        seed=seeds,
        format=formats,
        through=st.sampled_from(["s3", "memory"]),
        as_delta=st.booleans(),
        then=st.sampled_from(["load", "open", "fill"]),
    )
    def go_through_a_store(self, which, seed, format, through, as_delta, then):
        live = self.pick(which)
        # A file that is open must not be replaced, so each has a key of its own.
        url, base, values = f"{through}://{self.bucket}/{Machine.steps}", None, values_of(live.mirror)
        self.urls += [url, url + "-delta"]
        tensorkeg.save(live.real, url, format=format)
        if as_delta:
            train(values, seed, 100)
            url, base = url + "-delta", url
            tensorkeg.save(values, url, base=base)
        if then == "load":
            self.keep_loaded(tensorkeg.load(url, base=base, framework="numpy"), values, live.layout)
        elif then == "open":
            file = tensorkeg.open(url, base=base, framework="numpy")
            self.opened = [*self.opened[-1:], (file, Saved(values, live.layout))]
        else:
            target = self.destination_for(values, live.layout, seed, False)
            with target.filled_with(values):
                tensorkeg.load_into(url, target.real, base=base, strict=False)

    @rule(
        which=picks,
        seed=seeds,
        format=st.sampled_from(["keg", "safetensors"]),
        size=st.sampled_from([300_000, 5_000_000]),
        transforms=st.booleans(),
        then=st.sampled_from(["load", "open", "fill"]),
    )
    def export(self, which, seed, format, size, transforms, then):
        """Some of a file's tensors, widened, over the last export. They come back as they were."""
        path, saved = self.pick_file(which)
        dropped = list(saved.values)[1 :: 2 + seed % 3]
        values = {name: array for name, array in saved.values.items() if name not in dropped}
        options = {"exclude": dropped, "rename": {"": "net_"}, "dtype": "f64", "framework": "numpy"}
        if transforms:
            options["transform"] = lambda name, array: array[::-1].copy()[::-1]
        folder = self.folder / format
        with tensorkeg.open(path, base=saved.base, **options) as file:
            tensorkeg.save(file, folder, format=format, max_shard_size=size, durable=False)
        back = {"rename": lambda name: name.removeprefix("net_")}
        if then == "load":
            self.keep_loaded(tensorkeg.load(folder, dtype="f32", **back), values, saved.layout)
        elif then == "open":
            assert_holds(tensorkeg.open(folder, dtype="f32", **back).read(), values, "an export")
        else:
            live = self.destination_for(values, saved.layout, seed, seed % 2 == 0)
            with live.filled_with(values):
                tensorkeg.load_into(folder, live.real, cast=True, strict=False, **back)

    def new_run(self):
        return tensorkeg.Checkpoints(self.folder / "run", keep_last=3, full_every=3)

    @rule(which=picks, seed=seeds, count=st.integers(1, 3), deltas=st.sampled_from(["smallest", "overwrite"]))
    def save_steps(self, which, seed, count, deltas):
        live = self.pick(which)
        for _ in range(count):
            step = max(self.saved_steps, default=0) + 1
            self.run.save(step, live.real, deltas=deltas)
            self.saved_steps = dict(
                [*self.saved_steps.items(), (step, Saved(values_of(live.mirror), live.layout))][-3:]
            )
            self.change(which, seed + step, 100)

    @precondition(lambda self: self.saved_steps)
    @rule(which=picks, seed=seeds, how=st.sampled_from(["load", "open", "rewind", "restart", "fill"]))
    def use_the_series(self, which, seed, how):
        step = list(self.saved_steps)[
            which % len(self.saved_steps) if how in ("load", "open", "rewind") else -1
        ]
        saved = self.saved_steps[step]
        if how == "load":
            self.keep_loaded(self.run.load(step), saved.values, saved.layout)
        elif how == "open":
            self.opened = [*self.opened[-1:], (tensorkeg.open(self.run.path(step)), saved)]
        elif how == "fill":
            live = self.destination_for(saved.values, saved.layout, seed, False)
            with live.filled_with(saved.values):
                assert self.run.resume(into=live.real)[0] == step
        else:
            self.run.rewind(step) if how == "rewind" else self.run.wait()
            self.run = self.run if how == "rewind" else self.new_run()
            self.saved_steps = {number: one for number, one in self.saved_steps.items() if number <= step}
            found, state = self.run.resume()
            assert found == step
            self.keep_loaded(state, saved.values, saved.layout)

    @precondition(lambda self: self.saved_steps)
    @rule(seed=seeds, shared=st.booleans())
    def follow(self, seed, shared):
        """One follower lasts while its arrays fit, and other rules may change them meanwhile."""
        step, saved = list(self.saved_steps.items())[-1]
        self.run.wait()
        live, names, follower, held = self.following or (None, None, None, None)
        if (
            not live
            or live.layout != saved.layout
            or not (names == list(live.real) and set(names) == set(saved.values))
        ):
            live = self.destination_for(saved.values, saved.layout, seed, shared)
            follower, held = tensorkeg.Follower(self.folder / "run", live.real), None
        if held is not saved:
            with live.filled_with(saved.values):
                assert follower.prepare() == step
                follower.commit()
                held = saved
        assert_holds(live.real, live.mirror, "a follower's state")
        self.following = live, list(live.real), follower, held

    @rule(which=picks)
    def swap(self, which):
        """read_into, between arrays in memory: each gets the values of the next of its shape."""
        live = self.pick(which)
        by_shape = {}
        for name, array in live.real.items():
            by_shape.setdefault(array.shape, []).append(name)
        source = {name: names[i - 1] for names in by_shape.values() for i, name in enumerate(names)}
        with live.filled_with({name: live.mirror[source[name]].copy() for name in live.real}):
            sources = {name: live.real[source[name]] for name in live.real}
            tensorkeg._native.read_lazy_into(sources, live.real, tensorkeg._options.ReadOptions())

    @rule(which=picks)
    def manage_memory(self, which):
        """Neither may touch an array that lives, or a step that the next delta needs."""
        self.run.reserve(self.pick(which).real) if which % 2 else tensorkeg.free_kept_memory()

    @rule()
    def fork(self):
        """The child sleeps while the parent goes on. Then it checks its arrays, and overwrites them."""
        self.end_child()
        wait, wake = os.pipe()
        if (pid := os.fork()) == 0:
            status = 1
            with contextlib.suppress(BaseException):
                os.close(wake)
                os.read(wait, 1)
                self.arrays_hold()
                for file, saved in self.opened:
                    assert_holds(file.read(), saved.values, "an open file")
                for live in self.live:
                    train(live.real, 1, 1)
                self.live.clear()
                status = 0
            os._exit(status)
        os.close(wait)
        self.child = pid, wake

    @precondition(lambda self: self.child)
    @rule()
    def end_child(self):
        if self.child:
            (pid, wake), self.child = self.child, None
            os.close(wake)
            assert os.waitpid(pid, 0)[1] == 0, "a child's arrays changed"

    def arrays_hold(self):
        for live in self.live:
            assert_holds(live.real, live.mirror, "a live state")

    @invariant()
    def everything_holds(self):
        Machine.steps += 1
        self.arrays_hold()
        for save in [save for save in self.background if not save.is_fresh]:
            save.gate.set()
            save.future.result()
            self.background.remove(save)
            self.unchecked.add(save.path)
        for save in self.background:
            save.is_fresh = False
        # A file that no step has touched is checked again at the end.
        for name in self.unchecked - {save.path for save in self.background}:
            saved = self.files[name]
            loaded = tensorkeg.load(self.folder / name, base=saved.base, framework="numpy")
            assert_holds(loaded, saved.values, f"the file {name}")
            self.unchecked.remove(name)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_no_program_meets_a_wrong_value(bucket):
    Machine.bucket = bucket
    # Shrinking a program of large arrays takes many minutes, so it is left to the long runs.
    phases = [Phase.generate, Phase.shrink] if SECONDS else [Phase.generate]
    chosen = settings(max_examples=40, stateful_step_count=25, derandomize=not SECONDS, phases=phases)
    end = time.monotonic() + SECONDS
    run_state_machine_as_test(Machine, settings=chosen)
    while time.monotonic() < end:
        run_state_machine_as_test(Machine, settings=chosen)
    print(f"{Machine.steps} steps at {'tiny' if IS_TINY else 'real'} sizes")
