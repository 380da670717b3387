"""Many calls of one cached function."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from mvmiss import cache
from mvmiss.compute import progress, run_all

T = TypeVar("T")


def grid(
    function: Callable[..., T], tasks: Iterable[dict[str, Any]], title: str, *, processes: bool = False
) -> list[T]:
    """The result of each task. Only those that the cache lacks are run, here or on the cluster."""
    tasks = list(tasks)
    keys = [cache.key_of(function, **task) for task in tasks]
    results = [cache.load(key) for key in keys]
    if unknown := [index for index, result in enumerate(results) if result is None]:
        fresh = run_all(function, (tasks[index] for index in unknown), processes=processes and len(unknown) > 3)
        for index, result in zip(unknown, progress(fresh, title, len(unknown)), strict=True):
            results[index] = result
            if cache.load(keys[index]) is None:  # a remote worker has a cache of its own
                cache.store(keys[index], result)
    return results
