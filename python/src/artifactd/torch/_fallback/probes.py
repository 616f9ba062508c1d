"""The answers to Inductor's probes of the compiler, which decide what code it generates."""

from __future__ import annotations

import contextlib
import json
import time
from typing import Any

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd._client import Document
from artifactd.torch import _build
from artifactd.torch._private import compiler
from artifactd.torch._private.compiler import Probe


class Probes:
    """Gives all workers the same answers, so that they generate the same kernels.

    An answer is not counted as a hit: by itself it gives the job no compiled code.
    """

    def __init__(self, sharing: _build.Sharing) -> None:
        self._sharing = sharing
        self._answers: dict[str, Any] = {}

    def answer(self, probe: Probe) -> Any:
        cache = self._sharing.cache
        if cache is None:
            return probe.run()
        key = digest_of(probe.question, _build.processor())
        if key not in self._answers:
            self._answers[key] = _share(cache, key, probe)
        return self._answers[key]


def _share(cache: Cache, key: str, probe: Probe) -> Any:
    def pick(entries: list[Document]) -> Artifact | None:
        stored = [artifact for entry in reversed(entries) if (artifact := cache.fetch(entry))]
        sound = [artifact for artifact in stored if probe.is_sound(json.loads(artifact.payload))]
        # One broken compiler must not make a fleet's kernels scalar, so those who can probe again.
        return next(iter(sound if sound or compiler.is_installed() else stored), None)

    search = Search(cache, "torch-probe", key, label="torch/compiler-probe")
    with contextlib.closing(search):
        with cache.report.tolerating("looking up a probe of the compiler"):
            if found := search.find(pick, lease_on=key):
                return json.loads(found.payload)
        began = time.monotonic()
        answer = probe.run()
        cache.report.note_setup(time.monotonic() - began)
        with cache.report.tolerating("publishing a probe of the compiler"):
            text = json.dumps(answer)
            search.publish({"answer": text}, Artifact(text.encode()), "probe of the C++ compiler")
        return answer
