"""Shares the timings of `@triton.autotune`.

On a hit the tuner runs as usual, but gets each configuration's time from the store, and so compiles
only the best. Triton's own cache of timings is not turned on for this: it ignores the GPU's model,
and raises an exception if a key or a configuration holds a value that JSON cannot.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton
from triton._C.libtriton import get_cache_invalidating_env_vars

from artifactd._cache import digest_of
from artifactd.triton import _connection, _describe
from artifactd.triton._lookup import Lookup


class Tuning:
    """The timing of a tuner's configurations, for one value of its key."""

    def __init__(self, configs: Sequence[Any]) -> None:
        self._configs = list(configs)
        self._stored: dict[int, Any] = {}
        self._taken: dict[int, Any] = {}
        self._lookup: Lookup | None = None
        self._asked = False

    def time(self, tuner: Any, config: Any, meta: Mapping[str, Any], run: Callable[[], Any]) -> Any:
        """Return a configuration's stored timing, or else take it with `run`."""
        index = next((i for i, known in enumerate(self._configs) if known is config), None)
        if index is None:
            return run()
        if not self._asked:
            self._asked = True
            with _connection.report.tolerating("looking up autotuning results"):
                self._find(tuner, meta)
        if index in self._stored:
            return self._stored.pop(index)
        try:
            timing = run()
        except BaseException:
            self._close()
            raise
        if self._lookup is not None:
            self._taken[index] = timing
            if len(self._taken) == len(self._configs):
                with _connection.report.tolerating("publishing autotuning results"):
                    self._publish(self._lookup)
                self._close()
        return timing

    def _find(self, tuner: Any, meta: Mapping[str, Any]) -> None:
        subject, cache = _subject(tuner, self._configs, meta), _connection.cache()
        if subject is None or cache is None:
            return
        lookup = Lookup(cache, subject)
        if artifact := lookup.find():
            self._stored = dict(enumerate(json.loads(artifact.payload)))
        else:
            self._lookup = lookup

    def _publish(self, lookup: Lookup) -> None:
        timings = [self._taken[index] for index in range(len(self._configs))]
        best = min(timings)
        if math.isfinite(best[0] if isinstance(best, (list, tuple)) else best):
            lookup.publish(json.dumps(timings, default=float).encode(), {})

    def _close(self) -> None:
        lookup, self._lookup = self._lookup, None
        if lookup is not None:
            lookup.close()


def _subject(tuner: Any, configs: list[Any], meta: Mapping[str, Any]) -> _describe.Subject | None:
    kernel = tuner.fn
    while kernel is not None and not isinstance(kernel, triton.JITFunction):
        kernel = getattr(kernel, "fn", None)  # Triton's interpreter has no JITFunction
    if kernel is None or not _describe.shares_autotuning():
        return None
    given = {**tuner.nargs, **meta}
    arguments = {name: given[name] for name in tuner.arg_names if name in given}
    # A constant that the tuner's key omits can still make a configuration too large for the GPU.
    constants = [p.name for p in kernel.params if p.is_constexpr and p.name in arguments]
    names = dict.fromkeys([*tuner.keys, *constants])
    values = [f"{name}={_describe.text_of(arguments.get(name))}" for name in names]
    types = [str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")]
    source = kernel.cache_key, _describe.globals_of(kernel)
    variables = sorted(get_cache_invalidating_env_vars().items())
    key = digest_of("timings", source, values, types, [str(c) for c in configs], variables)
    traits = {"key": " ".join(values), "inputs": " ".join(types), "configs": str(len(configs))}
    gpu = _describe.current_gpu()
    return _describe.Subject(_describe.AUTOTUNING, kernel.__name__, key, gpu, traits)
