"""A job with one kernel, on many workers and failing clusters."""

import json
import re
import subprocess
import sys
import types
import urllib.request

import pytest

from rig import Cluster, corrupting, free_address, proxy


def run(workers, servers, *calls, **options):
    reports = workers.run(servers, "job.py", *map(json.dumps, calls), **options)
    for report in reports.values():
        assert not report["error"], report["error"]
    return reports


CALL = {"precompile": True, "depends": ["ops/my_norm"]}


@pytest.fixture(scope="module")
def cold(binaries, workers, tmp_path_factory):
    """What two cold fleets of forked workers reported, and a backup of what they published."""
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(binaries, folder) as cluster:
        reports = run(workers, cluster.servers, CALL | {"children": 3}, {"children": 2})
        cluster.ctl("backup", folder / "backup")
    fleets = [[r for name, r in reports.items() if name[0] == call] for call in "01"]
    return types.SimpleNamespace(
        precompiling=fleets[0], tracing=fleets[1], backup=folder / "backup"
    )


@pytest.fixture
def warm(cold, cluster):
    """A cluster that has the entries of CALL."""
    cluster.ctl("restore", cold.backup)
    return cluster


def test_a_cold_fleet_of_forked_workers_compiles_once(cold):
    assert sorted(report["traces"] for report in cold.precompiling) == [0, 0, 0, 1]
    assert sorted(report["misses"].get("kernel", 0) for report in cold.precompiling) == [0, 0, 0, 1]


def test_workers_that_trace_still_run_inductor_once(cold):
    assert [report["traces"] for report in cold.tracing] == [1, 1, 1]
    assert sorted(report["misses"].get("graph", 0) for report in cold.tracing) == [0, 0, 1]


def test_a_worker_with_trusted_keys_loads_only_what_was_signed(workers, warm, tmp_path):
    key = warm.ctl("key", "create", tmp_path / "key").strip()
    trusting = {"ARTIFACT_TRUSTED_KEYS": key}
    builder = run(workers, warm.servers, CALL, ARTIFACT_SIGN_KEY=str(tmp_path / "key"), **trusting)
    assert (builder["0"]["traces"], builder["0"]["hits"]) == (1, {})
    report = run(workers, warm.servers, CALL, bare=True, **trusting)["0"]
    assert (report["traces"], report["misses"]) == (0, {})


def test_artifactctl_works_on_the_entries(workers, warm):
    name = "torch/__main__.activation"
    assert name in warm.ctl("ls")
    shown = warm.ctl("show", name)
    for expected in ("activation(x=4x4)", "ops/my_norm", "name torch/2.", "linux/", "python 3."):
        assert expected in shown

    warm.ctl("reset", name)
    report = run(workers, warm.servers, CALL, bare=True)["0"]
    assert (report["traces"], report["misses"]) == (1, {"frame": 1})
    with urllib.request.urlopen(f"http://{warm.servers}/metrics") as metrics:
        saved = re.search(r'saved\w*\{client="torch"\} (.*)', metrics.read().decode())
    assert float(saved[1]) == pytest.approx(report["seconds_saved"], abs=0.01)

    # This worker has all of it in its own cache, which must not outlive the invalidation.
    warm.ctl("invalidate", "ops/my_norm")
    report = run(workers, warm.servers, CALL)["0"]
    assert report["hits"] == {}
    assert report["published"] == {"frame": 1, "autograd": 1, "graph": 1, "kernel": 1}


@pytest.mark.parametrize("call", [CALL, {}])
def test_invalidating_a_function_drops_its_graphs_and_kernels(workers, warm, call):
    warm.ctl("invalidate", "torch/__main__.activation")
    report = run(workers, warm.servers, call)["0"]
    assert report["hits"] == {}
    assert report["published"].keys() >= {"autograd", "graph", "kernel"}


def test_verify_compiles_again_and_reports_an_entry_that_differs(workers, warm):
    call = CALL | {"verify": 1}
    same, changed = run(workers, warm.servers, call, call | {"unseen_change": True}).values()
    assert same["verified"] == {"frame": 1, "autograd": 1, "graph": 1}
    assert same["differed"] == same["hits"] == same["published"] == {}
    assert changed["differed"] == {"graph": 1}
    assert "graph entry of torch/__main__.activation differs" in changed["reasons"]


