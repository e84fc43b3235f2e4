"""The process that reports for a job. See link.py for the other end."""

import contextlib
import logging
import os
import queue
import random
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from workerwatch.agent.board import Board
from workerwatch.agent.ending import STOP_SIGNALS, ending
from workerwatch.agent.heartbeat import Heartbeat, sender
from workerwatch.agent.link import DONE, GOODBYE_WAIT, STOP, Brief
from workerwatch.agent.watched import Watched
from workerwatch.errors import WorkerwatchError
from workerwatch.probes import Subject
from workerwatch.wire import Ended, Task

log = logging.getLogger("workerwatch")

LOOK_EVERY = 0.5
# How long a goodbye is tried for, which is enough to outlast a restart of the registry.
LINGER = 10.0


class Sidecar:
    """Reports in one thread and waits for the end in another, so that a stuck report cannot keep it alive."""

    def __init__(self, brief: Brief, board: Board, line: socket.socket) -> None:
        self._brief, self._board, self._line = brief, board, line
        self._job, self._owner = Watched(brief.pid or brief.owner), Watched(brief.owner)
        self._ends: queue.SimpleQueue[Ended] = queue.SimpleQueue()

    def report(self) -> None:
        """Send heartbeats until there is an end, and then that."""
        brief = self._brief
        # We have a Reporter's environment as it is now. A wrapped job may have added to ours, through `env`.
        added = {} if brief.pid == brief.owner else self._job.subject().environment
        subject = Subject(brief.pid, {**os.environ, **added})
        heartbeat = Heartbeat(brief.identity, subject, sender(brief.url, brief.identity.interval))
        reported = None
        while True:
            task = self._task()
            described = task and replace(task, progress=None)
            # Time is billed to the task of the last report, so a change is told at once.
            if not heartbeat.wait or (described != reported and not heartbeat.failing):
                reported = described
                receipt = heartbeat.beat(task)
                if receipt and any(stop.worker == brief.identity.worker for stop in receipt.stop):
                    self._tell(STOP)
                self._board.touch()
            with contextlib.suppress(queue.Empty):
                ended = self._ends.get(timeout=min(LOOK_EVERY, heartbeat.wait))
                break
        goodbye = heartbeat.compose(self._task(), ended)
        while heartbeat.deliver(goodbye) is None:
            self._release()
            time.sleep(random.uniform(1, 3))

    def _task(self) -> Task | None:
        text, progress = self._board.task(), self._board.progress()
        task = self._brief.identity.task
        if text:
            posted, usual = msgspec.json.decode(text, type=Task), self._brief.task
            # The job's id and name describe another task than a posted one, but who pays stays the same.
            named = posted if posted.id or posted.name else usual
            payer = posted.project or usual.project, posted.owner or usual.owner, posted.queue or usual.queue
            task = Task(named.id, named.name, *payer)
        if progress is None:
            return task
        return replace(task or self._brief.task, progress=progress)

    def await_end(self, unread: bytes) -> None:
        """Return some time after the job has ended, however it did."""
        self._ends.put(self._end(unread))
        self._board.unlink()
        time.sleep(GOODBYE_WAIT)
        self._release()
        time.sleep(LINGER)

    def _end(self, heard: bytes) -> Ended:
        self._line.settimeout(2 * LOOK_EVERY)
        started, connected = time.time(), True
        while not heard.endswith(b"\n"):
            gone = not self._job.alive() and not self._owner.alive()
            try:
                more = self._line.recv(65536) if connected else b""
            except TimeoutError:  # a child that C code forked may hold the other end open
                more = None
            except OSError:
                more = b""
            if more:
                heard += more
            elif gone:
                asked = signal.sigpending() & set(STOP_SIGNALS)
                return ending(self._job.returncode(), asked, (started, self._brief.identity.deadline))
            elif more is not None:
                time.sleep(0.02 if connected else LOOK_EVERY)
                connected = False
        return msgspec.json.decode(heard, type=Ended)

    def _tell(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            if message == DONE or self._brief.pid != self._brief.owner:  # a Reporter does not listen
                self._line.send(message)

    def _release(self) -> None:
        """Let the job exit, and whoever reads its stderr see the end of that."""
        with Path(os.devnull).open("wb") as nothing:
            os.dup2(nothing.fileno(), 2)
        self._tell(DONE)

    def leave(self) -> NoReturn:
        """Exit without waiting for any thread."""
        self._release()
        os._exit(0)


def main() -> None:
    """Run with a socket and a board as the last two arguments.

    Every signal stays blocked: a scheduler signals all of a job's processes, and this one must outlive the rest.
    """
    line = socket.socket(fileno=int(sys.argv[-2]))
    heard = b""
    while b"\n" not in heard:
        if not (more := line.recv(65536)):
            return
        heard += more
    first, _, unread = heard.partition(b"\n")
    brief = msgspec.json.decode(first, type=Brief)
    # The job's stderr is not ours to fill, so by default only what needs a person is said.
    logging.basicConfig(format="workerwatch: %(message)s", level=logging.INFO if brief.verbose else logging.ERROR)
    sidecar = Sidecar(brief, Board(int(sys.argv[-1]), brief.board_path), line)

    def report() -> None:
        try:
            sidecar.report()
        except Exception as error:
            log.error("not reporting: %s", error if isinstance(error, WorkerwatchError) else repr(error))
        sidecar.leave()

    threading.Thread(target=report, name="heartbeat", daemon=True).start()
    try:
        sidecar.await_end(unread)
    finally:
        sidecar.leave()
