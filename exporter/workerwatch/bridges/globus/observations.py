"""A batch in the registry's words."""

from collections.abc import Sequence

from workerwatch import wire
from workerwatch.bridges.globus.monitor import Check, task_counts
from workerwatch.client import Client

KIND = "globus"
PER_REQUEST = 500


def observation(check: Check, source: str, interval: float, timeout: float) -> wire.Observation | None:
    """What to say of a checked batch. After a failed poll there is nothing, and the source's error holds its state.

    A batch with a problem of its own goes on as it was, or it would be taken for lost while the source is well.
    """
    progress, batch = check.progress, check.batch
    if progress is None or not (check.current or check.problem):
        return None
    seen = wire.Observation(
        batch.worker,
        source=source,
        kind="batch",
        run=progress.run,
        phase=progress.phase,
        request=wire.Request(resource=batch.site),
        task_counts=task_counts(progress),
        notes={"problem": check.problem},
    )
    if progress.final:
        seen.ended = wire.Ended("failed" if progress.phase == "failed" else "finished", message=progress.message)
    elif progress.phase == "running":
        seen.report = wire.Report(
            batch.worker,
            kind="batch",
            interval=interval,
            timeout=timeout,
            task=wire.Task(id=batch.worker, queue=batch.site),
            probe_errors=(wire.ProbeError(KIND, check.problem),) if check.problem else (),
        )
    return seen


def withdrawal(worker: str, source: str, message: str) -> wire.Observation:
    """The end of a batch that nobody follows any more, which would otherwise wait for ever or be taken for lost."""
    return wire.Observation(worker, source=source, known_only=True, ended=wire.Ended("canceled", message=message))


def send(client: Client, observations: Sequence[wire.Observation]) -> dict[str, str]:
    """Returns the reason for each worker that the registry turned down."""
    refused = {}
    for start in range(0, len(observations), PER_REQUEST):
        part = observations[start : start + PER_REQUEST]
        for problem in client.observe(part).refused:
            if problem.status != 404:  # a withdrawal of what the registry never had, or has dropped
                refused[part[problem.index or 0].worker] = problem.error
    return refused
