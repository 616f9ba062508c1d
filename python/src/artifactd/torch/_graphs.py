"""Inductor's and AOTAutograd's graph caches, backed by the cluster.

PyTorch's keys and entries stay as they are, so that artifacts pass between processes with and
without this package. The cluster stores an entry under a longer key, attached to `Key`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd._client import Document
from artifactd.torch import _build, _verify
from artifactd.torch._describe import UnshareableError
from artifactd.torch._kernels import Kernels
from artifactd.torch._names import Function, describe_inputs
from artifactd.torch._private import entries, keys, ranks, shapes, traits, weights
from artifactd.torch._trace import context, note

AUTOGRAD, GRAPH = "autograd", "graph"

# When a backward is compiled. That of a frame which is being recorded is compiled with its forward,
# and never overwrites saved tensors. It can stand in for a lazy one, but not the other way round.
_LAZY, _EAGER = "lazy", "eager"

# PyTorch keeps lines of text with a graph's key, and copies them into the autograd entry that
# names the graph. The last line that starts like this holds the graph's `_Address`.
_ADDRESS = "[artifactd] "

# What PyTorch's look-up returns: the entry whose shape guards hold (or None), its pickle, and
# details. The look-up takes whether to search this machine's cache, and a pickle to try.
Found = tuple[Any, bytes | None, Any]
Lookup = Callable[[bool, bytes | None], Found]


@dataclasses.dataclass
class _Address:
    """Names one graph entry in the cluster."""

    key: str
    guards: list[str]


@dataclasses.dataclass
class _Compile:
    """A look-up of a shareable entry, and the compile that follows a miss."""

    cache: Cache
    kind: str
    function: Function
    key: str
    lines: list[str]
    shapes: shapes.Shapes
    search: Search
    began: float = dataclasses.field(default_factory=time.monotonic)
    collectives: int = dataclasses.field(default_factory=ranks.collectives_run)
    aliasing_guards: int = dataclasses.field(default_factory=entries.aliasing_guards)
    lazy_backward: bool = dataclasses.field(default_factory=entries.backward_is_lazy)
    setup_before: float = 0.0
    inductor_before: float = 0.0
    backward: str = dataclasses.field(
        default_factory=lambda: _LAZY if context.recording is None else _EAGER
    )
    verifying: Document | None = None
    """The fingerprint of a hit that is being compiled again."""


class Key(str):
    """PyTorch's key. PyTorch hands the same object to the look-up and to the save."""

    kind = GRAPH
    compile: _Compile | None = None
    fetched: bytes | None = None
    """The graph, if it was downloaded with the autograd entry that names it."""
    pickled: bytes | None = None

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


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
        search = _search(cache, kind, function, shared)
        key.compile = _Compile(cache, kind, function, shared, lines, known, search)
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
        hit = search.find(lambda new: self._pick(compile, new, lookup), key.kind if leased else "")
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

    def _pick(self, compile: _Compile, new: list[Document], lookup: Lookup) -> Found | None:
        report = self.sharing.report
        for artifact in filter(None, map(compile.cache.fetch, new)):
            with report.tolerating("loading a shared graph"):
                guards = artifact.notes["guards"]
                backward = artifact.notes.get("backward", compile.backward)
                if (backward, compile.backward) == (_LAZY, _EAGER):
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
                compile.search.count_hit(compile.kind, artifact)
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
            if (address := _address_in(lines)) is None:
                return False
            search = _search(cache, GRAPH, function, address.key)
            stored = map(cache.fetch, search.entries())
            artifact = next((a for a in stored if a and a.notes["guards"] == address.guards), None)
            if artifact is None:
                return False
            key = Key(own)
            key.fetched = artifact.payload
            reference.fx_graph_cache_info = key, lines
            artifacts.append((search, artifact))
        for search, artifact in artifacts:
            self._kernels.receive(artifact.files)
            search.count_hit(GRAPH, artifact)
        return True

    def save(self, key: Key, entry: Any, save_locally: Callable[[], None]) -> None:
        """Publish an entry, which `save_locally` pickles."""
        if (compile := key.compile) is None:
            return save_locally()
        guards = compile.shapes.new_guards()
        reason = _why_unshareable(compile, entry)
        if not reason:
            _add_address(compile, guards)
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

    def _publish(self, compile: _Compile, entry: Any, content: bytes, notes: Document) -> None:
        report = self.sharing.report
        files: dict[str, bytes] = {}
        for graph in entries.graphs_in(entry):
            if (libraries := self._kernels.of_module(entries.module_of(graph))) is None:
                return
            files |= libraries
        setup = report.setup_seconds - compile.setup_before
        seconds = time.monotonic() - compile.began
        if compile.kind == GRAPH:
            seconds -= setup
        elif entries.has_backward(entry) and compile.backward == _LAZY:
            seconds = 0  # the job itself has run between the forward's compile and the backward's
        elif entries.graphs_in(entry):
            seconds -= setup
        else:  # its graphs count for themselves
            seconds -= self.seconds - compile.inductor_before
        guards = notes["guards"]
        shown = {"shapes": shapes.readable(guards), "exactly": digest_of(guards)} if guards else {}
        if entries.has_backward(entry):
            shown["backward"] = notes["backward"] = compile.backward
        label = f"{compile.kind} of {compile.function.name or 'a function'}"
        if compile.search.publish(
            shown, Artifact(content, files, max(0.0, seconds), notes, setup), label
        ):
            report.count("published", compile.kind)
            self._kernels.count_published(files)