@pytest.mark.essential
def test_a_fault_in_the_client_costs_only_a_warning(workers, cluster):
    faults = """_build.state _build.processor _frames.Frames.function _frames._publish
        _graphs.Graphs.find _graphs.publishing.output_of _graphs.publishing.Publisher.save
        _private.shapes.Shapes.new_guards
        _hooks.tracer._witness _kernels.Kernels.of_module""".split()
    calls = [CALL | {"fault": fault, "depends": [fault]} for fault in faults]
    for fault, report in zip(faults, run(workers, cluster.servers, *calls).values(), strict=True):
        assert f"ZeroDivisionError: {fault}" in report["reasons"]


@pytest.mark.essential
def test_a_failing_cluster_costs_only_a_warning(workers, start):
    warm, frozen, leaderless = start(), start(), start(3)
    frozen.freeze(frozen.servers)
    for address in leaderless.addresses[1:]:
        leaderless.kill(address)

    guarded = start(token="a-long-enough-test-token")
    reader = guarded.ctl("token", "create", "reader").strip()

    def no_space(request, status, body):
        refusal = b'{"reason": "no_space", "message": "the disk is full"}'
        return (507, refusal) if request.path.startswith("/v1/publish") else (status, body)

    with proxy(warm.servers, corrupting) as corrupt, proxy(start().servers, no_space) as full:
        failures = {
            "refused": {"server": free_address()},
            "timed out": {"server": frozen.servers, "timeout": 1},
            leaderless.addresses[0]: {"server": leaderless.servers, "timeout": 1},
            "does not match its digest": {"server": corrupt},
            "lease: the cluster refused": {"server": guarded.servers, "token": reader},
            "looking up an entry: the cluster refused": {"server": guarded.servers, "token": "no"},
            "the disk is full": {"server": full},
        }
        calls = [{"precompile": True} | call for call in ({}, *failures.values())]
        worker = workers.start(warm.servers, "job.py", *map(json.dumps, calls), '{"server": ""}')
        reports = worker.finish()
    assert [report["error"] for report in reports.values()] == [""] * 9
    for number, cause in enumerate(failures, 1):
        assert cause in reports[str(number)]["reasons"]
        assert cause in worker.warnings
    assert "ARTIFACT_SERVER" in worker.warnings


def test_another_isa_or_thread_count_gets_its_own_entries(workers, warm):
    same, threads = run(workers, warm.servers, CALL, CALL | {"threads": 2}).values()
    scalar = run(workers, warm.servers, CALL, ATEN_CPU_CAPABILITY="default")["0"]
    assert same["misses"] == scalar["hits"] == {}
    assert set(threads["hits"]) <= {"kernel"}  # if the C++ came out the same, it is loaded already
    entries = warm.client.state("torch/__main__.activation")["entries"]
    assert len(entries) == 3
    assert not entries[2]["target"].get("features")


def test_a_truncated_library_is_replaced(workers, warm, tmp_path):
    def truncate(libraries):
        assert libraries
        for library in libraries:
            library.write_bytes(library.read_bytes()[:5000])

    run(workers, warm.servers, CALL, bare=True, home=tmp_path)
    truncate(list(tmp_path.rglob("*.so")))
    report = run(workers, warm.servers, CALL, bare=True, home=tmp_path)["0"]
    assert report["hits"]["kernel"] == 1

    built = list(workers.toolchain.rglob("*.main.so"))
    truncate(built)  # Inductor's own, used when the cluster is away
    run(workers, free_address(), {})
    for library in built:
        library.unlink()


def test_a_release_that_does_not_exist_yet_starts_without_a_compiler(workers, cluster):
    first = run(workers, cluster.servers, {"version": "9.0.0", "precompile": True})["0"]
    assert (first["hits"], first["published"]) == ({}, {"kernel": 1})
    worker = workers.start(cluster.servers, "job.py", '{"version": "9.0.0"}', bare=True)
    second = worker.finish()["0"]
    assert "9.0.0 is untested" in worker.warnings
    assert (second["error"], second["traces"], second["hits"]) == ("", 1, {"kernel": 1})


def test_importing_the_package_imports_no_compiler():
    check = "import sys, artifactd; sys.exit(bool({'torch', 'triton'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)
