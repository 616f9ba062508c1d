"""Publishes the entries that PyTorch saves, or compares them with the stored ones."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any

from artifactd._cache import Artifact, digest_of
from artifactd._client import Document
from artifactd.torch import _build, _verify
from artifactd.torch._graphs.state import (
    AUTOGRAD,
    GRAPH,
    LAZY,
    Compile,
    Key,
    add_address,
    addresses_in,
)
from artifactd.torch._kernels import Kernels
from artifactd.torch._private import entries, ranks, shapes
from artifactd.torch._trace import note


@dataclasses.dataclass
class Publisher:
    sharing: _build.Sharing
    kernels: Kernels
    inductor_seconds: Callable[[], float]

    def save(self, key: Key, entry: Any, save_locally: Callable[[], None]) -> None:
        """Publish an entry, which `save_locally` pickles."""
        if (compile := key.compile) is None:
            return save_locally()
        guards = compile.shapes.new_guards()
        reason = _why_unshareable(compile, entry)
        if not reason:
            add_address(compile, guards)
        key.pickled = None
        save_locally()
        if reason:
            note(refusal=reason)
            what = f"the {key.kind} entry of {compile.function.name or 'a graph'}"
            return self.sharing.report.log_once(f"{what} is not shared: {reason}", logging.INFO)
        if key.pickled is None:
            return None
        if key.kind == AUTOGRAD:
            note(autograd_entry=key.pickled)
        fingerprint = _verify.fingerprint(
            compile.shapes.hints, output_of(entry) | {"guards": guards}
        )
        if compile.verifying is not None:
            _verify.compare(
                self.sharing, key.kind, compile.function.name, compile.verifying, fingerprint
            )
        elif compile.search.publishes:
            self._publish(
                compile, entry, key.pickled, {"guards": guards, "fingerprint": fingerprint}
            )
        return None

    def _publish(self, compile: Compile, entry: Any, content: bytes, notes: Document) -> None:
        report = self.sharing.report
        files: dict[str, bytes] = {}
        for graph in entries.graphs_in(entry):
            if (libraries := self.kernels.of_module(entries.module_of(graph))) is None:
                return
            files |= libraries
        setup = report.setup_seconds - compile.setup_before
        seconds = time.monotonic() - compile.began
        if compile.kind == GRAPH:
            seconds -= setup
        elif entries.has_backward(entry) and compile.backward == LAZY:
            seconds = 0  # the job itself has run between the forward's compile and the backward's
        elif entries.graphs_in(entry):
            seconds -= setup
        else:  # its graphs count for themselves
            seconds -= self.inductor_seconds() - compile.inductor_before
        guards = notes["guards"]
        shown = {"shapes": shapes.readable(guards), "exactly": digest_of(guards)} if guards else {}
        if entries.has_backward(entry):
            shown["backward"] = notes["backward"] = compile.backward
        label = f"{compile.kind} of {compile.function.name or 'a function'}"
        if compile.search.publish(
            shown, Artifact(content, files, max(0.0, seconds), notes, setup), label
        ):
            report.count("published", compile.kind)
            self.kernels.count_published(files)


def output_of(entry: Any) -> dict[str, object]:
    """Describe an entry in terms that do not depend on the process that compiled it."""
    return {
        "generated code": [entries.code_of(graph) for graph in entries.graphs_in(entry)],
        "graphs": [address and address.key for address in addresses_in(entry)],
        "calling convention": entries.calling_convention(entry),
    }


def _why_unshareable(compile: Compile, entry: Any) -> str:
    """Say why a finished compile must not be replaced by a hit, if so."""
    if ranks.collectives_run() != compile.collectives:
        return "its compile ran a collective, which a rank that had a hit would not join"
    if compile.kind == GRAPH:
        return ""
    if entries.aliasing_guards() != compile.aliasing_guards:
        return "it mutates inputs that overlap"
    if compile.lazy_backward and entries.donates_buffers(entry):
        return "its backward overwrites saved tensors, and another job may retain its graph"
    if not all(addresses_in(entry)):
        return "one of its graphs is not shared"
    return ""
