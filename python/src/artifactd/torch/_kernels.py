"""Compiled kernel libraries. They are stored in the entry of the graph that calls them."""

from __future__ import annotations

import contextlib
import os
import struct
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from artifactd._cache import digest_of
from artifactd._client import sha256
from artifactd.torch import _build
from artifactd.torch._private import libraries as private

Loader = Callable[[], Any]


class _Context(threading.local):
    importing: dict[str, Loader] | None = None
    invalidated_at = 0


class Kernels:
    """Loads libraries that came with a graph, and keeps track of those built here."""

    def __init__(self, sharing: _build.Sharing) -> None:
        self.sharing = sharing
        self._context = _Context()
        self._received: dict[str, Path] = {}
        self._counted: set[str] = set()
        self._by_module: dict[str, dict[str, Loader]] = {}

    def receive(self, libraries: Mapping[str, bytes]) -> None:
        """Put libraries where `load` finds them, whatever an earlier crash has left there."""
        folder = private.cache_folder() / "artifactd"
        for key, content in libraries.items():
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{sha256(content)}.so"
            if not path.exists() or path.read_bytes() != content:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.write(content)
                os.chmod(file.name, 0o755)
                os.replace(file.name, path)  # other processes may have the old file mapped
            self._received[key] = path

    @contextlib.contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """Note the libraries that a generated module loads. It is imported only once."""
        outer, self._context.importing = self._context.importing, {}
        try:
            yield
            self._by_module.setdefault(module, {}).update(self._context.importing)
        finally:
            self._context.importing = outer

    def rebuild_older_than(self, revision: int) -> None:
        """Keep this thread from reusing libraries built before an invalidation."""
        self._context.invalidated_at = revision

    def load(
        self,
        recipe: object,
        open_library: Callable[[Path, str], Any],
        build: Callable[[str], Loader],
    ) -> Loader:
        """Return a loader of the library for `recipe`. `build` takes text to add to its source."""
        report = self.sharing.report
        key = digest_of(recipe, _build.processor())
        revision = self._context.invalidated_at
        loader: Loader | None = None
        if not revision and (path := self._received.get(key)):
            with report.tolerating("loading a shared kernel"):
                library = open_library(path, "artifactd_" + path.stem)
                loader = lambda: library  # noqa: E731
                self._count("hits", key)
        if loader is None:
            self._count("misses", key)
            # Inductor finds its own libraries by a command line that says only -march=native.
            loader = build(f"\n// for {digest_of(_build.processor(), revision)}\n")
        if self._context.importing is not None:
            self._context.importing[key] = loader
        return loader

    def _count(self, event: str, key: str) -> None:
        """Count a library once, since a process would build it only once."""
        if key not in self._counted:
            self._counted.add(key)
            self.sharing.report.count(event, "kernel")

    def of_module(self, module: str) -> dict[str, bytes]:
        """Return the libraries that a generated module has loaded."""
        return {
            key: private.library_path(loader()).read_bytes()
            for key, loader in self._by_module.get(module, {}).items()
        }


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
