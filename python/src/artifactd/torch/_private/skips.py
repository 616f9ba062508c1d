"""Frames on which Dynamo gave up, for instance at a graph break in a loop.

Python runs such a frame as it is, so sharing the decision cannot change a result. It saves the
trace that led to it, which is often that of most of a model.
"""

from __future__ import annotations

import contextlib
import re
import types
from collections.abc import Iterator
from typing import Any

import torch

from artifactd.torch._describe import UnshareableError
from artifactd.torch._private import traces
from artifactd.torch._private.modules import convert_frame, module
from artifactd.torch._trace import Frame, Recording, Trace, Witness

_IMPORT = "__import_"
# Dynamo names its other globals by a count or an address.
_MADE_UP_GLOBAL = re.compile(r"G\['__(?!import_)")


def result() -> Any:
    return convert_frame.ConvertFrameReturn()


def is_skip(frame: Frame, outcome: Any) -> bool:
    """Whether what Dynamo's compile has returned or raised means the same as `result()`."""
    box = frame.arguments.get("convert_frame_box")
    if frame.arguments["one_graph"] or box is None or box.error_on_graph_break:
        return False
    if isinstance(outcome, Exception):
        is_plain = getattr(outcome, "frame_exec_strategy", None) is None
        is_plain &= type(outcome) is module("_dynamo.exc").Unsupported
    else:
        expected = result().frame_exec_strategy
        is_plain = outcome.guarded_code is None
        is_plain &= outcome.frame_exec_strategy.cur_action == expected.cur_action
        is_plain &= outcome.frame_exec_strategy.recursive_action == expected.recursive_action
    return is_plain and getattr(outcome, "apply_to_code", True)


def read(recording: Recording, frame: Frame) -> Trace:
    """Make a trace with no body, from all that Dynamo read before it gave up."""
    if recording.refusal:  # another worker could not tell whether it would give up too
        raise UnshareableError(recording.refusal)
    imports = {
        name: value.__name__
        for name, value in frame.globals.items()
        if name.startswith(_IMPORT) and isinstance(value, types.ModuleType)
    }
    reads = [read for attempt in recording.reads.values() for read in attempt]
    reads = [read for read in reads if not _MADE_UP_GLOBAL.search(read.path.name)]
    witnesses = {
        (w.path.name, w.aspect, repr(w.detail)): w for w in (*_sizes(reads, frame), *reads)
    }
    return Trace(
        body=None,
        witnesses=list(witnesses.values()),
        imports=imports,
        untraced=recording.untraced,
    )


def _sizes(reads: list[Witness], frame: Frame) -> Iterator[Witness]:
    """Dynamo has dropped its guards, so every size is taken to have mattered."""
    resolve = traces.path_resolver(frame.locals, frame.globals)
    for read in reads:
        with contextlib.suppress(Exception):  # the trace itself has made the value
            value = resolve(read.path)
            if type(value) is torch.Tensor:
                yield Witness(read.path, "tensor", (list(value.shape), list(value.stride())))
            elif type(value) in (list, tuple, dict):
                yield Witness(read.path, "length")
