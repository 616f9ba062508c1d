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

from artifactd import _gpu
from artifactd._cache import Cache, digest_of, host_target
from artifactd._client import Document
from artifactd._report import Report
from artifactd.torch._unguarded import patches

# Part of every key. Raise it when the meaning of a key or the form of a payload changes.
_FORMAT = 2

# Kernels are built with -march=native. These are the x86 extensions that a compiler may then use
# by itself; other flags differ between kernels and hypervisors on the very same processor.
_X86_EXTENSIONS = (
    *("3dnow", "abm", "adx", "aes", "amx", "apx", "avx", "bmi", "cx16", "f16c", "fma", "gfni"),
    *("lahf", "movbe", "pclmul", "pni", "popcnt", "sha", "sse", "ssse", "tbm", "vaes", "vpclmul"),
    "xop",
)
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
    has_depends: bool = False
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


def extensions(cpuinfo: str) -> list[str]:
    """List the instruction set extensions in the text of /proc/cpuinfo."""
    for line in cpuinfo.splitlines():
        field, _, values = line.partition(":")
        if field.strip() == "flags":
            return sorted(flag for flag in values.split() if flag.startswith(_X86_EXTENSIONS))
        if field.strip() in ("Features", "features", "isa", "cpu"):
            return sorted(values.split())
    return [platform.processor()]


@functools.cache
def processor() -> list[object]:
    """Describe the CPU that kernels are built for."""
    path = Path("/proc/cpuinfo")
    return [
        extensions(path.read_text() if path.exists() else ""),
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


def state() -> list[object]:
    """Describe the switches that change what is compiled. Some releases leave them out of keys."""
    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    einsum = torch.backends.opt_einsum
    autocast = [
        (torch.is_autocast_enabled(device), str(torch.get_autocast_dtype(device)))
        for device in ("cpu", "cuda", "xpu")
    ]
    attention = ("flash", "mem_efficient", "math", "cudnn")
    return [
        autocast,
        torch.is_autocast_cache_enabled(),
        torch.get_num_threads(),
        [str(torch.get_default_dtype()), str(torch.get_default_device())],
        torch.is_inference_mode_enabled(),
        [getattr(cuda, f"{kind}_sdp_enabled")() for kind in attention],
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
        [mkldnn.enabled, mkldnn.deterministic, cudnn.enabled, cudnn.deterministic],
        [mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision, cudnn.conv.fp32_precision],
        [cuda.matmul.fp32_precision, cuda.matmul.allow_fp16_accumulation],
        [einsum.is_available() and einsum.enabled, einsum.strategy],
        torch.backends.quantized.engine,
        patches(),
    ]
