"""A batch, what the service says of its tasks, and the fold from one to the other. No I/O."""

import json
import uuid
from collections.abc import Collection
from typing import Literal

from msgspec import Struct

Phase = Literal["submitted", "running", "finished", "failed"]

WAITING = ("received", "waiting-for-ep", "waiting-for-nodes", "waiting-for-launch")
STARTED = ("running", "execution-start", "execution-end", "result-received", "result-enqueued")
ANSWERED = ("success", "failed")
FINAL = (*ANSWERED, "lost")
_JSON_TAG = "11\n"


class Job(Struct, frozen=True, omit_defaults=True):
    """A job and its task. `id` is empty for a task that has no job, and `task` for a job that has no task.

    `outputs` pairs local names with final ones. `fault` fails the job, whatever becomes of its task.
    """

    id: str | int
    task: str
    outputs: tuple[tuple[str, str], ...] = ()
    fault: str = ""


class ReportNames(Struct, frozen=True, omit_defaults=True):
    """What Harvester calls the three files of a job."""

    outputs: str = "event_status.dump.json"
    attributes: str = "worker_attributes.json"
    report: str = "jobReport.json"


class Batch(Struct, frozen=True, omit_defaults=True):
    """One worker. With `job_folders`, each job's reports go in a folder named after it."""

    worker: str
    site: str
    directory: str
    jobs: tuple[Job, ...]
    job_folders: bool
    names: ReportNames = ReportNames()
    origin: str = ""

    @property
    def tasks(self) -> list[str]:
        return [job.task for job in self.jobs if job.task]


class Answer(Struct, frozen=True, omit_defaults=True):
    """What the service says of one task. `result` is still encoded."""

    status: str
    result: str | None = None
    error: str = ""
    completed: str = ""


def canonical(task: str) -> str:
    """A task id as the service spells it, which is how its reply is keyed."""
    try:
        return str(uuid.UUID(task.strip()))
    except ValueError:
        return task.strip()


def read_answer(entry: object) -> Answer:
    """One entry of a reply. A task that the service does not own up to is `unknown`, which is not yet final."""
    if not isinstance(entry, dict) or not isinstance(entry.get("status"), str):
        return Answer("unknown", error="the service's reply leaves it out")
    status, result = entry["status"].lower(), entry.get("result")
    completed = str(entry.get("completion_t") or "")
    if status == "success":
        encoded = result if result is None or isinstance(result, str) else _JSON_TAG + json.dumps(result)
        return Answer(status, encoded, completed=completed)
    if status == "failed":
        error = str(entry.get("exception") or entry.get("reason") or "the service gives no reason")
        ran = completed or entry.get("exception") is not None or result is not None
        return Answer("failed" if ran else "unknown", error=error, completed=completed)
    # The status becomes a label, so the service does not get to choose how many there are.
    return Answer(status if status in WAITING or status in STARTED else "other")


def decode_result(encoded: str) -> object:
    """The value of a JSON result. Any other stays the text that it came as, since decoding it would run its code."""
    if encoded.startswith(_JSON_TAG):
        try:
            return json.loads(encoded.removeprefix(_JSON_TAG))
        except (ValueError, RecursionError):
            pass
    return encoded


def fold(statuses: Collection[str], before: Phase) -> Phase:
    """The phase of a batch whose tasks stand so. One that has run does not go back to waiting."""
    if all(status == "success" for status in statuses):
        return "finished"
    if all(status in FINAL for status in statuses):
        return "failed"
    if before == "running" or any(status in STARTED or status in FINAL for status in statuses):
        return "running"
    return "submitted"
