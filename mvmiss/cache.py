"""Results on disk, keyed by the content of the inputs, the parameters and the code behind them."""

import ast
import functools
import hashlib
import importlib.metadata
import inspect
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import joblib
import platformdirs

from mvmiss.files import atomic

P = ParamSpec("P")
T = TypeVar("T")
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "scikit-image", "torch", "torchvision", "timm", "tensorly", "pillow")


def folder() -> Path:
    """The cache's folder: `MVMISS_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("MVMISS_CACHE") or platformdirs.user_cache_dir("mvmiss"))


def digest(*parts: object) -> str:
    """A hash of the content. An object can offer its own, as `content_key`."""
    return joblib.hash([getattr(part, "content_key", part) for part in parts], hash_name="sha1")


def imports(code: str | bytes) -> list[str]:
    """The names that some code takes with `from mvmiss… import`, any of which may be a module."""
    nodes = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.ImportFrom))
    ours = [node for node in nodes if (node.module or "").startswith("mvmiss")]
    return [
        name for node in ours for name in (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
    ]


def sources(*modules: str) -> list[Path]:
    """The files of some of our modules and of all our modules that they import, however indirectly."""
    found: set[Path] = set()
    waiting = list(modules)
    while waiting:
        stem = Path(__file__).parents[1].joinpath(*waiting.pop().split("."))
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if path.is_file() and path not in found:
            found.add(path)
            waiting += _imports_of(path)
    return sorted(found)


@functools.cache
def _imports_of(path: Path) -> list[str]:
    return imports(path.read_bytes())


@functools.cache
def _versions() -> list[str]:
    return [importlib.metadata.version(name) for name in _LIBRARIES]


@functools.cache
def code_digest(*modules: str) -> str:
    if not all(module.startswith("mvmiss") for module in modules):
        raise TypeError(f"Only functions of mvmiss can be cached: changes to {modules} would go unnoticed.")
    return digest([path.read_bytes() for path in sources(*modules)], _versions())


def load(key: str) -> Any:
    """The stored value, or None if it is absent or damaged."""
    try:
        content = (folder() / key[:2] / key).read_bytes()
    except FileNotFoundError:
        return None
    body = memoryview(content)[32:]
    return pickle.loads(body) if hashlib.sha256(body).digest() == content[:32] else None


def store(key: str, value: object) -> None:
    body = pickle.dumps(value, protocol=5)
    with atomic(folder() / key[:2] / key) as scratch:
        scratch.write_bytes(hashlib.sha256(body).digest() + body)


def discard(key: str) -> None:
    (folder() / key[:2] / key).unlink(missing_ok=True)


def key_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """The key of a call. Naming an argument, or spelling out its default, does not change it."""
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return digest(code_digest(function.__module__), function.__qualname__, [digest(v) for v in call.arguments.values()])


def cached(function: Callable[P, T]) -> Callable[P, T]:
    code_digest(function.__module__)  # taken at import, so that an edit during a run cannot label old code as new

    @functools.wraps(function)
    def through_cache(*args: P.args, **kwargs: P.kwargs) -> T:
        key = key_of(function, *args, **kwargs)
        if (value := load(key)) is None:
            value = function(*args, **kwargs)
            store(key, value)
        return value

    return through_cache
