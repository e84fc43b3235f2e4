"""Telling a restart from a duplicate id, and a new report from a retried or delayed one."""

from msgspec.structs import replace

from workerwatch.wire import Report, RunSummary
from workerwatch_registry.model.change import Change
from workerwatch_registry.model.liveness import MISSED_INTERVALS
from workerwatch_registry.model.records import PastSession, Worker

REMEMBERED = 8
# One report from a replaced session may have been in flight. A second proves that its process lives.
PROOF_OF_LIFE = 2


def is_old(sequence: int | None, last: int | None) -> bool:
    """Whether a session has already sent this report, or a later one."""
    return sequence is not None and last is not None and sequence <= last


def past_session(worker: Worker, report: Report, now: float) -> PastSession | None:
    """What is known of the report's session, if it is one that was replaced."""
    for past in worker.past_sessions:
        if past.session == report.session:
            return past
    # More processes may share an id than we remember. One that is well under way is no restart.
    just_changed_hands = now - (worker.started or 0.0) <= MISSED_INTERVALS * worker.report.interval
    crowded = len(worker.past_sessions) == REMEMBERED and (just_changed_hands or is_duplicate(worker, now))
    if crowded and worker.state == "alive" and (report.sequence or 0) > 1 and report.ended is None:
        return PastSession(report.session or "", beats=PROOF_OF_LIFE)
    return None


def hand_over(worker: Worker, report: Report) -> None:
    """Give the id to the report's session, and remember the one that held it."""
    past = [past for past in worker.past_sessions if past.session != report.session]
    if worker.session is not None:
        said_goodbye = worker.state == "ended" and not worker.end_inferred
        past.append(PastSession(worker.session, worker.sequence, said_goodbye))
    worker.past_sessions = tuple(past[-REMEMBERED:])
    worker.session, worker.sequence = report.session, report.sequence


def hear_rival(change: Change, past: PastSession, report: Report, *, holder_alive: bool) -> bool:
    """Note a new report from a replaced session. Return whether that session should get the id back.

    While both live, the newer keeps the id, so their readings and accounts are never blended.
    """
    worker = change.worker
    heard = replace(past, sequence=report.sequence, ended=report.ended is not None, beats=past.beats + 1)
    if heard.beats >= PROOF_OF_LIFE and not holder_alive and not heard.ended:
        return True
    worker.past_sessions = tuple(heard if one is past else one for one in worker.past_sessions)
    if (ended := report.ended) is not None:
        run = RunSummary(None, change.now, ended.reason, ended.exit_code, ended.signal, ended.message)
        change.account_for_end(ended, report.task, run).session = report.session
    elif heard.beats >= PROOF_OF_LIFE:
        if not is_duplicate(worker, change.now):
            change.record("duplicate").session = report.session
        worker.duplicate_until = change.now + MISSED_INTERVALS * report.interval
    return False


def is_duplicate(worker: Worker, now: float) -> bool:
    """Whether a second live process has lately used this id."""
    return worker.duplicate_until is not None and now < worker.duplicate_until
