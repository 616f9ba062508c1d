"""One script, run by a first worker, by a bare one, and by one with edited source."""

import types

import pytest

from rig import Cluster

ORDINARY = """global_module training graph_breaks dynamic_shapes python_objects
    same_name_in_two_modules address_of_a_module break_in_a_loop
    function_made_before_a_break""".split()
EDITED = """rebound_function edited_function edited_library edited_constant new_module_attribute
    shadowed_builtin edited_default new_override patched_torch_class new_hook sentinel
    environment_variable dictionary_order autocast rank patch_that_only_torch_calls
    helper_of_a_patch patch_by_another_of_torchs patch_by_an_object new_attribute new_slot
    new_attribute_of_a_function new_attribute_of_a_module registered_class global_of_a_class_hook
    newly_set_variable list_in_a_class view_of_a_tensor cause_of_a_skip""".split()
UNSHAREABLE = {"assumed_constant": "assume_constant_result"}
AFTER_A_HIT = ["rebound_after_a_hit", "new_shapes_after_a_hit"]
# Dynamo traces these in some releases, and breaks the graph in others.
LOOKING_FOR_NAMES = ["missing_global", "listed_names"]
CHANGED = [*EDITED, *UNSHAREABLE, *AFTER_A_HIT, *LOOKING_FOR_NAMES]


def scenario(binaries, workers, folders, mode, same, changed):
    with Cluster(binaries, folders.mktemp("cluster"), 3) as cluster:
        one, two, three = cluster.addresses
        first = workers.run(one, "cases.py", mode, *same)
        bare = workers.run(two, "cases.py", mode, *same, bare=True)
        cluster.kill(cluster.leader())
        edited = workers.run(f"{three},{one}", "cases.py", mode, *changed, edited=True)
    return types.SimpleNamespace(first=first, bare=bare, edited=edited)


@pytest.fixture(scope="module")
def precompiled(binaries, workers, tmp_path_factory):
    return scenario(binaries, workers, tmp_path_factory, "precompile", ORDINARY + CHANGED, CHANGED)


@pytest.fixture(scope="module")
def traced(binaries, workers, tmp_path_factory):
    changed = ["autocast"]
    return scenario(binaries, workers, tmp_path_factory, "graphs", ORDINARY + changed, changed)


def succeeded(report):
    assert not report["error"], report["error"]
    return report


@pytest.mark.essential
class TestPrecompile:
    @pytest.mark.parametrize("name", ORDINARY + EDITED + AFTER_A_HIT)
    def test_a_bare_worker_neither_traces_nor_compiles(self, precompiled, name):
        first, bare = succeeded(precompiled.first[name]), succeeded(precompiled.bare[name])
        assert first["traces"] > 0
        assert (bare["traces"], bare["misses"], bare["reasons"]) == (0, {}, "")
        assert 0 < bare["hits"]["frame"] <= first["published"]["frame"]
        assert bare["torch"] != first["torch"]

    @pytest.mark.parametrize("name", CHANGED)
    def test_an_edit_gives_eagers_result(self, precompiled, name):
        edited = succeeded(precompiled.edited[name])
        assert edited["eager"] != succeeded(precompiled.first[name])["eager"]
        assert edited["traces"] > 0

    def test_hits_save_time(self, precompiled):
        assert precompiled.bare["training"]["seconds_saved"] > 0

    def test_a_worker_says_what_has_changed(self, precompiled):
        assert (
            "G['step'] is not what was traced" in precompiled.edited["rebound_function"]["reasons"]
        )

    @pytest.mark.parametrize(("name", "cause"), UNSHAREABLE.items())
    def test_an_unsafe_trace_is_not_shared_but_its_graph_is(self, precompiled, name, cause):
        bare = succeeded(precompiled.bare[name])
        assert cause in bare["reasons"]
        assert "graph" in bare["hits"]
        assert "graph" not in bare["misses"]

    @pytest.mark.parametrize("name", AFTER_A_HIT)
    def test_the_change_came_after_a_hit(self, precompiled, name):
        assert precompiled.edited[name]["hits"]["frame"] > 0

    def test_sizes_seen_by_the_publisher_make_the_next_one_dynamic(self, precompiled):
        edited = precompiled.edited["new_shapes_after_a_hit"]
        assert edited["misses"]["frame"] == edited["hits"]["frame"] == 3


class TestGraphs:
    @pytest.mark.parametrize("name", [*ORDINARY, "autocast"])
    def test_a_bare_worker_needs_no_compiler(self, traced, name):
        first, bare = succeeded(traced.first[name]), succeeded(traced.bare[name])
        assert bare["misses"] == {}
        assert bare["hits"]["graph"] > 0
        assert bare["hits"].get("kernel") == first["published"].get("kernel")

    def test_kernels_are_among_what_is_shared(self, traced):
        assert traced.bare["training"]["hits"]["kernel"] >= 2  # forward and backward

    def test_an_edit_gives_eagers_result(self, traced):
        assert succeeded(traced.edited["autocast"])["eager"] != traced.first["autocast"]["eager"]
