"""Kernel libraries, each an entry of its own."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
import time
from concurrent.futures import Future
from typing import Any

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd._client import Document
from artifactd._explain import STAGE
from artifactd.torch import _build
from artifactd.torch._names import Function
from artifactd.torch._private import compiler, libraries
from artifactd.torch._private.compiler import Library, Loader

_KIND = "kernel"
# Each build has a lease and a thread. This many keep Inductor's compile threads busy.
_MAX_BUILDS = 2 * min(os.cpu_count() or 1, 32)


class Kernels:
    """Loads a library from the store, or else has Inductor build it and publishes it."""

    def __init__(self, sharing: _build.Sharing) -> None:
        self._sharing = sharing
        self._loaded: dict[object, Future[Any]] = {}
        self._builds: collections.deque[threading.Thread] = collections.deque()
        self._function = Function("torch/kernel")
        self._last_build_ended = 0.0

    def load(self, library: Library) -> Loader:
        cache = self._sharing.cache
        if cache is None:
            return library.build("")
        key = digest_of(library.recipe, _build.processor())
        slot = key, cache, libraries.cache_folder()
        loaded = self._loaded.get(slot)
        if loaded is None or (loaded.done() and loaded.exception()):
            loaded = self._loaded[slot] = self._load(cache, key, library)
        return loaded.result

    def _load(self, cache: Cache, key: str, library: Library) -> Future[Any]:
        with cache.report.tolerating("naming a kernel"):
            # A backward is compiled outside Dynamo, most often just after its forward.
            self._function = compiler.function_being_compiled() or self._function
        while len(self._builds) >= _MAX_BUILDS:
            self._builds.popleft().join()
        kernel = _Kernel(cache, key, library, self._function)
        loaded: Future[Any] = Future()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(kernel.search.close)
            if (found := kernel.find()) is not None:
                loaded.set_result(found)
                return loaded
            finish = functools.partial(self._finish, kernel, kernel.build(), loaded)
            if library.in_background:
                # Inductor asks for a graph's libraries only once it has started them all. Two
                # workers that kept their leases until then could each wait for the other.
                thread = threading.Thread(target=finish, name="artifactd kernel")
                thread.start()
                self._builds.append(thread)
                cleanup.pop_all()
            else:
                finish()
        return loaded

    def _finish(self, kernel: _Kernel, loader: Loader, loaded: Future[Any]) -> None:
        began = time.monotonic()
        try:
            with contextlib.closing(kernel.search):
                built = loader()
                # Builds overlap, and each second is credited to only one of them.
                began, self._last_build_ended = max(began, self._last_build_ended), time.monotonic()
                kernel.publish(built, time.monotonic() - began)
        except Exception as error:
            loaded.set_exception(error)
        else:
            loaded.set_result(built)


class _Kernel:
    """One look-up of a library, and the build that follows a miss."""

    def __init__(self, cache: Cache, key: str, library: Library, function: Function) -> None:
        def traits() -> dict[str, str]:
            return {STAGE: _KIND, "inputs": function.inputs, **_build.host_traits()}

        self._cache, self._key, self._library = cache, key, library
        self._annotation = "kernel of " + function.name.removeprefix("torch/")
        self.search = Search(cache, "torch-kernel", key, label=function.name, traits=traits)

    @property
    def _local_name(self) -> str:
        """A name for this machine's files, which an invalidation changes."""
        return digest_of(self._key, sorted(self._cache.depends), self.search.invalidated)

    def find(self) -> Any:
        with self._cache.report.tolerating("looking up a kernel"):
            if (found := self.search.find(self._open_first, lease_on=self._key)) is not None:
                return found
            self.search.count_miss(_KIND)
        return None

    def _open_first(self, entries: list[Document]) -> Any:
        for artifact in filter(None, map(self._cache.fetch, entries)):
            with self._cache.report.tolerating("loading a shared kernel"):
                # With the library in its folder already, Inductor would not have compiled either.
                avoids_compile = not libraries.path_for(self._local_name).exists()
                path = libraries.keep(self._local_name, artifact.payload)
                opened = self._library.open(path, "artifactd_" + self._local_name)
                if avoids_compile:
                    self.search.count_hit(_KIND, artifact)
                return opened
        return None

    def build(self) -> Loader:
        began = time.monotonic()
        # Inductor finds its own libraries by a command line that says only -march=native.
        loader = self._library.build(f"\n// for {self._local_name}\n")
        self._cache.report.note_setup(time.monotonic() - began)  # mostly the precompiled header
        return loader

    def publish(self, built: Any, seconds: float) -> None:
        with self._cache.report.tolerating("publishing a kernel"):
            content = libraries.library_path(built).read_bytes()
            libraries.keep(self._local_name, content)
            setup = self._cache.report.setup_seconds
            artifact = Artifact(content, seconds=seconds, setup_seconds=setup)
            if self.search.publish({}, artifact, self._annotation):
                self._cache.report.count("published", _KIND)
