"""What shortens a warm start must change nothing else."""

import importlib.util
import subprocess
import sys

from rig import clean_environment, need

PROGRAM = """
import gc
import artifactd.torch

thresholds = gc.get_threshold()
artifactd.torch.enable()
assert gc.get_threshold() == thresholds

from torch._inductor.kernel.mm import mm_template
from torch._inductor.runtime import triton_compat
from triton.runtime.cache import triton_key

assert triton_compat.triton_key is not triton_key
assert triton_compat.triton_key() == triton_key()
assert "tl.dot" in "".join(map(str, mm_template.template.root_render_func.__code__.co_consts))
"""


def test_tritons_key_and_inductors_templates_are_as_without_the_client(cluster):
    need(importlib.util.find_spec("torch") and importlib.util.find_spec("triton"), "Triton")
    environment = clean_environment() | {"ARTIFACT_SERVER": cluster.servers}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
