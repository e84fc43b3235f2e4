"""The cycle of `workerwatch bridge globus`: a folder's batches and some endpoints, told to the registry."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from workerwatch import wire
from workerwatch.bridges.globus.folder import Survey, settle
from workerwatch.bridges.globus.ledger import Ledger
from workerwatch.bridges.globus.monitor import DEFAULT_LOST_AFTER, check_batches
from workerwatch.bridges.globus.observations import KIND, observation, send, withdrawal
from workerwatch.bridges.globus.polling import CHUNK, endpoint_queue
from workerwatch.bridges.globus.reports import clipped
from workerwatch.bridges.globus.service import REQUESTS, WINDOW, Service, ServiceError
from workerwatch.client import Client
from workerwatch.errors import WorkerwatchError

MISSED_CYCLES = 3


@dataclass
class Cycle:
    """What a cycle has to tell a person. `problems` come again in each cycle for as long as they last."""

    problems: list[str] = field(default_factory=list)
    news: list[str] = field(default_factory=list)


@dataclass
class Part:
    """Batches and endpoints are sources apart, so that a mistyped endpoint does not put every batch in doubt."""

    service: Service
    client: Client
    source: str
    interval: float
    kind: str = field(default=KIND, init=False)
    _last: wire.SourceReport | None = field(default=None, init=False)

    def run(self, cycle: Cycle) -> None:
        """One cycle. Trouble with the service or the registry is noted in `cycle`, and never raised."""
        raise NotImplementedError

    def close(self, *, unless_failing: bool = False) -> None:
        """Say goodbye, so that the silence to come is not an alarm."""
        if self._last is not None and not (unless_failing and self._last.error):
            self.client.report_source(wire.SourceReport(self.source, self.kind, self._last.interval, closed=True))

    def _beat(self, period: float, error: str = "") -> None:
        self._last = wire.SourceReport(self.source, self.kind, period, clipped(error))
        self.client.report_source(self._last)


@dataclass
class Batches(Part):
    """The batches of a folder."""

    folder: Path
    ledger: Ledger
    lost_after: float = DEFAULT_LOST_AFTER

    def run(self, cycle: Cycle) -> None:
        try:
            self._follow(cycle)
        except WorkerwatchError as error:
            cycle.problems.append(str(error))

    def _follow(self, cycle: Cycle) -> None:
        began = time.monotonic()
        try:
            survey = Survey(self.folder, self.ledger)
        except WorkerwatchError as unlisted:
            cycle.problems.append(str(unlisted))
            self._beat(self.interval, str(unlisted))
            return
        cycle.problems += survey.problems
        self._announce(sum(len(check.batch.jobs) for check in survey.checks))
        ended_before = {check.progress.run for check in survey.checks if check.progress and check.progress.final}
        error = check_batches(self.service, survey.checks, self.lost_after)
        if self.service.stopping.is_set():  # a poll that was cut short has not failed
            error = ""
        cycle.problems += [error] if error else []
        cycle.problems += (f"{check.batch.worker}: {check.problem}" for check in survey.checks if check.problem)
        ended = [check.progress for check in survey.checks if check.progress and check.progress.final]
        cycle.news += (
            f"{p.batch.worker}: {p.message or 'finished'}; reports are in {p.batch.directory}"
            for p in ended
            if p.run not in ended_before
        )

        period = self.interval + time.monotonic() - began
        timeout = max(wire.DEFAULT_TIMEOUT, 2 * MISSED_CYCLES * period)
        seen = [observation(check, self.source, period, timeout) for check in survey.checks]
        seen += (withdrawal(p.batch.worker, self.source, f"{p.batch.origin} was removed") for p in survey.gone)
        refused = send(self.client, [one for one in seen if one is not None])
        cycle.problems += (f"{worker}: the registry refuses it: {cause}" for worker, cause in refused.items())
        if not self.service.stopping.is_set():
            self._beat(period, error)
        for progress in ended + survey.gone:
            if progress.batch.worker not in refused:
                settle(self.ledger, progress)

    def _announce(self, tasks: int) -> None:
        """Warn the registry of a cycle that the rate limit will make far longer than the last."""
        period = self.interval + tasks / CHUNK / REQUESTS * WINDOW
        if self._last is not None and not self._last.error and period > 2 * self._last.interval:
            with suppress(WorkerwatchError):  # results are collected with or without a registry
                self._beat(period)


@dataclass
class Endpoints(Part):
    """Endpoints as queues. One that cannot be read is not refreshed, and so drops out after a few cycles."""

    endpoints: Sequence[str]
    kind: str = field(default=f"{KIND}-endpoints", init=False)
    _began: float | None = field(default=None, init=False)

    def run(self, cycle: Cycle) -> None:
        # The batches take their turn in between, so the period is measured.
        now = time.monotonic()
        period, self._began = max(self.interval, now - (self._began or now)), now
        queues, errors = [], []
        for endpoint in self.endpoints:
            try:
                queues.append(endpoint_queue(self.service, endpoint))
            except ServiceError as error:
                errors.append(f"endpoint {endpoint}: {error}")
        if self.service.stopping.is_set():
            return
        cycle.problems += errors
        try:
            self.client.update_directory(wire.DirectoryUpdate(tuple(queues), ttl=MISSED_CYCLES * period))
            self._beat(period, "; ".join(errors))
        except WorkerwatchError as error:
            cycle.problems.append(str(error))
