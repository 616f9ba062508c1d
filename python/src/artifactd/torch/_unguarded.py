"""Code that Dynamo runs without tracing it, and so without a guard on what it reads."""

from __future__ import annotations

import abc
import functools
import types
from typing import Any

import torch

from artifactd.torch._describe import Describer, is_pinned, nested_codes

_PINNED_KINDS = ("typing", "typing_extensions", "torch._ops")
_CLASS_HOOKS = (
    *("__instancecheck__", "__subclasscheck__", "__subclasshook__", "__class_getitem__"),
    *("_missing_", "__str__", "__repr__", "__format__", "__eq__", "__hash__"),
)
_BUILT_IN = (type(None), bool, int, float, complex, str, bytes, range, tuple, list, dict, set)


def patches() -> str:
    """Describe what a program has put into PyTorch's namespaces, for PyTorch itself to call."""
    found = [
        (f"{owner.__name__}.{name}", value)
        for owner in (torch, torch.nn.functional, torch.Tensor)
        for name, value in vars(owner).copy().items()
        if callable(value) and _pinned_name(value) != name
    ]
    return _describe_reachable(sorted(found, key=lambda pair: pair[0]))


def foreign_functions(registered: list[tuple[object, Any]]) -> str:
    """Describe the given functions that come with neither Python nor PyTorch."""
    found = [
        (str(name), function)
        for name, value in registered
        if not _pinned_name(function := value.func if type(value) is functools.partial else value)
    ]
    return _describe_reachable(sorted(found, key=lambda pair: pair[0]))


def class_behaviour(objects: list[object]) -> object:
    """Describe how the classes among some objects answer `isinstance` and the like."""
    classes = [cls for cls in objects if isinstance(cls, type)]
    hooks = [
        (name, getattr(hook, "__func__", hook))
        for cls in classes
        for name in _CLASS_HOOKS
        if (hook := vars(cls).get(name)) is not None and not _pinned_name(cls)
    ]
    registered = [
        [_is_subclass(cls, base) for cls in (*_BUILT_IN, *classes)]
        for base in classes
        if isinstance(base, abc.ABCMeta)
    ]
    return _describe_reachable(hooks), registered


def _is_subclass(cls: type, base: type) -> bool:
    try:
        return issubclass(cls, base)
    except TypeError:  # most protocols do not support issubclass
        return False


def _describe_reachable(roots: list[tuple[str, Any]]) -> str:
    """Describe named values and all that the callables refer to; a pinned one by name only."""
    reached = list(roots)
    describer, opened, descriptions = Describer(lambda _: None), set(), []
    for name, value in reached:  # the loop appends to it
        descriptions.append((name, _pinned_name(value) or describer.loosely(value)))
        if callable(value) and not _pinned_name(value) and id(value) not in opened:
            opened.add(id(value))
            reached += _parts(value)
    return repr(descriptions)


def _pinned_name(value: Any) -> str | None:
    """Return the name of a function or class that comes with Python or PyTorch."""
    if type(value) is types.FunctionType:  # a wrapper may have copied another's __module__
        module = value.__globals__.get("__name__", "")
        wrapped = vars(value).get("__wrapped__")
        pinned = (is_pinned(module) or module in _PINNED_KINDS) and (
            wrapped is None or _pinned_name(wrapped) is not None
        )
    elif isinstance(value, type):
        pinned = is_pinned(value.__module__) or value.__module__ in _PINNED_KINDS
    else:
        compiled = isinstance(value, (types.BuiltinFunctionType, types.MethodDescriptorType))
        pinned = compiled or type(value).__module__ in _PINNED_KINDS
    return getattr(value, "__name__", type(value).__name__) if pinned else None


def _parts(value: Any) -> list[tuple[str, Any]]:
    """List the globals that a function names, or the attributes and class of an object."""
    if type(value) is types.FunctionType:
        names = {name for code in nested_codes(value.__code__) for name in code.co_names}
        named = [(n, value.__globals__[n]) for n in sorted(names & value.__globals__.keys())]
        return [*named, ("", vars(value).get("__wrapped__"))]
    if isinstance(value, type):
        return []
    bound = isinstance(value, types.MethodType)
    holder, called = (value.__self__, value.__func__) if bound else (value, type(value).__call__)
    return [("", type(holder)), ("", called), *getattr(holder, "__dict__", {}).items()]
