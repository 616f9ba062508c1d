"""The releases of PyTorch that the hooks support, and the ways in which they differ.

To add one, run the tests on it, put what differs here, and list it in `TESTED`. This module is
also imported on untested releases, so it is given PyTorch's private objects and imports none.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

TESTED = ("2.10", "2.11", "2.14", "2.15", "2.16")


def is_tested() -> bool:
    release = str(torch.__version__).partition("+")[0].split(".")
    return (
        sys.platform == "linux"
        and ".".join(release[:2]) in TESTED
        and all(part.isdigit() or part.startswith("post") for part in release)
    )


def getattr_method(variable_class: type) -> str:
    """Name the method by which Dynamo traces a read of an attribute."""
    return "var_getattr" if "var_getattr" in vars(variable_class) else "tp_getattro_impl"


def hasattr_subject(source: Any, keywords: dict[str, Any]) -> tuple[Any, str]:
    """Return the object and the name that a HASATTR guard is about."""
    return (source, keywords["attr"]) if "attr" in keywords else (source.base, source.member)


def cache_entries(compile_arguments: dict[str, Any]) -> Any:
    """Return a frame's earlier compiles, in the form that `CheckFunctionManager` takes."""
    return compile_arguments.get("cache_entries", compile_arguments["cache_entry"])


def noop_graph(output_graph: Any) -> Any:
    """Return the function that Dynamo calls in place of an empty graph, if it has one."""
    return getattr(output_graph, "noop_graph_call", None)


def backed_values(shape_env: Any) -> dict[Any, Any]:
    """Return the symbols that have a value already. An unbacked one gets it at run time."""
    name = "backed_var_to_val" if hasattr(shape_env, "backed_var_to_val") else "var_to_val"
    return dict(getattr(shape_env, name))


def exclusions(shape_env: Any) -> list[Any]:
    return getattr(shape_env, "exclusion_constraints", [])
