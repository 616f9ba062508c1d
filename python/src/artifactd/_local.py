"""What this machine keeps for an outage: entries that it has used, and those it could not publish.

    CACHE/python/blobs/DIGEST
    CACHE/python/STORE/revision           the last revision seen
    CACHE/python/STORE/states/CODE        the state of a code, as it was last seen
    CACHE/python/STORE/unpublished/ID     a publication

STORE is a hash of the servers, the token and the scopes, so no job uses or publishes what a job
with others has compiled. Any file may be missing or damaged, and the folder may be read-only: that
costs a compile.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from artifactd._client import Document, new_id, sha256

_DEFAULT_SIZE = 10 << 30
_TRIM_EVERY = 600


class LocalCache:
    """The files of one store. Any number of processes may use them at once."""

    def __init__(self, store: str) -> None:
        base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._root = Path(os.environ.get("ARTIFACT_CACHE") or f"{base}/artifactd", "python")
        self._own = self._root / store
        self._next_trim = 0.0

    def blob(self, digest: str) -> bytes | None:
        content = _read(self._root / "blobs" / _file_name(digest))
        return content if content is not None and sha256(content) == digest else None

    def add_blob(self, digest: str, content: bytes) -> None:
        self._write(self._root / "blobs" / _file_name(digest), content)

    def revision(self) -> int:
        content = _read(self._own / "revision") or b""
        return int(content) if content.isdigit() else 0

    def set_revision(self, revision: int) -> None:
        self._write(self._own / "revision", b"%d" % revision)

    def state(self, code: str) -> Document | None:
        return _read_document(self._own / "states" / code)

    def set_state(self, code: str, state: Document) -> None:
        if state["entries"]:
            self._write(self._own / "states" / code, json.dumps(state).encode())
        else:
            remove(self._own / "states" / code)

    def add_unpublished(self, publication: Document) -> bool:
        return self._write(self._own / "unpublished" / new_id(), json.dumps(publication).encode())

    def unpublished(self) -> Iterator[tuple[Path, Document]]:
        """Yield the publications oldest first, since a later one may name an earlier one."""
        paths: list[Path] = []
        with contextlib.suppress(OSError):
            paths = sorted((self._own / "unpublished").glob("[0-9a-f]*"))
        for path in paths:
            if (publication := _read_document(path)) is None:
                remove(path)
            else:
                yield path, publication

    def _write(self, path: Path, content: bytes) -> bool:
        if not self._root.is_absolute() and self._root.parts[0] == "~":  # there is no home
            return False
        with contextlib.suppress(OSError):
            if not path.parent.is_dir():
                self._root.mkdir(0o700, parents=True, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
            if time.monotonic() >= self._next_trim:
                self._trim()
            temporary = path.with_name("." + new_id())
            temporary.write_bytes(content)
            temporary.replace(path)
            return True
        return False

    def _trim(self) -> None:
        """Now and then, delete the least recently used files that exceed the cache's size."""
        stamp, self._next_trim = self._root / "trimmed", time.monotonic() + _TRIM_EVERY
        if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < _TRIM_EVERY:
            return
        stamp.touch()
        files = []
        for path in self._root.glob("*/**/*"):
            with contextlib.suppress(OSError):
                files += [(path.stat(), path)] if path.is_file() else []
        room = _size_limit()
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            room -= status.st_size
            if room < 0:
                remove(path)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _file_name(digest: str) -> str:
    return bytes.fromhex(digest).hex()  # it comes from a server, and must not be a path


def _read(path: Path) -> bytes | None:
    content = None
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        os.utime(path)
    return content


def _read_document(path: Path) -> Document | None:
    with contextlib.suppress(ValueError):
        document: Document = json.loads(_read(path) or b"")
        return document
    return None


def _size_limit() -> float:
    """Read ARTIFACT_CACHE_SIZE, such as 500MB or 20GiB."""
    text = os.environ.get("ARTIFACT_CACHE_SIZE", "").strip().lower()
    if (size := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(i?)b?", text)) is None:
        return _DEFAULT_SIZE
    unit: int = (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
    return float(size[1]) * unit
