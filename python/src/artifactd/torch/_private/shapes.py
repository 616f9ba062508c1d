"""What a compile knows and decides about dynamic sizes and floats.

PyTorch keeps these facts in a ShapeEnv. A compile relies on those that are there when it starts,
and adds its own as guards. PyTorch's keys have none of the first kind, and its entries keep only
those guards that are about integer arguments. Here the first kind goes into the key, and all of
the second kind is checked on a hit and added to the ShapeEnv, as the compile would have.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch

from artifactd.torch._private import releases
from artifactd.torch._private.modules import base_guards, module, symbolic_shapes

# What the text of a fact can name.
_FUNCTIONS = vars(sympy) | vars(module("utils._sympy.functions"))


class Shapes:
    """The ShapeEnv of a compile that is about to start."""

    def __init__(self, inputs: Sequence[object]) -> None:
        context = base_guards.TracingContext.try_get()
        env = context and context.fake_mode and context.fake_mode.shape_env
        self._env: Any = env or symbolic_shapes.ShapeEnv()
        self._values = releases.backed_values(self._env)
        used = [
            sorted(symbolic_shapes.free_symbols(value), key=str)
            for value in inputs
            if isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat))
        ]
        self._before = self._facts()
        known = self._values.keys() | {symbol for symbols in used for symbol in symbols}
        self.assumptions = [
            repr(self._env.settings),
            str(used),
            sorted(map(str, self._values)),
            sorted(sympy.srepr(fact) for fact in self._before if fact.free_symbols <= known),
        ]
        """All that the compile can assume."""

    @property
    def hints(self) -> str:
        """The values of this call. They steer a compile's heuristics, but not its results."""
        return str(sorted(self._values.items(), key=str))

    def _facts(self) -> dict[Any, None]:
        """Return the facts in an order in which they can be added to another ShapeEnv."""
        env = self._env
        facts = [guard.expr for guard in env.guards]
        facts += [
            check.expr for checks in env.deferred_runtime_asserts.values() for check in checks
        ]
        facts += [sympy.Eq(*pair, evaluate=False) for pair in env.replacements.items()]
        for symbol, bounds in env.var_to_range.items():
            for relation, bound in ((sympy.Ge, bounds.lower), (sympy.Le, bounds.upper)):
                if isinstance(bound, (sympy.Integer, sympy.Float)):
                    facts.append(relation(symbol, bound, evaluate=False))
        return dict.fromkeys(facts)

    def new_guards(self) -> list[str]:
        """Return what the compile has decided since it began, as exact text."""
        guarded = {guard.expr for guard in self._env.guards}
        return [
            sympy.srepr(fact)
            for fact in self._facts()
            if fact not in self._before
            # What is not a guard, and is about a symbol that the compile made, defines that symbol.
            and (fact in guarded or fact.free_symbols <= self._values.keys())
        ]

    def satisfy(self, guards: Sequence[str]) -> bool:
        """Whether this call's values pass the guards of another compile."""
        return all(_parse(guard).xreplace(self._values) is sympy.true for guard in guards)

    def add(self, guards: Sequence[str]) -> None:
        """Make Dynamo check guards, which this call's values pass, on every later call."""
        for guard in guards:
            self._env.evaluate_expr(_parse(guard))


def _parse(guard: str) -> Any:
    return eval(guard, dict(_FUNCTIONS))


def readable(guards: Sequence[str]) -> str:
    return " and ".join(str(_parse(guard)) for guard in guards)


@contextlib.contextmanager
def without_exclusions(env: Any) -> Iterator[None]:
    """Hide the guards that send a size to an earlier, static compile of the same frame.

    They say what this process has compiled before, and nothing about the graph.
    """
    exclusions = releases.exclusions(env)
    hidden = exclusions.copy()
    exclusions.clear()
    try:
        yield
    finally:
        exclusions[:0] = hidden
