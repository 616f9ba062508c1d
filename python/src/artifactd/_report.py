"""Counters, the time saved, and warnings that are logged once."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator

from artifactd import _wrap
from artifactd._client import Document
from artifactd._entry import Artifact, digests_of, shorten

# Not the warnings module: under -W error, a warning would end the job.
log = logging.getLogger("artifactd")

_MAX_REASONS = 1000
_MAX_MISSES_SHOWN = 10
_SEND_AFTER = 1.0


@dataclasses.dataclass(frozen=True)
class Stats:
    """What the cluster has done for this process.

    `hits`, `misses` and `published` count by kind: "frame" (Dynamo's guards and bytecode),
    "autograd", "graph" (Inductor's output), "kernel" (a compiled library), JAX's "executable",
    and Triton's "launcher" and "autotuning".
    """

    hits: Counter[str]
    misses: Counter[str]
    published: Counter[str]
    seconds_saved: float
    """The time that the hits took their publishers to compile, less the time to get them."""
    reasons: tuple[str, ...]
    """Every failure, why look-ups missed, and why frames were traced."""
    verified: Counter[str] = dataclasses.field(default_factory=Counter)
    """The hits that `verify` compiled again and compared."""
    differed: Counter[str] = dataclasses.field(default_factory=Counter)
    """Those of them that came out differently."""

    def __str__(self) -> str:
        counted = self.hits, self.misses, self.published, self.verified, self.differed
        hits, misses, published, verified, differed = (sum(c.values()) for c in counted)
        text = f"{hits} hits, {misses} misses, {published} published"
        text += f", {self.seconds_saved:.1f} s saved"
        return text + (f", {verified} verified, {differed} differed" if verified else "")


class Report:
    """Collects `Stats`. A forked child starts from zero.

    New counts go to `send` and to `artifactctl wrap`, in the background and at exit.

    A hit is a compile avoided. Without the store, a process would compile each thing once and then
    find it in its local cache. So an entry counts once, and never for the job that made it.
    """

    def __init__(self, client: str = "other") -> None:
        self.send: Callable[[Document], None] | None = None
        self._client = client
        self._own: set[str] = set()
        self._counted: set[tuple[str, str]] = set()
        self._setup_spent = 0.0
        self._reset()
        atexit.register(self._flush, exiting=True)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, Counter[str]] = {
            event: Counter() for event in ("hits", "misses", "published", "verified", "differed")
        }
        self._seconds = 0.0
        self._setup_avoided = self._setup_sent = 0.0
        self._last_cause = "absent"
        self._reasons: dict[str, None] = {}
        self._explained: set[str] = set()
        self._sending = threading.Lock()
        self._unsent = _Tally()
        self._scheduled = self._finalizing = False

    def note_own(self, entry: Document) -> None:
        self._own.add(digests_of(entry)[0])

    def is_own(self, entry: Document) -> bool:
        """Whether this process has compiled an entry."""
        return digests_of(entry)[0] in self._own

    def note_setup(self, seconds: float) -> None:
        """Note that this process has done, for itself, work that is needed only once."""
        self._setup_spent += seconds

    @property
    def setup_seconds(self) -> float:
        return self._setup_spent

    def count_hit(self, kind: str, code: str, artifact: Artifact, seconds_spent: float) -> bool:
        """Count the use of a stored artifact, and return True, if it avoided a compile."""
        saved = max(0.0, artifact.seconds - seconds_spent)
        is_own = artifact.digest in self._own or (artifact.run and artifact.run == _wrap.run_id())
        with self._lock:
            if is_own or (code, artifact.digest) in self._counted:
                return False
            self._counted.add((code, artifact.digest))
            self._seconds += saved
            self._setup_avoided = max(self._setup_avoided, artifact.setup_seconds)
            self._unsent.served.append({"code": code, "seconds_saved": saved})
        self.count("hits", kind)
        return True

    def count_miss(self, kind: str, cause: str) -> None:
        self._last_cause = cause
        self.count("misses", kind)

    def count(self, event: str, kind: str) -> None:
        """Count an event. A miss has the cause of the last `count_miss`, whose compile it is in."""
        with self._lock:
            self._counts[event][kind] += 1
            if event == "hits":
                self._unsent.hits += 1
            elif event == "misses":
                self._unsent.misses[self._last_cause] += 1
            scheduled, self._scheduled = self._scheduled, True
        if not scheduled:
            self._schedule_flush()

    def _schedule_flush(self) -> None:
        if not self._finalizing and (util := sys.modules.get("multiprocessing.util")):
            self._finalizing = True  # a child of multiprocessing may end without running atexit
            util.Finalize(None, self._flush, kwargs={"exiting": True}, exitpriority=0)
        timer = threading.Timer(_SEND_AFTER, self._flush)
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # no more threads can be started
            timer.start()

    def _setup_saved(self) -> float:
        return 0.0 if self._setup_spent else self._setup_avoided

    def _flush(self, exiting: bool = False) -> None:
        with self._sending, contextlib.suppress(Exception):
            with self._lock:
                unsent, self._unsent, self._scheduled = self._unsent, _Tally(), False
            seconds = sum(hit["seconds_saved"] for hit in unsent.served)
            if exiting:  # until then, a miss may yet make this process do the set-up
                seconds += max(0.0, self._setup_saved() - self._setup_sent)
                self._setup_sent = self._setup_avoided
            if unsent.hits or unsent.misses or seconds:
                tally = {"client": self._client, "seconds_saved": seconds, **vars(unsent)}
                _wrap.send("report", tally)
                if self.send is not None:
                    self.send(tally)

    def explain(self, message: str, reason: str) -> None:
        """Log why a look-up missed. Only the first few reasons are warnings, once each."""
        shown = reason not in self._explained and len(self._explained) < _MAX_MISSES_SHOWN
        if shown:
            self._explained.add(reason)
        self.log_once(message, logging.WARNING if shown else logging.INFO)

    def log_once(self, message: str, level: int = logging.WARNING) -> None:
        # A message may quote a server, whose escape sequences must not reach the terminal.
        message = shorten(message, 2000)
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
            seconds = self._seconds + self._setup_saved()
            return Stats(**counts, seconds_saved=seconds, reasons=tuple(self._reasons))


@dataclasses.dataclass
class _Tally:
    hits: int = 0
    misses: Counter[str] = dataclasses.field(default_factory=Counter)
    served: list[Document] = dataclasses.field(default_factory=list)
