"""A compiler's results as entries of a store: look-ups, leases and publications."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import logging
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from artifactd import _entry, _explain, _options, _wrap
from artifactd._client import Document
from artifactd._entry import BUILT_FOR, Artifact, digest_of, guards_of, host_target, shorten
from artifactd._explain import Miss, Traits
from artifactd._lease import Lease
from artifactd._options import Options
from artifactd._report import Report
from artifactd._store import Store
from artifactd._transport import RefusedError

__all__ = ["Artifact", "Cache", "Search", "digest_of", "guards_of", "host_target"]

T = TypeVar("T")

# Without a limit, a worker could wait in turn for every other worker whose variant differs.
_MAX_HOLDERS_AWAITED = 2
_ENTRIES_COMPARED = 200
_MAX_REASON = 1024


class Cache:
    """The entries that one backend has made for one target."""

    def __init__(
        self, options: Options, report: Report, backend: str, target: Document, edges: Sequence[str]
    ) -> None:
        self.options = options
        self.store = Store.of(options)
        self.report = report
        self.backend = backend
        self.target = target
        self.depends = frozenset([*edges, *options.depends])

    @classmethod
    def connect(
        cls, options: Options, report: Report, backend: str, target: Document, edges: Sequence[str]
    ) -> Cache:
        """Return a cache whose store gets the report's counts. `edges` adds to the dependencies."""
        report.send = None
        cache = cls(options, report, backend, target, edges)
        report.send = cache._send_counts
        return cache

    def requesting(
        self, doing: str, *, writing: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        return self.store.requesting(self.report, doing, writing=writing)

    def _send_counts(self, tally: Document) -> None:
        if self.store.paused:
            return
        client = self.store.client.batch(timeout=1)
        try:
            client.post("/v1/report", tally)
        except RefusedError as refusal:
            if refusal.reason == "too_large":  # for a node of an earlier release
                client.post("/v1/report", tally | {"served": []})

    def fetch(self, entry: Document) -> Artifact | None:
        local, client = self.store.local, self.store.client.batch()

        def read_blob(digest: str) -> bytes:
            if local and (content := local.blob(digest)) is not None:
                return content
            if self.store.paused:
                raise FileNotFoundError(digest)
            content = client.blob(digest)
            if local:
                local.add_blob(digest, content)
            return content

        with self.requesting("downloading an entry"), contextlib.suppress(FileNotFoundError):
            return _entry.decode(entry, read_blob)
        return None


def _in_look_up_order(entries: Iterable[Document]) -> list[Document]:
    """Put each scope's newest entry first. The store lists one scope after another."""
    scopes = itertools.groupby(entries, lambda entry: entry.get("scope"))
    return [entry for _, group in scopes for entry in reversed(list(group))]


class Search:
    """One look-up of a code, and the lease and publication that may follow a miss.

    A publication points `name` at the code. Invalidating the name `built_for` drops the entry;
    if that is None, entries are found whatever they were built for.
    `label` is what lists call the entry, and `traits`, or a function that returns them, explain a
    miss by comparison with the other entries of that label.
    """

    def __init__(
        self,
        cache: Cache,
        language: str,
        key: str,
        name: str = "",
        built_for: str | None = "",
        label: str = "",
        traits: Traits | Callable[[], Traits] = dict,
    ) -> None:
        self._cache = cache
        self._code = {"hash": digest_of(language, key), "language": language}
        self._name = shorten(name)
        self._label = shorten(label or built_for or name or language)
        self._describe = traits
        # An edge on the name itself would also drop the entry when the name moves to other code.
        depends = cache.depends | ({shorten(BUILT_FOR + built_for)} if built_for else set())
        self._edges = [{"kind": "name", "to": name} for name in sorted(depends)]
        self._for_any = built_for is None
        self._began = time.monotonic()
        self._strategy = ""
        self._tried: set[str] = set()
        self._lease: Lease | None = None
        self._published = False
        self._miss = Miss("absent")
        self._distrust = ""
        self.online = False
        """Whether the store has answered the look-up."""
        self.revision: int | None = None
        """A revision from before the compile. It is None if the store has refused the look-up."""
        self.invalidated = 0
        """The last revision at which an entry of this code was invalidated."""

    @property
    def publishes(self) -> bool:
        """Whether the store is expected to take the result of a compile, now or after an outage."""
        may_write = self._cache.store.writable and self._cache.options.keys.shares_compiles
        return self.revision is not None and not self._strategy and may_write

    def entries(self) -> list[Document]:
        """List the trusted entries that fit and that no earlier call has listed, newest first."""
        cache, store = self._cache, self._cache.store
        with cache.report.tolerating("looking up an entry"):
            state = store.state(cache.report, self._code["hash"])
            if state is not None:
                self.online, self.revision = True, int(state["revision"])
            elif store.paused and store.local and not self.online:
                self.revision = store.last_revision
                state = store.local.state(self._code["hash"]) if cache.options.allow_stale else None
            if state is not None:
                self._strategy = state.get("strategy", {}).get("own", "")
                self.invalidated = int(state.get("invalidated", 0))
                fitting = [] if self._strategy == "skip" else filter(self._fits, state["entries"])
                new = {k: e for e in fitting if (k := digest_of(e)) not in self._tried}
                self._tried.update(new)
                return list(filter(self._is_trusted, _in_look_up_order(new.values())))
        return []

    def _is_trusted(self, entry: Document) -> bool:
        refusal = self._cache.options.keys.refusal(entry, self._code["hash"])
        self._distrust = refusal or self._distrust
        return not refusal

    def _fits(self, entry: Document) -> bool:
        """Dependencies stand for code that no key covers, so they must match exactly."""
        edges = entry.get("edges", [])
        if self._for_any:
            edges = [edge for edge in edges if not edge["to"].startswith(BUILT_FOR)]
        return bool(
            entry["format"] == _entry.ENTRY_FORMAT
            and entry["backend"] == self._cache.backend
            and entry["target"] == self._cache.target
            and edges == self._edges
        )

    def find(self, pick: Callable[[list[Document]], T | None], lease_on: str = "") -> T | None:
        """Return the result of `pick` on the entries, which is None for a miss.

        With `lease_on`, which names the variant, a miss waits for whoever is compiling it, or
        else takes the lease until `close`.
        """
        cache = self._cache
        found = pick(self.entries())
        if found is not None or not (lease_on and cache.options.wait and self.publishes):
            return found
        subject = digest_of(self._code, cache.backend, cache.target, self._edges, lease_on)
        self._lease = Lease(cache.store.client, subject)
        for _ in self._holder_changes(self._lease):
            if (found := pick(self.entries())) is not None:
                self._published = True
                break
        return found

    def _holder_changes(self, lease: Lease) -> Iterator[None]:
        """Yield whenever the lease has a new holder, since there may be a new entry then."""
        cache, wait = self._cache, self._cache.options.wait
        give_up, delay = time.monotonic() + wait, 0.05
        holders = [""]
        while not cache.store.paused:
            holder, failure = "", ""
            with cache.requesting("asking for a compile lease", writing=True):
                answer = lease.claim(holders[-1])
                holder, failure = answer["holder"], answer.get("failure", "")
            if failure or holder != holders[-1]:
                holders.append(holder)
                yield
            if lease.held or failure or not holder or len(holders) > 1 + _MAX_HOLDERS_AWAITED:
                return
            if time.monotonic() + delay > give_up:
                cache.report.log_once(f"another worker is still compiling after {wait:g} s")
                return
            time.sleep(delay)
            delay = min(1.5 * delay, 1.0)

    def count_hit(self, kind: str, artifact: Artifact) -> None:
        """Count a compile that was avoided. The time since the search began was not saved."""
        spent = time.monotonic() - self._began
        if self._cache.report.count_hit(kind, self._code["hash"], artifact, spent):
            self._cache.store.note_saving(artifact.seconds)

    def count_miss(self, kind: str, rejection: str = "") -> None:
        """Count a miss and say why. `rejection` is why an entry with the right key was not used."""
        cache, report = self._cache, self._cache.report
        rejection = rejection or self._distrust
        self._miss = Miss("absent" if self.online else "unavailable")
        if self.online and not cache.store.paused:
            # A cluster of an earlier release has no such list.
            with cache.requesting("explaining a miss"), contextlib.suppress(RefusedError):
                stored = cache.store.client.entries(self._label, _ENTRIES_COMPARED)
                others = [entry for entry in stored if not report.is_own(entry)]
                self._miss = _explain.explain(self._entry(), others, rejection)
        report.count_miss(kind, self._miss.cause)
        if self._miss.entry:
            message = f"compiling {self._label}; the nearest stored entry is {self._miss.entry}: "
            report.explain(message + self._miss.reason, self._miss.reason)
        elif rejection:
            report.log_once(f"compiling {self._label}: {rejection}", logging.INFO)

    @functools.cached_property
    def _traits(self) -> dict[str, str]:
        traits = self._describe() if callable(self._describe) else self._describe
        depends = " ".join(sorted(self._cache.options.depends))
        return _explain.fit({**traits, "depends": depends} if depends else traits)

    def _entry(self) -> Document:
        """Return the fields of this search's entry that are known before the compile."""
        miss = self._miss
        reason = f"the nearest entry was {miss.entry}: {miss.reason}" if miss.entry else ""
        origin = {
            "job": shorten(_options.job()),
            "label": self._label,
            "host": shorten(socket.gethostname()),
            "traits": self._traits,
            "reason": shorten(reason, _MAX_REASON),
        }
        return {
            "code": self._code["hash"],
            "backend": self._cache.backend,
            "target": self._cache.target,
            "edges": self._edges,
            "origin": origin,
        }

    def publish(
        self, guards: Mapping[str, str], artifact: Artifact, annotation: str, kind: str = "jit"
    ) -> bool:
        """Store an entry, unless a dependency has been invalidated since the look-up."""
        cache = self._cache
        if not self.publishes:
            return False
        fields, blobs = _entry.encode(dataclasses.replace(artifact, run=_wrap.run_id()), guards)
        entry = self._entry() | fields | {"kind": kind, "annotation": annotation}
        entry = cache.options.keys.sign(entry)
        publication = {
            "code": self._code,
            "name": self._name,
            "entries": [entry],
            "began": self.revision,
        }
        cache.report.note_own(entry)
        self._published = cache.store.publish(cache.report, publication, blobs)
        return self._published

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease is None or not lease.held:
            return
        lease.abandon()
        if not self._cache.store.paused:
            with self._cache.requesting("releasing a compile lease"):
                lease.release("" if self._published else "the holder published nothing")
