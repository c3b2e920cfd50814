"""The bar that `progress=True` shows."""

import sys
from typing import Any


class Bar:
    """Draws on standard error: in place on a terminal or in a notebook, and seldom in a log.

    It can serve one save after another, and each gets a bar of its own.
    """

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        if sys.stderr is None:
            return
        # The count goes back when the work before this has failed.
        if self._bar is not None and done < self._bar.n:
            self._close()
        if self._bar is None:
            self._bar = _start(done, total)
        self._bar.total = total
        self._bar.update(done - self._bar.n)
        if done >= total:
            self._close()

    def _close(self) -> None:
        # The last line is drawn however short the work was, and tqdm ends it.
        self._bar.delay, self._bar.bar_format = 0, None
        self._bar.close()
        self._bar = None


def _start(done: int, total: int) -> Any:
    # Imported here, so that a program with no bar does not wait for it.
    from tqdm import tqdm

    is_live = "ipykernel" in sys.modules or sys.stderr.isatty()
    # A log's reader sees nothing of a line until it ends.
    in_a_log: dict[str, Any] = {"delay": 10, "mininterval": 10, "bar_format": "{l_bar}{bar}{r_bar}\n"}
    return tqdm(total=total, initial=done, unit="B", unit_scale=True, **({} if is_live else in_a_log))
