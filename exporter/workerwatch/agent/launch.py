"""Starting a job as a shell would have. Imports nothing heavy, since the job is waiting."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time

from workerwatch.agent.board import VARIABLE, Board
from workerwatch.agent.relay import Relay


class Launched:
    """A job that has been started, or that could not be: then `failure` says why."""

    def __init__(self, command: list[str], *, adopt_orphans: bool) -> None:
        self.command = command
        self.started = time.time()
        self.pid = 0
        self.failure: OSError | None = None
        self.board: Board | None = None
        # Our own files must not take the place of a stream that the caller has closed.
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        self.relay = Relay()
        environment = _own_environment()
        with contextlib.suppress(OSError):
            self.board = Board.create(named=True)
        environment[VARIABLE] = self.board.path if self.board else ""
        if adopt_orphans:
            _become_subreaper()
        try:
            self._process = _spawn(command, environment)
            self.pid = self._process.pid
        except OSError as error:
            self.failure = error
        self.relay.post_witness()
        # A pipe closes when the job closes it, rather than when we exit.
        for stream in (0, 1):
            os.dup2(spare, stream)
        os.close(spare)


def _spawn(command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        # The no-op forces fork and exec: glibc's posix_spawn would leave two of its own signals ignored.
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=signal.valid_signals)  # noqa: PLW1509
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _spawn(["/bin/sh", "-c", '"$@"', "sh", *command], environment)  # a script with no #! line


def _own_environment() -> dict[str, str]:
    """The environment that we were given: in the C locale, Python has since set LC_CTYPE."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:  # noqa: PTH123 - as fast as can be
        given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        environment.pop("LC_CTYPE", None)
        if given:
            environment["LC_CTYPE"] = os.fsdecode(given[0].partition(b"=")[2])
    return environment


def _become_subreaper() -> None:
    """Keep the job's orphans as our children, so that stopping the job finds them."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
