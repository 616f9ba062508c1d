"""A remote cache backend for Triton. To use it, set:

TRITON_CACHE_MANAGER=triton.runtime.cache:RemoteCacheManager
TRITON_REMOTE_CACHE_BACKEND=artifactd.triton:Backend
"""

from __future__ import annotations

import functools
import json

import triton
from triton.runtime.cache import RemoteCacheBackend

from artifactd import _cache, _client, _gpu, _options, _report

__all__ = ["Backend"]

# Triton writes a kernel's files one by one, and then their list under this prefix.
_GROUP = "__grp__"


@functools.cache
def _shared() -> _cache.Cache | None:
    report = _report.Report("triton")
    with report.tolerating("Triton kernels are not shared"):
        options, build = _options.Options.resolve(), f"triton/{triton.__version__}"
        backend = f"{build} driver {_gpu.driver()}" if _gpu.driver() else build
        return _cache.Cache(options, report, backend, _cache.host_target(), ["triton", build])
    return None


class Backend(RemoteCacheBackend):
    """Stores all the files of a kernel as one entry. It never raises on a cluster's failure."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._files: dict[str, bytes] = {}
        self._searches: dict[str, _cache.Search] = {}

    def get(self, filenames: list[str]) -> dict[str, bytes]:
        """Return those of the files that are stored."""
        for name in filenames:
            if name not in self._files:
                self._download(name)
        return {name: self._files[name] for name in filenames if name in self._files}

    def put(self, filename: str, data: bytes) -> None:
        """Store a file; a kernel's files are held back until their list arrives."""
        self._files[filename] = data
        cache = _shared()
        in_group = any(name.startswith(_GROUP) for name in self._searches)
        if cache is None or (in_group and not filename.startswith(_GROUP)):
            return
        with cache.report.tolerating(f"publishing {filename}"):
            children = json.loads(data)["child_paths"] if filename.startswith(_GROUP) else []
            files = {child: self._files[child] for child in children}
            search = self._searches.get(filename) if children else None
            if search is None:
                search = self._search(cache, filename)
                search.entries()
            # A kernel's key determines its content. A single file may be overwritten, even with
            # an earlier content, so each write needs its own guards. The newest entry counts.
            guards = {"content": _client.sha256(data), "after": str(search.revision)}
            artifact = _cache.Artifact(data, files)
            search.publish({} if children else guards, artifact, filename.removeprefix(_GROUP))

    def _search(self, cache: _cache.Cache, filename: str) -> _cache.Search:
        return _cache.Search(cache, "triton", _cache.digest_of(self._key, filename))

    def _download(self, filename: str) -> None:
        if (cache := _shared()) is None:
            return
        search = self._searches[filename] = self._search(cache, filename)
        if artifact := next(filter(None, map(cache.fetch, search.entries())), None):
            self._files |= {**artifact.files, filename: artifact.payload}
