"""The shared libraries that define operators in C++."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import mmap
import os
from pathlib import Path

from artifactd.torch._describe import UnshareableError

# Only libtorch_cpu has this function, so a library in which it is found links to PyTorch.
_TORCH_SYMBOL = "aoti_torch_dtype_float32"


@functools.cache
def built_from(source: str) -> list[str]:
    """Hash the loaded libraries that hold the name of a source file.

    The dispatcher knows of a C++ kernel only the file in which it was registered.
    """
    lines = Path("/proc/self/maps").read_text().splitlines()
    paths = {line[line.index("/") :] for line in lines if " r-xp " in line and "/" in line}
    digests = []
    for path in filter(_extends_torch, paths):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            if content.find(source.encode() + b"\0") >= 0:
                digests.append(hashlib.sha256(content).hexdigest())
    if not digests:
        raise UnshareableError(f"no loaded library was built from {source}")
    return sorted(digests)


def _extends_torch(path: str) -> bool:
    # A file that was replaced after it was loaded is listed as "PATH (deleted)".
    if os.path.basename(path).startswith("libtorch_") or not os.path.exists(path):
        return False
    with contextlib.suppress(OSError):
        return hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY), _TORCH_SYMBOL)
    return False
