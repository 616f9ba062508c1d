"""A real decoder's frames. These tests take minutes, and so run only with ARTIFACT_TEST_LONG=1."""

import importlib.util
import os

import pytest

from rig import need


@pytest.mark.skipif(not os.environ.get("ARTIFACT_TEST_LONG"), reason="set ARTIFACT_TEST_LONG=1")
def test_a_bare_worker_generates_and_trains_without_tracing(cluster, workers):
    need(importlib.util.find_spec("transformers"), "transformers")
    first = workers.run(cluster.servers, "decoder.py")
    bare = workers.run(cluster.servers, "decoder.py", bare=True)
    assert [case["error"] for case in (*first.values(), *bare.values()) if case["error"]] == []
    assert [name for name, case in first.items() if case["traces"] == 0] == []
    outcomes = {
        name: (case["traces"], case["misses"], case["reasons"]) for name, case in bare.items()
    }
    assert outcomes == dict.fromkeys(first, (0, {}, ""))
