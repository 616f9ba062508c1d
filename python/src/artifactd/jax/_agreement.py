"""Makes the processes that compile one executable together all take the same path.

If one of them had a hit, the others would wait for its part of the compile for ever. So each posts
what it could do, and the first process posts what all can do. The job's coordinator accepts only
one value for a key. A process that tires of waiting posts "nothing", and whichever decision
arrives first holds for everybody.
"""

from __future__ import annotations

import contextlib
import enum
import time
from collections import Counter
from collections.abc import Sequence

from artifactd._cache import digest_of
from artifactd.jax import _private

_TIMED_OUT = "timed out"


class Source(enum.IntFlag):
    """Where a process may take an executable from."""

    NOWHERE = 0
    STORE = 1
    FOLDER = 2


class Agreement:
    """This process's part in its job's decisions."""

    def __init__(self) -> None:
        self._rounds: Counter[str] = Counter()
        self.timed_out = False
        """Whether a process has failed to answer. It may run without us, so nobody asks again."""

    def decide(self, name: str, processes: Sequence[int], own: Source, seconds: float) -> Source:
        """Return the sources that every process has."""
        if self.timed_out:
            return own & Source.FOLDER
        client, give_up = _private.coordinator(), time.monotonic() + min(seconds, 86_400)
        subject = "artifactd/" + digest_of(name, processes)
        self._rounds[subject] += 1
        prefix = f"{subject}/{self._rounds[subject]}/"

        def read(author: object) -> str:
            left = max(give_up - time.monotonic(), 1)
            return str(client.blocking_key_value_get(f"{prefix}{author}", int(1000 * left)))

        try:
            if _private.process() == processes[0]:
                common = int(own)
                for process in processes[1:]:
                    common &= int(read(process))
                proposal = str(common)
            else:
                client.key_value_set(f"{prefix}{_private.process()}", str(int(own)))
                proposal = read("decision")
        except RuntimeError:
            proposal = _TIMED_OUT
        with contextlib.suppress(RuntimeError):  # it has been decided
            client.key_value_set(prefix + "decision", proposal)
        decision = read("decision")
        self.timed_out = decision == _TIMED_OUT
        return own & Source.FOLDER if self.timed_out else Source(int(decision))
