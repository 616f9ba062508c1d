import importlib.util
import subprocess

import pytest

from rig import free_address, need, proxy

need(importlib.util.find_spec("triton"), "Triton")

SETTINGS = {
    "TRITON_CACHE_MANAGER": "triton.runtime.cache:RemoteCacheManager",
    "TRITON_REMOTE_CACHE_BACKEND": "artifactd.triton:Backend",
}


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
        folder = tmp_path / str(version)
        folder.mkdir(exist_ok=True)
        source = f"int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}"
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
        subprocess.run(command, input=source, text=True, check=True)
        return compile_on(cluster.servers, LD_LIBRARY_PATH=str(folder))["hit"]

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
