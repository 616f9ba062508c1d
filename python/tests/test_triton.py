import importlib.util
import json
import subprocess
from pathlib import Path

import pytest

from jobs import Jobs, counting
from rig import eventually, free_address, need, proxy

need(importlib.util.find_spec("triton"), "Triton")

SETTINGS = {
    "TRITON_CACHE_MANAGER": "triton.runtime.cache:RemoteCacheManager",
    "TRITON_REMOTE_CACHE_BACKEND": "artifactd.triton:Backend",
}


@pytest.fixture
def jobs(tmp_path_factory):
    with Jobs(tmp_path_factory, "triton_job.py") as pool:
        yield pool


def library(folder, name, source):
    """Build a stand-in for one of the driver's libraries, and return its folder."""
    folder.mkdir(exist_ok=True)
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / name]
    subprocess.run(command, input=source, text=True, check=True)
    return str(folder)


@pytest.fixture
def compile_on(workers, tmp_path_factory):
    def run(servers, **variables):
        variables |= SETTINGS | {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
        return workers.run(servers, "gpu_kernel.py", **variables)["increment"]

    return run


def test_a_kernel_is_one_entry_and_a_hit_on_another_node(start, compile_on):
    cluster, tokens = start(3, token="a-long-enough-test-token"), set()

    def note(request, status, body):
        tokens.add(request.headers["Authorization"])
        return status, body

    with proxy(cluster.addresses[0], note) as address:
        first = compile_on(address, ARTIFACT_TOKEN=cluster.token)
    assert tokens == {"Bearer " + cluster.token}
    (code,) = cluster.client.codes()
    (entry,) = cluster.client.state(code["code"])["entries"]
    assert len(entry["libraries"]) == first["files"] + 1  # and the metadata

    assert not first["hit"]
    assert compile_on(cluster.addresses[1], ARTIFACT_TOKEN=cluster.token) == first | {"hit": True}


def test_a_kernel_is_shared_only_with_the_same_driver(cluster, compile_on, tmp_path):
    def with_driver(version):
        source = f"int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}"
        folder = library(tmp_path / str(version), "libcuda.so.1", source)
        return compile_on(cluster.servers, LD_LIBRARY_PATH=folder)["hit"]

    assert [with_driver(version) for version in (12080, 13000, 12080)] == [False, False, True]


def test_a_compile_outlives_the_cluster(compile_on):
    assert not compile_on(free_address())["hit"]


def test_a_lone_file_is_shared_and_can_be_replaced(cluster, monkeypatch, tmp_path):
    from triton.runtime.cache import get_cache_manager

    from artifactd.triton import _shared

    for name, value in (SETTINGS | {"ARTIFACT_SERVER": cluster.servers}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    _shared.cache_clear()
    assert get_cache_manager("ab").get_file("tuning.json") is None
    for text in ("first", "second", "first"):
        get_cache_manager("ab").put(text, "tuning.json")
        with open(get_cache_manager("ab").get_file("tuning.json")) as file:
            assert file.read() == text


def test_a_second_worker_has_the_files_in_its_own_folder_and_needs_no_c_compiler(cluster, jobs):
    first = jobs.run(cluster.servers, "kernel", "launcher")
    worker = jobs.start(cluster.servers, "kernel", "launcher", CC="no-such-compiler")
    second = worker.finish()
    assert (first["kernel"]["compiled"], second["kernel"]["compiled"]) == ([4], [])
    assert second["kernel"]["result"] == first["kernel"]["result"]
    assert second["launcher"]["result"] == 42
    assert second["launcher"]["hits"] == {"kernel": 1, "launcher": 1}
    (listing,) = worker.folder.glob("triton/*/__grp__increment.json")
    paths = [Path(path) for path in json.loads(listing.read_text())["child_paths"].values()]
    assert listing.with_name("increment.cubin") in paths
    assert all(path.is_file() and path.parent == listing.parent for path in paths)

    assert jobs.run(cluster.servers, "kernel", **SETTINGS)["kernel"]["hits"] == {"kernel": 1}

    edited = jobs.start(cluster.servers, "kernel", edited=True)
    assert edited.finish()["kernel"]["compiled"] == [4]
    assert "published with globals STEP=constexpr[1]" in edited.warnings


def test_local_kernels_cost_one_look_up_and_do_not_outlive_an_invalidation(cluster, jobs, tmp_path):
    def run(servers):
        return jobs.run(servers, "kernels", TRITON_CACHE_DIR=tmp_path)["kernels"]["compiled"]

    assert run(cluster.servers) == [1, 2, 4]
    requests = []
    with proxy(cluster.addresses[0], counting(requests)) as address:
        assert run(address) == []
    assert [request.partition("?")[0] for request in requests] == ["GET /v1/timeline"]
    assert cluster.client.invalidate("triton") == 3
    assert run(free_address()) == []
    assert run(cluster.servers) == [1, 2, 4]


def test_a_pull_request_starts_warm_and_a_server_loads_only_what_was_signed(team, jobs, tmp_path):
    def compiled(role, case):
        reports = jobs.run(team.cluster.servers, case, TRITON_CACHE_DIR=tmp_path, **role)
        return reports[case]["compiled"]

    assert compiled(team.builder, "kernel") == [4]
    assert compiled(team.pr | SETTINGS, "kernels") == [1, 2]
    assert compiled(team.unsigned, "kernels") == [1, 2]
    # It has the same token and scope as the job that has left those two in the folder.
    assert compiled(team.builder, "kernels") == [1, 2]
    assert compiled(team.server, "kernels") == []
    assert "artifactd:" not in jobs.started[-1].warnings
    assert [folder.name[:6] for folder in tmp_path.iterdir()] == ["scope-"] * 4


def test_scopes_keep_the_backends_folder_apart_without_a_store_too(jobs, tmp_path):
    jobs.run("", "kernel", TRITON_CACHE_DIR=tmp_path, ARTIFACT_SCOPE="pr,main", **SETTINGS)
    assert [folder.name[:6] for folder in tmp_path.iterdir()] == ["scope-"]


@pytest.mark.parametrize(
    "variables",
    [
        {"TRITON_CACHE_MANAGER": "__main__:OwnManager"},
        {"TRITON_KERNEL_OVERRIDE": 1},
        {"OWN_STAGES": 1},
    ],
)
def test_a_users_own_manager_or_kernel_is_left_alone(cluster, jobs, variables):
    assert jobs.run(cluster.servers, "kernel", **variables)["kernel"]["compiled"] == [4]
    assert cluster.client.codes() == []


@pytest.mark.parametrize(("fails", "settings"), [(False, SETTINGS), (True, {})])
def test_a_worker_waits_for_the_holder_of_the_lease(cluster, jobs, tmp_path, fails, settings):
    gate, requests = tmp_path / "gate", []
    case, failure = ("failing", "yes") if fails else ("kernel", "")
    holder = jobs.start(cluster.servers, case, GATE=gate, FAIL=failure, **settings)
    eventually(gate.with_suffix(".reached").exists)
    with proxy(cluster.addresses[0], counting(requests)) as address:
        waiter = jobs.start(address, "kernel", ARTIFACT_WAIT=3600)
        eventually(lambda: requests.count("POST /v1/claim") > 1)
        gate.touch()
        report = waiter.finish()["kernel"]  # a holder whose compile failed is still running
    gate.with_suffix(".done").touch()
    assert report["compiled"] == ([4] if fails else [])
    assert holder.finish()[case]["compiled"] == [4]


def test_timings_are_shared_between_gpus_of_one_model(cluster, jobs, tmp_path):
    def tune(model, best, **variables):
        source = f"""#include <string.h>
        int nvmlInit_v2(void) {{ return 0; }}
        int nvmlShutdown(void) {{ return 0; }}
        int nvmlDeviceGetCount_v2(int *count) {{ *count = 1; return 0; }}
        int nvmlDeviceGetHandleByIndex_v2(void) {{ return 0; }}
        int nvmlSystemGetDriverVersion(void) {{ return 0; }}
        int nvmlDeviceGetName(void *device, char *name) {{ strcpy(name, "{model}"); return 0; }}"""
        variables["LD_LIBRARY_PATH"] = library(tmp_path / model, "libnvidia-ml.so.1", source)
        report = jobs.run(cluster.servers, "tune", BEST=best, **variables)["tune"]
        return report["result"], report["timed"]

    assert tune("A100", best=2) == (2, [1, 2])
    assert tune("A100", best=1) == (2, [])
    assert tune("A100", best=1, TRITON_CACHE_AUTOTUNING=0) == (1, [1, 2])
    assert tune("A30", best=1) == (1, [1, 2])
    assert "published with GPU model A100, you have A30" in jobs.started[-1].warnings
    assert tune("A100", best=1, DEPTH=2) == (1, [1, 2])  # a constant that is not in the tuner's key


def test_inductors_best_configuration_is_shared(cluster, jobs):
    need(importlib.util.find_spec("torch"), "PyTorch")
    reports = jobs.run(cluster.servers, "inductor", "bundled")
    assert reports["inductor"]["result"] == [[64, 128], [128], [64, 128]]
    assert reports["bundled"]["result"] == [128]


def test_a_moved_hook_costs_one_warning(cluster, jobs):
    worker = jobs.start(cluster.servers, "kernel", MOVED="yes")
    assert worker.finish()["kernel"]["compiled"] == [4]
    (warning,) = [line for line in worker.warnings.splitlines() if line.startswith("artifactd")]
    assert "is not supported, so its kernels are not shared: its cache hook has moved" in warning
