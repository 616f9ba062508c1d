import importlib.metadata
import importlib.util
import re

import pytest

from jobs import Jobs, counting
from rig import eventually, free_address, need, proxy

need(importlib.util.find_spec("jax"), "JAX")

TWO_DEVICES = "--xla_force_host_platform_device_count=2"


@pytest.fixture
def jobs(tmp_path_factory):
    with Jobs(tmp_path_factory, "jax_job.py") as pool:
        yield pool


def test_a_second_worker_compiles_only_what_differs(cluster, jobs):
    cases = ["train", "constant", "callback", "exported", "placed", "partitioned"]
    first = jobs.run(cluster.servers, *cases, XLA_FLAGS=TWO_DEVICES)
    worker = jobs.start(cluster.servers, *cases, "wider", edited=True, XLA_FLAGS=TWO_DEVICES)
    second = worker.finish()

    cold, warm = first["train"], second["train"]
    assert "step" in cold["compiled"]
    assert (cold["hits"], cold["saved"], cold["published"]) == (0, 0, len(cold["compiled"]))
    assert (warm["compiled"], warm["result"]) == ([], cold["result"])
    assert warm["hits"] == cold["published"]

    for case, results in {
        "constant": [1, 2],
        "callback": [2, 3],
        "exported": [0.29, 0.29],
        "placed": 2 * [[[0, 1, 3, 6], True, [0, 1, 3, 6]]],
        "partitioned": [[1, 1], [2, 2]],
    }.items():
        assert [first[case]["result"], second[case]["result"]] == results, case
    assert second["exported"]["compiled"] == []
    assert "is not shared: it uses custom_partitioning" in worker.warnings

    assert second["wider"]["compiled"] == ["step"]
    explanation = r"compiling jax/__main__\.step; .*float32\[4,8\], you have .*float32\[6,8\]"
    assert re.search(explanation, worker.warnings)


def test_other_flags_dependencies_or_hosts_miss(cluster, jobs):
    jobs.run(cluster.servers, "constant")
    flags = "--xla_cpu_enable_fast_math=true"
    worker = jobs.start(cluster.servers, "constant", XLA_FLAGS=flags)
    assert worker.finish()["constant"]["hits"] == 0
    assert f"XLA flags {flags}" in worker.warnings

    worker = jobs.start(cluster.servers, "depending", "elsewhere")
    assert worker.finish()["elsewhere"]["hits"] == 0
    assert "depends ops/norm" in worker.warnings
    assert "CPU extensions" in worker.warnings


def test_the_users_folder_works_but_does_not_outlive_an_invalidation(cluster, jobs, tmp_path):
    def run(servers, folder, *more):
        return jobs.run(servers, "reset", "train", *more, FOLDER=tmp_path / folder)

    def files(folder):
        return sorted(path.name.partition("-")[0] for path in (tmp_path / folder).glob("*-cache"))

    cold = run(cluster.servers, "first")["train"]
    assert len(files("first")) == cold["published"] > 0
    assert run(cluster.servers, "second")["train"]["hits"] == cold["published"]
    assert files("second") == files("first")

    (step,) = (tmp_path / "second").glob("jit_step-*-cache")
    written = step.stat().st_mtime_ns
    assert cluster.client.invalidate("jax/__main__.step") == 1
    assert run(cluster.servers, "second")["train"]["compiled"] == ["step"]
    assert step.stat().st_mtime_ns > written

    outage = run(free_address(), "second")["train"]
    assert (outage["compiled"], outage["result"]) == ([], cold["result"])


def test_a_pull_request_starts_warm_and_a_server_loads_only_what_was_signed(team, jobs, tmp_path):
    def compiled(role, *cases):
        one_machine = {"FOLDER": tmp_path / "folder", "ARTIFACT_CACHE": tmp_path / "cache"}
        one_machine["GATE"] = tmp_path  # which is open
        reports = jobs.run(team.cluster.servers, "reset", *cases, **role, **one_machine)
        assert "refused" not in jobs.started[-1].warnings
        return [name for case in cases for name in reports[case]["compiled"] if name[0] in "gs"]

    assert compiled(team.builder, "gated") == ["gated"]
    assert compiled(team.pr, "gated", "callback") == ["scaled"]
    assert compiled(team.unsigned, "callback") == ["scaled"]
    assert compiled(team.server, "gated", "callback") == ["scaled"]


