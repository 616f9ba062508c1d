"""A compiler's results as entries of a cluster. A failure is a warning, not an error."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import platform
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from artifactd._client import Document, EntryClient, sha256
from artifactd._lease import Lease
from artifactd._report import Report
from artifactd._transport import RefusedError, UnavailableError

T = TypeVar("T")

_ENTRY_FORMAT = 1
_PROGRAM_FORMAT = 1
_GUARD_VERSION = 1
_KERNEL_ABI = 1
_MAX_NAME = 255
_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 600.0
# Without a limit, a worker could wait in turn for every other worker whose variant differs.
_MAX_HOLDERS_AWAITED = 2


def digest_of(*parts: object) -> str:
    """Hash values that JSON can hold."""
    return sha256(json.dumps(parts, sort_keys=True).encode())


def check_name(name: str) -> str:
    """Return the name of a dependency, if a cluster would take it."""
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= _MAX_NAME):
        raise ValueError(f"a dependency is 1 to {_MAX_NAME} bytes of plain text, not {name!r}")
    return name


def host_target(features: Sequence[str] = ()) -> Document:
    machine = platform.machine()
    arch = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    target: Document = {"os": sys.platform, "arch": arch, "abi": _KERNEL_ABI}
    return target | {"features": sorted(features)} if features else target


@dataclasses.dataclass(frozen=True)
class Artifact:
    """What an entry holds."""

    payload: bytes
    files: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    notes: Document = dataclasses.field(default_factory=dict)
    """Metadata that the backend reads before it unpickles the payload."""


class Cache:
    """The entries that one backend has made for one target."""

    def __init__(
        self,
        client: EntryClient,
        report: Report,
        backend: str,
        target: Document,
        depends: Sequence[str],
        wait: float = 0.0,
    ) -> None:
        self.client = client
        self.report = report
        self.backend = backend
        self.target = target
        self.depends = frozenset(depends)
        self.wait = wait
        self.writable = True
        self._pause = _FIRST_PAUSE
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return time.monotonic() < self._paused_until

    @contextlib.contextmanager
    def requesting(self, doing: str, *, writing: bool = False) -> Iterator[None]:
        """Turn a failed request into a warning, and back off while the cluster is unavailable."""
        with self.report.tolerating(doing):
            try:
                yield
            except UnavailableError as error:
                self._paused_until = time.monotonic() + self._pause
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                self.report.log_once(f"compiling locally for now; {error}")
            except RefusedError as refusal:
                if refusal.reason == "stale":
                    self.report.log_once(f"not published: {refusal}", logging.INFO)
                    return
                if writing and refusal.status in (401, 403):
                    self.writable = False
                self.report.log_once(f"{doing}: the cluster refused: {refusal}")
            else:
                self._pause = _FIRST_PAUSE

    def send_counts(self, client: str, hits: int, misses: int, seconds_saved: float) -> None:
        if not self.paused:
            self.client.batch(timeout=1).report(client, hits, misses, seconds_saved)

    def fetch(self, entry: Document) -> Artifact | None:
        if not self.paused:
            with self.requesting("downloading an entry"):
                client = self.client.batch()
                line, _, payload = client.blob(entry["program"]["digest"]).partition(b"\n")
                header = json.loads(line)
                if header["format"] != _PROGRAM_FORMAT:
                    raise ValueError(f"its format {header['format']} is unknown")
                contents = [client.blob(blob["digest"]) for blob in entry.get("libraries", ())]
                files = dict(zip(header["files"], contents, strict=True))
                return Artifact(payload, files, float(header["seconds"]), header.get("notes", {}))
        return None


class Search:
    """One look-up of a code, and the lease and publication that may follow a miss.

    A publication points `name` at the code. Invalidating the name `built_for` drops the entry.
    """

    def __init__(
        self, cache: Cache, language: str, key: str, name: str = "", built_for: str = ""
    ) -> None:
        self._cache = cache
        self._code = {"hash": digest_of(language, key), "language": language}
        self._name = _shorten(name)
        # An edge on the name itself would also drop the entry when the name moves to other code.
        depends = cache.depends | ({_shorten("built-for:" + built_for)} if built_for else set())
        self._edges = [{"kind": "name", "to": name} for name in sorted(depends)]
        self.revision: int | None = None
        self._strategy = ""
        self._tried: set[str] = set()
        self._lease: Lease | None = None
        self._published = False
        self.invalidated = 0
        """The last revision at which an entry of this code was invalidated."""

    @property
    def publishes(self) -> bool:
        """Whether the cluster is expected to take the result of a compile."""
        cache = self._cache
        return self.revision is not None and not self._strategy and cache.writable

    def entries(self) -> list[Document]:
        """List the entries that fit and that no earlier call has listed, newest first."""
        cache = self._cache
        if not cache.paused:
            with cache.requesting("looking up an entry"):
                state = cache.client.state(self._code["hash"])
                self.revision = int(state["revision"])
                self._strategy = state.get("strategy", {}).get("own", "")
                self.invalidated = int(state.get("invalidated", 0))
                fitting = [] if self._strategy == "skip" else filter(self._fits, state["entries"])
                new = {k: e for e in fitting if (k := digest_of(e)) not in self._tried}
                self._tried.update(new)
                return list(reversed(new.values()))
        return []

    def _fits(self, entry: Document) -> bool:
        """Dependencies stand for code that no key covers, so they must match exactly."""
        return bool(
            entry["format"] == _ENTRY_FORMAT
            and entry["backend"] == self._cache.backend
            and entry["target"] == self._cache.target
            and entry.get("edges", []) == self._edges
        )

    def find(self, pick: Callable[[list[Document]], T | None], lease_on: str = "") -> T | None:
        """Return the result of `pick` on the entries, which is None for a miss.

        With `lease_on`, which names the variant, a miss waits for whoever is compiling it, or
        else takes the lease until `close`.
        """
        cache = self._cache
        found = pick(self.entries())
        if found is not None or not (lease_on and cache.wait and self.publishes):
            return found
        subject = digest_of(self._code, cache.backend, cache.target, self._edges, lease_on)
        self._lease = Lease(cache.client, subject)
        for _ in self._holder_changes(self._lease):
            if (found := pick(self.entries())) is not None:
                self._published = True
                break
        return found

    def _holder_changes(self, lease: Lease) -> Iterator[None]:
        """Yield whenever the lease has a new holder, since there may be a new entry then."""
        cache = self._cache
        give_up, delay = time.monotonic() + cache.wait, 0.05
        holders = [""]
        while not cache.paused:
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
                cache.report.log_once(f"another worker is still compiling after {cache.wait:g} s")
                return
            time.sleep(delay)
            delay = min(1.5 * delay, 1.0)

    def publish(
        self, guards: Mapping[str, str], artifact: Artifact, annotation: str, kind: str = "jit"
    ) -> bool:
        """Store an entry, unless a dependency has been invalidated since the look-up."""
        cache = self._cache
        if cache.paused or not self.publishes:
            return False
        names = sorted(artifact.files)
        header = {"format": _PROGRAM_FORMAT, "files": names, "seconds": round(artifact.seconds, 3)}
        header |= {"notes": artifact.notes} if artifact.notes else {}
        program = json.dumps(header).encode() + b"\n" + artifact.payload
        files = [artifact.files[name] for name in names]
        entry = {
            "format": _ENTRY_FORMAT,
            "code": self._code["hash"],
            "kind": kind,
            "backend": cache.backend,
            "target": cache.target,
            "guards": _encode_guards(guards),
            "program": _blob_of(program),
            "libraries": [_blob_of(file) for file in files],
            "edges": self._edges,
            "annotation": annotation,
            "compile_seconds": header["seconds"],
        }
        publication = {
            "code": self._code,
            "name": self._name,
            "entries": [entry],
            "began": self.revision,
        }
        with cache.requesting("publishing an entry", writing=True):
            cache.client.publish(publication, [program, *files])
            self._published = True
            return True
        return False

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease is None or not lease.held:
            return
        lease.abandon()
        if not self._cache.paused:
            with self._cache.requesting("releasing a compile lease"):
                lease.release("" if self._published else "the holder published nothing")


def _shorten(name: str) -> str:
    return name.encode()[:_MAX_NAME].decode(errors="ignore")


def _encode_guards(guards: Mapping[str, str]) -> Document:
    """Write named texts as a guard manager, which the cluster checks and `show` can print."""
    tests = [
        {"at": f'global["{name}"]', "equals": {"string": text}}
        for name, text in sorted(guards.items())
    ]
    return {"version": _GUARD_VERSION, "guards": tests}


def guards_of(entry: Document) -> dict[str, str]:
    """Return the guards that an entry was published with."""
    tests = entry["guards"]["guards"]
    return {test["at"].split('"')[1]: test["equals"]["string"] for test in tests}


def _blob_of(data: bytes) -> Document:
    return {"digest": sha256(data), "size": len(data)}
