"""The look-up, lease and publication of one result."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import os
import time
import weakref
from collections.abc import Iterator, Mapping

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd._client import Document, sha256
from artifactd.triton import _describe
from artifactd.triton._describe import Subject

# For how many seconds a kernel on local disk may be used after an invalidation.
_TRUST_FOR = 10.0

_scope: contextvars.ContextVar[contextlib.ExitStack | None] = contextvars.ContextVar(
    "leases", default=None
)


@contextlib.contextmanager
def releasing_leases() -> Iterator[None]:
    """Release the leases that are taken inside, even if the compile fails."""
    with contextlib.ExitStack() as stack:
        stack.callback(_scope.reset, _scope.set(stack))
        yield


@dataclasses.dataclass(frozen=True)
class _Witness:
    """A valid entry. Nothing that all entries depend on was invalidated after its publication."""

    published: int
    expires: float


_witnesses: weakref.WeakKeyDictionary[Cache, _Witness] = weakref.WeakKeyDictionary()


def _witness(cache: Cache) -> _Witness | None:
    witness = _witnesses.get(cache)
    return witness if witness and time.monotonic() < witness.expires else None


class Lookup:
    """One result that Triton needs."""

    def __init__(self, cache: Cache, subject: Subject) -> None:
        self._cache, self._subject = cache, subject
        key = digest_of(subject.key, subject.facts)
        traits = {"stage": subject.kind, **_describe.versions(), **subject.traits, **subject.facts}
        label = "triton/" + subject.name
        self._search = Search(cache, "triton", key, built_for=label, traits=traits)
        self._listed: list[Document] = []
        self._missed_at: float | None = None

    def _note_valid(self, entries: list[Document]) -> None:
        if entries and self._search.online:
            oldest, known = min(int(e["published"]) for e in entries), _witness(self._cache)
            if known is None or oldest < known.published:
                _witnesses[self._cache] = _Witness(oldest, time.monotonic() + _TRUST_FOR)

    def stamp(self) -> Document:
        """Return what `is_current` needs to know of a local copy of the result."""
        made_for = digest_of(sorted(self._cache.options.depends), self._subject.facts)
        return {"for": made_for, "revision": self._search.revision or 0}

    def is_current(self, stamp: Document | None) -> bool:
        """Whether a local copy may be used. One without a stamp was made without us.

        The store is asked only if no earlier answer has ruled out an invalidation.
        """
        if stamp is None and not self._cache.options.depends:
            return True
        revision = stamp["revision"] if stamp and stamp["for"] == self.stamp()["for"] else -1
        if (witness := _witness(self._cache)) and witness.published <= revision:
            return True
        self._listed = self._search.entries()
        self._note_valid(self._listed)
        return not self._search.online or self._search.invalidated <= revision

    def find(self, *, lease: bool = True, explain: bool = True) -> Artifact | None:
        """Return the stored result. After a miss, call `publish` or `close`."""
        kind = self._subject.kind
        # A rank that tunes a kernel which communicates needs the ranks that would wait for it.
        tunes_alone = kind == _describe.AUTOTUNING and not _describe.is_distributed()
        lease = lease and (kind == _describe.KERNEL or tunes_alone)
        if (scope := _scope.get()) is not None:
            scope.callback(self.close)
        elif lease:  # Triton drops its cache manager when a compile ends, however it ends
            weakref.finalize(self, self._search.close)
        if (artifact := self._search.find(self._pick, kind if lease else "")) is not None:
            self._search.count_hit(kind, artifact)
            self.close()
            return artifact
        if explain and kind in (_describe.KERNEL, _describe.AUTOTUNING):
            self._search.count_miss(kind)
        else:  # unrelated results share the label
            self._cache.report.count_miss(kind, "absent" if self._search.online else "unavailable")
        self._missed_at = time.monotonic()
        return None

    def _pick(self, entries: list[Document]) -> Artifact | None:
        entries, self._listed = entries + self._listed, []
        self._note_valid(entries)
        for artifact in filter(None, map(self._cache.fetch, entries)):
            if all(os.path.basename(name) == name for name in artifact.files):
                return artifact
        return None

    def publish(
        self, payload: bytes, files: Mapping[str, bytes], seconds: float | None = None
    ) -> None:
        """Store the result, which by default took the time since the miss."""
        search, subject = self._search, self._subject
        if seconds is None:
            seconds = 0.0 if self._missed_at is None else time.monotonic() - self._missed_at
        if self._missed_at is None:
            search.entries()
        # A kernel's key determines its content. A single file may be overwritten, even with an
        # earlier content, so each write needs its own guards. The newest entry counts.
        guards = {} if files else {"content": sha256(payload), "after": str(search.revision)}
        # A backend for CPUs builds libraries for its host, which a kernel's key does not cover.
        is_native = any(name.endswith(".so") for name in files)
        artifact = Artifact(payload, files, seconds)
        if not is_native and search.publish(guards, artifact, f"{subject.kind} {subject.name}"):
            self._cache.report.count("published", subject.kind)
        self.close()

    def close(self) -> None:
        self._search.close()


def begin(cache: Cache | None, key: str, filename: str) -> Lookup | None:
    """Return the look-up of a file of Triton's cache, if it can be shared."""
    subject = _describe.file(key, filename) if cache else None
    return Lookup(cache, subject) if cache and subject else None
