"""The look-up, lease and publication of one executable."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd._client import Document
from artifactd.jax import _background, _describe, _pickling, _private
from artifactd.jax._agreement import Agreement, Source

# Part of every key. Raise it when the meaning of a key or the form of a payload changes.
_FORMAT = 1
_KIND = "executable"

_agreement = Agreement()


@dataclasses.dataclass(frozen=True)
class _Hit:
    executable: Any
    artifact: Artifact


class Request:
    """One compile that JAX is about to do."""

    def __init__(
        self, cache: Cache, call: _private.Compile, function: _describe.Function | None
    ) -> None:
        self._cache, self._call = cache, call
        self._function = function or _describe.Function(call.name)
        self._collaborators = call.collaborators()
        self._host = _describe.host(call.backend.platform) | _describe.devices(call.devices)
        self._traits: dict[str, str] = {}
        key = digest_of(_FORMAT, call.portable_key(), self._host)
        label = self._function.label
        self._search = Search(cache, "jax", key, built_for=label, traits=lambda: self._traits)
        self._missed = False
        self._compiled: tuple[bytes, float] | None = None

    @property
    def _is_trivial(self) -> bool:
        """Whether it is a single operation such as `x + 1`, of which a job compiles dozens."""
        return self._function.is_jaxs_own and self._call.is_small

    @property
    def _trusts_folder(self) -> bool:
        """Whether the user's own cache may answer. It knows of no invalidation or `depends`."""
        search = self._search
        return not (search.online and (search.invalidated or self._cache.options.depends))

    def find(self, read_folder: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
        """Return an executable and its compile time, or two Nones, as JAX's own cache does."""
        report = self._cache.report
        hit = self._load(self._search.entries())
        sources = Source.STORE if hit else Source.NOWHERE
        sources |= Source.FOLDER if self._trusts_folder else Source.NOWHERE
        if self._collaborators:
            sources = self._agree(sources)
        if Source.STORE not in sources:
            rejection = "another process of this job cannot use it" if hit else ""
            hit = None
            if Source.FOLDER in sources and (found := read_folder())[0] is not None:
                return found  # it is not published, since any kind of host may have written it
            with report.tolerating("looking up an executable"):
                hit = self._wait_or_miss(rejection)
        with report.tolerating("updating JAX's cache folder"):
            if not self._trusts_folder:
                self._call.remove_from_folder(unless=hit.artifact.payload if hit else None)
            if hit:
                self._call.add_to_folder(hit.artifact.payload, hit.artifact.seconds)
        if hit is None:
            return None, None
        if self._call.backend.platform == "cpu":
            with report.tolerating("serialize_executable may not work on a hit"):
                _pickling.remember(hit.executable, hit.artifact.payload)
        self._search.count_hit(_KIND, hit.artifact)
        return hit.executable, hit.artifact.seconds

    def _load(self, entries: list[Document]) -> _Hit | None:
        for artifact in filter(None, map(self._cache.fetch, entries)):
            with self._cache.report.tolerating(f"loading {self._function.label}"):
                return _Hit(self._call.load(artifact.payload), artifact)
        return None

    def _agree(self, own: Source) -> Source:
        options, report = self._cache.options, self._cache.report
        seconds, common = max(options.wait, options.timeout), own & Source.FOLDER
        with report.tolerating("asking the job's other processes"):
            # Not JAX's key, which in some releases differs between the processes.
            subject = digest_of(self._call.name, _describe.inputs(self._function))
            common = _agreement.decide(subject, self._collaborators, own, seconds)
        if _agreement.timed_out:
            report.log_once(
                "executables that span processes are not shared: "
                f"a process of this job did not answer in {seconds:g} s"
            )
        return common

    def _wait_or_miss(self, rejection: str) -> _Hit | None:
        cache, function = self._cache, self._function
        if unkeyed := self._call.unkeyed_code(bool(cache.options.depends)):
            cache.report.log_once(f"{function.label} is not shared: it uses {unkeyed}")
            cache.report.count_miss(_KIND, "absent")
            return None
        # A lease would cost more than a trivial compile, and its holder may need the waiters.
        leases = not (self._is_trivial or self._collaborators)
        if leases and (hit := self._search.find(self._load, lease_on=_KIND)):
            return hit
        self._missed = True
        self._traits = {"inputs": _describe.inputs(function), **self._host, **_describe.settings()}
        self._traits["compression"] = _private.compression()
        if not self._is_trivial:
            self._search.count_miss(_KIND, rejection)
        else:  # their explanations would bury those of the user's functions
            cause = "invalidated" if self._search.invalidated else "absent"
            cache.report.count_miss(_KIND, cause if self._search.online else "unavailable")
        return None

    def compiled(self, executable: Any, seconds: float) -> None:
        """Note the result of the compile. Of several collaborators, the first publishes it."""
        is_first = self._collaborators[:1] in ([], [_private.process()])
        if self._missed and is_first and self._search.publishes:
            self._compiled = self._call.serialize(executable), seconds

    def close(self) -> None:
        """Publish the result, if there is one, and release the lease."""
        if self._compiled is None:
            self._search.close()
        else:
            _background.run(self._publish)

    def _publish(self) -> None:
        report, label = self._cache.report, self._function.label
        compiled, self._compiled = self._compiled, None
        with report.tolerating(f"publishing {label}"):
            if compiled is not None:
                serialized, seconds = compiled
                artifact = Artifact(_private.pack(serialized, seconds), seconds=seconds)
                if self._search.publish({}, artifact, label.removeprefix("jax/")):
                    report.count("published", _KIND)
        self._search.close()
