"""What a manager needs of a place where pilots run, and what every such place shares of PSI/J."""

import logging
import signal
import sys
import threading
from collections.abc import Collection, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from workerwatch.errors import WorkerwatchError
from workerwatch.pilots.description import PilotDescription
from workerwatch.pilots.folder import Folder, Job
from workerwatch.wire import Reason

if TYPE_CHECKING:
    from psij import JobSpec


class SchedulerError(WorkerwatchError):
    """The scheduler refused, or did not answer. The text is its own."""


class Gone(NamedTuple):
    """A job that no longer runs. It is not `certain` when the scheduler merely does not list it."""

    reason: Reason
    message: str
    certain: bool = True


class Launcher(Protocol):
    """Every call may raise SchedulerError."""

    def submit(self, description: PilotDescription, folder: Folder) -> Job:
        """Start or queue the pilot."""

    def gone(self, jobs: Collection[Job]) -> Mapping[Job, Gone]:
        """Those of the jobs that have ended, from one look at the scheduler."""

    def ask(self, job: Job) -> None:
        """Ask a running pilot to stop, where that can be done sooner than through the registry."""

    def kill(self, job: Job, folder: Folder) -> None:
        """End the job, queued or running."""


def launcher_for(resource: str) -> Launcher:
    """The launcher of one of the description's RESOURCES."""
    _load_psij()
    if resource == "local":
        from workerwatch.pilots.local import Local

        return Local()
    from workerwatch.pilots.batch import Batch, Slurm

    return Slurm(resource) if resource == "slurm" else Batch(resource)


def boot_spec(folder: Folder, *arguments: str) -> "JobSpec":
    """The job that runs boot.py. It names nothing that the description holds."""
    from psij import JobSpec

    boot = str(Path(__file__).with_name("boot.py"))
    return JobSpec(
        executable=sys.executable,
        arguments=["-I", "-S", boot, str(folder.path), *arguments],
        directory=folder.path,
        stderr_path=folder.path / "boot.err",
    )


@cache
def _load_psij() -> None:
    """PSI/J takes SIGCHLD from the program, or warns that it cannot, only to notice an exit 0.1 s sooner."""
    logging.getLogger("psij.executors.local").addFilter(lambda record: "non-main thread" not in str(record.msg))
    handler = signal.getsignal(signal.SIGCHLD)
    try:
        import_module("psij")
        import_module("psij.executors.local")
    except ImportError as error:
        raise WorkerwatchError("pilots need PSI/J: install workerwatch with its extra, workerwatch[pilots]") from error
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGCHLD, handler)
