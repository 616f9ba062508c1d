"""Descriptions of code that runs during a compile without Dynamo tracing it.

A fake kernel, an autograd formula or a checkpointing policy shapes the compiled code, but nothing
records what it read. So its description has all that it could read, found from its bytecode. If
that cannot be listed, or is not plain data, there is no description.
"""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from artifactd._client import sha256
from artifactd.torch._describe import (
    SCALARS,
    Describer,
    UnshareableError,
    cells_of,
    code_digest,
    is_pinned,
    label,
    nested_codes,
    slots_of,
)

# The parts of Python whose results depend only on their arguments.
_PURE = frozenset(
    "abc builtins cmath collections contextlib copy dataclasses enum functools itertools logging "
    "math numbers operator re reprlib types typing warnings".split()
)
_IMPURE_BUILTINS = ("__import__", "eval", "exec", "globals", "input")
# The built-in classes that hold nothing but items and attributes.
_TRANSPARENT = (
    *(object, tuple, list, dict, types.SimpleNamespace),
    *(collections.OrderedDict, collections.defaultdict, collections.deque),
)
_MAX_OBJECTS = 5000

# Gives what stands for an object that only PyTorch's private API can open, or None.
Parts = Callable[[Any], object | None]


def digest(root: object, parts: Parts) -> str:
    """Hash an object and all that its code can read, or raise `UnshareableError`."""
    try:
        return sha256(repr(_Reachable(parts).exactly(root)).encode())
    except RecursionError:
        raise UnshareableError("it reaches too many objects") from None


def data_in(holder: Any) -> list[object]:
    """List what a function's closure and defaults, or a class's members, hold besides code."""
    if isinstance(holder, type):
        own = [base for base in holder.__mro__ if not is_pinned(base.__module__)]
        held = [value for base in own for name, value in vars(base).items() if name[:2] != "__"]
    else:
        keywords = holder.__kwdefaults__ or {}
        held = [*cells_of(holder).values(), *(holder.__defaults__ or ()), *keywords.values()]
    code = (type, types.FunctionType, types.BuiltinFunctionType, staticmethod, classmethod)
    return [value for value in held if type(value) not in SCALARS and not isinstance(value, code)]


class _Reachable(Describer):
    """Describes everything in full, since no guard covers any of it."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(lambda _: None)
        self._parts = parts

    def exactly(self, value: object) -> object:
        if len(self.objects) > _MAX_OBJECTS:
            raise UnshareableError("it reaches too many objects")
        if isinstance(value, types.ModuleType):
            raise UnshareableError(f"it uses the module {value.__name__} as a value")
        if type(value) is types.BuiltinFunctionType and value.__module__:
            return _pure(value.__module__, value.__name__)
        if description := self._describe(value, self.exactly):
            return description
        raise UnshareableError(f"it reads a {type(value).__qualname__}")

    loosely = _attribute = _receiver = exactly

    def _content(self, value: Any, item: Callable[[object], object]) -> object | None:
        if (parts := self._parts(value)) is not None:
            return "parts", self.exactly(parts)
        if type(value).__name__ == "_tuplegetter":  # a field of a named tuple
            return repr(value)
        if type(value) is types.MappingProxyType:
            return self.exactly(dict(value))
        return super()._content(value, item) or self._instance(value)

    def _instance(self, value: Any) -> object | None:
        for base in type(value).__mro__:
            native = type(vars(base).get("__new__")) is types.BuiltinFunctionType
            if native and base not in _TRANSPARENT:
                return None
        state = [*getattr(value, "__dict__", {}).items(), *slots_of(value).items()]
        if isinstance(value, dict):
            state += [*value.items(), getattr(value, "default_factory", None)]
        elif isinstance(value, (tuple, list, collections.deque)):
            state += value
        return self.exactly((type(value), state))

    def _class(self, cls: Any) -> object:
        if not is_pinned(cls.__module__):
            return super()._class(cls)
        name = _pure(cls.__module__, cls.__qualname__)
        if issubclass(cls, torch.autograd.Function):  # PyTorch makes one for an autograd formula
            return name, self.exactly((cls.forward, cls.backward))
        return name

    def _function(self, function: types.FunctionType) -> object:
        module = function.__globals__.get("__name__", "")
        if not is_pinned(module):
            keywords = list((function.__kwdefaults__ or {}).items())
            attributes = [pair for pair in vars(function).items() if "dynamo" not in pair[0]]
            reads = list(_reads(function))
            held = self.exactly((function.__defaults__, keywords, attributes, reads))
            return label(function), code_digest(function.__code__), held
        name = _pure(module, function.__code__.co_name)
        if _is_importable(function):
            return name, label(function)
        return name, self.exactly(list(cells_of(function).values()))  # it wraps the program's


def _pure(module: str, name: str) -> str:
    """Name a function or a class that comes with Python or PyTorch, and reads no outside state."""
    package = module.partition(".")[0].lstrip("_")
    impure = package == "builtins" and name in _IMPURE_BUILTINS
    if impure or not (package == "torch" or package in _PURE):
        raise UnshareableError(f"it uses {module}.{name}")
    return f"{module}.{name}"


def _is_importable(function: types.FunctionType) -> bool:
    found: Any = sys.modules.get(function.__module__)
    names = function.__qualname__.split(".")
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), names, found)
    return is_pinned(function.__module__ or "") and found is function


def _reads(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the globals and closure variables that a function loads; of a module, the member."""
    globals_ = vars(builtins) | function.__globals__
    cells = cells_of(function)
    for code in nested_codes(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                raise UnshareableError(f"{code.co_name} imports {step.argval} as it runs")
            if not step.opname.startswith("LOAD_"):
                continue
            is_global = step.opname.endswith(("_GLOBAL", "_GLOBALS", "_NAME"))
            scope = cells if step.opname.endswith("DEREF") else globals_ if is_global else None
            if scope is None or step.argval not in scope:
                continue
            path, value = step.argval, scope[step.argval]
            for after in itertools.islice(steps, index + 1, None):
                is_member = after.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if not (is_member and isinstance(value, types.ModuleType)):
                    break
                path += "." + after.argval
                value = getattr(value, after.argval, "<missing>")
            yield path, value