def test_scopes_keep_the_users_folder_apart_without_a_store_too(jobs, tmp_path):
    jobs.run("", "reset", "constant", FOLDER=tmp_path, ARTIFACT_SCOPE="pr,main")
    assert {"-scope-" in path.name for path in tmp_path.glob("*-cache")} == {True}


def test_a_process_gains_nothing_from_its_own_entries_and_can_turn_the_cache_off(cluster, jobs):
    first, again, off = jobs.run(cluster.servers, "train", "again", "off").values()
    assert (again["compiled"], again["hits"], again["saved"]) == ([], 0, 0)
    assert (off["compiled"], off["published"]) == (first["compiled"], first["published"])


@pytest.mark.parametrize("fails", [False, True])
def test_a_worker_waits_for_the_holder_of_the_lease(cluster, jobs, tmp_path, fails):
    gate, requests = tmp_path / "gate", []
    holder = jobs.start(cluster.servers, "gated", GATE=gate, FAIL="yes" if fails else "")
    eventually(gate.with_suffix(".reached").exists)
    with proxy(cluster.addresses[0], counting(requests)) as address:
        waiter = jobs.start(address, "gated", GATE=gate, ARTIFACT_WAIT=3600)
        eventually(lambda: requests.count("POST /v1/claim") > 1)
        gate.touch()
        report = waiter.finish()["gated"]  # a holder whose compile failed is still running
    gate.with_suffix(".done").touch()
    assert (report["result"], report["compiled"]) == (2, ["gated"] if fails else [])
    assert holder.finish()["gated"]["compiled"] == ["gated"]


def test_processes_that_compile_together_all_hit_or_all_compile(cluster, jobs):
    if importlib.metadata.version("jax").startswith(("0.4.", "0.5.", "0.6.")):
        pytest.skip("on CPUs, this release's jax_share_binary_between_hosts hangs by itself")

    def run(*servers):
        shared = {"COORDINATOR": free_address(), "ARTIFACT_WAIT": 3600}
        ranks = [jobs.start(s, "ranks", RANK=rank, **shared) for rank, s in enumerate(servers)]
        reports = [rank.finish()["ranks"] for rank in ranks]
        assert [report["result"] for report in reports] == [3, 3]
        return [("total" in report["compiled"], report["hits"]) for report in reports]

    assert run(cluster.servers, cluster.servers) == [(True, 0), (False, 0)]
    assert run(cluster.servers, cluster.servers) == [(False, 1), (False, 1)]
    # The second would wait for ever for the first one's compile, if the first took its hit.
    assert run(cluster.servers, free_address()) == [(True, 0), (False, 0)]
    assert "another process of this job cannot use it" in jobs.started[-2].warnings


def test_a_moved_hook_costs_one_warning(cluster, jobs):
    worker = jobs.start(cluster.servers, "constant", MOVED="yes")
    assert worker.finish()["constant"]["result"] == 1
    (warning,) = worker.warnings.splitlines()
    assert re.match(r"artifactd: JAX \S+ is not supported, .* hook has moved", warning)
    assert cluster.client.codes() == []


def test_plug_ins_are_listed_with_their_versions(tmp_path, monkeypatch):
    from artifactd.jax import _describe

    names = ["jax_cuda12_pjrt-0.6.2", "libtpu-0.0.17", "nvidia_cudnn_cu12-9.8.0.87"]
    for name in [*names, "nvidia_ml_py-12.0", "jaxtyping-0.3"]:
        (tmp_path / f"{name}.dist-info").mkdir()
    monkeypatch.setattr("sys.path", [str(tmp_path), str(tmp_path / "absent")])
    assert _describe.plug_ins() == names
