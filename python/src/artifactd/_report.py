"""Counters, and warnings that are logged once."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator

# Not the warnings module: under -W error, a warning would end the job.
log = logging.getLogger("artifactd")

_MAX_REASONS = 1000
_SEND_AFTER = 1.0


@dataclasses.dataclass(frozen=True)
class Stats:
    """What the cluster has done for this process.

    `hits`, `misses` and `published` count by kind: "frame" (Dynamo's guards and bytecode),
    "autograd", "graph" (Inductor's output) and "kernel" (a compiled library).
    """

    hits: Counter[str]
    misses: Counter[str]
    published: Counter[str]
    seconds_saved: float
    """The time that the hits took their publishers to compile."""
    reasons: tuple[str, ...]
    """Every failure, and why frames were traced."""
    verified: Counter[str] = dataclasses.field(default_factory=Counter)
    """The hits that `verify` compiled again and compared."""
    differed: Counter[str] = dataclasses.field(default_factory=Counter)
    """Those of them that came out differently."""

    def __str__(self) -> str:
        text = (
            f"{self.hits.total()} hits, {self.misses.total()} misses, "
            f"{self.published.total()} published, {self.seconds_saved:.1f} s saved"
        )
        if self.verified:
            text += f", {self.verified.total()} verified, {self.differed.total()} differed"
        return text


class Report:
    """Collects `Stats`. A forked child starts from zero.

    `send` gets the new hits, misses and seconds saved, in the background and at exit.
    """

    def __init__(self) -> None:
        self.send: Callable[[int, int, float], None] | None = None
        self._reset()
        atexit.register(self._flush)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, Counter[str]] = {
            event: Counter() for event in ("hits", "misses", "published", "verified", "differed")
        }
        self._seconds = 0.0
        self._reasons: dict[str, None] = {}
        self._sending = threading.Lock()
        self._sent = 0, 0, 0.0
        self._scheduled = False

    def count(self, event: str, kind: str, seconds_saved: float = 0.0) -> None:
        with self._lock:
            self._counts[event][kind] += 1
            self._seconds += seconds_saved
            scheduled, self._scheduled = self._scheduled, True
        if not scheduled:
            timer = threading.Timer(_SEND_AFTER, self._flush)
            timer.daemon = True
            with contextlib.suppress(RuntimeError):  # no more threads can be started
                timer.start()

    def _flush(self) -> None:
        with self._sending, contextlib.suppress(Exception):
            self._scheduled = False
            stats, (hits, misses, seconds) = self.stats(), self._sent
            self._sent = now = stats.hits.total(), stats.misses.total(), stats.seconds_saved
            if self.send is not None and now[:2] != (hits, misses):
                self.send(now[0] - hits, now[1] - misses, now[2] - seconds)

    def log_once(self, message: str, level: int = logging.WARNING) -> None:
        # A message may quote a server, whose escape sequences must not reach the terminal.
        message = "".join(c if c.isprintable() else " " for c in message[:2000])
        with self._lock:
            if message in self._reasons or len(self._reasons) >= _MAX_REASONS:
                return
            self._reasons[message] = None
        log.log(level, "artifactd: %s", message)

    @contextlib.contextmanager
    def tolerating(self, doing: str) -> Iterator[None]:
        """Turn any failure into a warning: a cache must never fail the job."""
        try:
            yield
        except Exception as error:
            self.fault(doing, error)

    def fault(self, doing: str, error: Exception) -> None:
        log.debug("artifactd: %s", doing, exc_info=error)
        self.log_once(f"{doing}: {type(error).__name__}: {error}")

    def stats(self) -> Stats:
        with self._lock:
            counts = {event: counter.copy() for event, counter in self._counts.items()}
            return Stats(**counts, seconds_saved=self._seconds, reasons=tuple(self._reasons))
