"""A compiler with no PyTorch in it. Each argument is the key of one compile, after any options."""

import argparse
import contextlib
import json
import sys

from artifactd._cache import Artifact, Cache, Search, host_target
from artifactd._options import Options
from artifactd._report import Report

parser = argparse.ArgumentParser()
parser.add_argument("keys", nargs="*")
parser.add_argument("--traits", type=json.loads, default={})
parser.add_argument("--setup", type=float, default=0, help="seconds, in the first compile")
arguments = parser.parse_args()

report = Report("torch")
cache = Cache.connect(Options.resolve(timeout=60), report, "test", host_target(), ["compiler"])
results = []
for key in arguments.keys:
    if key == "pause":
        print("paused", flush=True)
        sys.stdin.readline()
        continue
    search = Search(cache, "test", key, built_for="test/model", traits=arguments.traits)
    with contextlib.closing(search):
        if artifact := search.find(lambda new: next(filter(None, map(cache.fetch, new)), None)):
            search.count_hit("graph", artifact)
        else:
            search.count_miss("graph")
            setup = 0 if report.setup_seconds else arguments.setup
            report.note_setup(setup)
            search.publish({}, Artifact(key.encode(), {}, 1000, setup_seconds=setup), key)
    results.append("hit" if artifact else "miss")
stats = report.stats()
print(json.dumps({"results": results, "hits": stats.hits.total(), "saved": stats.seconds_saved}))
