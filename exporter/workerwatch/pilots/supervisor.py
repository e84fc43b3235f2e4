"""Submits, cancels and collects the pilots of one manager. It holds no lease, so the command line uses it too."""

import contextlib
import logging
from collections.abc import Sequence

from msgspec.structs import replace

from workerwatch.client import Client
from workerwatch.errors import Refused, WorkerwatchError
from workerwatch.pilots.keeper import Keeper, patience
from workerwatch.pilots.launcher import launcher_for
from workerwatch.pilots.outbox import AT_ONCE, Outbox
from workerwatch.pilots.pilot import Track
from workerwatch.pilots.roster import Roster
from workerwatch.pilots.staging import stage
from workerwatch.pilots.submission import Described, Draft, Terms, draft, make_folders, remove_folders
from workerwatch.wire import DEFAULT_INTERVAL, Ended, Observation

log = logging.getLogger("workerwatch.pilots")

# How long what was sent may take to come back as an event.
ECHO_SECONDS = 10.0
# How long a scheduler gets, at a close, to confirm a kill.
CONFIRM_SECONDS = 30.0


class Supervisor:
    """Unless it `collects`, it leaves output and holds to the manager that the pilots belong to."""

    def __init__(self, client: Client, uid: str, terms: Terms, *, collects: bool = True) -> None:
        self.uid = uid
        self._client = client
        self._terms = terms
        self._collects = collects
        self.outbox = Outbox(client)
        self.roster = Roster(client, uid, self._collect)
        self._keeper = Keeper(uid, self.roster, self.outbox, terms.poll_interval)

    def submit(self, descriptions: Sequence[Described]) -> list[Track]:
        """Store all the pilots, then launch each. Whatever raises, does so before any is launched."""
        drafts = draft(descriptions, self._terms, self._client.url)
        tracks = [one.track for one in drafts]
        for one in drafts:
            if one.description.uid is not None and self._exists(one.track.uid):
                raise ValueError(f"uid: {one.track.uid!r} is taken")
        # What is left from a submission that failed must not land on a new pilot with the same uid.
        if not self.outbox.flush() and self.outbox.error is not None:
            raise self.outbox.error
        self._store(drafts)
        try:
            self.outbox.send(*(t.news(phase="PMGR_LAUNCHING_PENDING") for t in tracks))
            for one in drafts:
                self._launch(one)
        finally:
            for track in tracks:
                if track.launching:
                    self._keeper.conclude(track, Ended("failed", message="its submission was interrupted"), stop=True)
                    track.launching = False
            self.outbox.send()
        if self.outbox.error is None:
            self.roster.wait(tracks, ["PMGR_ACTIVE_PENDING"], ECHO_SECONDS)
        return tracks

    def cancel(self, tracks: Sequence[Track]) -> None:
        """Store the request, and have the keeper see it through."""
        live = [track for track in tracks if not track.over]
        self.outbox.send(*(track.news(cancel=True) for track in live))
        forbidden = self.outbox.forbidden
        for track in (track for track in live if track.uid not in forbidden):
            track.cancel = True
            if track.folder is not None:
                track.folder.mark_canceled()
        self._keeper.wake()
        for track in live:
            if track.uid in forbidden:
                raise Refused(f"cannot cancel {track.uid!r}: {forbidden[track.uid]}", 403)

    def terminate(self) -> None:
        """Cancel every live pilot, and fail those whose end does not come."""
        live = [track for track in self.roster.tracks() if not track.over]
        with contextlib.suppress(Refused):
            self.cancel(live)
        live = [track for track in live if track.cancel]
        unknown = 1.5 * DEFAULT_INTERVAL + self._terms.grace
        left = max((patience(t.launch) if t.launch else unknown for t in live), default=0) + CONFIRM_SECONDS
        with contextlib.suppress(Refused):
            while left > 0 and not self.roster.wait(live, (), 0.5):
                left -= 0.5
                if self.outbox.error and all(track.over or self._keeper.verdict(track) for track in live):
                    break  # all are accounted for, and no event can come
        live = [track for track in live if not track.over]
        unaccounted = Ended("failed", message="it could not be accounted for when its manager closed")
        for track in live:
            self._keeper.conclude(track, unaccounted, stop=True)
        if live and self.outbox.flush():
            with contextlib.suppress(WorkerwatchError):
                self.roster.refresh()
        for track in live:
            self.roster.end(track, self._keeper.verdict(track) or unaccounted)

    def close(self) -> None:
        """Stop following the pilots, and send what is left to send."""
        self._keeper.close()
        self.roster.close()
        self.outbox.flush()

    def _exists(self, uid: str) -> bool:
        try:
            self._client.worker(uid)
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise
            return refusal.status == 409
        return True

    def _store(self, drafts: list[Draft]) -> None:
        self.roster.add([one.track for one in drafts])
        stored: set[str] = set()
        try:
            make_folders(drafts, self._terms)
            for start in range(0, len(drafts), AT_ONCE):
                records = [one.record(self.uid) for one in drafts[start : start + AT_ONCE]]
                # Counted as stored until refused, since an answer can be lost after the write.
                stored.update(record.worker for record in records)
                refused = self._client.observe(records).refused
                stored.difference_update(records[problem.index or 0].worker for problem in refused)
                if refused and refused[0].status == 409:
                    raise ValueError(f"uid: {refused[0].worker!r} is taken")
                if refused:
                    raise Refused(refused[0].error, refused[0].status or 400, refused[0].field)
        except BaseException:
            ended = Ended("failed", message="its submission was not completed")
            self.outbox.send(*(Observation(uid, known_only=True, ended=ended, hold=False) for uid in stored))
            self.roster.remove(one.track for one in drafts)
            remove_folders(drafts)
            raise

    def _launch(self, one: Draft) -> None:
        track = one.track
        try:
            if not track.cancel:
                stage(track.transfers(None, "in"))
            if track.cancel or one.folder.canceled:
                self._keeper.conclude(track, Ended("canceled"))
            else:
                self.outbox.send(track.news(phase="PMGR_LAUNCHING"))
                track.job = job = one.launcher.submit(one.description, one.folder)
                self.outbox.put(track.news(phase="PMGR_ACTIVE_PENDING", notes={"job": job.id}))
                one.folder.save_job(job)
                self.outbox.send()
        except (WorkerwatchError, OSError) as error:
            if track.job is None:  # it may be queued all the same, if only the scheduler's answer was lost
                self._keeper.conclude(track, Ended("failed", message=str(error)), stop=True)
            else:
                log.warning("no later process will know the job of pilot %r: %s", track.uid, error)
        track.launching = False

    def _collect(self, track: Track) -> None:
        folder, ended = track.folder, track.ended
        if folder is None or ended is None:
            return
        if ended.exit_code is None and (status := folder.status()) is not None:
            track.ended = replace(ended, exit_code=status.exit_code, signal=status.signal)
        if ended.reason == "canceled" and (job := track.job) and job.process and job.process.here:
            with contextlib.suppress(WorkerwatchError):
                launcher_for("local").kill(job, folder)  # as a scheduler would, with whatever the command left behind
        if not self._collects:
            return
        try:
            with folder.collecting() as ours:
                for transfer in track.transfers(None, "out") if ours else ():
                    try:
                        stage([transfer])
                    except OSError as error:
                        # A pilot that failed or was canceled is not expected to have written everything.
                        if ended.reason in ("finished", "walltime") or not isinstance(error, FileNotFoundError):
                            log.warning("output of pilot %r was not staged: %s", track.uid, error)
                            track.staging_error = track.staging_error or error
        except OSError as error:
            log.warning("pilot %r could not be collected: %s", track.uid, error)
            track.staging_error = error
            return
        late = track.ended if track.ended != ended else None
        self.outbox.put(track.news(hold=False, ended=late))
