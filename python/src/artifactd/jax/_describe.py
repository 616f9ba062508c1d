"""What an executable depends on besides JAX's key, and what people call it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import platform
import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jaxlib.version

from artifactd import _gpu, _host

# The packages that compile for an accelerator, or whose libraries its executables call.
_PLUG_IN = re.compile(
    r"((?:jax_(?:cuda|rocm|metal|oneapi)|libtpu|libneuronxla|neuronx_cc|nvidia_(?:cu|nccl|nv))"
    r"\w*-.+)\.dist-info"
)
_SETTINGS = (
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_disable_most_optimizations",
    "jax_enable_x64",
    "jax_optimization_level",
)
_MAX_KINDS_OF_INPUT = 16


@dataclasses.dataclass(frozen=True)
class Function:
    """A function that has been lowered."""

    name: str
    file: str = ""
    inputs: Sequence[Any] = ()

    @property
    def is_jaxs_own(self) -> bool:
        return self.file.startswith(os.path.join(jax.__path__[0], ""))

    @property
    def label(self) -> str:
        module = "jax" if self.is_jaxs_own else _module_at(self.file)
        return f"jax/{module}.{self.name}" if module else f"jax/{self.name}"


@functools.cache
def _module_at(file: str) -> str:
    for name, module in list(sys.modules.items()):
        # Reading an attribute in the usual way would run a module that is imported lazily.
        with contextlib.suppress(AttributeError):
            if object.__getattribute__(module, "__file__") == file:
                return name
    return ""


@functools.cache
def host(device_platform: str) -> dict[str, str]:
    """Describe this machine's compiler and processor. All of it goes into the key."""
    commit = getattr(jaxlib.version, "_git_hash", None) or ""
    facts = {
        "JAX": jax.__version__,
        "jaxlib": f"{jaxlib.version.__version__} {commit[:12]}".strip(),
        "libc": " ".join(platform.libc_ver()),
        "CPU extensions": " ".join(_host.cpu_extensions()),
    }
    if device_platform == "cpu":
        # XLA decides while it compiles into how many parallel tasks to split a loop.
        has_affinity = hasattr(os, "sched_getaffinity")
        threads = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
        return facts | {"threads": str(threads)}
    return facts | {"driver": _gpu.driver(), "plug-ins": " ".join(plug_ins())}


def plug_ins() -> list[str]:
    """List them with their versions. importlib.metadata would parse a file of every package."""
    names = []
    for folder in sys.path:
        with contextlib.suppress(OSError):
            names += os.listdir(folder or ".")
    return sorted({found[1] for name in names if (found := _PLUG_IN.fullmatch(name))})


def devices(used: Sequence[Any]) -> dict[str, str]:
    """Describe the devices. JAX's key leaves out their order, and in some releases their model."""
    models = " ".join(sorted({device.device_kind for device in used}))
    order = " ".join(str(device.id) for device in used) if len(used) > 1 else "one"
    return {"GPU" if used[0].platform == "gpu" else "device": models, "devices": order}


def settings() -> dict[str, str]:
    """Describe some of what JAX's own key covers, to explain a miss."""
    flags = f"{os.environ.get('XLA_FLAGS', '')} {os.environ.get('LIBTPU_INIT_ARGS', '')}".split()
    values = {name: str(getattr(jax.config, name, "")) for name in _SETTINGS}
    return values | {"XLA flags": " ".join(sorted(f for f in flags if "xla_dump" not in f))}


def inputs(function: Function) -> str:
    """List the types, as in "3*float32[8,8] int32[4]". A long list keeps both of its ends."""
    counts = Counter(value.str_short() for value in function.inputs)
    words = [text if count == 1 else f"{count}*{text}" for text, count in counts.items()]
    half = _MAX_KINDS_OF_INPUT // 2
    if len(words) > _MAX_KINDS_OF_INPUT:
        words[half:-half] = ["..."]
    return " ".join(words)
