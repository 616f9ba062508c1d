"""Compile leases, which make a cold fleet compile once."""

from __future__ import annotations

import contextlib
import threading

from artifactd._client import Document, EntryClient, new_id
from artifactd._transport import Error

# A lease lasts four seconds, and three more once another worker has found it overdue.
_RENEW_EVERY = 1.0


class Lease:
    """One worker's attempt at the lease on a subject."""

    def __init__(self, client: EntryClient, subject: str) -> None:
        self._client = client
        self._worker = new_id()
        self._claim = {"subject": subject, "variant": subject, "worker": self._worker}
        self._released = threading.Event()
        self.held = False

    def claim(self, awaits: str) -> Document:
        """Ask once. If the lease is granted, it is renewed until `release`."""
        answer = self._client.claim(self._claim | {"awaits": awaits})
        if answer["holder"] == self._worker:
            self.held = True
            threading.Thread(target=self._renew, name="artifactd lease", daemon=True).start()
        return answer

    def _renew(self) -> None:
        while not self._released.wait(_RENEW_EVERY):
            with contextlib.suppress(Error):  # at worst, somebody else compiles too
                self._client.claim(self._claim | {"renew": True})

    def abandon(self) -> None:
        """Stop renewing, and let the lease run out."""
        self._released.set()

    def release(self, failure: str) -> None:
        """Give the lease up. A failure tells the waiting workers to compile for themselves."""
        self.abandon()
        self._client.claim(self._claim | {"release": True, "failure": failure})
