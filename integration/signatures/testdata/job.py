"""Looks an entry up as the PyTorch, Triton and JAX clients do, and publishes it after a miss."""

from artifactd._cache import Artifact, Cache, Search, host_target
from artifactd._options import Options
from artifactd._report import Report

cache = Cache(Options.resolve(), Report(), "backend", host_target(["sse"]), ["tool"])
search = Search(cache, "test", "key", label="test/job")
found = search.find(lambda entries: next(map(cache.fetch, entries), None))
if not found:
    search.publish({"x": 'a "b" <é> \x7f'}, Artifact(b"code", {"library": b"more"}), "é \ud800")
print("hit" if found else "miss" if search.online else "offline")
