"""Passing signals on to a job, once each."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable

_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "ABRT", "WINCH", "URG", "CONT", "PWR")
# These end no process, so the witness cannot show them. A second one does no harm.
_HARMLESS = (signal.SIGWINCH, signal.SIGURG, signal.SIGCONT)
# Long enough for a scheduler to get round all of a job's processes.
_SETTLE = 0.1
_LATELY = 60.0


class Relay:
    """The job stays in our process group, so the terminal, pipelines and job control treat it as ever.

    A signal from the terminal, `killpg`, Slurm or systemd therefore reaches it without us, and a second copy
    would cut short many a job's clean shutdown. To tell those from a signal sent to us alone, an idle process
    stands beside the job as a witness: if it died of the signal, the job got that too.
    """

    def __init__(self) -> None:
        # Called in place of passing SIGTERM on, with whether our whole group has had it already.
        self.on_terminate: Callable[[bool], None] | None = None
        self._received: dict[int, float] = {}
        self._witness: subprocess.Popen[bytes] | None = None
        self._bell, ring = os.pipe()
        for end in (self._bell, ring):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        numbers = [getattr(signal, f"SIG{name}") for name in _NAMES if hasattr(signal, f"SIG{name}")]
        # One that is ignored, as under nohup, stays ignored for the job too.
        for number in (*(n for n in numbers if signal.getsignal(n) != signal.SIG_IGN), signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

    @property
    def witness_pid(self) -> int | None:
        """The one process of ours, apart from the sidecar, that is not the job's."""
        return self._witness.pid if self._witness else None

    def post_witness(self) -> None:
        """Start a witness. Without one, every signal is passed on."""
        self.dismiss_witness()
        with contextlib.suppress(OSError):
            self._witness = subprocess.Popen(
                ["/bin/sh", "-c", "ulimit -c 0; exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
            )

    def dismiss_witness(self) -> None:
        """End the witness, which would also go by itself once we had."""
        if witness := self._witness:
            self._witness = None
            witness.kill()
            witness.communicate()

    def reaped(self, pid: int, returncode: int) -> None:
        """Hear of a child that someone else has waited for, in case it was the witness."""
        if self._witness and self._witness.pid == pid:
            self._witness.returncode = returncode

    def wait(self, job: int | None, others: list[int], timeout: float | None) -> list[int]:
        """Sleep until a signal comes, and deal with it, or until one of `others` can be read; return those."""
        ready = select.select([self._bell, *others], [], [], timeout)[0]
        numbers = self._drain()
        seen = None
        if self._witness and any(number not in _HARMLESS for number in numbers):
            with contextlib.suppress(subprocess.TimeoutExpired):
                seen = -self._witness.wait(_SETTLE)
                self.post_witness()
        for number in numbers:
            if number == signal.SIGTERM and self.on_terminate:
                self.on_terminate(number == seen)
                continue
            with contextlib.suppress(OSError):
                # A job that has made a group of its own no longer gets what is sent to ours.
                if job and (number != seen or os.getpgid(job) != os.getpgrp()):
                    os.kill(job, number)
        return [descriptor for descriptor in ready if descriptor != self._bell]

    def _drain(self) -> list[int]:
        """The signals that have come since the last call."""
        numbers = []
        with contextlib.suppress(BlockingIOError):
            numbers = [number for number in os.read(self._bell, 4096) if number != signal.SIGCHLD]
        self._received |= dict.fromkeys(numbers, time.monotonic())
        return numbers

    def asked(self, returncode: int) -> list[int]:
        """The signals that may be why the job has ended. It may have taken an old SIGHUP to mean "reload"."""
        self._drain()
        # A scheduler may signal children before their parents, so ours may be on its way.
        until = time.monotonic() + 3 * _SETTLE * (returncode in (-signal.SIGTERM, 128 + signal.SIGTERM))
        while signal.SIGTERM not in self._received and (left := until - time.monotonic()) > 0:
            select.select([self._bell], [], [], left)
            self._drain()
        since = time.monotonic() - _LATELY
        return [number for number, at in self._received.items() if number == signal.SIGTERM or at > since]


def exit_as(returncode: int) -> None:
    """End this process the way the job ended."""
    if returncode < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or our core would overwrite the job's
        with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        os.kill(os.getpid(), -returncode)
        time.sleep(0.05)  # only the first process of a container survives that
    os._exit(returncode if returncode >= 0 else 128 - returncode)
