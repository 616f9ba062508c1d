"""Triton's hash of its own files, without reading its library of hundreds of megabytes.

That hash is in every key of PyTorch's. The installer has already recorded the library's part of it.
"""

from __future__ import annotations

import base64
import builtins
import csv
import hashlib
import inspect
import io
import types
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

_STAND_IN = b"the file whose hash was recorded"


def compute(triton_key: Callable[[], str]) -> str:
    """Run Triton's own function, with stand-ins for the `open` and `hashlib` that it uses."""
    function = inspect.unwrap(triton_key)
    recorded: list[str] = []

    def open_file(path: str, mode: str) -> IO[Any]:
        if Path(path).name == "libtriton.so" and (digest := _recorded_hash(Path(path))):
            recorded.append(digest)
            return io.BytesIO(_STAND_IN)
        return builtins.open(path, mode)

    class Hash:
        def __init__(self, data: bytes = b"") -> None:
            self._hash = hashlib.sha256(data)
            self.update = self._hash.update

        def hexdigest(self) -> str:
            stands_in = self._hash.digest() == hashlib.sha256(_STAND_IN).digest()
            return recorded[-1] if stands_in else self._hash.hexdigest()

    stand_ins = {"open": open_file, "hashlib": types.SimpleNamespace(sha256=Hash)}
    return str(types.FunctionType(function.__code__, function.__globals__ | stand_ins)())


def _recorded_hash(library: Path) -> str | None:
    """Return what pip or uv recorded, unless the file has been changed since."""
    root, status = library.parents[2], library.stat()
    for record in root.glob("*triton*.dist-info/RECORD"):
        installer = record.with_name("INSTALLER")  # conda changes libraries after they are hashed
        is_exact = installer.exists() and installer.read_text().strip() in ("pip", "uv")
        if is_exact and status.st_mtime <= record.stat().st_mtime:
            for name, digest, size in csv.reader(record.read_text().splitlines()):
                if root / name == library and size == str(status.st_size):
                    return base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=").hex()
    return None
