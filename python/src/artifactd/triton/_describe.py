"""What each kind of result depends on besides Triton's key, and what people call it."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

import triton

from artifactd import _gpu, _triton_settings
from artifactd._cache import digest_of
from artifactd._options import is_set

# Triton writes a kernel's files one by one, and then their list under this prefix.
GROUP = "__grp__"
KERNEL, LAUNCHER, AUTOTUNING, FILE = "kernel", "launcher", "autotuning", "file"


@dataclasses.dataclass(frozen=True)
class Subject:
    """Something to look up."""

    kind: str
    name: str
    key: str
    facts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What `key` leaves out and the result depends on."""
    traits: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What `key` covers, to explain a miss."""


def file(key: str, filename: str) -> Subject | None:
    """Describe a file of Triton's cache, or return None if it must not be shared."""
    key, name = digest_of(key, filename), filename.removeprefix(GROUP).partition(".")[0]
    if filename.startswith(GROUP):
        return _kernel(name, key)
    if filename.endswith(".autotune.json"):
        return Subject(AUTOTUNING, name, key, current_gpu()) if shares_autotuning() else None
    if filename.endswith(".so"):
        python, libc = sysconfig.get_config_var("SOABI"), " ".join(platform.libc_ver())
        return Subject(LAUNCHER, name, key, {"Python": python, "libc": libc})
    return Subject(FILE, name, key)


def _kernel(name: str, key: str) -> Subject | None:
    call = _compile_in_progress()
    source, options = call.get("src"), call.get("options")
    if _triton_settings.overriding() or getattr(options, "ir_override", None):
        return None
    constants = list(getattr(source, "constants", {}).values())
    functions = [value for value in constants if isinstance(value, triton.JITFunction)]
    facts = {
        # Before 3.5, Triton's key has neither of these.
        "globals": " ".join(filter(None, map(globals_of, [getattr(source, "fn", 0), *functions]))),
        "functions": " ".join(function.cache_key for function in functions),
        "files": "binary only" if is_set("TRITON_STORE_BINARY_ONLY") else "",
    }
    traits = {
        "GPU": str(getattr(call.get("target"), "arch", "")),
        "inputs": " ".join(map(str, getattr(source, "signature", {}).values())),
        "constants": " ".join(map(text_of, constants)),
        **{field: str(getattr(options, field, "")) for field in ("num_warps", "num_stages")},
    }
    return Subject(KERNEL, name, key, {k: v for k, v in facts.items() if v}, traits)


def _compile_in_progress() -> Mapping[str, Any]:
    """Return the variables of the calling `triton.compile`, which gives its cache only a hash."""
    frame = inspect.currentframe()
    while frame is not None:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("triton.compiler.compiler", "compile"):
            return frame.f_locals
        frame = frame.f_back
    return {}


def globals_of(function: Any) -> str:
    """List the global constants that a kernel reads."""
    used = getattr(function, "used_global_vals", {})
    return " ".join(sorted(f"{name}={text_of(value)}" for (name, _), (value, _) in used.items()))


def text_of(value: object) -> str:
    return re.sub(" at 0x[0-9a-f]+", "", repr(value))


def versions() -> dict[str, str]:
    return {"Triton": triton.__version__, "driver": _gpu.driver()}


def shares_autotuning() -> bool:
    """Triton's own cache of timings is off by default. Only an explicit "off" stops us."""
    return is_set("TRITON_CACHE_AUTOTUNING") or not os.environ.get("TRITON_CACHE_AUTOTUNING")


def is_distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def current_gpu() -> dict[str, str]:
    """Describe the device that timings are taken on. Triton's key has only its architecture."""
    active, model, processors = triton.runtime.driver.active, gpu_models(), ""
    with contextlib.suppress(Exception):  # not every driver has these
        properties = active.utils.get_device_properties(active.get_current_device())
        processors = str(properties["multiprocessor_count"])  # fewer on a part of a GPU
    with contextlib.suppress(Exception):
        model = model or active.get_device_interface().get_device_name()
    architecture = str(active.get_current_target().arch)
    return {"GPU": architecture, "GPU model": model, "GPU processors": processors}


@functools.cache
def gpu_models() -> str:
    """Name this machine's NVIDIA GPUs. Unlike CUDA, NVML may be used by a process that forks."""
    count, device, name = ctypes.c_uint(), ctypes.c_void_p(), ctypes.create_string_buffer(96)
    models = set()
    with contextlib.suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        nvml.nvmlInit_v2()
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        for index in range(count.value):
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)) == 0:
                nvml.nvmlDeviceGetName(device, name, len(name))
                models.add(name.value.decode())
        nvml.nvmlShutdown()
    return ", ".join(sorted(models))
