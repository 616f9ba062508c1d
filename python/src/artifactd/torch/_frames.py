"""Sharing Dynamo's traces, one frame at a time.

A trace is published with a witness for everything it relied on: a path from the frame to a value,
and a description of that value. A worker follows the same paths in its own frame. If every
description agrees, Dynamo builds its ordinary guards on the worker's own objects, so that none is
dropped, and a later change is caught as it would be after a trace.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import logging
import time
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from artifactd._cache import Artifact, Cache, Search, digest_of, guards_of
from artifactd._client import Document, sha256
from artifactd.torch import _build, _verify
from artifactd.torch._describe import (
    Describer,
    UnshareableError,
    code_digest,
    is_pinned_code,
    label,
    shadowed_builtins,
)
from artifactd.torch._graphs import Graphs, output_of
from artifactd.torch._names import Function, describe_inputs, name_of
from artifactd.torch._private import entries as graph_entries
from artifactd.torch._private import keys, operators, pickling, ranks, restore, traces, traits
from artifactd.torch._trace import Frame, Recording, Trace, Witness, recording_to
from artifactd.torch._unguarded import class_behaviour


class _Hit(NamedTuple):
    result: Any
    artifact: Artifact


class _MismatchError(Exception):
    """A published trace does not hold here."""

    def __init__(self, message: str, level: int = logging.INFO) -> None:
        super().__init__(message)
        self.level = level


class Frames:
    """Replaces Dynamo's compile of a frame."""

    def __init__(self, sharing: _build.Sharing, graphs: Graphs) -> None:
        self.sharing = sharing
        self._graphs = graphs
        self._owners: dict[types.CodeType, str] = {}

    def function(self, frame: Frame) -> Function:
        """Describe a frame. One that resumes after a graph break has its function's name."""
        code = frame.origin
        if code is frame.code or code not in self._owners:
            self._owners[code] = name_of(code, frame.locals, frame.globals.get("__name__"))
        return Function(self._owners[code], code_digest(code)[:8], describe_inputs(frame.locals))

    def compile(self, function: Function, frame: Frame, run_dynamo: Callable[[], Any]) -> Any:
        """Return Dynamo's result for a frame."""
        cache, report, name = self.sharing.cache, self.sharing.report, function.name
        assert cache is not None
        try:
            guards = _guards(frame)
        except UnshareableError as reason:
            report.log_once(f"{name} is traced on every worker: {reason}")
            report.count("misses", "frame")
            with recording_to(None):
                return run_dynamo()
        key = digest_of(name, code_digest(frame.origin))
        verifying = _verify.is_sampled(self.sharing)
        link = None if verifying else self._graphs.link  # a hit that is verified loads no graph
        mismatches: list[_MismatchError] = []
        describe = functools.partial(traits.of, "frame", function)
        search = Search(cache, "torch-frame", key, name, name, traits=describe)
        with contextlib.closing(search):
            hit = search.find(
                lambda entries: self._pick(cache, name, frame, guards, entries, link, mismatches),
                "" if ranks.backend() else digest_of(guards),  # see Graphs.find
            )
            if hit is None:
                search.count_miss("frame", str(mismatches[0]) if mismatches else "")
                for mismatch in mismatches[:1]:
                    report.log_once(f"tracing {name} again: {mismatch}", mismatch.level)
            elif not verifying:
                search.count_hit("frame", hit.artifact)
                return hit.result
            began = time.monotonic() - self._graphs.seconds
            machine, collectives = _build.machine(), ranks.collectives_run()
            recording = Recording()
            with recording_to(recording):
                result = run_dynamo()
            seconds = time.monotonic() - self._graphs.seconds - began
            try:
                if _build.machine() != machine:  # the guards do not say which GPU it is for
                    raise UnshareableError("CUDA was first used while it was traced")
                if ranks.collectives_run() != collectives:
                    raise UnshareableError("its compile ran a collective")
                if hit is not None:
                    stored = hit.artifact.notes["fingerprint"]
                    fresh = _fingerprint(guards, recording.result())
                    _verify.compare(self.sharing, "frame", name, stored, fresh)
                elif search.publishes:
                    _publish(search, frame, guards, recording.result(), seconds)
                    report.count("published", "frame")
            except UnshareableError as reason:
                report.log_once(f"{name} is traced on every worker: {reason}")
            return result

    def _pick(
        self,
        cache: Cache,
        name: str,
        frame: Frame,
        guards: Document,
        entries: list[Document],
        link: Callable[[bytes], Any] | None,
        mismatches: list[_MismatchError],
    ) -> _Hit | None:
        report = self.sharing.report
        entries = [entry for entry in entries if _may_match(guards_of(entry), guards)]
        # Dynamo, too, runs the static variant where there is one.
        for entry in sorted(entries, key=lambda entry: guards_of(entry)["shapes"] != "static"):
            if (artifact := cache.fetch(entry)) is None:
                continue
            with report.tolerating(f"loading {name}"):
                try:
                    return _Hit(_load(frame, artifact.payload, link), artifact)
                except _MismatchError as mismatch:
                    mismatches.append(mismatch)
        return None


