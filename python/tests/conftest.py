import contextlib
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import Cluster, Team, Workers, need


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    """The folder of artifactd and artifactctl: ARTIFACT_TEST_BIN, or else a new build."""
    if built := os.environ.get("ARTIFACT_TEST_BIN"):
        return Path(built)
    root = Path(__file__).parents[2]
    need(shutil.which("go") and (root / "go.mod").exists(), "Go, with artifactd's source,")
    folder = tmp_path_factory.mktemp("bin")
    subprocess.run(["go", "build", "-o", f"{folder}/", "./cmd/..."], cwd=root, check=True)
    return folder


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    """Keeps the tests out of the user's cache folder."""
    monkeypatch.setenv("ARTIFACT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def start(binaries, tmp_path_factory):
    """Starts clusters that end with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Cluster(binaries, tmp_path_factory.mktemp("cluster"), *arguments, **options)
        )


@pytest.fixture
def cluster(start):
    return start()


@pytest.fixture
def team(start):
    return Team(start(token="a-long-enough-test-token"))


@pytest.fixture(scope="session")
def workers(tmp_path_factory):
    need(importlib.util.find_spec("torch"), "PyTorch")
    pool = Workers(tmp_path_factory)
    yield pool
    for worker in pool.started:
        worker.process.kill()
    shutil.rmtree(pool.toolchain)  # a precompiled header is hundreds of megabytes
