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
    return joblib.hash(parts, hash_name="sha1")


def sources(module: str) -> list[Path]:
    """The file of one of our modules and those of all our modules that it imports, however indirectly."""
    root = Path(__file__).parents[1]
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        stem = root.joinpath(*waiting.pop().split("."))
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if path.is_file() and path not in found:
            found.add(path)
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mvmiss"):
                    waiting += [str(node.module), *(f"{node.module}.{name.name}" for name in node.names)]
    return sorted(found)


@functools.cache
def code_digest(module: str) -> str:
    files = sources(module)
    if not files:
        raise TypeError(f"Only functions of mvmiss can be cached: changes to {module} would go unnoticed.")
    return digest([path.read_bytes() for path in files], [importlib.metadata.version(name) for name in _LIBRARIES])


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
