"""Pickling a trace, so that it refers to the objects of the worker that loads it."""

from __future__ import annotations

import importlib
import io
import marshal
import pickle
import types
from collections.abc import Sequence
from typing import Any

import torch

from artifactd.torch._describe import Describer, UnshareableError, is_pinned
from artifactd.torch._private import operators, traces
from artifactd.torch._trace import Trace


def dump(value: object, trace: Trace, describer: Describer | None) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file, trace, describer).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UnshareableError(f"it cannot be stored: {error}") from error
    return file.getvalue()


def load(data: bytes, objects: Sequence[object] = (), resumes: Sequence[object] = ()) -> Any:
    return _Unpickler(data, objects, resumes).load()


class _Pickler(pickle.Pickler):
    """Writes a described object as its number, so that a worker gets its own counterpart."""

    def __init__(self, file: io.BytesIO, trace: Trace, describer: Describer | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._trace = trace
        self._describer = describer

    def persistent_id(self, value: Any) -> tuple[str, int] | None:
        if self._describer is None:
            return None
        if isinstance(value, types.CodeType):
            for index, resume in enumerate(self._trace.resumes):
                if resume is value:
                    return "resume", index
        # Dynamo takes the result of id() for a constant.
        if type(value) is int and (number := self._describer.number_at(value)) is not None:
            return "address", number
        number = self._describer.number(value)
        return None if number is None else ("object", number)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # Dynamo's constants are not all marshalled ones
            bare = value.replace(co_consts=(None,) * len(value.co_consts))
            return _code, (marshal.dumps(bare), value.co_consts)
        if isinstance(value, types.ModuleType):
            return importlib.import_module, (value.__name__,)
        if (reduced := traces.reduce_path(value, self._trace.aliases)) is not None:
            return reduced
        if (reduced := operators.reduce(value)) is not None:
            return reduced
        named = isinstance(value, (type, types.FunctionType))
        module = (value if named else type(value)).__module__ or ""
        # Keys on a path are only looked up; anything else would be used unchecked.
        ours = module.startswith("artifactd.") or self._describer is None
        if isinstance(value, torch.Tensor) or not (ours or is_pinned(module)):
            raise UnshareableError(f"its bytecode holds a {type(value).__qualname__}")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, objects: Sequence[object], resumes: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._tables = {"object": objects, "resume": resumes}

    def persistent_load(self, pid: tuple[str, int]) -> object:
        table, index = pid
        return (
            id(self._tables["object"][index]) if table == "address" else self._tables[table][index]
        )


def _code(bare: bytes, constants: tuple[object, ...]) -> types.CodeType:
    code: types.CodeType = marshal.loads(bare)
    return code.replace(co_consts=constants)
