"""Fixtures for artifactd.Session as pip installs it."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def binaries():
    """The wheel's own programs."""
    return Path(sys.executable).parent


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def own_store(own_cache, shared_cache, monkeypatch, tmp_path):
    """Each test has a new store, but they share a cache, which saves compiling kernels again."""
    monkeypatch.setenv("ARTIFACT_CACHE", str(shared_cache))
    monkeypatch.setenv("ARTIFACT_DATA", str(tmp_path / "store"))
    monkeypatch.delenv("ARTIFACT_SERVER", raising=False)


@pytest.fixture
def ctl(binaries):
    return lambda *words: subprocess.check_output([binaries / "artifactctl", *words], text=True)


@pytest.fixture(params=["embedded", "cluster"])
def either_store(request, monkeypatch):
    if request.param == "cluster":
        monkeypatch.setenv("ARTIFACT_SERVER", request.getfixturevalue("cluster").servers)
