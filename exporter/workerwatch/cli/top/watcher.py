"""Asks the registry from a thread, so that keys work while it hangs."""

import threading
import time
from dataclasses import dataclass, replace

from workerwatch.cli.top.choice import Choice
from workerwatch.client import Client
from workerwatch.errors import WorkerwatchError
from workerwatch.wire import Activity, Overview, WorkerPage

_ACTIVITY_STEP = 60
_ACTIVITY_SECONDS = 3600
# It rests this many times as long as an answer took, so that a registry with a big fleet is asked less.
_REST_FACTOR = 8
_LONGEST_REST = 10.0


@dataclass(frozen=True)
class Snapshot:
    """The last good answers, the choice that `page` answers, and why there are no newer ones."""

    overview: Overview
    page: WorkerPage
    choice: Choice
    taken: float
    activity: Activity | None = None
    error: str = ""


def look(client: Client, choice: Choice, rows: int) -> Snapshot:
    """The overview and one page of workers."""
    page = client.worker_page(
        state=choice.states,
        tag=choice.tags,
        queue=choice.queue,
        search=choice.search or None,
        sort=f"-{choice.sort}" if choice.descending else choice.sort,
        limit=rows,
        cursor=choice.cursors[-1] if choice.cursors else None,
    )
    return Snapshot(client.overview(), page, choice, time.time())


class Watcher:
    """Keeps `snapshot` up to date, asking after every `rest` seconds. The threads end with the process."""

    def __init__(self, client: Client, first: Snapshot, rows: int, refresh: float) -> None:
        self._client = client
        self._refresh = self.rest = refresh
        self._latest = first
        self._activity: Activity | None = None
        self._wanted = (first.choice, rows)
        self._changed = threading.Event()
        for follow in (self._follow_fleet, self._follow_activity):
            threading.Thread(target=follow, daemon=True).start()

    @property
    def snapshot(self) -> Snapshot:
        return replace(self._latest, activity=self._activity)

    def want(self, choice: Choice, rows: int) -> None:
        """Ask at once, if this is another question."""
        if (choice, rows) != self._wanted:
            self._wanted = (choice, rows)
            self._changed.set()

    def _follow_fleet(self) -> None:
        while True:
            self._changed.wait(self.rest)
            self._changed.clear()
            began = time.monotonic()
            try:
                self._latest = look(self._client, *self._wanted)
                self.rest = max(self._refresh, min(_LONGEST_REST, (time.monotonic() - began) * _REST_FACTOR))
            except WorkerwatchError as error:
                self._latest = replace(self._latest, error=str(error))

    def _follow_activity(self) -> None:
        while True:
            # The bucket that is still filling would always look like a drop.
            end = self._latest.overview.time // _ACTIVITY_STEP * _ACTIVITY_STEP
            try:
                self._activity = self._client.activity(start=end - _ACTIVITY_SECONDS, end=end, step=_ACTIVITY_STEP)
            except WorkerwatchError:
                self._activity = None
            time.sleep(_ACTIVITY_STEP)
