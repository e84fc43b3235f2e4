"""A monitor plugin for PanDA Harvester. It can be imported, and used, where Harvester is not installed."""

import logging
import threading
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from workerwatch import wire
from workerwatch.bridges.globus.batch import Batch, ReportNames
from workerwatch.bridges.globus.ledger import Ledger
from workerwatch.bridges.globus.monitor import DEFAULT_LOST_AFTER, Check, check_batches, task_counts
from workerwatch.bridges.globus.observations import observation, withdrawal
from workerwatch.bridges.globus.relay import Relay
from workerwatch.bridges.globus.reports import clipped
from workerwatch.bridges.globus.service import Access, Service
from workerwatch.bridges.globus.workspecs import batch_of, with_outputs
from workerwatch.client import Client
from workerwatch.durations import parse_duration
from workerwatch.errors import WorkerwatchError

__all__ = ["GlobusComputeMonitor"]

_log = logging.getLogger("workerwatch.harvester")

# Harvester's template sleeps for 600 s, and then checks the workers that have waited for 300.
_DEFAULT_INTERVAL = 900.0
# A worker that Harvester is slow to get round to is late, and it takes this many intervals to be lost.
_PATIENCE = 24
_UNCHECKED = "not checked: "
_FINAL = ("finished", "failed", "cancelled", "missed")

# Harvester builds the plugin anew for each call, so the token, the rate limit and the unsent reports live here.
_shared = threading.Lock()
_services: dict[Access, Service] = {}
_relays: dict[tuple[str, str], Relay] = {}


class GlobusComputeMonitor:
    """Stands in for Harvester's class of the same name.

    The keys of the queue's `monitor` section become attributes, as with any plugin. Those read here are
    `workerwatchURL`, `lostAfter` and `checkInterval`.
    """

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    def check_workers(self, workspecs: Iterable[Any]) -> tuple[bool, list[tuple[str | None, str]]]:
        """`(True, [(status, message), ...])`, in the workers' order. A status of None means "cannot tell"."""
        workspecs = list(workspecs)
        entries = [self._check_of(workspec) for workspec in workspecs]
        checks = [entry for entry in entries if isinstance(entry, Check)]
        try:
            error = check_batches(_service(), checks, self._seconds("lostAfter", DEFAULT_LOST_AFTER))
        except WorkerwatchError as failure:
            error = clipped(str(failure))
        try:
            self._report(checks, error)
        except Exception:
            _log.exception("batches are not being reported")
        return True, [_verdict(workspec, entry, error) for workspec, entry in zip(workspecs, entries, strict=True)]

    def _check_of(self, workspec: Any) -> Check | str:
        """The check of one worker, or why there can be none."""
        try:
            batch = batch_of(workspec, f"{_prefix()}{workspec.workerID}", _report_names())
        except Exception as error:
            return clipped(str(error))
        return Check(batch, Ledger(Path(batch.directory)), partial(self._with_outputs, workspec))

    def _with_outputs(self, workspec: Any, batch: Batch) -> Batch:
        if (database := self._database()) is None:
            jobspecs: Any = getattr(workspec, "get_jobspec_list", list)()
            return with_outputs(batch, jobspecs) if jobspecs else batch
        jobspecs = database.get_jobs_with_worker_id(
            workspec.workerID, None, with_file=True, only_running=False, slim=False
        )
        return with_outputs(batch, jobspecs or ())

    def _database(self) -> Any:
        """Harvester's database proxy. The interface that plugins are given has no call for jobs, but holds one."""
        for holder in (getattr(self, "dbInterface", None), self):
            if (proxy := getattr(holder, "dbProxy", None)) is not None:
                return proxy
        pool = _harvester("harvestercore.db_proxy_pool")
        return None if pool is None else pool.DBProxyPool()

    def _report(self, checks: list[Check], error: str) -> None:
        for site in dict.fromkeys(check.batch.site for check in checks):
            relay, here = self._relay(site), [check for check in checks if check.batch.site == site]
            asked = {check.batch.worker for check in here}
            seen = [observation(check, relay.source, relay.interval, _PATIENCE * relay.interval) for check in here]
            relay.post(asked, [one for one in seen if one is not None], error)

    def _end_of(self, source: str, worker: str) -> wire.Observation | None:
        """The end of a worker that Harvester has ended by itself, as it does after `checkTimeout`."""
        look_up, number = getattr(self._database(), "get_worker_with_id", None), worker.removeprefix(_prefix())
        workspec = look_up(int(number)) if look_up and number.isdecimal() else None
        if workspec is None or workspec.status not in _FINAL:
            return None
        ended = withdrawal(worker, source, f"Harvester has it as {workspec.status}")
        if workspec.status in ("finished", "failed"):  # another Harvester on the same database saw it end
            ended.phase, ended.ended = workspec.status, wire.Ended(workspec.status)
        return ended

    def _relay(self, site: str) -> Relay:
        client, source = Client(getattr(self, "workerwatchURL", None)), f"harvester:{_prefix()}{site}"
        monitor = _section("monitor")
        usual = getattr(monitor, "sleepTime", 0) + getattr(monitor, "checkInterval", 0)
        interval = self._seconds("checkInterval", max(usual, _DEFAULT_INTERVAL))
        relay = Relay(client, source, interval or _DEFAULT_INTERVAL, partial(self._end_of, source))
        with _shared:
            return _relays.setdefault((client.url, source), relay)

    def _seconds(self, name: str, default: float) -> float:
        try:
            return parse_duration(str(getattr(self, name, default)))
        except ValueError as error:
            raise WorkerwatchError(f"{name} in the queue's monitor section: {error}") from None


def _verdict(workspec: Any, check: Check | str, error: str) -> tuple[str | None, str]:
    if isinstance(check, str) or not check.current or check.progress is None:
        return None, _UNCHECKED + (check if isinstance(check, str) else check.problem or error)
    # Harvester keeps a message until the next one, so an outage would be quoted on a worker that finished well.
    if str(getattr(workspec, "diagMessage", "")).startswith(_UNCHECKED):
        workspec.diagMessage = None
    workspec.nativeStatus = ", ".join(f"{count} {status}" for status, count in task_counts(check.progress).items())
    return check.progress.phase, check.progress.message


def _service() -> Service:
    access = Access.from_environment()
    with _shared:
        return _services.setdefault(access, Service(access))


def _harvester(module: str) -> Any:
    try:
        return import_module(f"pandaharvester.{module}")
    except ImportError:
        return None


def _section(name: str) -> Any:
    """A section of panda_harvester.cfg, or None."""
    return getattr(getattr(_harvester("harvesterconfig"), "harvester_config", None), name, None)


def _prefix() -> str:
    """Every Harvester numbers its workers from 1, so theirs are told apart by its id."""
    harvester_id = getattr(_section("master"), "harvester_id", None)
    return f"{harvester_id}:" if harvester_id else ""


def _report_names() -> ReportNames:
    section, usual = _section("payload_interaction"), ReportNames()
    return ReportNames(
        getattr(section, "eventStatusDumpJsonFile", usual.outputs),
        getattr(section, "workerAttributesFile", usual.attributes),
        getattr(section, "jobReportFile", usual.report),
    )
