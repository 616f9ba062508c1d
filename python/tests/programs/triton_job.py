"""Runs the Triton cases that its arguments name. They compile for a GPU, but need none."""

import ctypes
import hashlib
import importlib
import json
import os
import sys
import time
import types
from pathlib import Path

import triton
import triton.language as tl
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import FileCacheManager

import artifactd.triton

CUDABackend = backends["nvidia"].compiler
TARGET = GPUTarget("cuda", 80, 32)
STEP = tl.constexpr(1)  # edit: STEP = tl.constexpr(2)
compiled, timed = [], []


class Driver:
    """Stands in for a GPU."""

    def get_current_target(self):
        return TARGET

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_benchmarker(self):
        return measure


def measure(call, quantiles):
    """Compile the next configuration, and give it a time that makes BEST win."""
    call()
    timed.append(len(timed) + 1)
    return 3 * [abs(timed[-1] - int(os.environ["BEST"]))]


class OwnManager(FileCacheManager):
    pass


def add_stages_and_note(self, *args, add_stages=CUDABackend.add_stages):
    compiled.append(args[1].num_warps)
    if gate := os.environ.get("GATE"):  # the test decides when this compile ends, and how
        Path(gate + ".reached").touch()
        wait_for(gate)
        if os.environ.get("FAIL"):
            raise RuntimeError("the compile failed")
    return add_stages(self, *args)


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.02)


@triton.jit
def increment(pointer):
    offsets = tl.arange(0, 64)
    tl.store(pointer + offsets, tl.load(pointer + offsets) + STEP)


def kernel(warps=4):
    source = triton.compiler.ASTSource(increment, {"pointer": "*fp32"})
    made = triton.compile(source, target=TARGET, options={"num_warps": warps})
    return hashlib.sha256(made.asm["cubin"]).hexdigest()


def kernels():
    return [kernel(warps) for warps in (1, 2, 4)]


def failing():
    try:
        kernel()
    except RuntimeError as error:
        kept = error  # its traceback refers to the cache manager
        wait_for(os.environ["GATE"] + ".done")
        return str(kept)


def launcher():
    from triton.runtime import build

    text = """#include <Python.h>
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "stub"};
    PyMODINIT_FUNC PyInit_stub(void) { return PyModule_Create(&definition); }
    int answer(void) { return 42; }"""
    driver = backends["nvidia"].driver.get_current_target.__globals__
    driver.update(libraries=[], library_dirs=list)  # there is no libcuda to link to
    module = (driver | vars(build))["compile_module_from_src"](text, "stub")
    return ctypes.CDLL(module.__file__).answer()


@triton.jit
def tunable(size, TYPE: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    pass


def tune():
    """Return the best configuration. Its key and its values are not ones that JSON can hold."""
    configs = [triton.Config({"BLOCK": tl.int8}, num_warps=warps) for warps in (1, 2)]
    tuner = triton.autotune(configs, key=["size", "TYPE"])(tunable)
    depth = int(os.environ.get("DEPTH", "1"))
    return tuner.run(64, tl.float32, depth, grid=(1,), warmup=True).metadata.num_warps


def inductor():
    from torch._inductor.runtime import triton_heuristics

    configs = [triton.Config({"XBLOCK": block}) for block in (64, 128)]
    results = []
    for folder, kernel_file in [("cold", "cab.py"), ("empty", "cab.py"), ("other", "cac.py")]:
        source = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], folder, kernel_file)
        left, cache, _ = triton_heuristics.check_autotune_cache(configs, str(source), {})
        if len(left) > 1:
            cache.save(configs[1], 5_000_000_000)
        assert len(list(source.parent.glob("*.best_config"))) == 1
        results.append([config.kwargs["XBLOCK"] for config in left])
    return results


def bundled():
    """Load a graph's kernel from a publisher whose folder cannot be made here, and tune it."""
    from torch._inductor.runtime import triton_heuristics
    from torch._inductor.triton_bundler import StaticallyLaunchedAutotuner, TritonBundler

    importlib.import_module("artifactd.torch").enable()
    configs = [triton.Config({"XBLOCK": block}) for block in (64, 128)]
    theirs = Path(__file__).with_name("publisher")
    source = str(theirs / "ad" / "cad.py")
    _, cache, _ = triton_heuristics.check_autotune_cache(configs, source, {})
    theirs.touch()
    loaded = types.SimpleNamespace(filename=source, save_cache_hook=cache.save, compile_results=[])
    TritonBundler.load_autotuners([StaticallyLaunchedAutotuner("key", "name", loaded)])
    loaded.save_cache_hook(configs[1], 1)
    assert len(list(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "ad").glob("*.best_config"))) == 1
    left, _, _ = triton_heuristics.check_autotune_cache(configs, loaded.filename, {})
    return [config.kwargs["XBLOCK"] for config in left]


CUDABackend.add_stages = add_stages_and_note
triton.runtime.driver.set_active(Driver())
if os.environ.get("OWN_STAGES"):
    triton.knobs.runtime.add_stages_inspection_hook = lambda *_: ("key", "hash")
if os.environ.get("MOVED"):
    del triton.runtime.cache.FileCacheManager
    triton.compiler.compiler.get_cache_manager = lambda key: FileCacheManager(key)
if not os.environ.get("TRITON_REMOTE_CACHE_BACKEND"):
    variables = dict(os.environ)
    artifactd.triton.enable()
    assert variables == dict(os.environ) or "ARTIFACT_SCOPE" in variables

for case in sys.argv[1:]:
    compiled.clear()
    timed.clear()
    result = globals()[case]()
    stats = artifactd.triton.stats()
    counts = {"hits": stats.hits, "saved": stats.seconds_saved, "compiled": compiled}
    print(json.dumps({"name": case, "result": result, "timed": timed, **counts}), flush=True)
