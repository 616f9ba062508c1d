from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

# A name, ONNX's number for the type, and each axis's size and name if the rank is known.
_Param = tuple[str, int, list[tuple[int, str]] | None]

class Error(Exception):
    """Its arguments are the reason and the message."""

class Session:
    def run(
        self, names: Sequence[str] | None, feed: object, /
    ) -> list[NDArray[Any]] | None: ...
    def describe(self) -> tuple[str, list[_Param], list[_Param]]: ...
    def metadata(self) -> bytes: ...
    def source(self) -> str | None: ...
    def close(self) -> None: ...

def open(code: bytes, is_content: bool, options: tuple[bytes, ...], /) -> Session: ...
