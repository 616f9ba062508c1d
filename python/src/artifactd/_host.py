"""This machine's processor, as compiled code depends on it."""

from __future__ import annotations

import functools
import platform
from pathlib import Path

# Kernels are built with -march=native. These are the x86 extensions that a compiler may then use
# by itself; other flags differ between kernels and hypervisors on the very same processor.
_X86_EXTENSIONS = (
    *("3dnow", "abm", "adx", "aes", "amx", "apx", "avx", "bmi", "cx16", "f16c", "fma", "gfni"),
    *("lahf", "movbe", "pclmul", "pni", "popcnt", "sha", "sse", "ssse", "tbm", "vaes", "vpclmul"),
    "xop",
)


@functools.cache
def cpu_extensions() -> list[str]:
    """List the CPU's instruction set extensions."""
    path = Path("/proc/cpuinfo")
    return extensions(path.read_text() if path.exists() else "")


def extensions(cpuinfo: str) -> list[str]:
    """List the instruction set extensions in the text of /proc/cpuinfo."""
    for line in cpuinfo.splitlines():
        field, _, values = line.partition(":")
        if field.strip() == "flags":
            return sorted(flag for flag in values.split() if flag.startswith(_X86_EXTENSIONS))
        if field.strip() in ("Features", "features", "isa", "cpu"):
            return sorted(values.split())
    return [platform.processor()]
