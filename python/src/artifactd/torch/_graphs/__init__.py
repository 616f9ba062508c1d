"""Inductor's and AOTAutograd's graph caches, backed by the cluster.

PyTorch's keys and entries stay as they are, so that artifacts pass between processes with and
without this package. The cluster stores an entry under a longer key, attached to `Key`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from artifactd._cache import Artifact, Cache, digest_of
from artifactd._client import Document
from artifactd.torch import _build, _verify
from artifactd.torch._describe import UnshareableError
from artifactd.torch._graphs.publishing import Publisher
from artifactd.torch._graphs.state import (
    AUTOGRAD,
    EAGER,
    GRAPH,
    LAZY,
    Compile,
    Key,
    add_address,
    address_in,
    search_for,
)
from artifactd.torch._kernels import Kernels
from artifactd.torch._names import Function, describe_inputs
from artifactd.torch._private import entries, keys, ranks, shapes, weights
from artifactd.torch._trace import note

# What PyTorch's look-up returns: the entry whose shape guards hold (or None), its pickle, and
# details. The look-up takes whether to search this machine's cache, and a pickle to try.
Found = tuple[Any, bytes | None, Any]
Lookup = Callable[[bool, bytes | None], Found]


class _Context(threading.local):
    function = Function()
    compiling: contextlib.ExitStack | None = None
    seconds = 0.0


class Graphs:
    """Looks graphs up, and publishes them with their kernels."""

    def __init__(self, sharing: _build.Sharing, kernels: Kernels) -> None:
        self.sharing = sharing
        self.loaded_by_user: set[str] = set()
        """The keys of what `load_cache_artifacts` has put into this machine's cache."""
        self._kernels = kernels
        self._context = _Context()
        self.publisher = Publisher(sharing, kernels, lambda: self.seconds)
        self._functions: weakref.WeakKeyDictionary[Any, Function] = weakref.WeakKeyDictionary()

    @property
    def seconds(self) -> float:
        """The time that this thread has spent in Inductor, or on the process's one-time set-up."""
        return self._context.seconds + self.sharing.report.setup_seconds

    def _function(self) -> Function:
        function = self._context.function
        if (tracing := entries.tracing_context()) is not None:  # a backward may come much later
            function = self._functions.setdefault(tracing, function)
        return function

    def warn_unshared(self, reason: str) -> None:
        """Say that the graph which Inductor is about to compile will not be published."""
        if self.sharing.cache is not None:
            label = self._function().label
            self.sharing.report.log_once(f"a graph of {label} is not shared: {reason}")

    @contextlib.contextmanager
    def for_function(self, function: Function) -> Iterator[None]:
        """Name the function whose graphs are compiled inside the block."""
        outer, self._context.function = self._context.function, function
        try:
            yield
        finally:
            self._context.function = outer

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Wrap one run of Inductor. A miss inside it takes a lease, released at the end."""
        state, began = self._context, time.monotonic()
        outer, before = state.compiling, self.seconds
        try:
            with contextlib.ExitStack() as state.compiling:
                state.compiling.enter_context(self._kernels.compiling(self._function()))
                yield
        finally:
            state.compiling = outer
            state.seconds = before + time.monotonic() - began - self.sharing.report.setup_seconds

    def key(
        self, kind: str, own: str, portable: str, lines: list[str], graph: Any, inputs: Any
    ) -> str:
        """Attach the cluster's key to PyTorch's `own`. `portable` is `own` without the compiler."""
        cache, function = self.sharing.cache, self._function()
        if cache is None:
            return own
        key = Key(own)
        key.kind = kind
        try:
            details = (keys.of_graph if kind == GRAPH else keys.of_autograd)(graph, inputs)
        except UnshareableError as reason:
            note(refusal=str(reason))
            if kind == GRAPH:
                self.warn_unshared(str(reason))
            return key
        if ranks.backend() and keys.is_per_rank(graph, inputs):
            note(refusal="its graph depends on the rank")
        known = shapes.Shapes(inputs)
        details.append(weights.describe(graph))
        shared = digest_of(
            portable, function.name, details, known.assumptions, _build.machine(), _build.state()
        )
        if not function.name:
            function = Function(inputs=describe_inputs({"input": inputs}))
        search = search_for(cache, kind, function, shared)
        key.compile = Compile(cache, kind, function, shared, lines, known, search)
        return key

    def find(self, key: Key, lookup: Lookup) -> Found:
        """Return the entry for a key: one that the user loaded, the cluster's, or a local one."""
        if key.fetched is not None:
            return lookup(False, key.fetched)
        if key in self.loaded_by_user and (found := lookup(True, None))[0] is not None:
            return found
        if (compile := key.compile) is None:
            return lookup(key.kind == GRAPH, None)
        search, report = compile.search, self.sharing.report
        compiling = self._context.compiling if key.kind == GRAPH else None
        if compiling is not None:
            compiling.callback(search.close)
        # A rank that waited could hold up the very compile that it waits for.
        leased = compiling is not None and ranks.backend() is None
        hit = search.find(
            lambda new: self._pick(key, compile, new, lookup), key.kind if leased else ""
        )
        compile.began, compile.setup_before = time.monotonic(), report.setup_seconds
        compile.inductor_before = self.seconds
        if compile.verifying is not None:
            self._kernels.keep_local()
            return lookup(False, None)
        if hit is not None:
            return hit
        search.count_miss(key.kind)
        if compiling is None:
            return lookup(False, None)
        self._kernels.rebuild_older_than(search.invalidated)
        # This machine's cache knows nothing of invalidations, and a hit in it publishes nothing.
        online = search.online and search.publishes
        if online or search.invalidated or compile.cache.options.depends or ranks.backend():
            return lookup(False, None)
        return _find_locally(compile, lookup) or lookup(False, None)

    def _pick(
        self, key: Key, compile: Compile, new: list[Document], lookup: Lookup
    ) -> Found | None:
        report = self.sharing.report
        for artifact in filter(None, map(compile.cache.fetch, new)):
            with report.tolerating("loading a shared graph"):
                guards = artifact.notes["guards"]
                backward = artifact.notes.get("backward", compile.backward)
                if (backward, compile.backward) == (LAZY, EAGER):
                    continue
                if not _guards_hold(compile, guards):
                    continue
                found = lookup(False, artifact.payload)
                if found[0] is None:
                    continue
                if backward == compile.backward and _verify.is_sampled(self.sharing):
                    compile.verifying = artifact.notes["fingerprint"]
                    return found
                if not self._fetch_graphs(compile.cache, compile.function, found[0]):
                    continue
                self._kernels.receive(artifact.files)
                _replay_side_effects(compile, guards)
                graphs = [part.fx_graph_cache_info[0] for part in entries.references_in(found[0])]
                compile.search.count_hit(compile.kind, _as_saving(artifact, graphs or [key]))
                if compile.kind == AUTOGRAD:
                    note(autograd_entry=artifact.payload)
                return found
        return None

    def link(self, content: bytes) -> Any:
        """Unpickle an autograd entry and download its graphs. Return None if one is gone."""
        cache, entry = self.sharing.cache, entries.unpickle(content)
        return entry if cache and self._fetch_graphs(cache, self._context.function, entry) else None

    def _fetch_graphs(self, cache: Cache, function: Function, entry: Any) -> bool:
        """Download all the graphs that an entry names, so that PyTorch's load of it cannot miss."""
        artifacts = []
        for reference in entries.references_in(entry):
            own, lines = reference.fx_graph_cache_info
            if (address := address_in(lines)) is None:
                return False
            search = search_for(cache, GRAPH, function, address.key)
            stored = map(cache.fetch, search.entries())
            artifact = next((a for a in stored if a and a.notes["guards"] == address.guards), None)
            if artifact is None:
                return False
            key = Key(own)
            key.fetched = artifact.payload
            reference.fx_graph_cache_info = key, lines
            artifacts.append((search, _as_saving(artifact, [own])))
        for search, artifact in artifacts:
            self._kernels.receive(artifact.files)
            search.count_hit(GRAPH, artifact)
        return True


def _as_saving(artifact: Artifact, graph_keys: Sequence[str]) -> Artifact:
    """Credit an entry with no time if PyTorch's local cache would have served its graphs."""
    if all(map(entries.is_in_local_cache, graph_keys)):
        return dataclasses.replace(artifact, seconds=0, setup_seconds=0)
    return artifact


def _guards_hold(compile: Compile, guards: Sequence[str]) -> bool:
    return entries.guards_are_skipped() or compile.shapes.satisfy(guards)


def _replay_side_effects(compile: Compile, guards: list[str]) -> None:
    """After a hit, add the guards and the address that its compile would have added."""
    if not entries.guards_are_skipped():
        compile.shapes.add(guards)
    add_address(compile, guards)


def _find_locally(compile: Compile, lookup: Lookup) -> Found | None:
    """Take a graph from this machine's cache, on the same terms as from the cluster."""
    found = lookup(True, None)
    address = found[0] and address_in(entries.key_lines(found[0]))
    if not (address and address.key == compile.key and _guards_hold(compile, address.guards)):
        return None
    _replay_side_effects(compile, address.guards)
    return found
