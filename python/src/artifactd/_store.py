"""A process's connection to the store. A failure is one warning, never an error."""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Iterator

from artifactd import _local, _scopes, _wrap
from artifactd._client import Document, EntryClient
from artifactd._entry import digest_of, digests_of
from artifactd._options import Options
from artifactd._report import Report
from artifactd._transport import Error, RefusedError, UnavailableError

_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 600.0
_SLOW_LOOKUP = 0.25
_RETRY_EVERY = 5.0


class Store:
    """The client of a store, with what is known of its health. All compilers share one."""

    def __init__(
        self, server: str, token: str, scope: str, timeout: float, *, remote: bool = True
    ) -> None:
        self.client = EntryClient(server, token, scope=scope, timeout=timeout)
        self.timeout = timeout
        servers = sorted(url.strip() for url in server.split(","))
        scopes = [scope] if _scopes.key_of(scope, token) else []
        self.local = _local.LocalCache(digest_of(servers, token, *scopes)[:32]) if remote else None
        self.writable = True
        self._revision = 0
        self._pause = _FIRST_PAUSE
        self._paused_until = 0.0
        self._seconds_lost = 0.0
        self._warned = False
        self._retrying_in = 0  # the ID of the process whose thread retries publications

    @staticmethod
    def of(options: Options) -> Store:
        """Return the cluster that the options name, or else the embedded store of `wrap`."""
        environment = os.environ
        server = (
            environment.get("ARTIFACT_SERVER", "") if options.server is None else options.server
        )
        token = environment.get("ARTIFACT_TOKEN", "") if options.token is None else options.token
        if not isinstance(server, str):  # `Client` takes a list too
            server = ",".join(server)
        if not server.strip() and (wrap := _wrap.address()):
            return _shared(*wrap, options.scope, options.timeout, remote=False)
        return _shared(server, token, options.scope, options.timeout)

    @property
    def paused(self) -> bool:
        return time.monotonic() < self._paused_until

    @property
    def last_revision(self) -> int:
        """A revision that the store had reached before now, or 0."""
        return self._revision or (self.local.revision() if self.local else 0)

    @contextlib.contextmanager
    def requesting(self, report: Report, doing: str, *, writing: bool = False) -> Iterator[None]:
        """Turn a failed request into a warning, and back off while the store is unavailable."""
        with report.tolerating(doing):
            try:
                yield
            except UnavailableError as error:
                self._back_off(report, str(error))
            except RefusedError as refusal:
                if refusal.reason == "stale":
                    report.log_once(f"not published: {refusal}", logging.INFO)
                    return
                if refusal.status == 401 or (writing and refusal.status == 403):
                    self.writable = False
                self._warn(report, f"{doing}: the cluster refused: {refusal}")

    def _back_off(self, report: Report, why: str) -> None:
        self._paused_until = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._warn(report, f"compiling locally for now; {why}")

    def _warn(self, report: Report, message: str) -> None:
        warned, self._warned = self._warned, True
        shown = warned or _wrap.send("warn", {"topic": "store", "message": message})
        report.log_once(message, logging.DEBUG if shown else logging.WARNING)

    def state(self, report: Report, code: str) -> Document | None:
        """Return a code's valid entries, or None if the store does not say."""
        if not self._revision and not self.paused:
            self.publish_unpublished(report)  # so that they are not compiled again
        if self.paused:
            return None
        with self.requesting(report, "looking up an entry"):
            began = time.monotonic()
            state = self.client.state(code)
            first, self._revision = not self._revision, int(state["revision"])
            self._note_delay(report, time.monotonic() - began)
            if self.local:
                self.local.set_state(code, state)
                if first:
                    self.local.set_revision(self._revision)
            return state
        return None

    def _note_delay(self, report: Report, seconds: float) -> None:
        """Give up on a store whose slow answers cost more time than its hits save."""
        if seconds < _SLOW_LOOKUP:
            self._seconds_lost, self._pause = min(self._seconds_lost, 0), _FIRST_PAUSE
            return
        self._seconds_lost += seconds
        if self._seconds_lost > self.timeout:
            self._back_off(report, f"the cluster is slow: a look-up took {seconds:.1f} s")

    def note_saving(self, seconds: float) -> None:
        self._seconds_lost -= seconds

    def publish(self, report: Report, publication: Document, blobs: list[bytes]) -> bool:
        """Publish now, or else after the outage. Return whether it is, or will be, published."""
        (entry,), published = publication["entries"], False
        if not self.paused:
            with self.requesting(report, "publishing an entry", writing=True):
                self.client.publish(publication, blobs)
                published = True
        if self.local is None or not (published or self.paused):
            return published
        for i, digest in enumerate(digests_of(entry)):
            self.local.add_blob(digest, blobs[i])
        state = self.local.state(entry["code"]) or {"entries": []}
        self.local.set_state(entry["code"], state | {"entries": [*state["entries"], entry]})
        if published or not self.local.add_unpublished(publication):
            return published
        if self._retrying_in != os.getpid():
            self._retrying_in = os.getpid()
            atexit.register(self._publish_if_back, report)
            threading.Thread(target=self._retry, args=(report,), daemon=True).start()
        return True

    def _retry(self, report: Report) -> None:
        while True:
            time.sleep(_RETRY_EVERY)
            self._publish_if_back(report)

    def _publish_if_back(self, report: Report) -> None:
        if self.local is None or not self.writable or not any(self.local.unpublished()):
            return
        try:
            self.client.batch(timeout=1).state("0" * 64)
        except (Error, LookupError, TypeError, AttributeError):
            return
        if self._seconds_lost <= self.timeout:
            self._paused_until = 0
        self.publish_unpublished(report)

    def publish_unpublished(self, report: Report) -> None:
        """Publish what this machine compiled during an outage.

        Each publication names a revision from before its compile, so the store refuses one whose
        dependencies have been invalidated since.
        """
        if self.local is None:
            return
        for path, publication in self.local.unpublished():
            with self.requesting(report, "publishing an entry", writing=True):
                (entry,) = publication["entries"]
                blobs = [self.local.blob(digest) for digest in digests_of(entry)]
                kept = [blob for blob in blobs if blob is not None]
                try:
                    strategy = self.client.state(entry["code"]).get("strategy", {}).get("own")
                    if len(kept) == len(blobs) and not strategy:
                        self.client.publish(publication, kept)
                except RefusedError as refusal:
                    if refusal.reason != "no_space":
                        _local.remove(path)
                    raise
                _local.remove(path)
            if path.exists():
                return


_shared = functools.cache(Store)
