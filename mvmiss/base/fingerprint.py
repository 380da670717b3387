"""A digest of values and of the code that would run on them.

Code is taken from the live objects, never from files: a function's bytecode and, in turn, every function, class and
constant that it names. So the digest follows a redefinition or a reload, and ignores comments and unrelated code.
"""

import functools
import hashlib
import importlib
import importlib.metadata
import pickle
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_LIBRARIES = (
    *("numpy", "scipy", "scikit-learn", "scikit-image", "torch", "torchvision", "timm", "tensorly"),
    *("pillow", "rasterio"),
)
_PLUMBING = {f"mvmiss.base.{name}" for name in ("errors", "files", "cache", "fingerprint", "parallel", "progress")}
"""Our modules that have no bearing on any result."""
_STATELESS = {"_thread", "_contextvars", "_abc"}  # the modules of locks and their like, of which only the type counts
_PLAIN = {str, bytes, int, float, bool, type(None), tuple, list, dict}
KnownArrays = dict[int, tuple[np.ndarray, bytes]]
"""By id: the array, which is held so that no other can take that id, and its digest."""


class ForeignCode(Exception):
    """A reader's own function or class is involved. It may depend on anything, so nothing can vouch for its result."""


def fingerprint(*values: object, known: KnownArrays | None = None) -> str:
    """An object that offers a `content_key` is known by that alone.

    Calls between which no array changes may share one `known`, and then read each array once.
    """
    hasher = _Hasher({} if known is None else known)
    try:
        hasher.dump((library_versions(), values))
        for definition in hasher.definitions:  # which grows as they name further ones
            hasher.dump(_class_body(definition) if isinstance(definition, type) else _function_body(definition))
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        raise ForeignCode(str(error)) from error
    return hasher.hash.hexdigest()


@functools.cache
def library_versions() -> list[str]:
    return [sys.version, *(importlib.metadata.version(name) for name in _LIBRARIES)]


class _Hasher(pickle.Pickler):
    """Pickles into a hash, with stand-ins for what pickle would copy slowly or name without looking inside."""

    def __init__(self, known: KnownArrays) -> None:
        self.hash, self.known = hashlib.sha256(), known
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=5)
        self.fast = True  # equal values then give equal bytes, whether or not they are one object
        self.definitions: list[Any] = []
        self.numbers: dict[int, int] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return None
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            if id(value) not in self.known:
                self.known[id(value)] = value, hashlib.sha256(np.ascontiguousarray(value).data).digest()
            return "array", value.dtype.str, value.shape, self.known[id(value)][1]
        if isinstance(value, np.generic | np.dtype):
            return repr(value)
        if isinstance(value, set | frozenset):
            return "set", sorted(value, key=repr)
        if hasattr(type(value), "content_key"):
            return type(value), value.content_key
        if isinstance(value, property):
            return "property", value.fget
        if isinstance(value, functools.cached_property):
            return "property", value.func
        if hasattr(value, "__wrapped__"):  # functools.cache, staticmethod and classmethod
            return "wrapper", value.__wrapped__
        return type(value).__name__ if type(value).__module__ in _STATELESS else None

    def _definition(self, value: Any) -> Any:
        module = _home(value)
        if _is_ours(module):
            if id(value) not in self.numbers:
                self.numbers[id(value)] = len(self.definitions)
                self.definitions.append(value)
            return "ours", self.numbers[id(value)]
        opaque = "<locals>" in value.__qualname__ and not hasattr(value, "__wrapped__")  # it may enclose anything
        if opaque or not (module in _PLUMBING or _is_installed(module)):
            raise ForeignCode(value.__qualname__)
        version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", None)
        return module, value.__qualname__, str(version), getattr(value, "__wrapped__", None)


def _home(definition: Any) -> str:
    """Where it was written. A decorator copies `__module__`, but not the globals."""
    return definition.__module__ if isinstance(definition, type) else definition.__globals__.get("__name__", "")


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "mvmiss" and module not in _PLUMBING


@functools.cache
def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
    return package in sys.stdlib_module_names or bool({"site-packages", "dist-packages"} & set(folders))


def _function_body(function: FunctionType) -> tuple[Any, ...]:
    bytecode, names = _read_code(function.__code__, function.__doc__)
    namespaces = [function.__globals__]
    namespaces += [vars(importlib.import_module(name)) for name in names if name.startswith("mvmiss.")]
    named = []
    for namespace in namespaces:  # which grows, as in `gaps.border`, with those of our modules that are named
        for value in (namespace[name] for name in names if name in namespace and not name.startswith("__")):
            if not isinstance(value, ModuleType):
                named.append(value)
            elif _is_ours(value.__name__) and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return bytecode, function.__defaults__, function.__kwdefaults__, closure, named


@functools.cache
def _read_code(code: CodeType, docstring: str | None = None) -> tuple[bytes, tuple[str, ...]]:
    """A digest without line numbers or the docstring, and every name that the code or code within it uses."""
    names, constants = list(code.co_names), []
    for index, constant in enumerate(code.co_consts):
        if isinstance(constant, CodeType):
            constant, inner_names = _read_code(constant)
            names += inner_names
        elif isinstance(constant, frozenset):
            constant = sorted(constant, key=repr)
        elif index == 0 and constant == docstring:
            constant = None
        constants.append(constant)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    described = repr((code.co_code, code.co_exceptiontable, constants, code.co_names, parameters))
    return hashlib.sha256(described.encode()).digest(), tuple(dict.fromkeys(names))


def _class_body(kind: type) -> tuple[Any, ...]:
    """Of the special methods, those that a named tuple or a data class generates elsewhere are left out."""

    def matters(name: str, value: object) -> bool:
        if name.startswith("__") and name != "__init__":
            return (
                isinstance(value, FunctionType)
                and value.__code__.co_filename.endswith(".py")
                and _is_ours(_home(value))
            )
        return not name.startswith("_") or not hasattr(kind, "_fields")

    members = {name: value for name, value in vars(kind).items() if matters(name, value)}
    return kind.__qualname__, kind.__bases__, getattr(kind, "_field_defaults", None), members
