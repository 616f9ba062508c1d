"""The arguments that every `enable` takes, and the variables that stand in for them."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Iterable

from artifactd import _scopes
from artifactd._entry import MAX_NAME
from artifactd._signing import Keys

_DEFAULT_TIMEOUT = 5.0
_DEFAULT_WAIT = 300.0


@dataclasses.dataclass(frozen=True)
class Options:
    """How a process uses the store."""

    depends: tuple[str, ...] = ()
    server: str | None = None
    token: str | None = None
    timeout: float = _DEFAULT_TIMEOUT
    wait: float = _DEFAULT_WAIT
    allow_stale: bool = False
    keys: Keys = dataclasses.field(default_factory=Keys.from_environment)
    scope: str = ""

    @property
    def folder_key(self) -> str:
        """What keeps the compilers' own files apart from those of other scopes and trusted keys."""
        token = os.environ.get("ARTIFACT_TOKEN", "") if self.token is None else self.token
        return _scopes.key_of(self.scope, token, self.keys.trusted)

    @classmethod
    def resolve(
        cls,
        *,
        depends: Iterable[str] | None = None,
        server: str | None = None,
        token: str | None = None,
        scope: str | None = None,
        timeout: float | None = None,
        wait: float | None = None,
        allow_stale: bool | None = None,
    ) -> Options:
        """Check the arguments. One that is None is taken from its variable, or is the default."""
        if depends is None:
            listed = os.environ.get("ARTIFACT_DEPENDS", "").split(",")
            depends = [name.strip() for name in listed if name.strip()]
        names = tuple(map(_check_name, [depends] if isinstance(depends, str) else depends))
        timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
        wait = _seconds("ARTIFACT_WAIT", _DEFAULT_WAIT) if wait is None else wait
        if not (timeout > 0 and wait >= 0):
            raise ValueError(
                f"timeout must be above 0 and wait at least 0, not {timeout} and {wait}"
            )
        allow_stale = is_set("ARTIFACT_ALLOW_STALE") if allow_stale is None else allow_stale
        return cls(names, server, token, timeout, wait, allow_stale, scope=_scopes.resolve(scope))


def is_set(variable: str) -> bool:
    """Read a variable that turns something on."""
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes", "on")


def job() -> str:
    """Name the job that this process belongs to: ARTIFACT_JOB, or else its script or module."""
    module = getattr(sys.modules.get("__main__"), "__spec__", None)
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    own = module.name.removesuffix(".__main__") if module else script
    return os.environ.get("ARTIFACT_JOB") or (own if own.strip("-c") else "python")


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        seconds = float(text or default)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"{variable} must be a number of seconds, not {text!r}")
    return seconds


def _check_name(name: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= MAX_NAME):
        raise ValueError(f"a dependency is 1 to {MAX_NAME} bytes of plain text, not {name!r}")
    return name
