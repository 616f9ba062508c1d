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

from artifactd._cache import Cache, digest_of, host_target
from artifactd._client import Document
from artifactd._report import Report
from artifactd.torch._unguarded import patches

TESTED = ("2.10", "2.14", "2.16")

# Part of every key. Raise it when the meaning of a key or the form of a payload changes.
_FORMAT = 1

# Kernels are built with -march=native. These are the x86 extensions that a compiler may then use
# unasked; the other flags differ between kernels and hypervisors on the very same processor.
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
    """The settings of the latest `enable`. Without a cache, every hook stands aside."""

    report: Report
    cache: Cache | None = None
    precompile: bool = False
    declared: bool = False
    installed: bool = False


def is_tested() -> bool:
    release = str(torch.__version__).partition("+")[0].split(".")
    return (
        sys.platform == "linux"
        and ".".join(release[:2]) in TESTED
        and all(part.isdigit() or part.startswith("post") for part in release)
    )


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
def _processor() -> list[str]:
    path = Path("/proc/cpuinfo")
    return extensions(path.read_text() if path.exists() else "")


def machine() -> list[object]:
    """Describe the processors that code is generated for."""
    gpu = torch.cuda.get_device_name() if torch.cuda.is_initialized() else None
    capability = torch.backends.cpu.get_cpu_capability()
    return [_processor(), capability, os.environ.get("ATEN_CPU_CAPABILITY"), gpu]


def state() -> list[object]:
    """Describe the switches that change what is compiled. Some releases leave them out of keys."""
    cuda, mkldnn = torch.backends.cuda, torch.backends.mkldnn
    autocast = [
        (torch.is_autocast_enabled(device), str(torch.get_autocast_dtype(device)))
        for device in ("cpu", "cuda", "xpu")
    ]
    attention = ("flash", "mem_efficient", "math", "cudnn")
    return [
        autocast,
        torch.get_num_threads(),
        str(torch.get_default_dtype()),
        torch.is_inference_mode_enabled(),
        [getattr(cuda, f"{kind}_sdp_enabled")() for kind in attention],
        [mkldnn.enabled, mkldnn.deterministic, torch.backends.cudnn.enabled],
        [mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision],
        patches(),
    ]
