"""A manager's heartbeat, which is what keeps its lease."""

import logging
import threading
import time

from msgspec.structs import replace

from workerwatch.client import Client
from workerwatch.errors import Unavailable, WorkerwatchError
from workerwatch.wire import DEFAULT_INTERVAL, SourceReport

log = logging.getLogger("workerwatch.pilots")

BEATS_PER_LEASE = 5
RETRY_SECONDS = 1.0


class Lease:
    """Beats from a thread of its own, so that no slow callback or scheduler can let the lease lapse."""

    def __init__(self, client: Client, uid: str, seconds: float | None) -> None:
        interval = min(DEFAULT_INTERVAL, seconds / BEATS_PER_LEASE) if seconds else DEFAULT_INTERVAL
        self._client = client
        self._report = SourceReport(uid, "pilot-manager", interval, lease=seconds)
        self._stopped = threading.Event()
        self._given_up = False
        client.report_source(self._report)
        self._thread = threading.Thread(target=self._beat, name="holding the pilots' lease", daemon=True)
        self._thread.start()

    def let_lapse(self) -> None:
        """Stop beating, without a goodbye."""
        self._stopped.set()

    def give_up(self, patience: float) -> None:
        """Say goodbye. Raises Unavailable if the registry has not heard it after `patience` seconds."""
        self._stopped.set()
        self._thread.join()  # a beat that arrived after the goodbye would take the lease again
        deadline = time.monotonic() + patience
        while not self._given_up:
            try:
                self._client.report_source(replace(self._report, closed=True, lease=None))
                self._given_up = True
            except Unavailable:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(RETRY_SECONDS)

    def _beat(self) -> None:
        interval, failing = self._report.interval, False
        while not self._stopped.wait(min(interval, RETRY_SECONDS) if failing else interval):
            try:
                self._client.report_source(self._report)
                failing = False
            except WorkerwatchError as error:
                if not failing:
                    log.warning("manager %r cannot renew its lease: %s", self._report.source, error)
                failing = True
