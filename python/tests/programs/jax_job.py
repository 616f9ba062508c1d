"""Runs the JAX cases that its arguments name, and reports what XLA compiled for each."""

import json
import os
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import compiler, xla_bridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import artifactd.jax

compiled = []
COMPILE = next(n for n in ("backend_compile_and_load", "backend_compile") if hasattr(compiler, n))
really_compile = getattr(compiler, COMPILE)


def compile_and_note(backend, module, *args, **kwargs):
    name = str(module.operation.attributes["sym_name"]).strip('"').removeprefix("jit_")
    compiled.append(name)
    if name == "gated":  # the test decides when this compile ends, and how
        gate = Path(os.environ["GATE"])
        gate.with_suffix(".reached").touch()
        while not gate.exists():
            time.sleep(0.02)
        if os.environ.get("FAIL"):
            raise RuntimeError("the compile failed")
    return really_compile(backend, module, *args, **kwargs)


setattr(compiler, COMPILE, compile_and_note)


def loss(weights, batch):
    return jnp.mean(jnp.tanh(batch @ weights) ** 2)


@jax.jit
def step(weights, batch):
    return weights - 0.1 * jax.grad(loss)(weights, batch)


def train(rows=4):
    return step(jnp.eye(8) + 1, np.ones((rows, 8), np.float32)).sum().item()


def wider():
    return train(rows=6)


def product():
    """On a GPU, the default precision is TF32, which cannot hold this number."""
    precision = "default"  # edit: precision = "highest"
    x = np.full((256, 256), 1 + 2**-20, np.float32)
    with jax.default_matmul_precision(precision):
        return jax.jit(jnp.matmul)(x, np.eye(256, dtype=np.float32))[0, 0].item()


def constant():
    table = np.arange(4000, dtype=np.float32)
    table[2000] = 1  # edit: table[2000] = 2
    return jax.jit(lambda i: jnp.asarray(table)[i])(2000).item()


def depending():
    artifactd.jax.enable(depends=["ops/norm"])
    return constant()


def elsewhere():
    from artifactd import _host
    from artifactd.jax import _describe

    artifactd.jax.enable()
    _host.cpu_extensions = lambda: ["sse2"]
    _describe.host.cache_clear()
    return constant()


def callback():
    factor = 2  # edit: factor = 3

    @jax.jit
    def scaled(x):
        return jax.pure_callback(lambda v: np.asarray(v) * factor, jax.eval_shape(lambda: x), x)

    return scaled(np.float32(1)).item()


def exported():
    from jax.experimental import serialize_executable

    ahead = jax.jit(loss).lower(np.eye(2), np.eye(2)).compile()
    jax.jit(jnp.cos)(1.0)  # a later hit must not make it forgotten
    parts = serialize_executable.serialize(ahead)
    devices = {"execution_devices": jax.devices()[:1]} if jax.__version_info__ > (0, 6) else {}
    loaded = serialize_executable.deserialize_and_load(*parts, **devices)
    return round(loaded(np.eye(2), np.eye(2)).item(), 2)


def sharded(devices):
    return NamedSharding(Mesh(np.array(devices), ("x",)), PartitionSpec("x"))


def placed():
    first, second = jax.devices()  # edit: second, first = jax.devices()
    single = jax.jit(jnp.cumsum)(jax.device_put(np.arange(4), first))
    spread = jax.jit(jnp.cumsum)(jax.device_put(np.arange(4), sharded([first, second])))
    return single.tolist(), single.devices() == {first}, spread.tolist()


def partitioned():
    from jax.experimental.custom_partitioning import custom_partitioning

    shift = 1  # edit: shift = 2
    layout = sharded(jax.devices())
    shifted = custom_partitioning(lambda x: x)
    rules = {"sharding_rule": "i -> i"} if jax.config.jax_use_shardy_partitioner else {}
    shifted.def_partition(
        partition=lambda mesh, *_: (mesh, lambda x: x + shift, layout, (layout,)),
        infer_sharding_from_operands=lambda *_: layout,
        **rules,
    )
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
    return jax.jit(shifted)(jax.device_put(np.zeros(2, np.int32), layout)).tolist()


def reset():
    """Set JAX's cache up after `enable`, as many scripts do."""
    from jax.experimental.compilation_cache import compilation_cache

    compilation_cache.set_cache_dir(os.environ["FOLDER"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation_cache.reset_cache()


def again():
    jax.clear_caches()
    return train()


def off():
    from jax.experimental.compilation_cache import compilation_cache

    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    return again()


def gated():
    def gated(x):
        return x + 1

    try:
        return jax.jit(gated)(1).item()
    except RuntimeError:
        while not Path(os.environ["GATE"]).with_suffix(".done").exists():
            time.sleep(0.02)


def ranks():
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.config.update("jax_share_binary_between_hosts", True)
    jax.distributed.initialize(os.environ["COORDINATOR"], 2, int(os.environ["RANK"]))
    own = np.float32([jax.process_index() + 1])

    @jax.jit
    def total(x):
        return x.sum()

    return total(jax.make_array_from_process_local_data(sharded(jax.devices()), own)).item()


if os.environ.get("MOVED"):
    write = compiler._cache_write
    compiler._cache_write = lambda *renamed: write(*renamed)
settings = dict(jax.config.values)
artifactd.jax.enable()
assert not xla_bridge.backends_are_initialized()
assert settings == jax.config.values

for case in sys.argv[1:]:
    compiled.clear()
    result = globals()[case]()
    stats = artifactd.jax.stats()
    counts = {"hits": stats.hits["executable"], "published": stats.published["executable"]}
    counts |= {"saved": stats.seconds_saved, "compiled": compiled}
    print(json.dumps({"name": case, "result": result, **counts}), flush=True)
