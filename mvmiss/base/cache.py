"""Results on disk, under the fingerprint of the call: its arguments and the code that runs.

`cached` marks a step, `run` takes many calls of steps, and `each` a step that works on batches. All three go through
`_through_cache`. A call that involves a reader's own function has no key, and is simply made.
"""

import functools
import hashlib
import inspect
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import platformdirs

from mvmiss.base import parallel
from mvmiss.base.files import as_path, atomic
from mvmiss.base.fingerprint import ForeignCode, KnownArrays, fingerprint
from mvmiss.base.progress import progress

P = ParamSpec("P")
T = TypeVar("T")
Label = TypeVar("Label")
_CHECKSUM_BYTES = 32
_running: ContextVar[str | None] = ContextVar("key of the running step", default=None)


def cached(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def step(*args: P.args, **kwargs: P.kwargs) -> T:
        call = functools.partial(step, *args, **kwargs)
        key = key_of(call)
        return next(_through_cache([key], lambda _: [_make(call, key)]))[1]

    vars(step)["is_step"] = True
    return step


def run(calls: Mapping[Label, "functools.partial[T]"], title: str, *, processes: bool = False) -> dict[Label, T]:
    """The result of each call of a cached step, under its label.

    Calls that the cache cannot answer run on the cluster if there is one, and with `processes` one to a core.
    """
    pending = list(calls.values())
    known: KnownArrays = {}
    keys = [key_of(call, known) for call in pending]

    def compute(unknown: list[int]) -> Iterable[T]:
        made = _make_all([pending[i] for i in unknown], [keys[i] for i in unknown], processes)
        return progress(made, title, len(unknown))

    results = dict(_through_cache(keys, compute))
    return {label: results[index] for index, label in enumerate(calls)}


def each(
    step: "functools.partial[list[T]]",
    items: Sequence[Any],
    batch: int,
    title: str,
    *,
    local: bool = False,
    threads: bool = False,
) -> Iterator[tuple[int, T]]:
    """Yield each item's index and result, in any order. `step` takes a list of items, which have a `content_key`.

    A `local` step never goes to the cluster. With `threads`, batches that run here run `side_by_side`.
    """
    shared = key_of(functools.partial(step, []))
    keys = [shared and hashlib.sha256(f"{shared}{item.content_key}".encode()).hexdigest() for item in items]

    def compute(unknown: list[int]) -> Iterator[T]:
        parts = [[items[i] for i in unknown[start : start + batch]] for start in range(0, len(unknown), batch)]
        calls = [functools.partial(step, part) for part in parts]
        if parallel.has_cluster() and not local:
            made = _make_all(calls, None, False)
        else:
            made = parallel.side_by_side(calls) if threads else (call() for call in calls)
        for results in progress(made, title, len(calls)):
            yield from results

    return _through_cache(keys, compute)


def key_of(call: "functools.partial[Any]", known: KnownArrays | None = None) -> str | None:
    """Naming an argument, or spelling out its default, does not change the key."""
    function = _inner(call.func)
    arguments = inspect.signature(function).bind(*call.args, **call.keywords)
    arguments.apply_defaults()
    try:
        return fingerprint(function, list(arguments.arguments.values()), known=known)
    except ForeignCode:
        return None


def _through_cache(keys: Sequence[str | None], compute: Callable[[list[int]], Iterable[T]]) -> Iterator[tuple[int, T]]:
    """Yield what is stored, then what `compute` gives for the other indices, once a key. None is not stored."""
    waiting: dict[str | int, list[int]] = {}
    for index, key in enumerate(keys):
        if key is not None and key not in waiting and (result := _load(key)) is not None:
            yield index, result
        else:
            waiting.setdefault(key or index, []).append(index)
    results = compute([indices[0] for indices in waiting.values()]) if waiting else []
    for (name, indices), result in zip(waiting.items(), results, strict=True):
        if isinstance(name, str) and result is not None:
            _store(name, result)
        for index in indices:
            yield index, result


def _inner(step: Any) -> Callable[..., Any]:
    """Looked up for each call, as %autoreload replaces the function inside its wrapper."""
    return step.__wrapped__ if getattr(step, "is_step", False) else step


def _make(call: "functools.partial[T]", key: str | None) -> T:
    token = _running.set(key)
    try:
        return _inner(call.func)(*call.args, **call.keywords)
    finally:
        _running.reset(token)


def _make_all(calls: list["functools.partial[T]"], keys: list[str | None] | None, processes: bool) -> Iterator[T]:
    """Workers load the code from disk, which may not be what is loaded here. Such a worker's turn is taken here."""
    keys = keys or [key_of(call) for call in calls]
    shared = [(call, key) for call, key in zip(calls, keys, strict=True) if key]
    elsewhere = parallel.has_cluster() or (processes and len(shared) > 1)
    tasks = (functools.partial(_make_if_same, call, key) for call, key in shared)
    answers = parallel.run_all(tasks, processes=processes) if elsewhere else iter(())
    for call, key in zip(calls, keys, strict=True):
        answer = next(answers) if key and elsewhere else []
        if key and not answer and parallel.has_cluster():
            warnings.warn("The workers have other code, libraries or weights, so their tasks run here.", stacklevel=1)
        yield answer[0] if answer else _make(call, key)
    next(answers, None)  # lets the pool close


def _make_if_same(call: "functools.partial[T]", key: str) -> list[T]:
    return [_make(call, key)] if key_of(call) == key else []


class Checkpoint:
    """Where the running step keeps its progress, so that an interrupted call can go on."""

    def __init__(self, *conditions: object) -> None:
        self.key = (running := _running.get()) and fingerprint("checkpoint", running, conditions)

    def load(self) -> Any:
        return _load(self.key) if self.key else None

    def save(self, state: object) -> None:
        if self.key:
            _store(self.key, state)

    def discard(self) -> None:
        if self.key:
            _path(self.key).unlink(missing_ok=True)


def note(key: str) -> None:
    """That some work has left its steps in this cache."""
    _store(key, True)


def is_noted(key: str) -> bool:
    return _load(key) is not None


def location() -> Path:
    return as_path(os.environ.get("MVMISS_CACHE") or platformdirs.user_cache_dir("mvmiss")).absolute()


def _path(key: str) -> Path:
    return location() / key[:2] / key


def _load(key: str) -> Any:
    """The stored value, or None if it is absent or damaged."""
    try:
        content = _path(key).read_bytes()
    except FileNotFoundError:
        return None
    checksum, body = content[:_CHECKSUM_BYTES], memoryview(content)[_CHECKSUM_BYTES:]
    return pickle.loads(body) if hashlib.sha256(body).digest() == checksum else None


def _store(key: str, value: object) -> None:
    try:
        body = pickle.dumps(value, protocol=5)
    except pickle.PicklingError:  # its class was reloaded in the meantime
        return
    path = _path(key)
    # Each write searches its workplace for leftovers, which among the entries would take longer as the cache grows.
    with atomic(path, workplace=path.parents[1] / "unfinished") as scratch:
        scratch.write_bytes(hashlib.sha256(body).digest() + body)
