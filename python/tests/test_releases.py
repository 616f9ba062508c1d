"""Sharing without the hooks, on the PyTorch of the Python that ARTIFACT_TEST_PYTHON names."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import artifactd
from rig import PROGRAMS, clean_environment, need

long = pytest.mark.skipif(
    not os.environ.get("ARTIFACT_TEST_LONG"), reason="set ARTIFACT_TEST_LONG=1 to run it"
)


class Jobs:
    def __init__(self, python, servers, folders):
        self.python, self.servers, self.folders = python, servers, folders
        self.started = []
        # The folder that the package is installed in may hold another PyTorch.
        self.path = folders.mktemp("path")
        (self.path / "artifactd").symlink_to(Path(artifactd.__file__).parent)

    def start(self, *cases, home=None, compiler="g++", **variables):
        """Start a worker. It has empty caches, unless it is given an earlier worker's `home`."""
        home = home or self.folders.mktemp("worker")
        environment = clean_environment() | {
            "ARTIFACT_SERVER": self.servers,
            "ARTIFACT_CACHE": str(home / "cache"),
            "TMPDIR": str(home),
            "PYTHONPATH": str(self.path),
            "TORCHINDUCTOR_COMPILE_THREADS": "2",
            "OMP_NUM_THREADS": "1",
            "CONDA_PREFIX": str(self.python.parents[1]),  # conda-forge's 2.6 compiles only with it
            "CXX": str(compiler or home / "no-such-compiler"),
            **variables,
        }
        python = self.python
        if compiler is None:
            if not (home / "prefix").exists():
                (home / "prefix").symlink_to(python.parents[1])
            python, environment["PATH"] = home / "prefix" / "bin" / python.name, str(home)
        command = [python, PROGRAMS / "release.py", *cases]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        job = subprocess.Popen(command, env=environment, **pipes)
        self.started.append((job, home))
        return job

    def run(self, *cases, **options):
        return finish(self.start(*cases, **options))


def finish(job):
    output, _ = job.communicate(timeout=900)
    assert job.returncode == 0
    return json.loads(output)


def counts(report):
    return report["hits"], report["misses"], report["published"]


@pytest.fixture
def jobs(cluster, tmp_path_factory):
    python = shutil.which(os.environ.get("ARTIFACT_TEST_PYTHON", ""))
    need(python, "A Python with PyTorch, named by ARTIFACT_TEST_PYTHON,")
    need(shutil.which("g++"), "g++")
    jobs = Jobs(Path(python).absolute(), cluster.servers, tmp_path_factory)
    yield jobs
    for job, home in jobs.started:
        with job:
            job.kill()
        shutil.rmtree(home, ignore_errors=True)  # a precompiled header is hundreds of megabytes


def logging_compiler(folder, first=""):
    """Return a script that logs its arguments, runs the line `first`, and then acts as g++."""
    script, log = folder / "g++", folder / "log"
    real = shutil.which("g++")
    script.write_text(f'#!/bin/sh\necho "$@" >>{log}\n{first}\nexec {real} "$@"\n')
    script.chmod(0o755)
    return script, log


def test_a_second_worker_needs_no_compiler_while_the_first_still_runs(jobs):
    first = json.loads(jobs.start("train", "serve").stdout.readline())
    assert counts(first) == (0, 2, 2)
    second = jobs.run("move", "train", compiler=None)
    assert counts(second) == (2, 0, 0)
    assert second["seconds"] > 0
    assert ["is untested" in reason for reason in second["reasons"]] == [True]


@long
def test_a_cold_fleet_builds_each_kernel_once_and_only_avoided_builds_are_hits(jobs, tmp_path):
    orders = ["scale=2", "scale=3"], ["scale=3", "scale=2"]
    reports = [finish(job) for job in [jobs.start(*order) for order in orders]]
    assert [sum(column) for column in zip(*map(counts, reports))] == [2, 2, 2]  # noqa: B905

    compiler, log = logging_compiler(tmp_path)
    worker = {"home": jobs.folders.mktemp("worker"), "compiler": compiler}
    assert counts(jobs.run("scale=2", "move", "scale=2", **worker)) == (1, 0, 0)
    assert counts(jobs.run("scale=2", **worker)) == (0, 0, 0)  # Inductor's folder has it
    assert not log.exists()


@long
def test_a_miss_is_built_by_a_compiler_older_than_the_probed_one(jobs, tmp_path):
    jobs.run("scale=2")
    older, _ = logging_compiler(tmp_path, 'case "$*" in *-mfma*) exit 1 ;; esac')
    assert counts(jobs.run("scale=2", "scale=3", compiler=older)) == (1, 1, 1)
    assert counts(jobs.run("scale=3", compiler=None)) == (1, 0, 0)


@long
def test_depends_flags_and_invalidation_each_cause_a_build_despite_a_warm_folder(jobs, cluster):
    worker = {"home": jobs.folders.mktemp("worker"), "ARTIFACT_DEPENDS": "ops/a"}
    assert counts(jobs.run("scale=2", **worker)) == (0, 1, 1)
    for change in (
        {"ARTIFACT_DEPENDS": "ops/b"},
        {"TORCHINDUCTOR_CPP_ENABLE_UNSAFE_MATH_OPT_FLAG": "1"},
    ):
        assert counts(jobs.run("scale=2", **worker | change)) == (0, 1, 1)

    before = set(worker["home"].rglob("*.so"))
    cluster.client.invalidate("ops/a")
    assert counts(jobs.run("scale=2", **worker)) == (0, 1, 1)
    assert any(
        path.parent.name != "artifactd" for path in set(worker["home"].rglob("*.so")) - before
    )


@long
def test_in_an_outage_a_worker_builds_or_uses_stale_entries(jobs, cluster):
    home = jobs.folders.mktemp("worker")
    jobs.run("scale=2")
    jobs.run("scale=2", home=home, compiler=None)
    cluster.kill(cluster.addresses[0])
    jobs.run("scale=2", home=home, compiler=None, ARTIFACT_ALLOW_STALE="1", TIMEOUT="1")
    assert counts(jobs.run("scale=2", home=home, TIMEOUT="1"))[:2] == (0, 1)
