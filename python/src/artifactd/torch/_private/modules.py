"""PyTorch's private modules. They differ between releases, so no release's types describe them."""

from __future__ import annotations

import importlib
from typing import Any


def module(name: str) -> Any:
    return importlib.import_module("torch." + name)


C = module("_C")
dynamo_config = module("_dynamo.config")
convert_frame = module("_dynamo.convert_frame")
guards = module("_dynamo.guards")
output_graph = module("_dynamo.output_graph")
pgo = module("_dynamo.pgo")
resume_cache = module("_dynamo.resume_execution").ContinueExecutionCache
sources = module("_dynamo.source")
symbolic_convert = module("_dynamo.symbolic_convert")
dynamo_utils = module("_dynamo.utils")
variables = module("_dynamo.variables")
functorch_config = module("_functorch.config")
autograd_cache = module("_functorch._aot_autograd.autograd_cache")
base_guards = module("_guards")
codecache = module("_inductor.codecache")
inductor_config = module("_inductor.config")
vec_isa = module("_inductor.cpu_vec_isa")
ops = module("_ops")
symbolic_shapes = module("fx.experimental.symbolic_shapes")
