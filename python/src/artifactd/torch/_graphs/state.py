"""What passes from a graph's key to its look-up and its save, and from one entry to another."""

from __future__ import annotations

import dataclasses
import functools
import json
import time
from collections.abc import Sequence
from typing import Any

from artifactd._cache import Cache, Search
from artifactd._client import Document
from artifactd.torch._names import Function
from artifactd.torch._private import entries, ranks, shapes, traits
from artifactd.torch._trace import context

AUTOGRAD, GRAPH = "autograd", "graph"

# When a backward is compiled. That of a frame which is being recorded is compiled with its forward,
# and never overwrites saved tensors. It can stand in for a lazy one, but not the other way round.
LAZY, EAGER = "lazy", "eager"

# PyTorch keeps lines of text with a graph's key, and copies them into the autograd entry that
# names the graph. The last line that starts like this holds the graph's `Address`.
_ADDRESS = "[artifactd] "


@dataclasses.dataclass
class Address:
    """Names one graph entry in the cluster."""

    key: str
    guards: list[str]


@dataclasses.dataclass
class Compile:
    """A look-up of a shareable entry, and the compile that follows a miss."""

    cache: Cache
    kind: str
    function: Function
    key: str
    lines: list[str]
    shapes: shapes.Shapes
    search: Search
    began: float = dataclasses.field(default_factory=time.monotonic)
    collectives: int = dataclasses.field(default_factory=ranks.collectives_run)
    aliasing_guards: int = dataclasses.field(default_factory=entries.aliasing_guards)
    lazy_backward: bool = dataclasses.field(default_factory=entries.backward_is_lazy)
    setup_before: float = 0.0
    inductor_before: float = 0.0
    backward: str = dataclasses.field(
        default_factory=lambda: LAZY if context.recording is None else EAGER
    )
    verifying: Document | None = None
    """The fingerprint of a hit that is being compiled again."""


class Key(str):
    """PyTorch's key. PyTorch hands the same object to the look-up and to the save."""

    kind = GRAPH
    compile: Compile | None = None
    fetched: bytes | None = None
    """The graph, if it was downloaded with the autograd entry that names it."""
    pickled: bytes | None = None

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def search_for(cache: Cache, kind: str, function: Function, key: str) -> Search:
    describe = functools.partial(traits.of, kind, function)
    return Search(cache, "torch-" + kind, key, "", function.name, function.label, describe)


def add_address(compile: Compile, guards: list[str]) -> None:
    if compile.kind == GRAPH:
        compile.lines.append(_ADDRESS + json.dumps([compile.key, guards]))


def address_in(lines: Sequence[str]) -> Address | None:
    if lines and lines[-1].startswith(_ADDRESS):
        return Address(*json.loads(lines[-1].removeprefix(_ADDRESS)))
    return None


def addresses_in(entry: Any) -> list[Address | None]:
    return [address_in(part.fx_graph_cache_info[1]) for part in entries.references_in(entry)]
