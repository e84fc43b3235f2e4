"""Pilots on this machine.

PSI/J only starts them. Its attach loses exit codes and its cancel gives no warning, so a pilot detaches,
and is followed and signalled by its pid and start time.
"""

import contextlib
import os
from collections.abc import Collection
from typing import Any

import psij
import psutil
from psij.executors.local import LocalJobExecutor

from workerwatch.pilots.description import PilotDescription
from workerwatch.pilots.folder import SANDBOX_VARIABLE, Folder, Job
from workerwatch.pilots.launcher import Gone, SchedulerError, boot_spec
from workerwatch.pilots.processes import ProcessId


class _Executor(LocalJobExecutor):
    def _process_done(self, p: Any) -> None:
        p.process.stdout.close()  # PSI/J leaves it to the garbage collector
        super()._process_done(p)


class Local:
    """A Launcher."""

    def submit(self, description: PilotDescription, folder: Folder) -> Job:
        spec = boot_spec(folder, "--detach")
        job = psij.Job(spec)
        try:
            _Executor(config=psij.JobExecutorConfig(work_directory=folder.path / "psij")).submit(job)
            job.wait()
            pid = int((folder.path / "pid").read_text())
        except (psij.SubmitException, OSError, ValueError) as error:
            cause = folder.last_words() or job.status.message or getattr(error, "exception", None) or error
            raise SchedulerError(f"could not start the pilot: {cause}") from error
        return Job(str(pid), ProcessId.of(pid))

    def gone(self, jobs: Collection[Job]) -> dict[Job, Gone]:
        ended = (job for job in jobs if job.process and job.process.here and not job.process.find())
        return dict.fromkeys(ended, Gone("failed", "its process ended without a status"))

    def ask(self, job: Job) -> None:
        if job.process and (process := job.process.find()):
            with contextlib.suppress(psutil.Error):
                process.terminate()

    def kill(self, job: Job, folder: Folder) -> None:
        doomed = []
        if job.process and (process := job.process.find()):
            with contextlib.suppress(psutil.Error):
                doomed = [process, *process.children(recursive=True)]
        # Whatever has lost its parent is still known by the variable that it inherited.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                mine = process.uids().real == os.getuid() and process.pid != os.getpid()
                if mine and process.environ().get(SANDBOX_VARIABLE) == str(folder.sandbox):
                    doomed.append(process)
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
