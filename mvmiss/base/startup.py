"""For the processes that are ours alone: a command, and a report's kernels."""

import gc


def collect_garbage_rarely() -> None:
    """Passes over all objects take a quarter of the imports' time. Young objects are collected as often as ever."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)  # Python's own is 10
