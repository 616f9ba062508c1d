"""Wrapping PyTorch's functions, so that a fault in a wrapper costs only a warning."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from artifactd._report import Report
from artifactd.torch._trace import note

Function = Callable[..., Any]


class Hooks:
    """Replacements that take effect together, or not at all if a function to wrap is missing."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._pending: list[tuple[Any, str, Any]] = []

    def around(self, owner: Any, name: str) -> Callable[[Function], None]:
        """Decorate a hook, which gets the original function before the arguments.

        If the hook itself raises, the caller gets the original's result: that of its last call,
        or of a new one. What the original raises passes through.
        """
        found = inspect.getattr_static(owner, name)
        binding = type(found) if isinstance(found, (classmethod, staticmethod)) else None
        original = found.__func__ if binding else found

        def add(hook: Function) -> None:
            @functools.wraps(original)
            def replacement(*args: Any, **kwargs: Any) -> Any:
                call = _Call(original)
                try:
                    return hook(call, *args, **kwargs)
                except Exception as error:
                    if call.raised:
                        raise
                    self._report.fault(f"in {name}", error)
                    note(refusal="a hook failed while it was traced")
                return call.results[-1] if call.results else original(*args, **kwargs)

            self._pending.append((owner, name, binding(replacement) if binding else replacement))

        return add

    def apply(self) -> None:
        for owner, name, replacement in self._pending:
            setattr(owner, name, replacement)


class _Call:
    """A function that remembers its results, and whether its last call raised."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.results: list[Any] = []
        self.raised = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.raised = True
        self.results.append(self._function(*args, **kwargs))
        self.raised = False
        return self.results[-1]
