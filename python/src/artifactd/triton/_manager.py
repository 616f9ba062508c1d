"""Triton's cache folder, filled from the store.

The files are where Triton's own manager puts them, since vLLM and Inductor read them there.
"""

from __future__ import annotations

import json
from pathlib import Path

from triton.runtime.cache import FileCacheManager

from artifactd._client import Document
from artifactd.triton import _connection, _lookup
from artifactd.triton._describe import GROUP

Group = dict[str, str]

# A field that we add to the list of a kernel's files. Triton ignores it.
_STAMP = "artifactd"


class Manager(FileCacheManager):
    """Shares kernels and launchers. Any failure leaves Triton with its folder."""

    def __init__(self, key: str) -> None:
        super().__init__(key)
        self._missed: dict[str, _lookup.Lookup] = {}

    def get_group(self, filename: str) -> Group | None:
        local: Group | None = super().get_group(filename)
        with _connection.report.tolerating(f"looking up {filename}"):
            lookup = _lookup.begin(_connection.cache(), self.key, GROUP + filename)
            if lookup is None or (local and lookup.is_current(self._list(filename).get(_STAMP))):
                return local
            if (artifact := lookup.find()) is None:
                self._missed[GROUP + filename] = lookup
                return None
            group = {name: self.put(content, name) for name, content in artifact.files.items()}
            super().put_group(filename, group)
            self._stamp(filename, lookup)
            return group
        return local

    def put_group(self, filename: str, group: Group) -> str:
        path: str = super().put_group(filename, group)
        if lookup := self._missed.pop(GROUP + filename, None):
            with _connection.report.tolerating(f"publishing {filename}"):
                self._stamp(filename, lookup)
                files = {name: Path(file).read_bytes() for name, file in group.items()}
                # The same payload as RemoteCacheManager's, so that `Backend` can use the entry.
                lookup.publish(json.dumps({"child_paths": sorted(group)}).encode(), files)
        return path

    def _list(self, filename: str) -> Document:
        listing: Document = json.loads(Path(self.cache_dir, GROUP + filename).read_bytes())
        return listing

    def _stamp(self, filename: str, lookup: _lookup.Lookup) -> None:
        listing = self._list(filename) | {_STAMP: lookup.stamp()}
        self.put(json.dumps(listing), GROUP + filename, binary=False)

    def get_file(self, filename: str) -> str | None:
        path: str | None = super().get_file(filename)
        if path is None and filename.endswith(".so"):
            with _connection.report.tolerating(f"looking up {filename}"):
                if lookup := _lookup.begin(_connection.cache(), self.key, filename):
                    if artifact := lookup.find():
                        return self.put(artifact.payload, filename)
                    self._missed[filename] = lookup
        return path

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        path: str = super().put(data, filename, binary)
        if filename.endswith(".so") and (lookup := self._missed.pop(filename, None)):
            with _connection.report.tolerating(f"publishing {filename}"):
                lookup.publish(Path(path).read_bytes(), {})
        return path
