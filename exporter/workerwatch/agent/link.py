"""The job's end of its sidecar: the process that reads the probes and talks to the registry.

Nothing that can hang or crash, be it a driver, a mount or a name server, happens in the job's own process.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from workerwatch.agent.board import Board
from workerwatch.errors import WorkerwatchError
from workerwatch.wire import Ended, Report, Task

# All that a job's exit waits for its goodbye. The sidecar goes on trying by itself.
GOODBYE_WAIT = 1.5
STOP, DONE = b"s", b"d"
_MAIN = "import sys; sys.path.append(sys.argv[1]); from workerwatch.agent.sidecar import main; main()"
_DETACH = "import os; os.fork() and os._exit(0); "


class Brief(msgspec.Struct):
    """The first line that a sidecar is sent. The second and last is an Ended."""

    identity: Report
    # For progress that is posted while there is no task.
    task: Task
    url: str | None
    # The process that is measured, unless it never started, and the one that will say how it ended.
    pid: int | None
    owner: int
    board_path: str = ""
    verbose: bool = False


class Link:
    """Starts a sidecar. A detached one is not our child, so a job that waits for all its children does not hang."""

    def __init__(self, brief: Brief, board: Board, *, detach: bool, environment: dict[str, str] | None = None) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise WorkerwatchError("there is no Python interpreter to run the reporting process with")
        self.socket, theirs = socket.socketpair()
        descriptors = (theirs.fileno(), board.descriptor)
        # -P, or a random.py in the job's folder would be imported in place of the real one.
        command = [sys.executable, "-P", "-c", _DETACH * detach + _MAIN, str(Path(__file__).parents[2])]
        # It inherits this mask, so a signal meant for the job cannot end it while it starts.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with theirs:
                self.process = subprocess.Popen(
                    [*command, *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    start_new_session=True,
                    env=os.environ | (environment or {}),
                )
        except BaseException:
            self.socket.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if detach:
            self.process.wait()
        self._say(brief, GOODBYE_WAIT)

    def _say(self, message: msgspec.Struct, patience: float) -> None:
        with contextlib.suppress(OSError):
            self.socket.settimeout(patience)
            # The job may have put SIGPIPE back to its default.
            self.socket.sendall(msgspec.json.encode(message) + b"\n", getattr(socket, "MSG_NOSIGNAL", 0))

    def goodbye(self, ended: Ended, since: float) -> None:
        """Hand over the end of a job that ended at `since`, by the monotonic clock, and wait briefly for it to go."""
        with self.socket, contextlib.suppress(OSError):
            self._say(ended, 0.1)
            while (left := since + GOODBYE_WAIT - time.monotonic()) > 0:
                self.socket.settimeout(left)
                if self.socket.recv(1) in (DONE, b""):
                    break
