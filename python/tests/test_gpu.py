"""Real compiles and launches on an NVIDIA GPU. CI has none, so these tests skip there too."""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest

from artifactd import _gpu
from jobs import Jobs
from rig import need

if not _gpu.driver():
    pytest.skip("this machine has no NVIDIA driver", allow_module_level=True)
need(importlib.util.find_spec("torch"), "PyTorch")
need(importlib.util.find_spec("triton"), "Triton")

MODELS = ["inference", "training", "autocast", "dynamic", "dropout", "tuned"]
MODES = ["on_cpu", "cuda_graphs", "max_autotune", "compiled_kernels", "operator"]
SETTINGS = ["tf32", "precision", "convolution", "dtype", "device"]
KERNELS = ["kernels", "compiled_kernels", "operator", "trial_runs"]


@pytest.fixture(scope="session")
def counted_tools(tmp_path_factory):
    """The variables that make Triton note each run of its assembler and its C compiler."""
    folder = tmp_path_factory.mktemp("tools")
    ptxas = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"
    for name, program in {"ptxas": ptxas, "gcc": shutil.which("gcc")}.items():
        note = f'[ "$1" = --version ] || echo {name} >>"$PROGRAMS_RUN"'
        (folder / name).write_text(f'#!/bin/sh\n{note}\nexec {program} "$@"\n')
        (folder / name).chmod(0o755)
    return {"TRITON_PTXAS_PATH": folder / "ptxas", "CC": folder / "gcc"}


@pytest.fixture
def run(cluster, binaries, counted_tools, tmp_path, tmp_path_factory):
    """Runs a worker with empty caches, which shares them in the given way."""
    wrap, shared = [binaries / "artifactctl", "wrap"], tmp_path / "shared"
    ways = {
        "alone": {},
        "enable": {"CALL_ENABLE": 1},
        "variable": {"ARTIFACT_ENABLE": "torch,triton"},
        "wrap": {"prefix": wrap},
        "precompile": {"prefix": [*wrap, "--precompile"]},
        "no-hooks": {"prefix": wrap, "WITHOUT_HOOKS": 1},
        "share": {
            "prefix": [*wrap, "--share", f"caches={shared}"],
            "ARTIFACT_ENABLE": "",
            "TORCHINDUCTOR_CACHE_DIR": shared / "inductor",
            "TRITON_CACHE_DIR": shared / "triton",
        },
    }

    def run(way, cases, **options):
        (tmp_path / "programs").write_text("")
        options |= {"PROGRAMS_RUN": tmp_path / "programs", "TORCHINDUCTOR_COMPILE_THREADS": 2}
        worker = jobs.start(cluster.servers, *cases, **ways[way], **counted_tools, **options)
        reports = worker.finish()
        print(way, *reports.values(), worker.warnings, sep="\n")
        # On another machine, this worker's paths may be ones that cannot be written.
        shutil.rmtree(worker.folder)
        worker.folder.touch()
        shutil.rmtree(shared, ignore_errors=True)
        assert not re.search("^artifactd: .*Error", worker.warnings, re.MULTILINE)
        return reports

    with Jobs(tmp_path_factory, "cuda_job.py") as jobs:
        yield run


def results(reports):
    return {name: report["result"] for name, report in reports.items()}


@pytest.mark.parametrize("cases", [MODELS, MODES], ids=["models", "modes"])
@pytest.mark.parametrize("way", ["enable", "variable", "wrap", "precompile", "share"])
def test_a_second_worker_compiles_and_tunes_nothing(run, way, cases):
    first, second = run(way, cases), run(way, cases)
    assert results(second) == results(first)
    for name in cases:
        assert first[name]["work"].keys() - {"traces"}, name
        is_traced = way != "precompile" or name in KERNELS
        assert second[name]["work"].keys() <= ({"traces"} if is_traced else set()), name


def test_a_release_without_hooks_shares_its_kernels_and_tunings(run):
    first, second = run("no-hooks", MODELS), run("no-hooks", MODELS)
    assert results(second) == results(first)
    assert first["training"]["work"].keys() >= {"ptxas", "tunings"}
    assert {kind for case in second.values() for kind in case["work"]} == {"traces", "graphs"}


@pytest.mark.parametrize("cases", [SETTINGS, KERNELS], ids=["settings", "kernels"])
@pytest.mark.parametrize("way", ["wrap", "precompile"])
def test_an_edited_worker_gets_what_it_would_get_alone(run, way, cases):
    first = results(run(way, cases))
    second = results(run(way, cases, edited=True))
    assert second == results(run("alone", cases, edited=True))
    assert [name for name in cases if first[name] == second[name]] == []


@pytest.mark.parametrize("way", ["wrap", "precompile", "share"])
def test_a_worker_whose_gpu_is_hidden_gets_no_code_for_it(run, way):
    for variables, device in 2 * [({}, "cuda:0"), ({"CUDA_VISIBLE_DEVICES": ""}, "cpu")]:
        assert run(way, ["visible"], **variables)["visible"]["result"] == device


@pytest.mark.parametrize("way", ["wrap", "precompile"])
def test_a_graph_does_not_bring_kernels_that_triton_would_build_otherwise(run, way):
    run(way, ["dtype"])
    assert "ptxas" in run(way, ["dtype"], PTXAS_OPTIONS="--fmad=false")["dtype"]["work"]


def test_jax_compiles_only_what_differs(cluster, tmp_path_factory):
    need(importlib.util.find_spec("jax_plugins"), "JAX's plug-in for CUDA")
    cases = ["train", "constant", "callback", "product"]
    on_gpu = {"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with Jobs(tmp_path_factory, "jax_job.py") as jobs:
        first, second, edited, on_cpu = (
            jobs.run(cluster.servers, *cases, **options)
            for options in (on_gpu, on_gpu, on_gpu | {"edited": True}, {})
        )
    print(first, second, edited, on_cpu, *(worker.warnings for worker in jobs.started), sep="\n")
    assert results(second) == results(first)
    assert [second[name]["compiled"] for name in cases] == len(cases) * [[]]
    assert [name for name in cases if results(edited)[name] == results(first)[name]] == ["train"]
    assert "step" in on_cpu["train"]["compiled"]
