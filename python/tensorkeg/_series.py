"""The checkpoints of one run."""

from __future__ import annotations

import contextlib
import functools
import operator
import pathlib
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from . import _losses, _native, _places
from ._background import in_background
from ._calls import load_into
from ._errors import make_error
from ._options import ReadOptions, WriteOptions, device_option, load_options, write_options
from ._restore import is_stateful

if TYPE_CHECKING:
    from typing_extensions import Self

_Result = TypeVar("_Result")
_LOADING = {*ReadOptions._fields, "framework", "device", "strict"}


class Policy(NamedTuple):
    keep_last: int
    keep_every: int
    keep_best: int
    keep_if: Callable[[int], object] | None
    best_by: str
    is_max: bool
    full_every: int


def _whole(number: Any, what: str, least: int) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(number, bool) and least <= operator.index(number) < 2**63 - 1:
            return operator.index(number)
    raise make_error("invalid_argument", f"{what} must be an int of at least {least}, not {number!r}")


def _numbers(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    if not isinstance(metrics, (Mapping, type(None))):
        raise make_error("invalid_argument", f"metrics must be a dict, not {type(metrics).__name__}")
    numbers = {}
    for name, value in (metrics or {}).items():
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            if isinstance(name, str) and not isinstance(value, (str, bytes)):
                numbers[name] = float(value.item() if hasattr(value, "item") else value)
        if name not in numbers:
            raise make_error("invalid_argument", f"a metric is a str and one number, not {name!r}: {value!r}")
    return numbers


class _Session:
    """The library's object, with a thread that keeps Python alive until its save has ended."""

    def __init__(self, native: _native.Checkpoints) -> None:
        self._native = native
        self._key = _losses.new_key()
        self._watcher: threading.Thread | None = None

    def watch(self) -> None:
        self._watcher = in_background(self._note_failure)

    def _note_failure(self) -> None:
        try:
            self._native.raise_failure()
            _native.forget_loss(self._key)
        except Exception as error:
            _native.note_loss(self._key, f"a checkpoint was not saved, and nobody asked: {error}")

    @contextlib.contextmanager
    def use(self) -> Iterator[_native.Checkpoints]:
        # The library refuses a callback of the save, which must not wait here for that save.
        is_callback = isinstance(threading.current_thread(), threading._DummyThread)
        if (watcher := self._watcher) is not None and not is_callback:
            watcher.join()
        try:
            yield self._native
        except BaseException:
            if not is_callback:
                self.watch()
            raise

    def close_unasked(self) -> None:
        """After a failure it does nothing, so that the process still reports that."""
        with contextlib.suppress(Exception):
            self._native.raise_failure()
            self._native.close()


class Checkpoints:
    """A run's checkpoints, as a series of numbered steps in a folder or a bucket.

    >>> with tensorkeg.Checkpoints("s3://bucket/run", keep_last=3) as run:
    ...     step, state = run.resume()
    ...     run.save(1200, state, metrics={"loss": 0.3})

    Each call first waits for a save that is under way. If that failed, the next `save`, `wait`, `load`,
    `resume`, `rewind` or `close` raises the failure, and does nothing else.

    Args:
        keep_last: A step stays if any `keep_*` keeps it, and the latest always does. With none, all stay.
        keep_every: Keep the steps that are multiples of this.
        keep_best: Keep this many with the best value of the metric `best_by`.
        keep_if: Beside those, keep the steps for which this is true. Another thread calls it.
        full_every: One save in this many is full, and the others are deltas. Above 1, all are compressed.
        **options: Those of `save` and `load`, for each call that does not give its own.
    """

    def __init__(
        self,
        folder: _places.Path,
        *,
        keep_last: int | None = None,
        keep_every: int | None = None,
        keep_best: int | None = None,
        keep_if: Callable[[int], object] | None = None,
        best_by: str | None = None,
        best_mode: Literal["min", "max"] = "min",
        full_every: int = 1,
        **options: Any,
    ) -> None:
        if best_mode not in ("min", "max"):
            raise make_error("invalid_argument", f'best_mode must be "min" or "max", not {best_mode!r}')
        if not isinstance(best_by, (str, type(None))):
            raise make_error("invalid_argument", f"best_by must be the name of a metric, not {best_by!r}")
        keeps = {"keep_last": keep_last, "keep_every": keep_every, "keep_best": keep_best}
        last, every, best = (0 if count is None else _whole(count, name, 1) for name, count in keeps.items())
        policy = Policy(
            last, every, best, keep_if, best_by or "", best_mode == "max", _whole(full_every, "full_every", 1)
        )
        self._folder = _places.anchored(folder)
        self._loading = {name: value for name, value in options.items() if name in _LOADING}
        self._saving = {
            name: value for name, value in options.items() if name not in _LOADING - {*WriteOptions._fields}
        }
        location = _places.folder_at(self._folder, options.get("storage_options"))
        native = _native.Checkpoints(location, policy, self._write_options({}), *self._ranks())
        self._session = _Session(native)
        weakref.finalize(self, self._session.close_unasked)

    def _ranks(self) -> tuple[int, Callable[[bytes], list[bytes]] | None]:
        return 0, None

    def _write_options(self, own: Mapping[str, Any]) -> WriteOptions:
        if "storage_options" in own:
            raise make_error("invalid_argument", "storage_options are the series', and go to Checkpoints()")
        options = write_options({**self._saving, **own})
        given = options.default

        def default(obj: Any) -> Any:
            return obj.state_dict() if is_stateful(obj) else given(obj) if given else obj

        return options._replace(default=default)

    def _read_options(self, own: Mapping[str, Any]) -> tuple[ReadOptions, str | None, Any]:
        options = {**self._loading, **own}
        framework = options.pop("framework", None)
        device = device_option(options.pop("device", None), framework)
        options.pop("strict", None)
        return load_options(options, framework), framework, device

    def _together(self, work: Callable[[], _Result]) -> _Result:
        return work()

    def _converted(self, state: Any, options: WriteOptions) -> Any:
        return state

    def _restore(self, path: _places.Path, into: Any, own: Mapping[str, Any]) -> None:
        options = {**self._loading, **own}
        load_into(
            path, into, **{name: options[name] for name in options.keys() - {"framework", "device", "mmap"}}
        )

    def save(self, step: int, state: Any, metrics: Mapping[str, Any] | None = None, **options: Any) -> None:
        """Returns once `state` is copied. It is then written and committed, and older steps are pruned.

        Args:
            step: It must be above `latest()`.
            state: What `tensorkeg.save` takes. An object that has `state_dict` and `load_state_dict` stands
                for its `state_dict()`.
            metrics: Numbers by name, which `keg ls` shows. They must include `best_by`, if that is set.
        """
        with self._session.use() as native:

            def checked() -> tuple[int, dict[str, float], WriteOptions]:
                native.wait()
                return _whole(step, "a step", 0), _numbers(metrics), self._write_options(options)

            number, numbers, chosen = self._together(checked)
            native.save(number, self._converted(state, chosen), numbers, chosen)
            self._session.watch()

    def reserve(self, state: Any) -> None:
        """Faults in the memory for copies of such a state, so that the first saves are as quick as others."""
        options = self._write_options({})
        with self._session.use() as native:
            native.reserve(self._converted(state, options), options)

    def wait(self) -> None:
        """Returns once the last save is committed, or raises its failure."""
        with self._session.use() as native:
            native.wait()

    def resume(self, into: Any = None, **options: Any) -> tuple[int | None, Any]:
        """The newest step that is whole, and its state. In a new run, `(None, None)`.

        It warns of each later step, and sets those aside. With `into`, that object is filled as by
        `load_into`, and is the state.

        Raises:
            Error: The store cannot be read, or every step is damaged.
        """
        restore = None if into is None else functools.partial(self._restore, into=into, own=options)
        step, state = self._resume(restore, options)
        return step, state if into is None or step is None else into

    def _resume(
        self, restore: Callable[[_places.Path], None] | None, options: Mapping[str, Any]
    ) -> tuple[int | None, Any]:
        by_name = None if restore is None else lambda file: restore(_places.child_of(self._folder, file))
        with self._session.use() as native:
            step, state, passed_over = native.resume(by_name, *self._read_options(options))
        for error in passed_over:
            warnings.warn(
                f"{_places.name_of(self._folder)}: resumed from step {step}, since {error}", stacklevel=3
            )
        return step, state

    def load(self, step: int | None = None, **options: Any) -> Any:
        """The state of that step, or of the latest. It never gives another step's."""
        with self._session.use() as native:
            return native.load(
                None if step is None else _whole(step, "a step", 0), *self._read_options(options)
            )

    def rewind(self, step: int) -> None:
        """Checks this step, and sets the later ones aside. Their files stay, and their numbers are free."""
        with self._session.use() as native:
            native.rewind(_whole(step, "a step", 0))

    def steps(self) -> list[int]:
        """In rising order."""
        with self._session.use() as native:
            return native.steps()

    def latest(self) -> int | None:
        return max(self.steps(), default=None)

    def best(self) -> int | None:
        """The step with the best value of `best_by`, and of equals the earliest. NaN is never the best."""
        with self._session.use() as native:
            return native.best()

    def path(self, step: int | None = None) -> pathlib.Path | str:
        """The file of that step, or of the latest, for `load`, `open` and `keg`. For a URL it is a URL."""
        with self._session.use() as native:
            return _places.child_of(
                self._folder, native.file(None if step is None else _whole(step, "a step", 0))
            )

    def close(self) -> None:
        """Waits, frees the snapshots, and records that this process has stopped writing."""
        with self._session.use() as native:
            native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorkeg.Checkpoints {_places.name_of(self._folder)!r}>"
