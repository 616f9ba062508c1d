"""Compiling a fraction of the hits again, to check that the stored entry is what comes out."""

from __future__ import annotations

import logging
import random
from collections.abc import Mapping

from artifactd._cache import digest_of
from artifactd._client import Document
from artifactd.torch._build import Sharing

_RANDOM = random.SystemRandom()  # the job's own generator may be seeded


def is_sampled(sharing: Sharing) -> bool:
    return _RANDOM.random() < sharing.verify


def fingerprint(hints: object, parts: Mapping[str, object]) -> Document:
    """Hash a compile's output. Compiles with other `hints` may validly produce other code."""
    return {
        "hints": digest_of(hints),
        "parts": {name: digest_of(part) for name, part in parts.items()},
    }


def compare(sharing: Sharing, kind: str, function: str, stored: Document, fresh: Document) -> None:
    if stored["hints"] != fresh["hints"]:
        return
    report = sharing.report
    report.count("verified", kind)
    if names := [name for name, part in fresh["parts"].items() if stored["parts"][name] != part]:
        report.count("differed", kind)
        report.log_once(
            f"the stored {kind} entry of {function or 'a graph'} differs from a new compile in "
            f"its {' and '.join(names)}; this worker uses the new one",
            logging.ERROR,
        )
