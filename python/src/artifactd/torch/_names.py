"""What people call a compiled function, and its inputs."""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

# The names under which a frame holds the object that it is a method of, or a wrapper around.
_RECEIVERS = ("self", "fn", "module", "mod", "model")
_MAX_INPUTS = 12


@dataclasses.dataclass(frozen=True)
class Function:
    """The user's function that is being compiled."""

    name: str = ""
    """As in torch/MODULE.FUNCTION. It is empty for a graph that is compiled outside Dynamo."""
    code: str = ""
    inputs: str = ""

    @property
    def label(self) -> str:
        return self.name or "torch/graph"


def name_of_callable(function: Any) -> str:
    """Name a function, a method or a module as `name_of` names its frame."""
    if isinstance(function, torch.nn.Module):
        function = function.forward
    if isinstance(function, types.MethodType):
        cls = type(function.__self__)
        return f"torch/{cls.__module__}.{cls.__qualname__}.{function.__name__}"
    return f"torch/{function.__module__}.{getattr(function, '__qualname__', 'function')}"


def name_of(code: types.CodeType, variables: Mapping[str, Any], module: object) -> str:
    """Name a frame after the user's class or function, and not after a decorator's wrapper."""
    qualified = getattr(code, "co_qualname", code.co_name)
    positional = variables.get("args")
    receivers = [variables.get(name) for name in _RECEIVERS]
    receivers += positional[:1] if type(positional) is tuple else ()
    wrapped = [variables[name] for name in code.co_freevars if _is_function(variables.get(name))]
    is_wrapper = len(wrapped) == 1 and bool(code.co_flags & inspect.CO_VARARGS)
    for receiver in receivers[: None if code.co_flags & inspect.CO_VARARGS else 2]:
        if type(receiver) is types.MethodType:
            receiver = receiver.__self__
        if issubclass(cls := type(receiver), torch.nn.Module):
            method = wrapped[0].__name__ if is_wrapper else code.co_name
            method = method if hasattr(cls, method) and method != "_call_impl" else "forward"
            return f"torch/{cls.__module__}.{cls.__qualname__}.{method}"
    if is_wrapper:
        inner = inspect.unwrap(wrapped[0])
        module, qualified = inner.__module__, getattr(inner, "__qualname__", qualified)
    return f"torch/{module}.{qualified}"


def _is_function(value: object) -> bool:
    return type(value) in (types.FunctionType, types.MethodType)


def describe_inputs(values: Mapping[str, Any]) -> str:
    """List the tensors among named values, as in "x=float32[4,4]"."""
    tensors = [
        f"{name}={str(t.dtype).removeprefix('torch.')}[{','.join(map(str, t.shape))}]"
        for name, t in _tensors(values)
        if not t.is_nested
    ]
    return " ".join(tensors[:_MAX_INPUTS])


def _tensors(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Look one level into *args and **kwargs too."""
    for name, value in values.items():
        items: Any = [(name, value)]
        if type(value) in (tuple, list):
            items = [(f"{name}[{i}]", item) for i, item in enumerate(value[:_MAX_INPUTS])]
        elif type(value) is dict:
            items = [(key, item) for key, item in value.items() if type(key) is str]
        yield from ((key, item) for key, item in items if issubclass(type(item), torch.Tensor))
