"""The traits of a compile, by which a miss is explained."""

from __future__ import annotations

import os
import re
from typing import Any

from artifactd._explain import STAGE
from artifactd.torch import _build
from artifactd.torch._names import Function
from artifactd.torch._private.modules import dynamo_config, functorch_config, inductor_config

# Only such values are shown. Others may be paths, or URLs with a password.
_PLAIN = re.compile(r"[\w.+-]{1,32}")
_VARIABLES = ("TORCHINDUCTOR_", "TORCHDYNAMO_")
_INCIDENTAL = ("cache", "compile_threads", "cxx")


def of(stage: str, function: Function) -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if name.startswith(_VARIABLES)}
    return {
        STAGE: stage,
        "code": function.code,
        "inputs": function.inputs,
        **_build.traits(),
        "variables": _listed(variables),
        "Dynamo's settings": _listed(dynamo_config._get_dict(skip_default=True)),
        "AOTAutograd's settings": _listed(functorch_config._get_dict(skip_default=True)),
        "Inductor's settings": _listed(inductor_config._get_dict(skip_default=True)),
    }


def _listed(settings: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value}"
        for name, value in sorted(settings.items())
        if _PLAIN.fullmatch(str(value)) and not any(word in name.lower() for word in _INCIDENTAL)
    )
