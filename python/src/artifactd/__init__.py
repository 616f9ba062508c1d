"""A client of artifactd. See also `artifactd.torch` and `artifactd.triton`.

`artifactd.Session` runs models in this process, and needs the package artifactd-runtime.
"""

from typing import TYPE_CHECKING

from artifactd._client import Client
from artifactd._transport import Error, InputError, MissError, RefusedError, UnavailableError

# Session is left out, so that `import *` works without the runtime.
__all__ = ["Client", "Error", "InputError", "MissError", "RefusedError", "UnavailableError"]

if TYPE_CHECKING:
    from artifactd._session import Session as Session
else:
    # Loading the library starts threads, which a program that has no Session must not get.
    def __getattr__(name: str) -> object:
        if name != "Session":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from artifactd._session import Session

        return Session
