"""Hooks that time the work which a process does once, in its first compile."""

from __future__ import annotations

import time
from typing import Any

from artifactd._report import Report
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._private.modules import codecache, module, vec_isa


def add(hooks: Hooks, report: Report) -> None:
    def timed(original: Any, *args: Any, **kwargs: Any) -> Any:
        began = time.monotonic()
        result = original(*args, **kwargs)
        report.note_setup(time.monotonic() - began)
        return result

    hooks.around(codecache, "_precompile_header")(timed)
    hooks.around(vec_isa.VecISA, "check_build")(timed)
    for passes in ("joint_graph", "post_grad"):  # each traces its patterns on first use
        hooks.around(module("_inductor.fx_passes." + passes), "lazy_init")(timed)
