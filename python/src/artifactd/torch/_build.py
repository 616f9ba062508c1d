"""What a compiled result depends on besides its code: the build, the machine and torch's state."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import os
import platform
import sys
import sysconfig
from pathlib import Path

import torch

from artifactd import _gpu, _host, _triton_settings
from artifactd._cache import Cache, digest_of, host_target
from artifactd._client import Document
from artifactd._report import Report

# Part of every key. Raise it when the meaning of a key or the form of a payload changes.
_FORMAT = 3

_TARGET_FEATURES = {
    "AVX2": ["avx2", "fma"],
    "AVX512": ["avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"],
}


@dataclasses.dataclass
class Sharing:
    """The settings of the latest `enable`. Without a cache, the hooks share nothing."""

    report: Report
    cache: Cache | None = None
    precompile: bool = False
    verify: float = 0.0
    installed: bool = False


def backend() -> str:
    """Name the build of PyTorch and what its kernels link to, but not where it is installed."""
    settings = [line for line in torch.__config__.show().splitlines() if "Build settings" in line]
    triton = importlib.util.find_spec("triton")
    # The file holds its version, and importing it is slow.
    triton_source = Path(triton.origin).read_text("utf-8") if triton and triton.origin else None
    build = digest_of(
        _FORMAT,
        torch.version.git_version,
        settings,
        triton_source,
        sysconfig.get_config_var("SOABI"),
        sys.flags.optimize,
        platform.libc_ver(),
    )
    python = ".".join(platform.python_version_tuple()[:2])
    return f"torch {torch.__version__} python {python} build {build[:16]}"


def target() -> Document:
    return host_target(_TARGET_FEATURES.get(torch.backends.cpu.get_cpu_capability(), []))


@functools.cache
def processor() -> list[object]:
    """Describe the CPU that kernels are built for."""
    return [
        _host.cpu_extensions(),
        torch.backends.cpu.get_cpu_capability(),
        os.environ.get("ATEN_CPU_CAPABILITY"),
    ]


def _gpus() -> list[object]:
    if not torch.cuda.is_initialized():
        return []
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    models = [(d.name, d.major, d.minor, d.multi_processor_count) for d in devices]
    # How many GPUs are visible matters only if an index can mean more than one model.
    return [
        models if len(set(models)) > 1 else models[0],
        torch.cuda.current_device(),
        _gpu.driver(),
    ]


def machine() -> list[object]:
    """Describe the processors that code is generated for."""
    return [processor(), _gpus()]


def state() -> dict[str, object]:
    """Describe the switches that change what is compiled. Some releases leave them out of keys."""
    # Imported late, since the rest of this module also serves older releases and Pythons.
    from artifactd.torch._unguarded import patches

    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    einsum = torch.backends.opt_einsum
    autocast = [
        f"{device}:{torch.get_autocast_dtype(device)}"
        for device in ("cpu", "cuda", "xpu")
        if torch.is_autocast_enabled(device)
    ]
    attention = ("flash", "mem_efficient", "math", "cudnn")
    operations = mkldnn.matmul, mkldnn.conv, cuda.matmul, cudnn.conv
    return {
        "threads": torch.get_num_threads(),
        "autocast": autocast,
        "autocast types": [str(torch.get_autocast_dtype(d)) for d in ("cpu", "cuda", "xpu")],
        "autocast cache": torch.is_autocast_cache_enabled(),
        "default type": str(torch.get_default_dtype()),
        "default device": str(torch.get_default_device()),
        "inference mode": torch.is_inference_mode_enabled(),
        "attention kernels": [kind for kind in attention if getattr(cuda, f"{kind}_sdp_enabled")()],
        "half-precision sums": [
            cuda.fp16_bf16_reduction_math_sdp_allowed(),
            cuda.matmul.allow_fp16_accumulation,
        ],
        "oneDNN": [mkldnn.enabled, mkldnn.deterministic],
        "cuDNN": [cudnn.enabled, cudnn.deterministic],
        "float32 precision": [operation.fp32_precision for operation in operations],
        "einsum": [einsum.is_available() and einsum.enabled, einsum.strategy],
        "quantisation": torch.backends.quantized.engine,
        "patches to torch": digest_of(patches()),
        # A graph brings its compiled kernels, which Triton then never sees. Inductor may point it
        # at PyTorch's own assembler in the middle of a job.
        "Triton's settings": _triton_settings.describe(Path(torch.__file__).parent),
    }


def host_traits() -> dict[str, str]:
    """Put into words what a C++ kernel depends on. It works on any release."""
    return _in_words(
        {
            "PyTorch": torch.__version__,
            "Python": ".".join(platform.python_version_tuple()[:2]),
            "libc": platform.libc_ver(),
            "CPU": [torch.backends.cpu.get_cpu_capability(), *_host.cpu_extensions()],
            "threads": torch.get_num_threads(),
        }
    )


def traits() -> dict[str, str]:
    """Put the build, the machine and the state into words."""
    model, index, driver = _gpus() or ["", "", ""]
    gpu = {"GPU": model, "GPU index": index, "driver": driver}
    return host_traits() | _in_words({**gpu, "gradients": torch.is_grad_enabled(), **state()})


def _in_words(described: dict[str, object]) -> dict[str, str]:
    return {
        name: " ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
        for name, value in described.items()
    }
