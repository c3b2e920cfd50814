"""The bar that `progress=True` shows."""

import sys
import time

_WIDTH = 30


class Bar:
    """Draws on standard error: in place on a terminal or in a notebook, and seldom in a log."""

    def __init__(self) -> None:
        self._start = self._drawn = time.monotonic()
        self._is_live = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done < total and not self._is_live and now - self._drawn < 10:
            return
        self._drawn = now
        share = done / total if total else 1.0
        bar = ("#" * int(share * _WIDTH)).ljust(_WIDTH, "-")
        rate = done / max(now - self._start, 1e-9) / 1e6
        line = f"{share:4.0%} [{bar}] {done / 1e6:,.1f} of {total / 1e6:,.1f} MB, {rate:,.0f} MB/s"
        end = "\r" if self._is_live and done < total else "\n"
        print(line.ljust(79 if self._is_live else 0), end=end, file=sys.stderr, flush=True)
