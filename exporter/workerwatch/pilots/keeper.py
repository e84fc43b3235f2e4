"""Accounts for pilots that cannot speak for themselves, and sees cancels through."""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from workerwatch.errors import WorkerwatchError
from workerwatch.pilots.folder import Folder, Job, Launch
from workerwatch.pilots.launcher import Gone, Launcher, launcher_for
from workerwatch.pilots.outbox import Outbox
from workerwatch.pilots.phases import final_phase
from workerwatch.pilots.pilot import Track
from workerwatch.pilots.roster import Roster
from workerwatch.wire import Ended

log = logging.getLogger("workerwatch.pilots")

ROUND_SECONDS = 0.5
# How often a scheduler is asked while a job that was killed, or found missing, is waited for.
HURRIED_POLL_SECONDS = 2.0
# What a pilot gets, beyond its grace, to kill its command and say goodbye.
GOODBYE_SECONDS = 5.0
# How long the event for an end that the registry has stored may take to come back.
ECHO_SECONDS = 5.0
LONGEST_MESSAGE = 1000


def patience(launch: Launch) -> float:
    """How long after a cancel a pilot is killed. One in a batch queue hears of it only when it next reports."""
    hearing = 0.0 if launch.description["resource"] == "local" else 1.5 * launch.interval
    return hearing + launch.grace + GOODBYE_SECONDS


@dataclass
class _Case:
    """What has been done about one live pilot. Times are monotonic."""

    asked_at: float | None = None
    killed: bool = False
    missed: bool = False
    verdict: Ended | None = None
    stored_at: float | None = None


class Keeper:
    """Asks each scheduler once a round at most, however many pilots there are. Its silence ends nobody."""

    def __init__(self, source: str, roster: Roster, outbox: Outbox, poll_interval: float) -> None:
        self._source = source
        self._roster = roster
        self._outbox = outbox
        self._poll_interval = poll_interval
        self._cases: dict[str, _Case] = defaultdict(_Case)
        self._polled_at: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._closed = threading.Event()
        self._wake = threading.Event()
        threading.Thread(target=self._run, name="keeping pilots", daemon=True).start()

    def wake(self) -> None:
        """Start the next round now."""
        self._wake.set()

    def close(self) -> None:
        """Make this round the last."""
        self._closed.set()
        self._wake.set()

    def conclude(self, track: Track, ended: Ended, *, stop: bool = False) -> None:
        """Tell the registry how a pilot ended. `stop` is for one that may yet turn out to run."""
        case = self._cases[track.uid]
        if case.verdict is None:
            if stop and track.folder is not None:
                track.folder.mark_canceled()
            ended, phase = replace(ended, message=ended.message[:LONGEST_MESSAGE]), final_phase(ended.reason)
            self._outbox.put(
                track.news(known_only=False, source=self._source, kind="pilot", phase=phase, ended=ended, cancel=stop)
            )
            case.verdict = ended

    def verdict(self, track: Track) -> Ended | None:
        """The end that was concluded here, whether or not the registry has heard of it."""
        return self._cases[track.uid].verdict

    def _run(self) -> None:
        while not self._closed.is_set():
            self._wake.clear()
            try:
                self._round()
            except Exception:
                log.exception("could not look after the pilots")
            self._wake.wait(ROUND_SECONDS)

    def _round(self) -> None:
        self._outbox.flush()  # so that a cancel is stored before its signal is sent
        launched: dict[str, list[tuple[Track, Job, Folder, Launch]]] = defaultdict(list)
        concluded = []
        for track in self._roster.tracks():
            if track.over or track.launching:
                continue
            if self._cases[track.uid].verdict is not None:
                concluded.append(track)
                continue
            folder, launch = track.folder, track.launch
            if folder is not None and launch is not None and track.job is None:
                self._look_for_job(track, folder, launch)
            job = track.job
            if folder and launch and job and (job.process is None or job.process.here):
                launched[launch.description["resource"]].append((track, job, folder, launch))
            elif track.cancel and not track.reporting:
                self.conclude(track, Ended("canceled", message="its job was out of reach, and stops if it reports"))
        for resource, pilots in launched.items():
            try:
                if time.monotonic() >= self._retry_at.get(resource, 0.0):
                    self._tend(resource, pilots)
            except WorkerwatchError as error:
                if resource not in self._retry_at:
                    log.warning("%s pilots are left as they are: %s", resource, error)
                self._retry_at[resource] = time.monotonic() + min(self._poll_interval, HURRIED_POLL_SECONDS)
        if self._outbox.flush():
            self._await_echo(concluded)

    def _look_for_job(self, track: Track, folder: Folder, launch: Launch) -> None:
        abandoned = launch.submitter.here and launch.submitter.find() is None
        track.job = folder.job()
        if track.job is None and abandoned and not track.reporting:
            ended = folder.status() or Ended("failed", message="its manager died while launching it")
            self.conclude(track, ended, stop=True)

    def _tend(self, resource: str, pilots: list[tuple[Track, Job, Folder, Launch]]) -> None:
        launcher, now = launcher_for(resource), time.monotonic()
        cases = [self._cases[track.uid] for track, *_ in pilots]
        waited = now - self._polled_at.get(resource, -1e9)
        hurried = any(case.killed or case.missed for case in cases)
        if resource == "local" or waited >= min(self._poll_interval, HURRIED_POLL_SECONDS if hurried else 1e9):
            self._polled_at[resource] = now
            gone = launcher.gone([job for _, job, *_ in pilots])
            self._retry_at.pop(resource, None)
            for (track, job, folder, _), case in zip(pilots, cases, strict=True):
                if job in gone:
                    self._account_for(track, job, folder, launcher, gone[job])
                else:
                    case.missed = False
        for (track, job, folder, launch), case in zip(pilots, cases, strict=True):
            if not track.cancel or case.killed or case.verdict is not None or self._closed.is_set():
                continue
            if case.asked_at is None:
                case.asked_at = now
                folder.mark_canceled()
                launcher.ask(job)
            queued = job.process is None and not track.reporting
            if queued or now - case.asked_at > patience(launch):
                launcher.kill(job, folder)
                case.killed = True

    def _account_for(self, track: Track, job: Job, folder: Folder, launcher: Launcher, gone: Gone) -> None:
        case, ended = self._cases[track.uid], folder.status()
        if ended is None:
            if job.process is not None:
                launcher.kill(job, folder)  # the command may have outlived its wrapper
            elif not case.killed and not gone.certain and track.reporting:
                return
            elif not case.killed and not case.missed:  # a shared file system may be slow to show the status
                case.missed = True
                return
            words = folder.last_words() if gone.reason == "failed" else ""
            ended = Ended(gone.reason, message=f"{gone.message}: {words}" if words else gone.message)
            if folder.canceled or track.cancel:
                ended = Ended("canceled")
        elif folder.canceled:
            ended = replace(ended, reason="canceled")
        self.conclude(track, ended)

    def _await_echo(self, concluded: list[Track]) -> None:
        """A registry that has lost its data may store an end without any event for us."""
        now, overdue = time.monotonic(), []
        for track in concluded:
            case = self._cases[track.uid]
            case.stored_at = case.stored_at or now
            if case.verdict and now - case.stored_at > ECHO_SECONDS and track.uid not in self._outbox.forbidden:
                overdue.append((track, case.verdict))
        if overdue:
            try:
                self._roster.refresh()
            except WorkerwatchError:
                return
            for track, ended in overdue:
                self._roster.end(track, ended)
