"""From Harvester's threads to the registry, without making them wait for it.

Harvester asks about any subset of a queue's workers, from any thread, and not at all while the queue is empty. It asks
for the last time when it hears a final state. So what it has seen is kept here until the registry has it.
A worker that Harvester ends by itself is never mentioned again, so those that it stops asking about are looked up.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from workerwatch import wire
from workerwatch.bridges.globus.observations import KIND, send
from workerwatch.client import Client
from workerwatch.errors import Refused

log = logging.getLogger("workerwatch.harvester")

LONGEST_WAIT = 2.0
RETRY_EVERY = 15.0
MOST_KEPT = 50_000


class Relay:
    """One queue's source. It says goodbye whenever no worker is left, since Harvester will then fall silent.

    `end_of` gives a worker's end as Harvester has it, or None.
    """

    def __init__(
        self, client: Client, source: str, interval: float, end_of: Callable[[str], wire.Observation | None]
    ) -> None:
        self.source = source
        self.interval = interval
        self._client = client
        self._end_of = end_of
        self._changed = threading.Condition()
        self._open: dict[str, float] = {}  # the workers that have yet to end, and when each was last asked about
        self._outbox: dict[str, tuple[float, wire.Observation]] = {}
        self._posted = self._delivered = 0
        self._error = ""
        self._sender: threading.Thread | None = None
        self._adopted = self._failing = self._stopped = False

    def post(self, asked: Iterable[str], observations: Iterable[wire.Observation], error: str) -> None:
        """Hand over one call's findings. It waits a moment for a registry that is well, and not for one that is not."""
        with self._changed:
            self._open.update(dict.fromkeys(asked, time.monotonic()))
            self._keep(observations)
            self._error, self._posted = error, (mine := self._posted + 1)
            if self._sender is None or not self._sender.is_alive():
                self._sender = threading.Thread(target=self._run, name="workerwatch", daemon=True)
                self._sender.start()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._failing or self._delivered >= mine, LONGEST_WAIT)

    def stop(self) -> None:
        """End the thread, with whatever is unsent."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _keep(self, observations: Iterable[wire.Observation]) -> None:
        for seen in observations:
            self._outbox[seen.worker] = (time.monotonic(), seen)
            if seen.ended is not None:
                self._open.pop(seen.worker, None)
        while len(self._outbox) > MOST_KEPT:
            del self._outbox[next(iter(self._outbox))]

    def _run(self) -> None:
        while not self._stopped:
            failing = False
            try:
                self._look_up_the_overlooked()
                self._deliver()
            except Exception as failure:  # this thread has nobody to raise to, and Harvester's database may fail too
                failing = True
                if not self._failing:
                    log.warning("batches are not being reported: %s", failure)
            with self._changed:
                self._failing = failing
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._stopped or (self._posted > self._delivered and not self._failing),
                    min(RETRY_EVERY, self.interval),
                )

    def _look_up_the_overlooked(self) -> None:
        now = time.monotonic()
        with self._changed:
            overlooked = [worker for worker, asked in self._open.items() if now - asked > self.interval]
            self._open.update(dict.fromkeys(overlooked, now))
        ends = [end for end in map(self._end_of, overlooked) if end is not None]
        with self._changed:
            self._keep(ends)

    def _deliver(self) -> None:
        with self._changed:
            outbox, error, posted = dict(self._outbox), self._error, self._posted
        if not outbox and posted == self._delivered:
            return
        for at, seen in outbox.values():
            seen.age = time.monotonic() - at
        for worker, cause in send(self._client, [seen for _, seen in outbox.values()]).items():
            log.warning("the registry refuses worker %s: %s", worker, cause)
        self._adopt()
        # The heartbeat is Harvester's: this thread sends none of its own, or a monitor that hangs would look well.
        if not self._open:
            self._client.report_source(wire.SourceReport(self.source, KIND, self.interval, closed=True))
        elif posted > self._delivered:
            self._client.report_source(wire.SourceReport(self.source, KIND, self.interval, error))
        with self._changed:
            self._outbox = {worker: kept for worker, kept in self._outbox.items() if outbox.get(worker) is not kept}
            self._delivered = posted

    def _adopt(self) -> None:
        """Take on what this source reported before Harvester restarted, in case it is never asked about again."""
        if not self._adopted:
            with suppress(Refused):  # a credential that may not read
                listed = self._client.workers(source=self.source, state=("pending", "alive", "late"))
                with self._changed:
                    for worker in {info.worker for info in listed} - self._outbox.keys():
                        self._open.setdefault(worker, time.monotonic())
            self._adopted = True
