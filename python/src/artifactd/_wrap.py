"""The `artifactctl wrap` that this process runs under, if there is one."""

from __future__ import annotations

import functools
import os

from artifactd._client import Document, EntryClient, sha256
from artifactd._transport import Error


def address() -> tuple[str, str] | None:
    """Return its URL and its token."""
    url = os.environ.get("ARTIFACT_WRAP_URL")
    return (url, os.environ.get("ARTIFACT_WRAP_TOKEN", "")) if url else None


def run_id() -> str:
    """Return a text that all the processes of one wrapped command have in common, or ""."""
    found = address()
    return sha256(" ".join(found).encode())[:16] if found else ""


@functools.cache
def _client(url: str, token: str) -> EntryClient:
    return EntryClient(url, token, scope="", timeout=2)


def send(route: str, document: Document) -> bool:
    """Post a document to /wrap/ROUTE, and return whether it was accepted."""
    if (found := address()) is None:
        return False
    try:
        _client(*found).post("/wrap/" + route, document)
    except (Error, ValueError):  # a process may outlive the command that was wrapped
        return False
    return True
