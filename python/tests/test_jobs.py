"""What every compiler's cache does for a job: its counts, its explanations and its outages."""

import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import artifactd
from artifactd._entry import digest_of
from rig import PROGRAMS, clean_environment, eventually


@pytest.fixture
def launch(cluster, tmp_path):
    def launch(*arguments, machine="a", **variables):
        environment = clean_environment() | variables
        environment |= {
            "ARTIFACT_SERVER": cluster.servers,
            "ARTIFACT_CACHE": str(tmp_path / machine),
            "PYTHONPATH": str(Path(artifactd.__file__).parents[1]),
        }
        command = [sys.executable, PROGRAMS / "compiler.py", *arguments]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=environment, text=True, **pipes)

    return launch


def finish(job):
    output, log = job.communicate("\n", timeout=120)
    assert job.returncode == 0, log
    return json.loads(output.splitlines()[-1]) | {"log": log}


@pytest.fixture
def run(launch):
    return lambda *arguments, **options: finish(launch(*arguments, **options))


def metric(cluster, pattern):
    with urllib.request.urlopen(f"http://{cluster.servers}/metrics") as metrics:
        return float(re.search(pattern + r"[^ ]* (.*)", metrics.read().decode())[1])


def restart(cluster):
    cluster.start(cluster.servers)
    cluster.wait_for(cluster.servers)


def test_a_process_saves_no_time_by_its_own_entries_or_by_reading_one_twice(run, cluster):
    cold = run("f", "f", "f")
    assert (cold["results"], cold["hits"], cold["saved"]) == (["miss", "hit", "hit"], 0, 0)
    warm = run("f", "f", machine="b")
    assert warm["hits"] == 1
    assert 900 < warm["saved"] < 1000  # less the time to get it
    assert metric(cluster, r'saved\w*\{client="torch"') == pytest.approx(warm["saved"], abs=0.01)


def test_a_wrapped_job_saves_no_time_by_what_its_other_processes_compiled(run, cluster):
    job = {"ARTIFACT_WRAP_URL": f"http://{cluster.servers}", "ARTIFACT_WRAP_TOKEN": "first"}
    run("f", **job)
    again = run("f", **job)
    assert (again["results"], again["hits"], again["saved"]) == (["hit"], 0, 0)
    assert run("f", **job | {"ARTIFACT_WRAP_TOKEN": "second"})["hits"] == 1


def test_a_one_time_set_up_is_saved_once_and_not_by_a_process_that_repeats_it(run, cluster):
    for key in "fg":
        run(key, "--setup=500")
    warm, partly = run("f", "g")["saved"], run("f", "g", "h", "--setup=500")["saved"]
    assert 2400 < warm < 2500
    assert 1900 < partly < 2000
    assert metric(cluster, r'saved\w*\{client="torch"') == pytest.approx(warm + partly, abs=0.01)


BASE = {"threads": "1", "PyTorch": "2.10", "GPU": "A100", "inputs": "x=float32[4] y=int64[2]"}


@pytest.mark.parametrize(
    ("change", "reason", "cause"),
    [
        ({"threads": "2"}, "published with 1 thread, you have 2", "guards"),
        ({"PyTorch": "2.16"}, "published with PyTorch 2.10, you have 2.16", "guards"),
        ({"GPU": "H100"}, "published with GPU A100, you have H100", "target"),
        (
            {"inputs": "x=float32[8] y=int64[2]"},
            "published with inputs x=float32[4], you have x=float32[8]",
            "guards",
        ),
        ({}, "it was compiled from other code, or with other settings", "guards"),
    ],
)
def test_a_miss_names_the_nearest_entry_and_what_differs(run, cluster, change, reason, cause):
    assert run("near", "--traits", json.dumps(BASE))["log"] == ""
    run("far", "--traits", json.dumps(dict.fromkeys(BASE, "other")))
    before = metric(cluster, f'client="torch",reason="{cause}"')
    log = run("new", "--traits", json.dumps(BASE | change))["log"]
    found = re.fullmatch(r"artifactd: compiling test/model; .* entry is (\w{12}): (.*)\n", log)
    assert found[2] == reason
    assert found[1] in cluster.ctl("show", digest_of("test", "near"))
    assert reason in cluster.ctl("explain", "test/model")
    assert metric(cluster, f'client="torch",reason="{cause}"') == before + 1


def test_a_miss_names_the_invalidation(run, cluster):
    run("f")
    cluster.client.invalidate("compiler")
    assert re.search(r"it was invalidated by name compiler at revision \d", run("f")["log"])
    assert metric(cluster, 'client="torch",reason="invalidated"') == 1


def test_a_running_job_publishes_after_the_outage_what_it_compiled_during_it(launch, cluster):
    cluster.stop(cluster.servers)
    job = launch("f", "pause")
    assert job.stdout.readline() == "paused\n"
    restart(cluster)
    eventually(lambda: cluster.client.state(digest_of("test", "f"))["entries"])
    assert finish(job)["log"].count("\n") == 1


def test_the_next_job_publishes_it_unless_it_has_been_invalidated_since(run, cluster):
    cluster.client.invalidate("kept")
    run("other")
    cluster.stop(cluster.servers)
    for name in ("kept", "dropped"):
        assert run(name, ARTIFACT_DEPENDS=name)["results"] == ["miss"]
    restart(cluster)
    cluster.client.invalidate("dropped")
    run("other")
    assert run("kept", machine="b", ARTIFACT_DEPENDS="kept")["results"] == ["hit"]
    assert run("dropped", machine="b", ARTIFACT_DEPENDS="dropped")["results"] == ["miss"]


def test_a_job_with_another_token_does_not_publish_it(run, cluster):
    cluster.stop(cluster.servers)
    run("f", ARTIFACT_TOKEN="untrusted")
    restart(cluster)
    assert run("f")["results"] == ["miss"]


def test_a_worker_that_was_warm_may_use_its_own_disk_during_an_outage(run, cluster, tmp_path):
    run("published", machine="b")
    run("fetched", "invalidated", "damaged")
    run("fetched", "invalidated", "damaged", machine="b")
    cluster.ctl("reset", "--all", digest_of("test", "invalidated"))
    cluster.ctl("strategy", digest_of("test", "invalidated"), "run-only")
    run("invalidated", machine="b")
    for blob in (tmp_path / "b").glob("python/blobs/*"):
        blob.write_bytes(blob.read_bytes().replace(b"damaged", b"changed"))
    cluster.stop(cluster.servers)

    keys = "published", "fetched", "invalidated", "damaged"
    stale = run(*keys, machine="b", ARTIFACT_ALLOW_STALE="1")
    assert stale["results"] == ["hit", "hit", "miss", "miss"]
    assert run("fetched", machine="b")["results"] == ["miss"]


def test_the_local_cache_is_trimmed_and_may_be_unwritable(run, tmp_path):
    run(*(str(number) * 2000 for number in range(10)))
    (tmp_path / "a/python/trimmed").unlink()
    run("f", ARTIFACT_CACHE_SIZE="5KiB")
    assert sum(blob.stat().st_size for blob in tmp_path.glob("a/python/blobs/*")) < 6000

    (tmp_path / "file").touch()
    homeless = run("f", machine="file/cache")
    assert (homeless["results"], homeless["log"]) == (["hit"], "")
