"""The saves that `save_async` has started and not finished. Other calls wait for those that concern them."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator


class Save:
    def __init__(self, target: object) -> None:
        self.target = target
        self.listed = threading.Event()
        self.finished = threading.Event()


saves: list[Save] = []

_local = threading.local()

os.register_at_fork(after_in_child=saves.clear)


@contextlib.contextmanager
def listed(save: Save) -> Iterator[None]:
    """For the thread that writes it."""
    try:
        saves.append(save)
        save.listed.set()
        _local.is_writing = True
        yield
    finally:
        _local.is_writing = False
        if save in saves:
            saves.remove(save)
        save.finished.set()


def wait(concerns: Callable[[object], bool]) -> None:
    # All that came before a save that is being written has ended, and all else is waiting for it.
    if getattr(_local, "is_writing", False):
        return
    for save in saves.copy():
        if concerns(save.target):
            save.finished.wait()
