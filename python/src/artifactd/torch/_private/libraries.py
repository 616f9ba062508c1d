"""Inductor's compiled libraries."""

from __future__ import annotations

import contextlib
import ctypes
import os
from pathlib import Path
from typing import Any

import torch

from artifactd.torch._private.modules import codecache, inductor_config, vec_isa


def repair_vector_probe() -> None:
    """Let vector kernels find SLEEF where it is a library of its own, as in conda's builds.

    Otherwise Inductor's probe fails to load, and it silently writes scalar code.
    """
    with contextlib.suppress(OSError):
        ctypes.CDLL("libsleef.so.3", os.RTLD_NOLOAD | os.RTLD_GLOBAL)
        maps = Path("/proc/self/maps").read_text().splitlines()
        path = next(line[line.index("/") :] for line in maps if "/libsleef.so" in line)
        preload = f"import ctypes; ctypes.CDLL({path!r}, ctypes.RTLD_GLOBAL)"
        vec_isa.VecISA._avx_py_load = preload + vec_isa.VecISA._avx_py_load


def cache_folder() -> Path:
    return Path(codecache.cache_dir())


def library_path(library: Any) -> Path:
    return Path(library._name if isinstance(library, ctypes.CDLL) else library.__file__)


def fell_back_to_scalar() -> bool:
    """Whether Inductor's probe of the compiler failed on a CPU that has vector instructions."""
    wanted = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return wanted and inductor_config.cpp.vec_isa_ok is None and not vec_isa.valid_vec_isa_list()
