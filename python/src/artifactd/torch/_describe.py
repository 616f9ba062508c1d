"""Descriptions of Python objects that are equal in two processes only if the objects act alike.

Dynamo guards functions, classes and modules by their address, and trusts that they do not change
while the process lives. Between processes neither holds, so they are compared by content.
"""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import logging
import os
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from artifactd._client import sha256

SCALARS = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.finfo),
    torch.iinfo,
)
_NATIVE_METHODS = (
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# Members of a class that do not affect its behaviour, or that Python adds on first use.
_INCIDENTAL = frozenset(
    "__doc__ __dict__ __weakref__ __slotnames__ __firstlineno__ __annotations__ "
    "__annotations_cache__ __annotate_func__ __static_attributes__ _abc_impl _backward_cls".split()
)
_STDLIB = sysconfig.get_path("stdlib")
_IMMUTABLE_TYPE = 1 << 8
# Dynamo numbers this variable of its resume functions from a counter of the process.
_NUMBERED_VARIABLE = re.compile(r"(___context_manager_\d+)_\d+$")


class UnshareableError(Exception):
    """Another process could not tell whether a trace holds for it."""


@functools.cache
def is_pinned(module: str) -> bool:
    """Whether a module comes with Python or PyTorch, whose versions are part of every key."""
    package = module.partition(".")[0]
    return package == "torch" or package in sys.stdlib_module_names


def is_pinned_code(code: types.CodeType) -> bool:
    """Whether code is part of PyTorch or of Python."""
    path = code.co_filename
    standard = path.startswith(_STDLIB) and "-packages" not in path
    return standard or path.startswith(("<frozen ", os.path.dirname(torch.__file__) + os.sep))


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_codes(constant)


def code_digest(code: types.CodeType) -> str:
    """Hash what code does, but not the file or line that it is on."""
    shape = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    variables = [_NUMBERED_VARIABLE.sub(r"\1", name) for name in code.co_varnames]
    names = code.co_names, variables, code.co_freevars, code.co_cellvars
    handlers = getattr(code, "co_exceptiontable", b"")
    constants = [_constant(constant) for constant in code.co_consts]
    return sha256(code.co_code + repr((shape, names, handlers, constants)).encode())


def _constant(value: object) -> object:
    if isinstance(value, types.CodeType):
        return value.co_name, code_digest(value)
    if isinstance(value, frozenset):
        return "frozenset", sorted(repr(_constant(item)) for item in value)
    return [_constant(item) for item in value] if type(value) is tuple else repr(value)


def shadowed_builtins(code: types.CodeType, scope: dict[str, Any]) -> list[str]:
    """Dynamo has no guard against a new global that hides a builtin."""
    names = {name for nested in nested_codes(code) for name in nested.co_names}
    return sorted(n for n in names if n in scope and n in vars(builtins) and n[:2] != "__")


def cells_of(function: types.FunctionType) -> dict[str, object]:
    cells = dict.fromkeys(function.__code__.co_freevars)
    for name, cell in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return cells


def slots_of(value: object) -> dict[str, object]:
    slots = {}
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if vars(base).get("__slots__") else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    slots[name] = slot.__get__(value)
    return slots


class Describer:
    """Describes a series of objects. One that was seen before is described by its number.

    So two equal series also agree on which objects are the same, and `objects` then lists
    counterparts in the same order.
    """

    def __init__(self, special: Callable[[Any], object | None]) -> None:
        self._special = special
        self._numbers: dict[int, int] = {}
        self._opaque: set[int] = set()
        self.objects: list[object] = []

    def number(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def number_at(self, address: int) -> int | None:
        return self._numbers.get(address)

    def _assign_number(self, value: object) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        return self._numbers[id(value)]

    def kind(self, value: object) -> object:
        """Describe an object's type, which attributes it has, and which object it is."""
        if type(value) in SCALARS or type(value) in (tuple, frozenset, slice):
            return type(value).__name__
        if self.number(value) is None:
            self._opaque.add(id(value))
        return self._assign_number(value), self.exactly(type(value)), _attribute_names(value)

    def exactly(self, value: object) -> object:
        """Describe all of an object, or raise `UnshareableError`."""
        if description := self._describe(value, self.exactly):
            return description
        # The package `kernels` makes such a module of a function, and looks it up by its id.
        if isinstance(value, torch.nn.Module) and not list(value.children()):
            state = [
                (k, [*v.items()] if isinstance(v, dict) else v) for k, v in vars(value).items()
            ]
            return self.kind(value), self.exactly(state)
        raise UnshareableError(f"it depends on the identity of a {type(value).__qualname__}")

    def loosely(self, value: object) -> object:
        """Describe code and constants in full, and only the type of the rest, which has guards."""
        if type(value) in (list, set, dict, bytearray):
            return type(value).__name__
        return self._describe(value, self.loosely) or type(value).__qualname__

    def _attribute(self, value: object) -> object:
        """Describe a default or a class's member, where Dynamo may take a list for a constant."""
        return self.exactly(value) if _is_literal(value) else self.loosely(value)

    def _describe(self, value: Any, item: Callable[[object], object]) -> object | None:
        cls = type(value)
        if cls in SCALARS:
            return repr(value)
        if cls in (tuple, list):
            return cls.__name__, [item(each) for each in value]
        if cls in (set, frozenset):  # in an order that does not depend on hashes
            return cls.__name__, [item(each) for each in sorted(value, key=label)]
        if cls is slice:
            return "slice", item((value.start, value.stop, value.step))
        if cls is types.MethodType:
            return "method", item(value.__func__), self._receiver(value.__self__)
        if cls in (types.BuiltinFunctionType, types.MethodWrapperType):
            return label(value), self._special(value), self._receiver(value.__self__)
        if cls in _NATIVE_METHODS:
            return value.__qualname__, value.__objclass__.__module__
        if id(value) in self._numbers and id(value) not in self._opaque:
            return "same", self._numbers[id(value)]
        self._opaque.discard(id(value))
        number = self._assign_number(value)
        content = self._content(value, item)
        if content is None:
            self._opaque.add(id(value))
            return None
        return number, content, _attribute_names(value)

    def _receiver(self, value: object) -> object:
        if isinstance(value, (type, types.ModuleType)) or type(value) in SCALARS:
            return self.loosely(value)
        return self.kind(value)

    def _content(self, value: Any, item: Callable[[object], object]) -> object | None:
        cls = type(value)
        if cls is types.FunctionType:
            return self._function(value), self._special(value)
        if cls is types.CodeType:
            for nested in nested_codes(value):
                self._assign_number(nested)
            return code_digest(value)
        if issubclass(cls, type):
            return self._class(value)
        if (special := self._special(value)) is not None:
            return special
        if issubclass(cls, types.ModuleType):
            return "module", value.__name__
        if issubclass(cls, enum.Enum):
            return self.exactly(cls), value.name, self._attribute(value.value)
        if cls in (staticmethod, classmethod):
            return cls.__name__, self.loosely(value.__func__)
        if issubclass(cls, property):
            return self.exactly(cls), self.loosely((value.fget, value.fset, value.fdel))
        if cls is functools.cached_property:
            return cls.__name__, self.loosely(value.func)
        if cls in (functools.partial, functools.partialmethod):
            return cls.__name__, item((value.func, value.args, tuple(value.keywords.items())))
        if cls.__name__ == "_lru_cache_wrapper":
            return cls.__name__, self.loosely(value.__wrapped__)
        if issubclass(cls, logging.Logger):
            return self.exactly(cls), value.name
        if cls is re.Pattern:
            return "pattern", value.pattern, value.flags
        if cls.__module__ == "typing" or cls in (types.GenericAlias, types.UnionType):
            return repr(value)
        if cls is object:  # a sentinel has nothing but its identity, which its number gives
            return "object"
        if cls.__module__ == "numpy" and cls.__name__ == "ufunc":
            return repr(value)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return self.exactly(cls), item(tuple(value))
        if issubclass(cls, (int, float, str)):
            base = next(base for base in (int, float, str) if issubclass(cls, base))
            return self.exactly(cls), base.__repr__(value)
        if hasattr(cls, "__members__") and hasattr(cls, "__int__"):  # an enumeration from C++
            return label(cls), int(value)
        return None

    def _function(self, function: types.FunctionType) -> object:
        keywords = tuple((function.__kwdefaults__ or {}).items())
        return (
            function.__globals__.get("__name__"),
            (function.__name__, function.__qualname__),
            self.exactly(function.__code__),
            [self._attribute(default) for default in (*(function.__defaults__ or ()), *keywords)],
            self.loosely(tuple(cells_of(function).values())),
            shadowed_builtins(function.__code__, function.__globals__),
        )

    def _class(self, cls: type) -> object:
        if cls.__flags__ & _IMMUTABLE_TYPE:
            return label(cls)
        members = sorted(
            (name, member) for name, member in vars(cls).items() if name not in _INCIDENTAL
        )
        return (
            label(cls),
            self.exactly((type(cls), *cls.__bases__)),
            [(name, self._attribute(member)) for name, member in members],
        )


def _is_literal(value: Any, depth: int = 8) -> bool:
    if type(value) in (tuple, list, set, frozenset):
        return depth > 0 and all(_is_literal(item, depth - 1) for item in value)
    return type(value) in SCALARS


def _attribute_names(value: object) -> list[str]:
    """List an object's own attributes. Dynamo often has no guard on one that it finds missing."""
    cls = type(value)
    # A module or an operator gains attributes as it is used; a class is described by its members.
    if issubclass(cls, (type, types.ModuleType)) or cls.__module__ == "torch._ops":
        return []
    names: list[object] = [*slots_of(value)]
    with contextlib.suppress(AttributeError):
        names += object.__getattribute__(value, "__dict__")
    return sorted(name for name in map(str, names) if "dynamo" not in name)  # tracing adds these


def label(value: object) -> str:
    name = getattr(value, "__qualname__", None)
    return repr(value) if name is None else f"{getattr(value, '__module__', '')}.{name}"
