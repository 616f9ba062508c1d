"""The general client, and the one that this package's caches use."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from artifactd import _scopes
from artifactd._transport import (
    Deadline,
    MissingBlobsError,
    Node,
    RefusedError,
    Transport,
    UnavailableError,
)

Document = dict[str, Any]

# Garbage collection may delete uploaded blobs before the publication that names them arrives.
_PUBLISH_ROUNDS = 8


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def new_id() -> str:
    """Return an idempotency key. The time comes first, which keeps the server's index compact."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


class Client:
    """A connection to a cluster, safe to share between threads and across a fork.

    `server` is one URL or several, in a list or separated by commas. It and `token` default
    to ARTIFACT_SERVER and ARTIFACT_TOKEN. `scope` is `OWN[,SHARED...]`, and defaults to
    ARTIFACT_SCOPE. A call raises `UnavailableError` once it has made no
    progress for `timeout` seconds, and `RefusedError` if the cluster says no.
    Documents are the JSON of the HTTP API.
    """

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        scope: str | None = None,
        timeout: float = 8.0,
    ) -> None:
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout}")
        if server is None:
            server = os.environ.get("ARTIFACT_SERVER", "")
        if token is None:
            token = os.environ.get("ARTIFACT_TOKEN", "")
        urls = server.split(",") if isinstance(server, str) else server
        self._transport = Transport(urls, token.strip(), self._scopes_of(scope))
        self._timeout = timeout
        self._shared: Deadline | None = None

    def _scopes_of(self, scope: str | None) -> str:
        return _scopes.resolve(scope)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections."""
        self._transport.close()

    def get(self, namespace: str, key: str, *, linearizable: bool = False) -> bytes | None:
        """Return an object, or None. A plain read may lag a write made through another node."""
        path = _object_path(namespace, key) + ("?consistency=linearizable" if linearizable else "")
        try:
            return self._download(path, None)
        except RefusedError as refusal:
            if refusal.reason != "not_found":
                raise
            return None

    def put(self, namespace: str, key: str, value: bytes) -> None:
        """Store an object."""
        self._write("PUT", _object_path(namespace, key), value)

    def delete(self, namespace: str, key: str) -> None:
        """Remove an object, if it is there."""
        try:
            self._write("DELETE", _object_path(namespace, key), b"")
        except RefusedError as refusal:
            if refusal.reason != "not_found":
                raise

    def status(self) -> Document:
        """Describe the cluster: its leader, revision and nodes."""
        return self._call("GET", "/v1/status")

    def codes(self) -> list[Document]:
        """Summarise every code, as `artifactctl ls` does."""
        return self._call("GET", "/v1/codes") or []  # type: ignore[return-value]

    def state(self, code: str) -> Document:
        """Return a code's valid entries. `code` is a name, a hash or a unique prefix of one.

        A whole hash that the cluster lacks gives a state with no entries.
        """
        state = self._call("GET", "/v1/timeline?ref=" + quote(code, safe=""))
        state["entries"] = [entry for entry in state["entries"] or () if not entry.get("closed")]
        return state

    def invalidate(self, *names: str, dry_run: bool = False) -> int:
        """Drop every entry that reaches one of the named dependencies or codes, and count them."""
        roots = [{"kind": "name", "to": name} for name in names]
        answer = self._call("POST", "/v1/invalidate", {"roots": roots, "dry_run": dry_run})
        return int(answer["count"])

    def _deadline(self) -> Deadline:
        return self._shared or Deadline(self._timeout)

    def _write(self, method: str, path: str, body: bytes) -> None:
        write_id = new_id()
        self._transport.failover(
            self._deadline(), lambda node, end: node.request(end, method, path, body, write_id)
        )

    def _call(self, method: str, path: str, request: Mapping[str, Any] | None = None) -> Document:
        body, write_id = (b"", "") if request is None else (json.dumps(request).encode(), new_id())
        return self._transport.failover(
            self._deadline(),
            lambda node, end: _decode(node.request(end, method, path, body, write_id)[0]),
        )

    def _download(self, path: str, digest: str | None) -> bytes:
        def attempt(node: Node, deadline: Deadline) -> bytes:
            content, headers = node.request(deadline, "GET", path)
            if sha256(content) != (digest or headers.get("Etag", "").removeprefix("W/").strip('"')):
                raise OSError("what it sent does not match its digest")
            return content

        return self._transport.failover(self._deadline(), attempt)


class EntryClient(Client):
    """A client that also does what a compiler's cache needs."""

    def _scopes_of(self, scope: str | None) -> str:
        return scope or ""  # `Options` has resolved it, and "" leaves it to the token

    def batch(self, timeout: float = math.inf) -> EntryClient:
        """Return a client whose calls share one timeout, which starts now."""
        other = copy.copy(self)
        other._shared = Deadline(min(timeout, self._timeout))
        return other

    def blob(self, digest: str) -> bytes:
        """Return a blob, checked against its digest."""
        return self._download("/v1/blobs/" + quote(digest, safe=""), digest)

    def publish(self, publication: Mapping[str, Any], blobs: Iterable[bytes]) -> int:
        """Apply a publication whole or not at all, sending only the blobs the cluster lacks."""
        contents = {sha256(blob): blob for blob in blobs}
        body, upload = json.dumps(publication).encode(), new_id()
        # The first release lacks the second route, and so cannot drop signatures.
        is_signed = any("signatures" in entry for entry in publication.get("entries", ()))
        route = "/v1/publish/signed" if is_signed else "/v1/publish"

        def attempt(node: Node, deadline: Deadline) -> int:  # an upload lives on one node
            for _ in range(_PUBLISH_ROUNDS):
                try:
                    path = f"{route}?upload={upload}"
                    answer, _headers = node.request(deadline, "POST", path, body, new_id())
                    return int(_decode(answer)["revision"])
                except MissingBlobsError as refusal:
                    missing = refusal.digests
                    if not contents.keys() >= set(missing):
                        raise
                for digest in missing:
                    path = f"/v1/uploads/{upload}/{digest}"
                    node.request(deadline, "PUT", path, contents[digest])
            raise UnavailableError("it keeps losing the blobs that it is sent")

        return self._transport.failover(self._deadline(), attempt)

    def claim(self, claim: Mapping[str, Any]) -> Document:
        """Ask for, renew or release a compile lease."""
        return self._call("POST", "/v1/claim", claim)

    def entries(self, label: str, limit: int) -> list[Document]:
        """List the newest entries that have a label, the closed ones among them."""
        path = f"/v1/entries?label={quote(label, safe='')}&limit={limit}"
        return list(self._call("GET", path)["entries"] or ())

    def post(self, path: str, document: Document) -> None:
        """Send a document whose answer does not matter."""
        self._write("POST", path, json.dumps(document).encode())


def _object_path(namespace: str, key: str) -> str:
    if not namespace or "/" in namespace:
        raise ValueError(f"a namespace is one word with no slash, not {namespace!r}")
    return f"/cache/{quote(namespace, safe='')}/{quote(key, safe='')}"


def _decode(body: bytes) -> Document:
    try:
        document: Document = json.loads(body)
    except ValueError:
        raise OSError("it gave an answer that no artifactd server does") from None
    return document
