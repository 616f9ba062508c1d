"""A model's inputs and outputs in ONNX Runtime's terms, and other values as arrays."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from artifactd._transport import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# By ONNX's number for a type: ONNX's name, and NumPy's.
_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
}


class NodeArg:
    """An input or output.

    Attributes:
        name: Its name.
        type: As in "tensor(float)".
        shape: A size, a name or None for each axis. It is empty if even the rank is open.
    """

    def __init__(self, name: str, dtype: int, axes: Sequence[tuple[int, str]] | None) -> None:
        self.name = name
        self.type = f"tensor({_TYPES[dtype][0]})"
        self.shape: list[int | str | None] = [
            size if size >= 0 else axis or None for size, axis in axes or ()
        ]
        self._dtype = _TYPES[dtype][1]

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape!r})"


def as_arrays(feed: Mapping[str, object], inputs: Sequence[NodeArg]) -> dict[str, NDArray[Any]]:
    """Convert a call's inputs to arrays that the library can read in place."""
    import numpy  # not above, where it would slow `import artifactd`

    if not hasattr(feed, "items"):
        names = [param.name for param in inputs]
        raise TypeError(f"input_feed must map {names} to arrays, not be a {type(feed).__name__}")
    declared = {param.name: param for param in inputs}
    arrays: dict[str, NDArray[Any]] = {}
    for name, value in feed.items():
        if name not in declared:
            arrays[str(name)] = numpy.empty(0)  # the library refuses it, and lists the inputs
            continue
        dtype = declared[name]._dtype
        try:
            arrays[name] = _as_array(value, dtype)
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            quoted = json.dumps(name, ensure_ascii=False)
            raise InputError(f"input {quoted} must be an array of {dtype}: {error}") from None
    return arrays


def _as_array(value: Any, dtype: str) -> NDArray[Any]:
    import numpy

    if type(value).__name__ == "OrtValue":
        value = value.numpy()
    array = numpy.asarray(value)
    if isinstance(value, (list, tuple, bool, int, float)) and array.dtype.kind in "biuf":
        # Python's numbers have no dtype of their own. Only a float may be rounded.
        if "float" in dtype:
            array = array.astype(dtype)
        else:
            # NumPy makes floats of [2**53 + 1, 1.0] and of [2**63 + 1, 1], which rounds them.
            given = numpy.asarray(value, object) if array.dtype.kind == "f" else array
            try:
                array = given.astype(dtype)
                fits = numpy.array_equal(given, array)
            except (OverflowError, ValueError):
                fits = False
            if not fits:
                raise ValueError("some of its numbers do not fit")
    if array.dtype.name != dtype:
        raise TypeError(f"got {array.dtype if array.dtype != object else type(value).__name__}")
    return numpy.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
