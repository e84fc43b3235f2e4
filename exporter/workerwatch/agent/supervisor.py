"""`workerwatch run`, from the moment that the job has started."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from workerwatch.agent.ending import ending
from workerwatch.agent.identity import fit
from workerwatch.agent.launch import Launched
from workerwatch.agent.link import STOP, Brief, Link
from workerwatch.files import write_atomically
from workerwatch.wire import Ended, Reason

if TYPE_CHECKING:
    import psutil


@dataclass(frozen=True)
class Orders:
    """When to stop the job, and where to write how it ended."""

    obey_stop: bool
    walltime: float | None
    grace: float
    status_file: Path | None


def warn(text: str) -> None:
    """One line on the job's stderr, which may be closed or full."""
    with contextlib.suppress(OSError):
        os.write(2, f"workerwatch: {text}\n".encode(errors="replace"))


class Supervisor:
    """Waits for the job, stops it only if told that it may, and hands its end to the sidecar."""

    def __init__(self, job: Launched, orders: Orders) -> None:
        self._job, self._orders = job, orders
        self._link: Link | None = None
        self._deadline: float | None = None
        self._stop_at = time.monotonic() + job.started + orders.walltime - time.time() if orders.walltime else None
        self._stopping: tuple[Reason | None, float] | None = None
        self._returncode: int | None = None
        if orders.obey_stop:
            job.relay.on_terminate = lambda group_has_it: self._stop(None, spare_group=group_has_it)

    def report(self, brief: Brief, environment: dict[str, str]) -> None:
        """Start the sidecar."""
        self._deadline = brief.identity.deadline
        if self._job.board is None:
            raise OSError("no temporary folder can be written to")
        self._link = Link(brief, self._job.board, detach=False, environment=environment)

    def finish(self) -> int:
        """Wait for the job and report its end. Returns its return code, negative for a signal."""
        job = self._job
        if job.failure:
            returncode = 127 if isinstance(job.failure, FileNotFoundError) else 126
            message = fit(f"cannot run {job.command[0]}: {job.failure.strerror}")
            warn(message)
            since, ended = time.monotonic(), Ended("failed", returncode, message=message)
        else:
            returncode = self._wait()
            since = time.monotonic()
            ended = ending(returncode, job.relay.asked(returncode), (job.started, self._deadline))
            if self._stopping:
                ended.reason = self._stopping[0] or ended.reason
        job.relay.dismiss_witness()
        if path := self._orders.status_file:
            try:
                write_atomically(path, msgspec.json.encode({"reason": ended.reason} | msgspec.to_builtins(ended)))
            except (OSError, ValueError) as error:
                warn(f"cannot write {path}: {getattr(error, 'strerror', error)}")
        if job.board:
            job.board.unlink()
        if self._link:
            self._link.goodbye(ended, since)
        return returncode

    def _wait(self) -> int:
        listening = [self._link.socket.fileno()] if self._link else []
        while True:
            self._reap()
            if self._returncode is not None and self._orders.obey_stop:
                self._job.relay.wait(None, [], 0)  # the SIGTERM that ended it may be waiting for us too
                self._reap()
            now, timeout = time.monotonic(), None
            if self._returncode is not None and not (self._stopping and self._processes()):
                return self._returncode
            if self._stopping:
                timeout = 0.1
                if now >= self._stopping[1]:
                    self._signal_all(signal.SIGKILL)
                    if self._returncode is not None and now >= self._stopping[1] + 1:  # some cannot be killed
                        return self._returncode
            elif self._stop_at is not None and (timeout := self._stop_at - now) <= 0:
                self._stop("walltime")
                continue
            if self._job.relay.wait(self._job.pid if self._returncode is None else None, listening, timeout):
                try:
                    said = os.read(listening[0], 4096)
                except OSError:
                    said = b""
                if not said:
                    listening = []
                elif STOP in said and self._orders.obey_stop:
                    self._stop("canceled")

    def _reap(self) -> None:
        """Collect the job, and any orphan that has come to us as a subreaper or as a container's first process."""
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self._job.pid:
                    self._returncode = os.waitstatus_to_exitcode(found[1])
                self._job.relay.reaped(found[0], os.waitstatus_to_exitcode(found[1]))

    def _stop(self, reason: Reason | None, *, spare_group: bool = False) -> None:
        if not self._stopping:
            self._stopping = reason, time.monotonic() + self._orders.grace
            self._signal_all(signal.SIGTERM, spare_group=spare_group)
            self._signal_all(signal.SIGCONT)

    def _signal_all(self, number: int, *, spare_group: bool = False) -> None:
        import psutil

        for process in self._processes():
            with contextlib.suppress(psutil.Error, OSError):
                if not spare_group or os.getpgid(process.pid) != os.getpgrp():
                    process.send_signal(number)

    def _processes(self) -> "list[psutil.Process]":
        import psutil  # most jobs are never stopped, and we stay small beside them

        ours = (self._job.relay.witness_pid, self._link and self._link.process.pid)
        return [process for process in psutil.Process().children(recursive=True) if process.pid not in ours]