def _guards(frame: Frame) -> Document:
    """Return the part of an entry's guards that can be checked before it is downloaded."""
    shadowed = shadowed_builtins(frame.code, frame.globals)
    settings = Describer(traces.describe_special).loosely(traces.settings(frame))
    tensors = {
        name: list(value.shape)
        for name, value in sorted(frame.locals.items())
        if type(value) is torch.Tensor and not value.is_nested
    }
    return {
        "frame": digest_of(code_digest(frame.code), shadowed),
        "state": digest_of(repr(settings), _build.machine(), _build.state()),
        "sizes": json.dumps(tensors),
    }


def _may_match(stored: Document, here: Document) -> bool:
    if any(stored[name] != here[name] for name in ("frame", "state")):
        return False
    actual = json.loads(here["sizes"])
    for name, sizes in json.loads(stored["sizes"]).items():
        mine = actual.get(name, sizes)
        if len(mine) != len(sizes) or any(s not in (None, m) for s, m in zip(sizes, mine)):  # noqa: B905
            return False
    return True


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


def _fingerprint(guards: Document, trace: Trace) -> Document:
    body = trace.body
    graphs = [value for how, value in body.installs.values() if how == "graph"]
    parts = {
        "bytecode": body.bytecode.co_code.hex(),
        "graphs": sorted(digest_of(output_of(graph_entries.unpickle(graph))) for graph in graphs),
        "shape guards": body.shape_guards,
    }
    return _verify.fingerprint([guards["sizes"], repr(sorted(body.sizes_seen.items()))], parts)


def _publish(search: Search, frame: Frame, guards: Document, trace: Trace, seconds: float) -> None:
    describer = Describer(traces.describe_special)
    describer.exactly(frame.code)
    resolve = traces.path_resolver(frame.locals, trace.scope)
    witnesses, digests = [], []
    for witness in trace.witnesses:
        try:
            value = resolve(witness.path)
        except Exception as error:
            if witness.aspect == "read":  # of something that the trace itself made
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
    untraced = [(root, operators.digest(root)) for root in trace.untraced]
    unguarded = [(holder, operators.digest_data(holder)) for holder in trace.unguarded]
    named = pickling.dump((untraced, unguarded), trace, describer)
    payload = pickling.dump((trace.imports, witnesses, digests, named, resumes, body), trace, None)
    sizes = {name: trace.sizes[name] for name in json.loads(guards["sizes"]) if name in trace.sizes}
    described = [digest for _, digest in untraced + unguarded]
    identity = digest_of(digests, described, trace.body.shape_guards)
    artifact = Artifact(payload, {}, seconds, {"fingerprint": _fingerprint(guards, trace)})
    guards = guards | {
        "sizes": json.dumps(sizes),
        "shapes": "dynamic" if trace.dynamic else "static",
        "witnesses": identity,
    }
    inputs = " ".join(
        f"{name}={'x'.join('?' if size is None else str(size) for size in shape) or 'scalar'}"
        for name, shape in sizes.items()
    )
    if not search.publish(guards, artifact, f"{frame.code.co_name}({inputs})", "precompiled"):
        raise UnshareableError("the cluster did not take it")


class _Scope(dict[str, Any]):
    """A frame's globals, with the modules that Dynamo would add to them.

    Each is imported only when a witness gets that far, as it would be while tracing.
    """

    def __init__(self, frame: Frame, imports: dict[str, str]) -> None:
        super().__init__(frame.globals, **{traces.BUILTINS: frame.builtins})
        self._imports = imports

    def __missing__(self, alias: str) -> types.ModuleType:
        return importlib.import_module(self._imports[alias])


def _load(frame: Frame, payload: bytes, link: Callable[[bytes], Any] | None) -> Any:
    try:
        imports, witnesses, digests, named, resume_calls, body = pickling.load(payload)
    except (ImportError, AttributeError) as error:
        raise _MismatchError(str(error), logging.WARNING) from error
    describer = Describer(traces.describe_special)
    describer.exactly(frame.code)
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
            raise _MismatchError(f"{witness.path.name} is not what was traced", level)
    classes, storages = _observe_all(describer)
    if classes != digests[-2]:
        raise _MismatchError("a class's hooks or registered subclasses differ", logging.WARNING)
    if storages != digests[-1]:
        raise _MismatchError("its tensors share storage, or start in it, in another way")
    _check_untraced(named, describer)
    resumes: list[types.CodeType] = []
    for call in resume_calls:
        resumes.append(restore.make_resume(*pickling.load(call, describer.objects, resumes)))
    result = restore.restore(frame, imports, pickling.load(body, describer.objects, resumes), link)
    if isinstance(result, str):
        raise _MismatchError(result)
    return result


def _check_untraced(named: bytes, describer: Describer) -> None:
    """Compare what the compile ran or read outside Dynamo's view."""
    try:
        untraced, unguarded = pickling.load(named, describer.objects)
        changed = [operators.name_of(x) for x, digest in untraced if operators.digest(x) != digest]
        changed += [label(x) for x, digest in unguarded if operators.digest_data(x) != digest]
    except (AttributeError, UnshareableError) as error:  # the former for a missing operator
        raise _MismatchError(str(error), logging.WARNING) from error
    if changed:
        raise _MismatchError(f"{changed[0]} is not what was traced", logging.WARNING)
