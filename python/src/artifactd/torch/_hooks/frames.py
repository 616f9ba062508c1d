"""The hook around Dynamo's compile of a frame."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from artifactd.torch._frames import Frames
from artifactd.torch._graphs import Graphs
from artifactd.torch._hooks import shortcuts
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._private.modules import convert_frame, resume_cache
from artifactd.torch._trace import Frame


def add(hooks: Hooks, frames: Frames, graphs: Graphs) -> None:
    signature = inspect.signature(convert_frame._compile)

    @hooks.around(convert_frame, "_compile")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        code = call["code"]
        resumed = resume_cache.generated_code_metadata.get(code)
        scopes = call["globals"], call["locals"], call["builtins"]
        frame = Frame(code, resumed.code if resumed else code, *scopes, call)
        limited, _limit = convert_frame.exceeds_recompile_limit(
            call["cache_size"], call["compile_id"]
        )
        wanted = frames.sharing.precompile and not torch.compiler.config.force_disable_caches
        function = frames.function(frame)
        with graphs.for_function(function), shortcuts.collecting_rarely():
            if limited or call["export"] or not wanted or frames.sharing.cache is None:
                return original(*args, **kwargs)
            return frames.compile(function, frame, lambda: original(*args, **kwargs))
