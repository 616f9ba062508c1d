"""HTTP to any node of a cluster, with failover and a limit on every wait."""

from __future__ import annotations

import contextlib
import http.client
import io
import json
import os
import queue
import socket
import ssl
import threading
import time
import urllib.parse
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from artifactd import _scopes

T = TypeVar("T")

_RETRY_EVERY = 0.05
# How long a node may take to answer the first probe before the next node is asked too.
_PROBE_NEXT_AFTER = 0.05
_CHUNK = 1 << 20
# A transfer at this rate or faster never times out, however large it is.
_SECONDS_PER_BYTE = 1 / (1 << 20)
# Nor does a long series of requests that are each answered this quickly.
_SECONDS_PER_REQUEST = 0.2


class Error(Exception):
    """Anything that keeps a cluster from doing what was asked."""


class UnavailableError(Error):
    """No node gave a usable answer in time. A write may have taken effect."""


class LastingError(UnavailableError):
    """A node will probably answer the same for a while, as when its bucket is down."""


class RefusedError(Error):
    """The cluster said no. `reason` is the API's word for why, and `status` the HTTP status."""

    def __init__(self, message: str, status: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class InputError(Error, ValueError):
    """A session was given an input, or asked for an output, that its model does not have."""


class MissError(Error):
    """No entry accepts the inputs of a run-only session."""


class MissingBlobsError(RefusedError):
    """A publication names blobs that must be uploaded first."""

    digests: Sequence[str] = ()


class Deadline:
    """When to give up. Progress extends it, but never to more than `seconds` from now."""

    def __init__(self, seconds: float, parent: Deadline | None = None) -> None:
        self._seconds = seconds
        self._parent = parent
        self._at = time.monotonic() + seconds

    def left(self) -> float:
        return self._at - time.monotonic()

    def extend(self, seconds: float) -> None:
        self._at = min(self._at + seconds, time.monotonic() + self._seconds)
        if self._parent is not None:
            self._parent.extend(seconds)

    def timeout(self) -> float:
        if (left := self.left()) <= 0:
            raise TimeoutError("timed out")
        return left


class _Reader(io.RawIOBase):
    """Reads a socket until a deadline. A socket's own timeout would restart with each byte."""

    def __init__(self, sock: socket.socket, deadline: Deadline) -> None:
        self._sock = sock
        self._file = sock.makefile("rb", buffering=0)  # keeps the socket open
        self._deadline = deadline

    def makefile(self, _mode: str) -> io.BufferedReader[_Reader]:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._sock.settimeout(self._deadline.timeout())
        count = self._file.readinto(buffer) or 0
        self._deadline.extend(count * _SECONDS_PER_BYTE)
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class Node:
    """One server and the idle connections to it."""

    def __init__(self, url: str, token: str, scope: str) -> None:
        parts = urllib.parse.urlsplit(url if "://" in url else "http://" + url)
        if "@" in parts.netloc:  # messages name the servers
            raise ValueError("a server's URL has credentials in it; give a token instead")
        try:
            self._address = parts.hostname or "", parts.port
        except ValueError:
            self._address = "", None
        extra = parts.query or parts.fragment or any(c.isspace() for c in url)
        if parts.scheme not in ("http", "https") or not self._address[0] or extra:
            raise ValueError(f"server {url!r} is not a URL such as http://127.0.0.1:7420")
        if "/scopes/" in parts.path:  # a list of servers would be split at their comma
            raise ValueError(f"server {url!r} has scopes in its URL; set ARTIFACT_SCOPE instead")
        self.url = parts.geturl().rstrip("/")
        self._prefix = parts.path.rstrip("/")
        self._tls = _tls_context() if parts.scheme == "https" else None
        self._headers = {"Authorization": "Bearer " + token} if token else {}
        # A node of the first release refuses the prefix, and rightly ignores the header.
        if scope == _scopes.DEFAULT:
            self._headers["Artifactd-Scope"] = scope
        elif scope:
            self._prefix += "/scopes/" + scope
        self._idle: list[http.client.HTTPConnection] = []
        self._pid = os.getpid()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def request(
        self, deadline: Deadline, method: str, path: str, body: bytes = b"", write_id: str = ""
    ) -> tuple[bytes, http.client.HTTPMessage]:
        """Make one try, and return the body and headers of a success."""
        headers = self._headers | {"Content-Length": str(len(body))}
        if write_id:
            headers["Idempotency-Key"] = write_id
        while True:
            connection, reused = self._connection()
            try:
                response = _send(connection, deadline, method, self._prefix + path, headers, body)
                content = b"".join(iter(lambda: response.read(_CHUNK), b""))  # noqa: B023
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
                break
            except BaseException as error:
                connection.close()
                closed_while_idle = reused and isinstance(error, (ConnectionError, ssl.SSLEOFError))
                if not closed_while_idle:
                    raise
        if response.status // 100 != 2:
            connection.close()  # the server may not have read all that was sent
            raise _refusal(response, content)
        self._idle.append(connection)
        deadline.extend(_SECONDS_PER_REQUEST)
        return content, response.headers

    def _connection(self) -> tuple[http.client.HTTPConnection, bool]:
        if self._pid != os.getpid():  # a forked child must not talk on its parent's sockets
            self.close()
            self._pid = os.getpid()
        try:
            return self._idle.pop(), True
        except IndexError:
            host, port = self._address
            if self._tls is None:
                return http.client.HTTPConnection(host, port or 80), False
            return http.client.HTTPSConnection(host, port or 443, context=self._tls), False


def _tls_context() -> ssl.SSLContext:
    authority = os.environ.get("ARTIFACT_CA") or None
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise ValueError(f"ARTIFACT_CA={authority} holds no certificates: {error}") from error


def _send(
    connection: http.client.HTTPConnection,
    deadline: Deadline,
    method: str,
    path: str,
    headers: dict[str, str],
    body: bytes,
) -> http.client.HTTPResponse:
    connection.timeout = deadline.timeout()
    connection.request(method, path, headers=headers)
    view = memoryview(body)
    try:
        for start in range(0, len(body), _CHUNK):
            chunk = view[start : start + _CHUNK]
            connection.sock.settimeout(deadline.timeout())
            connection.sock.sendall(chunk)
            deadline.extend(len(chunk) * _SECONDS_PER_BYTE)
    except (ConnectionError, ssl.SSLEOFError):
        pass  # a server that refuses early has left its reason to be read

    def respond(sock: socket.socket, *_: Any, method: str) -> http.client.HTTPResponse:
        return http.client.HTTPResponse(_Reader(sock, deadline), method=method)  # type: ignore[arg-type]

    connection.response_class = respond  # type: ignore[assignment]
    return connection.getresponse()


def _refusal(response: http.client.HTTPResponse, content: bytes) -> Error:
    try:
        refusal = json.loads(content)
        reason, message = str(refusal["reason"]), str(refusal["message"])
        missing = [str(blob["digest"]) for blob in refusal.get("missing", ())]
        if refusal.get("lasting"):
            return LastingError(message)
    except (ValueError, KeyError, TypeError):
        reason, message, missing = "", f"it answered {response.status}", []
    if message.startswith("there is no route ") and ' "/scopes/' in message:
        message = "only the default scope can be used; a node runs an earlier release"
    if response.status >= 500 and reason != "no_space":
        return UnavailableError(message)
    if not missing:
        return RefusedError(message, response.status, reason)
    error = MissingBlobsError(message, response.status, reason)
    error.digests = missing
    return error


class Transport:
    """The nodes of a cluster, tried starting with the one that answered last."""

    def __init__(self, servers: Sequence[str], token: str, scope: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token has characters that no token has")
        self._nodes = [Node(url.strip(), token, scope) for url in servers if url.strip()]
        if not self._nodes:
            raise ValueError("no server was given; set ARTIFACT_SERVER")
        self._preferred = 0
        self._probed = len(self._nodes) == 1

    def close(self) -> None:
        for node in self._nodes:
            node.close()

    def _probe(self, deadline: Deadline) -> None:
        """Prefer the first node that answers, so that a paused one costs no timeout.

        Only probes are raced: a write must not be left waiting in a paused node's socket.
        """
        answers: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        share = Deadline(deadline.left() / 2)

        def ask(index: int) -> None:
            try:
                self._nodes[index].request(share, "GET", "/healthz")
            except (Error, OSError, http.client.HTTPException):
                answers.put(None)
            else:
                answers.put(index)

        asked = failed = 0
        while failed < len(self._nodes) and share.left() > 0:
            if asked < len(self._nodes):
                threading.Thread(target=ask, args=(asked,), daemon=True).start()
                asked += 1
            with contextlib.suppress(queue.Empty):
                if (index := answers.get(timeout=_PROBE_NEXT_AFTER)) is not None:
                    self._preferred = index
                    return
                failed += 1

    def failover(self, deadline: Deadline, attempt: Callable[[Node, Deadline], T]) -> T:
        """Try one node after another until one answers or the time is up."""
        if not self._probed:
            self._probed = True
            with contextlib.suppress(RuntimeError):  # no more threads can be started
                self._probe(deadline)
        count = len(self._nodes)
        reasons: dict[str, str] = {}
        while True:
            alive = False
            for turn, index in enumerate([(self._preferred + i) % count for i in range(count)]):
                node = self._nodes[index]
                # A node that hangs must leave time for the others.
                share = deadline.left() / (1 if turn == count - 1 else 2)
                try:
                    return attempt(node, Deadline(share, deadline))
                except (Error, OSError, http.client.HTTPException) as error:
                    # Any node would refuse the same, except that another's disk may have room.
                    last = turn == count - 1
                    if isinstance(error, RefusedError) and (error.reason != "no_space" or last):
                        raise
                    if not isinstance(error, LastingError):
                        alive |= isinstance(error, (UnavailableError, TimeoutError))
                    reasons[node.url] = str(error) or type(error).__name__
                    self._preferred = (index + 1) % count
            if not alive or deadline.left() <= _RETRY_EVERY:
                listed = "; ".join(f"{url}: {why}" for url, why in reasons.items())
                raise UnavailableError(f"the cluster is unavailable: {listed}")
            time.sleep(_RETRY_EVERY)
