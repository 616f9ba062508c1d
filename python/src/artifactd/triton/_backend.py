"""The backend of Triton's RemoteCacheManager, which asks it for every file."""

from __future__ import annotations

import json

from triton.runtime.cache import RemoteCacheBackend

from artifactd import _folders
from artifactd.triton import _connection, _lookup
from artifactd.triton._describe import GROUP


class Backend(RemoteCacheBackend):
    """Stores all the files of a kernel as one entry. It never raises on a cluster's failure."""

    def __init__(self, key: str) -> None:
        # Triton next picks the folder to which it writes, even if there is no store.
        if options := _connection.options():
            _folders.move_tritons(options.folder_key)
        self._key = key
        self._files: dict[str, bytes] = {}
        self._missed: dict[str, _lookup.Lookup] = {}
        self._in_group = False

    def get(self, filenames: list[str]) -> dict[str, bytes]:
        """Return those of the files that are stored."""
        for name in filenames:
            self._in_group |= name.startswith(GROUP)
            if name not in self._files and name not in self._missed:
                with _connection.report.tolerating(f"looking up {name}"):
                    self._download(name)
        return {name: self._files[name] for name in filenames if name in self._files}

    def _download(self, filename: str) -> None:
        if (lookup := _lookup.begin(_connection.cache(), self._key, filename)) is None:
            return
        if artifact := lookup.find():
            self._files |= {**artifact.files, filename: artifact.payload}
        else:
            self._missed[filename] = lookup

    def put(self, filename: str, data: bytes) -> None:
        """Store a file; a kernel's files are held back until their list arrives."""
        self._files[filename] = data
        is_list = filename.startswith(GROUP)
        if self._in_group and not is_list:
            return
        with _connection.report.tolerating(f"publishing {filename}"):
            children = json.loads(data)["child_paths"] if is_list else []
            lookup = self._missed.pop(filename, None)
            if lookup := lookup or _lookup.begin(_connection.cache(), self._key, filename):
                lookup.publish(data, {child: self._files[child] for child in children})
