"""Runs cases, compares them with eager mode, and prints what each one took."""

import functools
import json
import traceback

import torch
from torch._dynamo import convert_frame

import artifactd.torch

CASES = {}
X = torch.linspace(-1, 2, 16).reshape(4, 4)

# Traces are counted where PyTorch makes them, not taken from the client's counters.
traces = []
trace_frame = convert_frame.trace_frame


def counting(code, *args, **kwargs):
    traces.append(code.co_name)
    return trace_frame(code, *args, **kwargs)


convert_frame.trace_frame = counting


def case(function):
    """A case takes `torch.compile`, or a stand-in that does nothing, and returns tensors."""
    CASES[function.__name__] = function
    return function


def without_cxx(compile):
    """Have Inductor call ATen's kernels, which takes a fraction of the time of building its own."""
    return functools.partial(compile, options={"fallback_by_default": True})


def run(function, name=None, **margins):
    before = artifactd.torch.stats()
    traces.clear()
    report = {"name": name or function.__name__, "error": "", "torch": torch.__file__}
    try:
        torch.manual_seed(0)
        compiled = function(torch.compile)
        torch.manual_seed(0)
        eager = function(lambda f, **_: f)
        torch.testing.assert_close(compiled, eager, **margins)
        report["eager"] = str(eager)
    except Exception:
        report["error"] = traceback.format_exc()
    after = artifactd.torch.stats()
    report |= {
        "traces": len(traces),
        "total": str(after),
        "hits": after.hits - before.hits,
        "misses": after.misses - before.misses,
        "published": after.published - before.published,
        "verified": after.verified - before.verified,
        "differed": after.differed - before.differed,
        "seconds_saved": after.seconds_saved - before.seconds_saved,
        "reasons": "\n".join(after.reasons[len(before.reasons) :]),
    }
    print(json.dumps(report), flush=True)


def main(names):
    for name in names or CASES:
        run(CASES[name])
