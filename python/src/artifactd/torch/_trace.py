"""A frame and its trace, as they pass between the hooks and the code that shares them.

`Witness` and `Body` are pickled into entries, so their names and fields are a stored format.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from artifactd.torch._describe import UnshareableError


@dataclasses.dataclass(frozen=True)
class Frame:
    """A call that Dynamo is about to compile."""

    code: types.CodeType
    origin: types.CodeType
    """The user's function: `code` itself, unless that resumes it after a graph break."""
    globals: dict[str, Any]
    locals: dict[str, Any]
    builtins: dict[str, Any]
    arguments: dict[str, Any]
    """The rest of what Dynamo's compile was given."""


class Witness(NamedTuple):
    """One property of one value that a trace relied on, for another worker to check."""

    path: Any
    """How to get from the frame to a value."""
    aspect: str
    """The property: value, type, length, keys, member, attribute or tensor. It is "read" for a
    value that Dynamo read but has no guard on."""
    detail: Any = None


@dataclasses.dataclass
class Body:
    """What it takes to run a trace, once its witnesses agree."""

    bytecode: types.CodeType
    installs: dict[str, tuple[str, Any]]
    """The globals that Dynamo added for the bytecode: how each is made, and from what."""
    needs: list[str]
    """The other globals that the bytecode loads."""
    guards: list[tuple[Any, str, dict[str, Any]]]
    guard_state: dict[str, Any]
    shape_guards: list[str]
    sizes_seen: dict[str, Any]


@dataclasses.dataclass
class Trace:
    """One compile of a frame."""

    body: Body | None
    """None if Dynamo gave up, and left the frame to Python."""
    witnesses: list[Witness]
    imports: dict[str, str]
    untraced: list[object]
    """The custom operators and checkpointing policies that it met."""
    unguarded: list[object] = dataclasses.field(default_factory=list)
    """The functions and classes whose data Dynamo may have read without a path to them."""
    scope: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The globals that the witnesses' paths start from, unless those are the frame's own."""
    aliases: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The paths that stand in for globals whose names Dynamo made up."""
    inlined: list[types.CodeType] = dataclasses.field(default_factory=list)
    resumes: list[types.CodeType] = dataclasses.field(default_factory=list)
    resume_calls: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)
    """How each of `resumes` was generated."""
    sizes: dict[str, list[int | None]] = dataclasses.field(default_factory=dict)
    """Of the tensors among the frame's locals; None stands for a dynamic size."""
    dynamic: bool = False


@dataclasses.dataclass
class Recording:
    """What the hooks see of one trace."""

    reads: dict[object, list[Witness]] = dataclasses.field(
        default_factory=lambda: defaultdict(list)
    )
    """By attempt: Dynamo starts again when it finds a graph break."""
    resumes: list[tuple[types.CodeType, tuple[Any, ...]]] = dataclasses.field(default_factory=list)
    backends: list[tuple[Any, bytes | None]] = dataclasses.field(default_factory=list)
    scopes: list[tuple[dict[str, Any], Any]] = dataclasses.field(default_factory=list)
    untraced: list[object] = dataclasses.field(default_factory=list)
    unguarded: list[object] = dataclasses.field(default_factory=list)
    autograd_entry: bytes | None = None
    refusal: str = ""
    trace: Trace | Exception = dataclasses.field(
        default_factory=lambda: UnshareableError("Dynamo gave up on it")
    )

    def result(self) -> Trace:
        if isinstance(self.trace, Exception):
            raise self.trace
        return self.trace


class _Context(threading.local):
    recording: Recording | None = None


context = _Context()


@contextlib.contextmanager
def recording_to(recording: Recording | None) -> Iterator[None]:
    """Have this thread's hooks write to `recording`, or to nothing."""
    outer, context.recording = context.recording, recording
    try:
        yield
    finally:
        context.recording = outer


def note(**facts: Any) -> None:
    """Set fields of this thread's recording, if a frame is being traced for sharing."""
    if context.recording is not None:
        vars(context.recording).update(facts)
