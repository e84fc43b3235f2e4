"""Knowing a process again later, perhaps from another process, without being fooled by a reused pid."""

import contextlib
import socket

import psutil
from msgspec import Struct


class ProcessId(Struct, frozen=True):
    """`started` counts from boot, so a step of the clock does not change it."""

    host: str
    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        """The process that has this pid now. For one that is gone, an id that matches nothing."""
        try:
            return cls(socket.gethostname(), pid, _started(psutil.Process(pid)))
        except psutil.Error:
            return cls(socket.gethostname(), pid, -10.0)

    @property
    def here(self) -> bool:
        """Whether this host is the one that can tell."""
        return self.host == socket.gethostname()

    def find(self) -> psutil.Process | None:
        """The process, while it runs on this host. A zombie has ended."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.here and abs(_started(process) - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def _started(process: psutil.Process) -> float:
    booted = psutil.boot_time()  # first, since psutil dates a process by the last boot time that it read
    return process.create_time() - booted
