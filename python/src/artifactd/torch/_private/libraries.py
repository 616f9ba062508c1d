"""Inductor's compiled libraries, on any release."""

from __future__ import annotations

import contextlib
import ctypes
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # Inductor's modules import each other in a cycle unless this comes first
from torch._inductor import codecache, config, cpu_vec_isa

_SLEEF = "libsleef.so.3"


def has_separate_sleef() -> bool:
    """Whether SLEEF is a library of its own, as in conda's builds.

    Inductor's probe for vector instructions then fails to load, and it silently writes scalar code.
    """
    try:
        ctypes.CDLL(_SLEEF, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def repair_vector_probe() -> None:
    """Let the probe and vector kernels find a separate SLEEF."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_SLEEF, os.RTLD_NOLOAD | os.RTLD_GLOBAL)
        maps = Path("/proc/self/maps").read_text().splitlines()
        path = next(line[line.index("/") :] for line in maps if "/libsleef.so" in line)
        preload = f"import ctypes; ctypes.CDLL({path!r}, ctypes.RTLD_GLOBAL)"
        cpu_vec_isa.VecISA._avx_py_load = preload + cpu_vec_isa.VecISA._avx_py_load
        # A process without this repair cannot build or load vector code. It may use the same cache
        # folder, so it must find neither the probe's answer there nor the graphs.
        cpu_vec_isa.VecISA._avx_code += "\n// with SLEEF loaded\n"
        torch.compiler.config.cache_key_tag += "+sleef"


def cache_folder() -> Path:
    return Path(codecache.cache_dir())


def path_for(name: str) -> Path:
    return cache_folder() / "artifactd" / f"{name}.so"


def keep(name: str, content: bytes) -> Path:
    """Put a library into Inductor's folder, whatever an earlier crash has left there."""
    path = path_for(name)
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        os.chmod(file.name, 0o755)
        os.replace(file.name, path)  # other processes may have the old file mapped
    return path


def library_path(library: Any) -> Path:
    return Path(library._name if isinstance(library, ctypes.CDLL) else library.__file__)


def fell_back_to_scalar() -> bool:
    """Whether Inductor's probe of the compiler failed on a CPU that has vector instructions."""
    wanted = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return wanted and config.cpp.vec_isa_ok is None and not cpu_vec_isa.valid_vec_isa_list()
