"""The core that both fronts share: poll, save, fold, and write the reports of the batches that have ended."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from workerwatch.bridges.globus.batch import ANSWERED, FINAL, Answer, Batch, fold
from workerwatch.bridges.globus.ledger import Ledger, Progress
from workerwatch.bridges.globus.polling import Poll
from workerwatch.bridges.globus.reports import clipped, gist, write_reports
from workerwatch.bridges.globus.service import Service
from workerwatch.errors import WorkerwatchError

DEFAULT_LOST_AFTER = 600.0


@dataclass
class Check:
    """One batch going through one cycle. `with_outputs` completes its jobs, and is called only once it has ended.

    Afterwards, `current` says that `progress` is this cycle's. If it is not, `problem` holds what is wrong with this
    batch alone, or is empty because the poll failed.
    """

    batch: Batch
    ledger: Ledger
    with_outputs: Callable[[Batch], Batch] = lambda batch: batch
    progress: Progress | None = None
    current: bool = False
    problem: str = ""
    statuses: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Whatever goes wrong inside costs this batch its answer, and no other."""
        try:
            yield
        except WorkerwatchError as error:
            self.problem = clipped(str(error))
        except OSError as error:
            self.problem = clipped(f"cannot write {error.filename2 or error.filename or 'a file'}: {error.strerror}")
        except Exception as error:
            self.problem = clipped(f"{type(error).__name__}: {error}")


def check_batches(service: Service, checks: Sequence[Check], lost_after: float = DEFAULT_LOST_AFTER) -> str:
    """Run one cycle, filling in each check. Returns why the poll failed, if any part of it did."""
    waiting: dict[str, list[Check]] = defaultdict(list)
    for check in checks:
        with check.alone():
            for task in _open_tasks(check):
                waiting[task].append(check)
    poll = Poll(service)
    for task, answer in poll.answers(waiting):
        for check in waiting[task]:
            with check.alone():
                _hear(check, task, answer, lost_after)
    for task, cause in poll.refused.items():
        for check in waiting[task]:
            check.problem = clipped(cause)
    for check in checks:
        if not check.current and not check.problem and len(check.statuses) == len(set(check.batch.tasks)):
            with check.alone():
                _conclude(check)
    return clipped(poll.error)


def task_counts(progress: Progress) -> dict[str, int]:
    """How many of a batch's tasks have each status."""
    return dict(sorted(Counter(progress.statuses.values()).items()))


def same_work(one: Batch, other: Batch) -> bool:
    """Whether two descriptions of a worker are of the same tasks for the same jobs."""
    return {(str(job.id), job.task) for job in one.jobs} == {(str(job.id), job.task) for job in other.jobs}


def _open_tasks(check: Check) -> list[str]:
    """The tasks that have no saved answer."""
    batch, ledger = check.batch, check.ledger
    saved = progress = check.progress or ledger.progress(batch.worker)
    if progress is None or progress.withdrawn or (progress.final and not same_work(progress.batch, batch)):
        progress, check.progress = Progress(batch, secrets.token_hex(8)), None
    elif progress.final:
        check.progress, check.current = progress, True
        return []
    # This first write also shows that answers can be saved, before the service is asked to part with them.
    if (progress := replace(progress, batch=batch)) != saved:
        ledger.save_progress(progress)
    check.progress = progress
    for task in batch.tasks:
        if (status := progress.statuses.get(task)) in FINAL:
            check.statuses[task] = status
        elif (answer := ledger.answer(task)) and answer.status in ANSWERED:  # a new run looks for lost tasks again
            check.statuses[task] = answer.status
    return [task for task in batch.tasks if task not in check.statuses]


def _hear(check: Check, task: str, answer: Answer, lost_after: float) -> None:
    assert check.progress is not None
    if answer.status in ANSWERED:
        check.ledger.save_answer(task, answer)
    elif answer.status == "unknown":
        now = time.time()
        if now - check.progress.unknown_since.get(task, now) >= lost_after:
            answer = Answer("lost", error=f"the service does not know task {task}: {answer.error}")
            check.ledger.save_answer(task, answer)
    check.statuses[task] = answer.status


def _conclude(check: Check) -> None:
    before, ledger, now = check.progress, check.ledger, time.time()
    assert before is not None
    unknown = {task: before.unknown_since.get(task, now) for task, s in check.statuses.items() if s == "unknown"}
    progress = replace(before, statuses=check.statuses, unknown_since=unknown)
    progress = replace(progress, phase=fold(check.statuses.values(), before.phase))
    if progress.final:
        # Until its reports are written, nobody is told that the batch has ended.
        check.progress = replace(progress, phase="running")
        batch = check.with_outputs(check.batch)
        errors = write_reports(batch, lambda task: _saved_answer(check, task))
        causes = "; ".join(f"{name}: {gist(error)}" for name, error in errors.items())
        message = clipped(f"{len(errors)} of {len(batch.jobs)} failed; {causes}") if errors else ""
        progress = replace(progress, phase="failed" if errors else "finished", message=message)
    if progress != before:
        ledger.save_progress(progress)
    check.progress, check.current = progress, True


def _saved_answer(check: Check, task: str) -> Answer:
    if (answer := check.ledger.answer(task)) is None:
        assert check.progress is not None
        check.ledger.save_progress(replace(check.progress, statuses={}))
        raise WorkerwatchError(f"the saved answer of task {task} was removed; the service will be asked again")
    return answer
