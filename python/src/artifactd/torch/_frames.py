"""Sharing Dynamo's traces, one frame at a time."""

from __future__ import annotations

import contextlib
import functools
import json
import time
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from artifactd._cache import Artifact, Cache, Search, digest_of, guards_of
from artifactd._client import Document
from artifactd.torch import _build, _verify
from artifactd.torch._describe import Describer, UnshareableError, code_digest, shadowed_builtins
from artifactd.torch._graphs import Graphs
from artifactd.torch._graphs.publishing import output_of
from artifactd.torch._names import Function, describe_inputs, name_of
from artifactd.torch._private import entries as graph_entries
from artifactd.torch._private import payloads, ranks, skips, traces, traits
from artifactd.torch._trace import Frame, Recording, Trace, recording_to

# The order in which variants are tried. Dynamo, too, runs the static one where there is one.
_ORDER = ("static", "dynamic", "skipped")


class _Hit(NamedTuple):
    result: Any
    artifact: Artifact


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
        mismatches: list[payloads.MismatchError] = []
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
            return self._trace(name, frame, guards, search, hit, run_dynamo)

    def _trace(
        self,
        name: str,
        frame: Frame,
        guards: Document,
        search: Search,
        hit: _Hit | None,
        run_dynamo: Callable[[], Any],
    ) -> Any:
        """Run Dynamo. Publish its result, or compare it with a hit that is being verified."""
        report, recording = self.sharing.report, Recording()
        began = time.monotonic() - self._graphs.seconds
        machine, collectives = _build.machine(), ranks.collectives_run()

        def share(read: Callable[[], Trace]) -> None:
            seconds = time.monotonic() - self._graphs.seconds - began
            try:
                if _build.machine() != machine:  # the guards do not say which GPU it is for
                    raise UnshareableError("CUDA was first used while it was traced")
                if ranks.collectives_run() != collectives:
                    raise UnshareableError("its compile ran a collective")
                if hit is not None:
                    stored = hit.artifact.notes["fingerprint"]
                    _verify.compare(
                        self.sharing, "frame", name, stored, _fingerprint(guards, read())
                    )
                elif search.publishes:
                    _publish(search, frame, guards, read(), seconds)
                    report.count("published", "frame")
            except UnshareableError as reason:
                report.log_once(f"{name} is traced on every worker: {reason}")

        read_skip = functools.partial(skips.read, recording, frame)
        try:
            with recording_to(recording):
                result = run_dynamo()
        except Exception as error:
            with report.tolerating(f"publishing {name}"):
                if skips.is_skip(frame, error):
                    share(read_skip)
            raise
        share(read_skip if skips.is_skip(frame, result) else recording.result)
        return result

    def _pick(
        self,
        cache: Cache,
        name: str,
        frame: Frame,
        guards: Document,
        entries: list[Document],
        link: Callable[[bytes], Any] | None,
        mismatches: list[payloads.MismatchError],
    ) -> _Hit | None:
        report = self.sharing.report
        entries = [entry for entry in entries if _may_match(guards_of(entry), guards)]
        for entry in sorted(entries, key=lambda entry: _ORDER.index(guards_of(entry)["shapes"])):
            if (artifact := cache.fetch(entry)) is None:
                continue
            with report.tolerating(f"loading {name}"):
                try:
                    return _Hit(payloads.load(frame, artifact.payload, link), artifact)
                except payloads.MismatchError as mismatch:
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


def _fingerprint(guards: Document, trace: Trace) -> Document:
    if (body := trace.body) is None:
        return _verify.fingerprint("skipped", {})
    graphs = [value for how, value in body.installs.values() if how == "graph"]
    parts = {
        "bytecode": body.bytecode.co_code.hex(),
        "graphs": sorted(digest_of(output_of(graph_entries.unpickle(graph))) for graph in graphs),
        "shape guards": body.shape_guards,
    }
    return _verify.fingerprint([guards["sizes"], repr(sorted(body.sizes_seen.items()))], parts)


def _publish(search: Search, frame: Frame, guards: Document, trace: Trace, seconds: float) -> None:
    payload, identity = payloads.dump(frame, trace)
    sizes = {name: trace.sizes[name] for name in json.loads(guards["sizes"]) if name in trace.sizes}
    artifact = Artifact(payload, {}, seconds, {"fingerprint": _fingerprint(guards, trace)})
    guards = guards | {
        "sizes": json.dumps(sizes),
        "shapes": "skipped" if trace.body is None else "dynamic" if trace.dynamic else "static",
        "witnesses": identity,
    }
    inputs = " ".join(
        f"{name}={'x'.join('?' if size is None else str(size) for size in shape) or 'scalar'}"
        for name, shape in sizes.items()
    )
    if not search.publish(guards, artifact, f"{frame.code.co_name}({inputs})", "precompiled"):
        raise UnshareableError("the cluster did not take it")
