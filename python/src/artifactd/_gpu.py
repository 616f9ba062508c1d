"""The NVIDIA driver, which turns PTX into machine code and must be new enough for a cubin."""

from __future__ import annotations

import ctypes
import functools


@functools.cache
def driver() -> str:
    """Return the driver's CUDA version and its release, or "" on a machine that has none."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    version, release = ctypes.c_int(), ctypes.create_string_buffer(80)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:  # a container may be given the driver without its management library
        return str(version.value)
    nvml.nvmlInit_v2()
    nvml.nvmlSystemGetDriverVersion(release, len(release))
    nvml.nvmlShutdown()
    return f"{version.value}/{release.value.decode()}"
