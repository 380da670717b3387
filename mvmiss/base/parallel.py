"""Where work runs: in this process, in a local one per core, or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from mvmiss.base.devices import device
from mvmiss.base.errors import InputError

T = TypeVar("T")
in_worker = ContextVar("in_worker", default=False)
_QUEUED_PER_THREAD = 2  # so that a worker never waits for its next task, and few inputs wait in memory
_MOST_SIDE_BY_SIDE = 4  # each may hold a gigabyte


def has_cluster() -> bool:
    return bool(os.environ.get("MVMISS_SCHEDULER")) and not in_worker.get()


def run_all(tasks: Iterable[Callable[[], T]], *, processes: bool = False, threads: bool = False) -> Iterator[T]:
    """Yield the results in the order of the tasks, drawing tasks only as workers come free.

    With `MVMISS_SCHEDULER` set, they run on that Dask cluster. Otherwise they run here, or with `processes` in one
    local process per core, which suits work that cannot use several threads itself, or with `threads` `side_by_side`.
    """
    if has_cluster():
        return _on_cluster(os.environ["MVMISS_SCHEDULER"], tasks)
    if processes and not in_worker.get():
        backend = "threading" if device() == "cuda" else "loky"  # each process would open its own CUDA context
        return joblib.Parallel(-1, backend, return_as="generator")(joblib.delayed(_work)(task) for task in tasks)
    return side_by_side(tasks) if threads else (task() for task in tasks)


def in_threads(tasks: Iterable[Callable[[], T]]) -> list[T]:
    """A thread per core, for tasks that share their inputs and release the GIL. A worker has one core to itself."""
    return joblib.Parallel(1 if in_worker.get() else -1, backend="threading")(joblib.delayed(task)() for task in tasks)


def side_by_side(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield the results in order, with the cores shared out among a few tasks at a time.

    It suits numerical work in many small steps, which a library's own threads speed up far less.
    """
    import torch

    remaining = iter(tasks)
    cores = torch.get_num_threads()
    first = deque(islice(remaining, 1 if in_worker.get() else min(cores, _MOST_SIDE_BY_SIDE)))
    threads, tasks = len(first), chain((first.popleft() for _ in range(len(first))), remaining)
    if threads < 2:
        yield from (task() for task in tasks)
        return
    alone: list[Callable[[], T]] = []

    def in_company() -> Iterator[Callable[[], T]]:
        """A last task that would run alone gets all the cores."""
        for number, (task, following) in enumerate(pairwise(chain(tasks, [None]))):
            assert task
            if following is None and number % threads == 0:
                alone.append(task)
            else:
                yield task

    torch.set_num_threads(cores // threads)
    try:
        with threadpool_limits(cores // threads, "blas"), ThreadPoolExecutor(threads) as pool:
            yield from _in_order(lambda task: pool.submit(_work, task), in_company(), lambda: threads)
    finally:
        torch.set_num_threads(cores)
    yield from map(_work, alone)


def _in_order(submit: Callable[[Any], Any], tasks: Iterable[Callable[[], T]], queued: Callable[[], int]) -> Iterator[T]:
    running: deque[Any] = deque()
    for task in tasks:
        running.append(submit(task))
        if len(running) > queued():
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _work(task: Callable[[], T]) -> T:
    token = in_worker.set(True)
    try:
        return task()
    finally:
        in_worker.reset(token)


def _on_cluster(address: str, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    try:
        from distributed import Client

        client = Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise InputError("A scheduler is set, but Dask is absent. Install mvmiss with its 'cluster' extra.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. Check the address, or unset it.") from error
    with client:
        # Inputs travel inside the task, not scattered, so the scheduler can rerun it when a worker dies.
        submit = partial(client.submit, _work, pure=False)
        yield from _in_order(submit, tasks, lambda: _QUEUED_PER_THREAD * max(1, sum(client.nthreads().values())))
