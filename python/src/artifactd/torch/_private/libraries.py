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
    Repairing the probe would leave vector code in PyTorch's local cache, on which a later run
    without this package fails.
    """
    try:
        ctypes.CDLL(_SLEEF, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def expose_sleef() -> None:
    """Let vector kernels, from a worker whose probe has passed, find a separate SLEEF."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_SLEEF, os.RTLD_NOLOAD | os.RTLD_GLOBAL)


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
    """Whether Inductor's probe for vector instructions failed where it should have passed."""
    wanted = torch.backends.cpu.get_cpu_capability().startswith("AVX") and not has_separate_sleef()
    return wanted and config.cpp.vec_isa_ok is None and not cpu_vec_isa.valid_vec_isa_list()
