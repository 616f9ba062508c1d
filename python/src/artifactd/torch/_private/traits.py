"""The traits of a compile, by which a miss is explained."""

from __future__ import annotations

import os
import re

from artifactd._explain import STAGE
from artifactd.torch import _build
from artifactd.torch._names import Function
from artifactd.torch._private.modules import dynamo_config, functorch_config, inductor_config

# Only such values are shown. Others may be paths, or URLs with a password.
_PLAIN = re.compile(r"[\w.+-]{1,32}")
_VARIABLES = ("TORCHINDUCTOR_", "TORCHDYNAMO_")
_INCIDENTAL = ("cache", "compile_threads", "cxx")


def of(stage: str, function: Function) -> dict[str, str]:
    described = {STAGE: stage, "code": function.code, "inputs": function.inputs}
    return described | _build.traits() | {"settings": _changed_settings()}


def _changed_settings() -> str:
    settings = [(name, text) for name, text in os.environ.items() if name.startswith(_VARIABLES)]
    for config in (dynamo_config, functorch_config, inductor_config):
        changed = config._get_dict(skip_default=True)
        settings += [(name, str(value)) for name, value in changed.items()]
    return " ".join(
        f"{name}={text}"
        for name, text in sorted(settings)
        if _PLAIN.fullmatch(text) and not any(word in name.lower() for word in _INCIDENTAL)
    )
