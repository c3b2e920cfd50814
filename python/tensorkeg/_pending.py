"""The saves that `save_async` has started and not finished. Other calls wait for those that concern them."""

import os
import threading
from collections.abc import Callable


class Save:
    def __init__(self, target: object) -> None:
        self.target = target
        self.listed = threading.Event()
        self.finished = threading.Event()


saves: list[Save] = []
"""Oldest first."""

_local = threading.local()

os.register_at_fork(after_in_child=saves.clear)


def take_turn(save: Save) -> None:
    """For the thread that writes it: lists it, and waits for the saves before it."""
    saves.append(save)
    save.listed.set()
    for earlier in saves.copy():
        if earlier is save:
            break
        earlier.finished.wait()
    _local.is_writing = True


def end_turn(save: Save) -> None:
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