def output_of(entry: Any) -> dict[str, object]:
    """Describe an entry in terms that do not depend on the process that compiled it."""
    return {
        "generated code": [entries.code_of(graph) for graph in entries.graphs_in(entry)],
        "graphs": [address and address.key for address in _addresses_in(entry)],
        "calling convention": entries.calling_convention(entry),
    }


def _search(cache: Cache, kind: str, function: Function, key: str) -> Search:
    describe = functools.partial(traits.of, kind, function)
    return Search(cache, "torch-" + kind, key, "", function.name, function.label, describe)


def _why_unshareable(compile: _Compile, entry: Any) -> str:
    """Say why a finished compile must not be replaced by a hit, if so."""
    if ranks.collectives_run() != compile.collectives:
        return "its compile ran a collective, which a rank that had a hit would not join"
    if compile.kind == GRAPH:
        return ""
    if entries.aliasing_guards() != compile.aliasing_guards:
        return "it mutates inputs that overlap"
    if compile.lazy_backward and entries.donates_buffers(entry):
        return "its backward overwrites saved tensors, and another job may retain its graph"
    if not all(_addresses_in(entry)):
        return "one of its graphs is not shared"
    return ""


def _guards_hold(compile: _Compile, guards: Sequence[str]) -> bool:
    return entries.guards_are_skipped() or compile.shapes.satisfy(guards)


def _replay_side_effects(compile: _Compile, guards: list[str]) -> None:
    """After a hit, add the guards and the address that its compile would have added."""
    if not entries.guards_are_skipped():
        compile.shapes.add(guards)
    _add_address(compile, guards)


def _find_locally(compile: _Compile, lookup: Lookup) -> Found | None:
    """Take a graph from this machine's cache, on the same terms as from the cluster."""
    found = lookup(True, None)
    address = found[0] and _address_in(entries.key_lines(found[0]))
    if not (address and address.key == compile.key and _guards_hold(compile, address.guards)):
        return None
    _replay_side_effects(compile, address.guards)
    return found


def _add_address(compile: _Compile, guards: list[str]) -> None:
    if compile.kind == GRAPH:
        compile.lines.append(_ADDRESS + json.dumps([compile.key, guards]))


def _address_in(lines: Sequence[str]) -> _Address | None:
    if lines and lines[-1].startswith(_ADDRESS):
        return _Address(*json.loads(lines[-1].removeprefix(_ADDRESS)))
    return None


def _addresses_in(entry: Any) -> list[_Address | None]:
    return [_address_in(part.fx_graph_cache_info[1]) for part in entries.references_in(entry)]
