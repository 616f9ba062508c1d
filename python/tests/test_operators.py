"""Code that a graph only names, run by a first worker, a bare one, and one with edited source."""

import importlib.util
import os
import shutil
import subprocess
import types
from pathlib import Path

import pytest

from rig import PROGRAMS, Cluster, need

EDITED = """autograd_formula setup_context constant_of_a_fake_kernel schema helper_of_a_composite
    operator_in_a_formula autocast_rule cpp_composite helper_of_a_backward
    function_with_setup_context closure_of_a_function function_in_inference checkpointed reentrant
    global_of_a_policy list_as_a_policy""".split()
UNSHAREABLE = {
    "kernel_from_before_enable": "named::early was registered before enable()",
    "environment_of_a_composite": "named.variable cannot be described: it uses os.getenv",
    "constant_argument": "runs named.body itself",
}
CASES = [*EDITED, *UNSHAREABLE, "kernel_for_a_device"]
TRACED = ["autograd_formula", "schema", "helper_of_a_backward", "reentrant", "global_of_a_policy"]

pytestmark = pytest.mark.essential


def build_extension(output, target):
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    need(compiler, "a C++ compiler")
    libraries = Path(importlib.util.find_spec("torch").origin).with_name("lib")
    flags = ["-shared", "-fPIC", f'-DTARGET="{target}"', f"-L{libraries}", "-ltorch_cpu"]
    subprocess.run([compiler, PROGRAMS / "native.cpp", "-o", output, *flags], check=True)
    return str(output)


@pytest.fixture(scope="module")
def reports(binaries, workers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    extensions = {
        "ORIGINAL": build_extension(folder / "original.so", "aten::t"),
        "EDITED": build_extension(folder / "edited.so", "aten::alias"),
    }
    with Cluster(binaries, folder) as cluster:

        def run(cases, **options):
            found = workers.run(cluster.servers, "operators.py", *cases, **options, **extensions)
            assert [case["error"] for case in found.values() if case["error"]] == []
            return found

        return types.SimpleNamespace(
            first=run(CASES),
            bare=run([name + "/traced" for name in TRACED] + CASES, bare=True),
            edited=run(CASES, edited=True),
        )


@pytest.mark.parametrize("name", EDITED)
def test_a_bare_worker_neither_traces_nor_compiles(reports, name):
    first, bare = reports.first[name], reports.bare[name]
    assert (first["traces"], first["reasons"].count("every worker")) == (1, 0)
    assert (bare["traces"], bare["misses"], bare["reasons"]) == (0, {}, "")


@pytest.mark.parametrize("name", TRACED)
def test_a_worker_that_traces_gets_the_autograd_entry(reports, name):
    traced = reports.bare[name + "/traced"]
    assert (traced["hits"].get("autograd"), traced["misses"]) == (1, {})


@pytest.mark.parametrize("name", [*EDITED, *UNSHAREABLE])
def test_an_edit_gives_eagers_result(reports, name):
    edited = reports.edited[name]
    assert edited["eager"] != reports.first[name]["eager"]
    assert edited["traces"] > 0
    assert "autograd" not in edited["hits"]


def test_a_worker_names_the_operator_that_has_changed(reports):
    reasons = reports.edited["autograd_formula"]["reasons"]
    assert "the custom operator named.double.default is not what was traced" in reasons


def test_a_kernel_that_is_only_called_may_differ(reports):
    edited = reports.edited["kernel_for_a_device"]
    assert edited["eager"] != reports.first["kernel_for_a_device"]["eager"]
    assert edited["traces"] == 0


@pytest.mark.parametrize(("name", "cause"), UNSHAREABLE.items())
def test_what_cannot_be_described_is_traced_but_its_graph_is_shared(reports, name, cause):
    bare = reports.bare[name]
    assert cause in bare["reasons"]
    assert "graph" in bare["hits"]
    assert "graph" not in bare["misses"]
