"""An entry is used only where everything that its compile specialised on still holds."""

import types

import pytest

from rig import Cluster

CASES = """float_argument float_after_a_hit narrow_guard size_that_another_worker_saw_first
    overlapping_inputs storage_offset opaque_call_in_a_nested_graph retained_graph
    traced_kernel""".split()

pytestmark = pytest.mark.essential


@pytest.fixture(scope="module", params=["graphs", "precompile"])
def scenario(request, binaries, workers, tmp_path_factory):
    with Cluster(binaries, tmp_path_factory.mktemp("cluster")) as cluster:
        job = cluster.servers, "specialised.py", request.param
        return types.SimpleNamespace(
            mode=request.param,
            first=workers.run(*job),
            edited=workers.run(*job, edited=True),
            again=workers.run(*job),
        )


@pytest.mark.parametrize("name", CASES)
def test_each_worker_gets_eagers_result(scenario, name):
    for reports in (scenario.first, scenario.edited, scenario.again):
        assert not reports[name]["error"], reports[name]["error"]


@pytest.mark.parametrize("name", CASES)
def test_the_same_program_still_compiles_no_graph(scenario, name):
    assert scenario.again[name]["hits"]["graph"] > 0
    assert "graph" not in scenario.again[name]["misses"]


def test_a_dynamic_graph_serves_the_size_that_its_publisher_ran_statically(scenario):
    # A worker that traces compiles its first size statically. A shared dynamic frame serves it too.
    published = scenario.edited["size_that_another_worker_saw_first"]["published"]
    assert published.get("graph", 0) == {"graphs": 1, "precompile": 0}[scenario.mode]
