"""From Harvester's threads to the registry, without making them wait for it.

Harvester asks about any subset of a queue's workers, from any thread, and not at all while the queue is empty. It asks
for the last time when it hears a final state. So what it has seen is kept here until the registry has it.
"""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from workerwatch import wire
from workerwatch.bridges.globus.observations import KIND, send
from workerwatch.client import Client
from workerwatch.errors import Refused, WorkerwatchError

log = logging.getLogger("workerwatch.harvester")

LONGEST_WAIT = 2.0
RETRY_EVERY = 15.0
MOST_KEPT = 50_000


class Relay:
    """One queue's source. It says goodbye whenever no worker is left, since Harvester will then fall silent."""

    def __init__(self, client: Client, source: str, interval: float) -> None:
        self.source = source
        self.interval = interval
        self.stopping = threading.Event()
        self._client = client
        self._lock = threading.Lock()
        self._open: dict[str, float] = {}  # the workers that have yet to end, and when each was last looked at
        self._outbox: dict[str, tuple[float, wire.Observation]] = {}
        self._error: str | None = None  # for the heartbeat that is owed, if one is
        self._sender: threading.Thread | None = None
        self._adopted = self._failing = False

    def post(self, asked: Iterable[str], observations: Iterable[wire.Observation], error: str) -> None:
        """Hand over one call's findings. It waits a moment for a registry that is well, and not for one that is not."""
        now = time.monotonic()
        with self._lock:
            self._open.update(dict.fromkeys(asked, now))
            for seen in observations:
                self._outbox[seen.worker] = (now, seen)
                if seen.ended is not None:
                    self._open.pop(seen.worker, None)
            while len(self._outbox) > MOST_KEPT:
                del self._outbox[next(iter(self._outbox))]
            self._error = error
            if (sender := self._sender) is None or not sender.is_alive():
                sender = self._sender = threading.Thread(target=self._drain, name="workerwatch", daemon=True)
                sender.start()
        if not self._failing:
            sender.join(LONGEST_WAIT)

    def overlooked(self) -> list[str]:
        """The workers that Harvester has not asked about for a whole interval. Each comes up once in an interval."""
        now = time.monotonic()
        with self._lock:
            workers = [worker for worker, asked in self._open.items() if now - asked > self.interval]
            self._open.update(dict.fromkeys(workers, now))
        return workers

    def _drain(self) -> None:
        while not self.stopping.is_set():
            with self._lock:
                if self._error is None:
                    self._sender = None
                    return
                outbox, error, self._error = dict(self._outbox), self._error, None
            try:
                self._deliver(outbox, error)
                self._failing = False
            except WorkerwatchError as failure:
                if not self._failing:
                    log.warning("batches are not being reported: %s", failure)
                with self._lock:
                    self._failing, self._error = True, error if self._error is None else self._error
                self.stopping.wait(min(RETRY_EVERY, self.interval))

    def _deliver(self, outbox: dict[str, tuple[float, wire.Observation]], error: str) -> None:
        for at, seen in outbox.values():
            seen.age = time.monotonic() - at
        for worker, cause in send(self._client, [seen for _, seen in outbox.values()]).items():
            log.warning("the registry refuses worker %s: %s", worker, cause)
        self._adopt()
        with self._lock:
            self._outbox = {worker: kept for worker, kept in self._outbox.items() if outbox.get(worker) is not kept}
            closed = not self._open and not error
        self._client.report_source(wire.SourceReport(self.source, KIND, self.interval, error, closed=closed))

    def _adopt(self) -> None:
        """Take on what this source reported before Harvester restarted, in case it is never asked about again."""
        if not self._adopted:
            with suppress(Refused):  # a credential that may not read
                listed = self._client.workers(source=self.source, state=("pending", "alive", "late"))
                with self._lock:
                    self._open = dict.fromkeys((info.worker for info in listed), time.monotonic()) | self._open
            self._adopted = True
