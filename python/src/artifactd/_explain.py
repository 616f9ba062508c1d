"""Why a look-up missed: the stored entry that is nearest to it, and what differs.

An entry is published with traits, which are short texts about the process that compiled it. They
are only for people. The key alone decides whether an entry is used.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from artifactd._client import Document, sha256
from artifactd._entry import BUILT_FOR, shorten

Traits = Mapping[str, str]

# The trait that tells apart the kinds of result that one function has, such as its graph.
STAGE = "stage"

_MAX_TRAITS, _MAX_TRAIT_NAME, _MAX_TRAIT_VALUE = 32, 64, 512
_HARDWARE = ("CPU", "GPU", "driver")
# Of two values with more words than this, or with NAME=VALUE words, only what differs is shown.
_FEW_WORDS = 6


@dataclasses.dataclass(frozen=True)
class Miss:
    """A cause as the cluster's metrics name it, and a sentence about the nearest entry."""

    cause: str
    entry: str = ""
    reason: str = ""


def fit(traits: Traits) -> dict[str, str]:
    """Cut traits to the store's limits, so that two values that differ still do."""
    fitted = {}
    for name, value in list(traits.items())[:_MAX_TRAITS]:
        text = shorten(value, _MAX_TRAIT_VALUE)
        if text != value:
            text = f"{shorten(text, _MAX_TRAIT_VALUE - 12)} ...{sha256(ascii(value).encode())[:8]}"
        fitted[shorten(name, _MAX_TRAIT_NAME)] = text
    return fitted


def explain(wanted: Document, stored: Iterable[Document], rejection: str) -> Miss:
    """Compare the entry that a miss would publish with the stored ones, which come newest first.

    `rejection` is why an entry with the right key was not used, if the caller knows.
    """
    mine = _traits(wanted)

    def distance(entry: Document) -> tuple[object, ...]:
        differing = len(_differences(_traits(entry), mine))
        return differing, entry["code"] != wanted["code"], bool(entry.get("closed"))

    alike = [entry for entry in stored if _traits(entry).get(STAGE) == mine.get(STAGE)]
    if not alike:
        return Miss("absent")
    nearest = min(alike, key=distance)
    differences = _differences(_traits(nearest), mine)
    reasons = list(differences.values())
    if nearest.get("closed"):
        closed_by = nearest["cause"].replace(BUILT_FOR, "")
        reasons.append(f"it was {closed_by} at revision {nearest['closed']}")
    if nearest["target"] != wanted["target"] or any(n.startswith(_HARDWARE) for n in differences):
        cause = "target"
    elif nearest["backend"] != wanted["backend"]:
        cause = "backend"
        reasons = reasons or [f"published by {nearest['backend']}, you have {wanted['backend']}"]
    else:
        cause = "invalidated" if nearest.get("closed") and not differences else "guards"
    if not reasons and nearest["code"] == wanted["code"]:
        reasons = [rejection or "its guards do not hold, or it could not be loaded"]
    reason = "; ".join(reasons) or "it was compiled from other code, or with other settings"
    return Miss(cause, nearest["id"][:12], reason)


def _traits(entry: Document) -> Traits:
    traits: Traits = entry.get("origin", {}).get("traits", {})
    return traits


def _differences(theirs: Traits, mine: Traits) -> dict[str, str]:
    return {
        name: _contrast(name, theirs.get(name, ""), mine.get(name, ""))
        for name in {**mine, **theirs}
        if theirs.get(name, "") != mine.get(name, "")
    }


def _contrast(name: str, theirs: str, mine: str) -> str:
    if name == "threads":
        return f"published with {theirs} thread{'' if theirs == '1' else 's'}, you have {mine}"
    stored, here = theirs.split(), mine.split()
    is_list = "=" in theirs + mine or max(len(stored), len(here)) > _FEW_WORDS
    if is_list and set(stored) != set(here):
        theirs = " ".join(word for word in stored if word not in here)
        mine = " ".join(word for word in here if word not in stored)
    if not theirs:
        return f"published without {name} {mine}, which you have"
    return f"published with {name} {theirs}, " + (f"you have {mine}" if mine else "which you lack")
