"""Compiled kernel libraries.

They are stored in the entry of the graph that calls them, and again in an entry of their own for
the module that Inductor generated. That one serves a graph which did not come from the store:
PyTorch could not cache it, or the program loaded it from a file, as vLLM does.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd._client import sha256
from artifactd.torch import _build
from artifactd.torch._names import Function
from artifactd.torch._private import libraries as private
from artifactd.torch._private import traits

Loader = Callable[[], Any]

# The C++ in a generated module. The rest has counters and addresses that differ between processes.
_KERNEL_SOURCE = re.compile(r"'''.*?'''|(?<=\(\nr)\"\"\".*?\"\"\"", re.DOTALL)


@dataclasses.dataclass
class _Import:
    """A generated module that is being imported."""

    path: Path
    loaders: dict[str, Loader] = dataclasses.field(default_factory=dict)
    search: Search | None = None
    has_built: bool = False


@dataclasses.dataclass
class _Compile:
    """A run of Inductor."""

    function: Function
    invalidated_at: int = 0
    shared: bool = True


class _Context(threading.local):
    importing: _Import | None = None
    compiling: _Compile | None = None


class Kernels:
    """Loads libraries from the store, and publishes those that are built here."""

    def __init__(self, sharing: _build.Sharing) -> None:
        self.sharing = sharing
        self._context = _Context()
        self._received: dict[str, Path] = {}
        self._counted: set[str] = set()
        self._published: set[str] = set()
        self._by_module: dict[str, dict[str, Loader]] = {}

    def receive(self, libraries: Mapping[str, bytes]) -> None:
        """Put libraries where `load` finds them, whatever an earlier crash has left there."""
        for key, content in libraries.items():
            self._received[key] = private.keep(sha256(content), content)

    @contextlib.contextmanager
    def compiling(self, function: Function) -> Iterator[None]:
        """Wrap one run of Inductor."""
        outer, self._context.compiling = self._context.compiling, _Compile(function)
        try:
            yield
        finally:
            self._context.compiling = outer

    def rebuild_older_than(self, revision: int) -> None:
        """Keep this run of Inductor from reusing libraries built before an invalidation."""
        if self._context.compiling is not None:
            self._context.compiling.invalidated_at = revision

    def keep_local(self) -> None:
        """Keep this run of Inductor from looking its libraries up, or publishing them."""
        if self._context.compiling is not None:
            self._context.compiling.shared = False

    @contextlib.contextmanager
    def importing(self, module: str, path: Path) -> Iterator[None]:
        """Note the libraries that a generated module loads. It is imported only once."""
        report, current = self.sharing.report, _Import(path)
        began, setup_before = time.monotonic(), report.setup_seconds
        outer, self._context.importing = self._context.importing, current
        try:
            yield
        finally:
            self._context.importing = outer
        self._by_module.setdefault(module, {}).update(current.loaders)
        if current.has_built and current.search and current.search.publishes:
            setup = report.setup_seconds - setup_before
            seconds = max(0.0, time.monotonic() - began - setup)
            if files := self.of_module(module):
                artifact = Artifact(b"", files, seconds, setup_seconds=setup)
                guards = {"libraries": digest_of(sorted(files))}
                if current.search.publish(guards, artifact, "kernels"):
                    self.count_published(files)

    def count_published(self, libraries: Mapping[str, bytes]) -> None:
        for _ in libraries.keys() - self._published:
            self.sharing.report.count("published", "kernel")
        self._published |= libraries.keys()

    def load(
        self,
        recipe: object,
        open_library: Callable[[Path, str], Any],
        build: Callable[[str], Loader],
    ) -> Loader:
        """Return a loader of the library for `recipe`. `build` takes text to add to its source."""
        importing, compiling = self._context.importing, self._context.compiling
        key, cache = digest_of(recipe, _build.processor()), self.sharing.cache
        revision = compiling.invalidated_at if compiling else 0
        if cache and importing and (revision or key not in self._received):
            revision = self._look_up(cache, importing, key, revision)
        loader: Loader | None = None
        if not revision and (path := self._received.get(key)):
            with self.sharing.report.tolerating("loading a shared kernel"):
                library = open_library(path, "artifactd_" + path.stem)
                loader = lambda: library  # noqa: E731
                self._count("hits", key)
        if loader is None:
            self._count("misses", key)
            # Inductor finds its own libraries by a command line that says only -march=native.
            loader = build(f"\n// for {digest_of(_build.processor(), revision)}\n")
            if importing:
                importing.has_built = True
        if importing:
            importing.loaders[key] = loader
        return loader

    def _look_up(self, cache: Cache, module: _Import, key: str, revision: int) -> int:
        """Receive a module's libraries. Return the revision that a library must be newer than."""
        compiling = self._context.compiling
        if compiling and not compiling.shared:
            return revision
        if module.search is None:
            module.search = _search(cache, module.path, compiling.function if compiling else None)
            entries = module.search.entries()
            for artifact in filter(None, map(cache.fetch, [] if revision else entries)):
                if key in artifact.files:
                    self.receive(artifact.files)
                    if key not in self._counted:
                        self._counted.add(key)
                        module.search.count_hit("kernel", artifact)
                    return 0
        return max(revision, module.search.invalidated)

    def _count(self, event: str, key: str) -> None:
        """Count a library once, since a process would build it only once."""
        if key not in self._counted:
            self._counted.add(key)
            self.sharing.report.count(event, "kernel")

    def of_module(self, module: str) -> dict[str, bytes] | None:
        """Return the libraries that a generated module has loaded, or None if they are unfit."""
        loaders = self._by_module.get(module, {})
        if not loaders.keys() <= self._received.keys() and private.fell_back_to_scalar():
            reason = "the C++ compiler cannot build vector code"
            self.sharing.report.log_once(f"kernels are not published: {reason}")
            return None
        return {key: private.library_path(loader()).read_bytes() for key, loader in loaders.items()}


def _search(cache: Cache, module: Path, function: Function | None) -> Search:
    """Outside a compile, the function is unknown, and the libraries of any function serve."""
    sources = _KERNEL_SOURCE.findall(module.read_text("utf-8"))
    named = function or Function()
    return Search(
        cache,
        "torch-kernels",
        digest_of(sources, _build.processor()),
        built_for=function.name if function else None,
        label=named.label,
        traits=lambda: traits.of("kernels", named),
    )


def is_truncated(path: Path) -> bool:
    """Whether a 64-bit ELF file ends before its section table. Loading one is a SIGBUS."""
    with path.open("rb") as file:
        header = file.read(64)
    if len(header) < 64:
        return True
    if not header.startswith(b"\x7fELF\x02\x01"):
        return False
    start, size, count = struct.unpack_from("<Q10xHH", header, 40)
    return bool(path.stat().st_size < start + size * count)
