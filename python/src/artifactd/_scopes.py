"""The scopes that a process works in, and what keeps their local files apart."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection

DEFAULT = "default"

_MAX_SCOPES = 8
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_SECRET = "artifactd_"
_SCOPED_SECRET = _SECRET + "scoped_"


def resolve(scope: str | None) -> str:
    """Check OWN[,SHARED...], or with None ARTIFACT_SCOPE. Return it without spaces or repeats."""
    source = "ARTIFACT_SCOPE" if scope is None else "scope"
    text = os.environ.get(source, "") if scope is None else scope
    if not isinstance(text, str):
        raise TypeError(f"scope is text such as 'pr-7,main', not {text!r}")
    if scope is not None and not scope.strip():  # such as a variable that is not set
        raise ValueError("scope cannot be empty")
    names = list(dict.fromkeys(name.strip() for name in text.split(","))) if text.strip() else []
    for name in names:
        if name.startswith(_SECRET):
            raise ValueError(f"{source}: that is a token's secret, where a scope is needed")
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"{source}: {name[:80]!r} is not a scope, which is 1 to 64 letters, digits "
                "and ._-, and starts with a letter or digit"
            )
    if len(names) > _MAX_SCOPES:
        raise ValueError(f"{source}: a request has at most {_MAX_SCOPES} scopes")
    return ",".join(names)


def key_of(scope: str, token: str, trusted: Collection[str] = ()) -> str:
    """Return what tells these scopes' local files from others, or "" in the default scope.

    It covers a token that was made for some scopes, since that decides which are used if none is
    named, and whether its holder's work may be published there. Files whose signatures nobody
    checks again also need the trusted keys.
    """
    if token.strip().startswith(_SCOPED_SECRET):
        scope += " " + token.strip()
    if trusted:
        scope += " " + ",".join(sorted(trusted))
    return "" if scope in ("", DEFAULT) else hashlib.sha256(scope.encode()).hexdigest()[:16]
