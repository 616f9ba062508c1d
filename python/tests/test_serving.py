"""What servers do with PyTorch is warm on a second worker."""

import shutil
import types

import pytest

from rig import Cluster

pytestmark = pytest.mark.essential


def succeeded(reports):
    assert {name: report["error"] for name, report in reports.items() if report["error"]} == {}
    return reports


def test_vllms_calls_need_no_compiler_with_or_without_its_folder(workers, cluster, tmp_path):
    def run(folder, **options):
        folder.mkdir(exist_ok=True)
        return succeeded(workers.run(cluster.servers, "piecewise.py", folder, **options))

    first = run(workers.toolchain / "server")
    assert len(first) == 3
    assert all(report["published"]["graph"] == 2 for report in first.values())

    for report in run(tmp_path / "empty", bare=True).values():
        assert report["misses"] == {}, report
        assert report["hits"].keys() & {"graph", "autograd"}, report

    shutil.move(workers.toolchain / "server", tmp_path / "restored")
    restored = run(tmp_path / "restored", bare=True)
    assert [report["misses"] for report in restored.values()] == [{}] * 3
    assert restored["saved_pieces"]["hits"] == {"kernel": 1}


@pytest.fixture(scope="module")
def settings(binaries, workers, tmp_path_factory):
    with Cluster(binaries, tmp_path_factory.mktemp("cluster")) as cluster:
        job, names = (cluster.servers, "settings.py"), ("frozen_weights", "training", "uncacheable")
        first = succeeded(workers.run(*job, "precompile", *names))
        second = workers.run(*job, "graphs", *names, "frozen_scalar", edited=True)
    return types.SimpleNamespace(first=first, second=succeeded(second))


def test_a_frozen_graph_serves_other_weights_unless_they_are_in_its_code(settings):
    assert settings.second["frozen_weights"]["hits"]["graph"] == 1
    assert settings.second["frozen_weights"]["misses"] == {}
    assert settings.second["frozen_scalar"]["misses"]["graph"] == 1


def test_training_with_precompile_warms_a_worker_without_it(settings):
    assert settings.second["training"]["hits"] == {"autograd": 1, "graph": 2}
    assert settings.second["training"]["misses"] == {}


def test_a_graph_that_pytorch_cannot_cache_says_so_and_shares_its_kernels(settings):
    assert "not shared: PyTorch cannot cache it" in settings.first["uncacheable"]["reasons"]
    assert settings.second["uncacheable"]["hits"] == {"kernel": 1}
