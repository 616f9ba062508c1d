"""The compilers' own cache folders, of which each list of scopes and of trusted keys has one.

A compiler trusts what it finds in its folder, and what it loads from there may be published.
"""

from __future__ import annotations

import os
import re

from artifactd import _wrap

_SUBFOLDER = re.compile(r"/scope-[0-9a-f]{16}$")


def move(variable: str, key: str, default: str = "") -> None:
    """Point a variable at the subfolder for `Options.folder_key`."""
    if not (folder := os.environ.get(variable) or default):
        return
    wanted = _SUBFOLDER.sub("", folder)  # a parent process, or an earlier call, may have moved it
    # In a folder that `wrap` shares, a subfolder would hide the files of other workers.
    if key and not _wrap.send("separates", {"path": os.path.realpath(wanted)}):
        wanted = os.path.join(wanted, "scope-" + key)
    if wanted != folder:
        os.environ[variable] = wanted


def move_tritons(key: str) -> None:
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    move("TRITON_CACHE_DIR", key, home + "/.triton/cache")
