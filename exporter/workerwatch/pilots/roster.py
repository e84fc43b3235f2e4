"""A manager's pilots in memory, kept current over one event stream."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from workerwatch.client import Client
from workerwatch.errors import Refused, WorkerwatchError
from workerwatch.pilots.folder import Folder
from workerwatch.pilots.lane import Lane
from workerwatch.pilots.phases import FINAL, PHASES, final_phase
from workerwatch.pilots.pilot import Pilot, Track
from workerwatch.wire import Ended, Event, Phase, WorkerInfo

log = logging.getLogger("workerwatch.pilots")

Callback = Callable[..., object]
RETRY_SECONDS = 1.0


class Roster:
    """`collect` is called for each pilot that ends, before its final phase is shown."""

    def __init__(self, client: Client, source: str, collect: Callable[[Track], None]) -> None:
        self._client = client
        self._source = source
        self._collect = collect
        self._tracks: dict[str, Track] = {}
        self._callbacks: dict[Callback, tuple[object, ...]] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._refusal: Refused | None = None
        cursor, workers = self._snapshot()
        self.calls, self._collections = Lane("a pilot callback"), Lane("collecting a pilot")
        self._merge(workers)
        threading.Thread(target=self._follow, args=(cursor,), name="following pilots", daemon=True).start()

    def tracks(self, uids: Iterable[str] | None = None) -> list[Track]:
        """These pilots, or all in the order of their submission."""
        with self._changed:
            try:
                return [self._tracks[uid] for uid in (self._tracks if uids is None else uids)]
            except KeyError as error:
                raise ValueError(f"manager {self._source!r} has no pilot {error.args[0]!r}") from None

    def add(self, tracks: list[Track]) -> None:
        """Take in pilots that are about to be stored."""
        with self._changed:
            for track in tracks:
                if track.uid in self._tracks:
                    raise ValueError(f"uid: {track.uid!r} is taken")
            self._tracks |= {track.uid: track for track in tracks}

    def remove(self, tracks: Iterable[Track]) -> None:
        """Drop pilots that could not be stored."""
        with self._changed:
            for track in tracks:
                del self._tracks[track.uid]

    def register(self, callback: Callback, extra: tuple[object, ...]) -> None:
        """Add a callback, and give it the phases so far. For one that is there, only replace its data."""
        with self._changed:
            known, self._callbacks[callback] = callback in self._callbacks, extra
            for track in () if known else self._tracks.values():
                for phase in track.phases[1:]:
                    self.calls.put(partial(self._call, callback, track.pilot, phase))

    def unregister(self, callback: Callback | None) -> None:
        """Remove a callback, or all."""
        with self._changed:
            if callback is None:
                self._callbacks.clear()
            elif self._callbacks.pop(callback, None) is None:
                raise ValueError(f"{callback!r} is not registered")

    def wait(self, tracks: Iterable[Track], phases: Collection[Phase], timeout: float | None) -> bool:
        """Whether each pilot has passed one of the phases, or ended, within the time."""
        enough = {*phases, *FINAL}
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._changed:
            for track in tracks:
                while enough.isdisjoint(track.phases):
                    left = None if deadline is None else deadline - time.monotonic()
                    if self._closed.is_set() or (left is not None and left <= 0):
                        return False
                    if self._refusal is not None:
                        raise self._refusal
                    self._changed.wait(left if left is None else min(left, threading.TIMEOUT_MAX))
        return True

    def refresh(self) -> None:
        """Read every pilot anew."""
        self._merge(self._client.workers(source=self._source))

    def end(self, track: Track, ended: Ended) -> None:
        """Collect the pilot, then show its final phase. The first end wins."""
        with self._changed:
            if not track.over:
                track.over, track.ended = True, ended
                self._collections.put(partial(self._finish, track, final_phase(ended.reason)))

    def drain(self) -> None:
        """Wait until every pilot that is known to have ended has been collected."""
        self._collections.drain()

    def close(self) -> None:
        """Stop following, once what is known has been collected and announced."""
        self.drain()
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        self.calls.drain()
        self._collections.close()
        self.calls.close()

    def _finish(self, track: Track, phase: Phase) -> None:
        try:
            self._collect(track)
        finally:
            with self._changed:
                self._show(track, phase)

    def _show(self, track: Track, phase: Phase) -> None:
        track.phases.append(phase)
        for callback in self._callbacks:
            self.calls.put(partial(self._call, callback, track.pilot, phase))
        self._changed.notify_all()

    def _call(self, callback: Callback, pilot: Pilot, phase: Phase) -> None:
        if (extra := self._callbacks.get(callback)) is not None:
            callback(pilot, phase, *extra)

    def _advance(self, track: Track, phase: Phase) -> None:
        # A listing may be ahead of the stream. A final phase waits for the end, which brings the exit code.
        live = phase in PHASES and phase not in FINAL and not track.over
        if live and PHASES.index(phase) > PHASES.index(track.phases[-1]):
            self._show(track, phase)

    def _snapshot(self) -> tuple[str, list[WorkerInfo]]:
        cursor = self._client.events(cursor="now").cursor  # first, so that nothing falls between the two
        return cursor, self._client.workers(source=self._source)

    def _merge(self, workers: list[WorkerInfo]) -> None:
        for info in sorted(workers, key=submission_order):
            if info.phase not in PHASES:
                continue
            track = self._tracks.get(info.worker) or _taken_up(info)
            with self._changed:
                track = self._tracks.setdefault(info.worker, track)
                if not track.belongs_to(info.user):
                    continue
                track.lost = info.state == "lost"
                track.cancel |= info.cancel_requested
                for change in info.phases:
                    self._advance(track, change.phase)
                if info.ended is not None:
                    self.end(track, info.ended)

    def _hear(self, event: Event) -> None:
        if (track := self._tracks.get(event.worker)) is None or not track.belongs_to(event.user):
            return
        if event.phase is not None:
            self._advance(track, event.phase)
        elif event.kind in ("lost", "back", "restarted"):
            track.lost = event.kind == "lost"
        elif event.kind == "ended" and (run := event.summary) is not None and run.reason is not None:
            self.end(track, Ended(run.reason, run.exit_code, run.signal, run.message))

    def _follow(self, start: str) -> None:
        cursor: str | None = start
        while not self._closed.is_set():
            try:
                if cursor is None:
                    cursor, workers = self._snapshot()
                    self._merge(workers)
                    self._refusal = None
                for page in self._client.follow_events(cursor, source=self._source):
                    if self._closed.is_set():
                        return
                    if any(event.phase == "NEW" and event.worker not in self._tracks for event in page.events):
                        self.refresh()  # another process submits under this uid
                    with self._changed:
                        for event in page.events:
                            self._hear(event)
            except Exception as error:
                # A listing holds every phase, so it makes up for a cursor that is too old.
                cursor = None
                if isinstance(error, Refused) and error.status in (401, 403):
                    with self._changed:
                        self._refusal = error
                        self._changed.notify_all()
                log.log(logging.DEBUG if isinstance(error, WorkerwatchError) else logging.ERROR, "relisting: %r", error)
                self._closed.wait(RETRY_SECONDS)


def submission_order(info: WorkerInfo) -> tuple[str, float]:
    """A sort key. Pilots that are stored together reach the store in no order of ours."""
    return info.notes.get("submitted_ns", ""), info.first_seen


def _taken_up(info: WorkerInfo) -> Track:
    track = Track(info.worker)
    if path := info.notes.get("folder"):
        folder = Folder(Path(path))
        if (launch := folder.launch(info.worker)) is not None:
            track.folder, track.launch, track.job = folder, launch, folder.job()
    return track
