"""The stored form of a trace, and the checks by which a worker accepts one.

A trace is published with a witness for everything it relied on: a path from the frame to a value,
and a description of that value. A worker follows the same paths in its own frame. If every
description agrees, Dynamo builds its ordinary guards on the worker's own objects, so that none is
dropped, and a later change is caught as it would be after a trace.
"""

from __future__ import annotations

import importlib
import logging
import types
from collections.abc import Callable
from typing import Any

from artifactd._cache import digest_of
from artifactd._client import sha256
from artifactd.torch._describe import Describer, UnshareableError, is_pinned_code, label
from artifactd.torch._private import keys, operators, pickling, restore, skips, traces
from artifactd.torch._trace import Frame, Trace, Witness
from artifactd.torch._unguarded import class_behaviour


class MismatchError(Exception):
    """A published trace does not hold here."""

    def __init__(self, message: str, level: int = logging.INFO) -> None:
        super().__init__(message)
        self.level = level


def dump(frame: Frame, trace: Trace) -> tuple[bytes, str]:
    """Return a trace's payload, and a digest of the conditions under which it holds."""
    describer = _describer(frame)
    resolve = traces.path_resolver(frame.locals, trace.scope or _Scope(frame, trace.imports))
    witnesses, digests = [], []
    for witness in trace.witnesses:
        try:
            value = resolve(witness.path)
        except Exception as error:
            # Dynamo also reads what the trace itself has made.
            if witness.aspect == "read" or trace.body is None:
                continue
            raise UnshareableError(f"{witness.path.name} cannot be read again") from error
        try:
            digests.append(_observe(describer, witness, value))
        except UnshareableError as reason:
            raise UnshareableError(f"{reason} ({witness.path.name})") from None
        witnesses.append(witness)
    digests += _observe_all(describer)
    for code in trace.inlined:
        if describer.number(code) is None and not is_pinned_code(code):
            raise UnshareableError(f"no guard leads to {code.co_name} in {code.co_filename}")
        if "__doc__" in code.co_names and not is_pinned_code(code):  # descriptions omit them
            raise UnshareableError(f"{code.co_name} reads a docstring")
    resumes = [pickling.dump(call, trace, describer) for call in trace.resume_calls]
    body = pickling.dump(trace.body, trace, describer)
    roots = {id(root): root for root in trace.untraced}.values()
    untraced = [(root, operators.digest(root)) for root in roots]
    unguarded = [(holder, operators.digest_data(holder)) for holder in trace.unguarded]
    named = pickling.dump((untraced, unguarded), trace, describer)
    payload = pickling.dump((trace.imports, witnesses, digests, named, resumes, body), trace, None)
    described = [digest for _, digest in untraced + unguarded]
    return payload, digest_of(digests, described, trace.body and trace.body.shape_guards)


class _Scope(dict[str, Any]):
    """A frame's globals, with the modules that Dynamo would add to them.

    Each is imported only when a witness gets that far, as it would be while tracing.
    """

    def __init__(self, frame: Frame, imports: dict[str, str]) -> None:
        super().__init__(frame.globals, **{traces.BUILTINS: frame.builtins})
        self._imports = imports

    def __missing__(self, alias: str) -> types.ModuleType:
        return importlib.import_module(self._imports[alias])


def load(frame: Frame, payload: bytes, link: Callable[[bytes], Any] | None) -> Any:
    """Return Dynamo's result, or raise `MismatchError`. `restore.restore` describes `link`."""
    try:
        imports, witnesses, digests, named, resume_calls, body = pickling.load(payload)
    except (ImportError, AttributeError) as error:
        raise MismatchError(str(error), logging.WARNING) from error
    describer = _describer(frame)
    resolve = traces.path_resolver(frame.locals, _Scope(frame, imports))
    for witness, digest in zip(witnesses, digests[:-2], strict=True):
        value = None
        try:
            value = resolve(witness.path)
            same = _observe(describer, witness, value) == digest
        except Exception:
            same = False
        if not same:  # different data is common, but different code deserves a warning
            level = logging.WARNING if callable(value) else logging.INFO
            raise MismatchError(f"{witness.path.name} is not what was traced", level)
    classes, storages = _observe_all(describer)
    if classes != digests[-2]:
        raise MismatchError("a class's hooks or registered subclasses differ", logging.WARNING)
    if storages != digests[-1]:
        raise MismatchError("its tensors share storage, or start in it, in another way")
    _check_untraced(named, describer)
    resumes: list[types.CodeType] = []
    for call in resume_calls:
        resumes.append(restore.make_resume(*pickling.load(call, describer.objects, resumes)))
    if (loaded := pickling.load(body, describer.objects, resumes)) is None:
        return skips.result()
    result = restore.restore(frame, imports, loaded, link)
    if isinstance(result, str):
        raise MismatchError(result)
    return result


def _check_untraced(named: bytes, describer: Describer) -> None:
    """Compare what the compile ran or read outside Dynamo's view."""
    try:
        untraced, unguarded = pickling.load(named, describer.objects)
        changed = [operators.name_of(x) for x, digest in untraced if operators.digest(x) != digest]
        changed += [label(x) for x, digest in unguarded if operators.digest_data(x) != digest]
    except (AttributeError, UnshareableError) as error:  # the former for a missing operator
        raise MismatchError(str(error), logging.WARNING) from error
    if changed:
        raise MismatchError(f"{changed[0]} is not what was traced", logging.WARNING)


def _describer(frame: Frame) -> Describer:
    describer = Describer(traces.describe_special)
    describer.exactly(frame.code)
    describer.kind(frame.globals)  # bytecode that makes a function holds them as a constant
    return describer


def _observe(describer: Describer, witness: Witness, value: Any) -> str:
    """Return the digest of what a witness looks at in a value."""
    seen: object
    if witness.aspect == "value":
        seen = describer.exactly(value)
    elif witness.aspect == "read" or callable(value) or type(value) is types.ModuleType:
        seen = describer.loosely(value), describer.kind(value), traces.describe_instance(value)
    else:
        seen = describer.kind(value), traces.describe_instance(value)
    if witness.aspect == "length":
        seen = seen, len(value)
    elif witness.aspect == "keys":
        seen = seen, [describer.exactly(key) for key in value]
    elif witness.aspect == "attribute":
        seen = seen, hasattr(value, witness.detail)
    elif witness.aspect == "member":
        seen = seen, witness.detail in value
    elif witness.aspect == "tensor":
        seen = seen, traces.describe_tensor(value, *witness.detail)
    return sha256(repr(seen).encode())[:32]


def _observe_all(describer: Describer) -> list[str]:
    """Return the digests of what no single witness shows: how classes and tensors are related."""
    objects = describer.objects
    return [digest_of(class_behaviour(objects)), digest_of(keys.storage_layout(objects))]
