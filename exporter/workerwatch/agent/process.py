"""The agent of a process tree that someone else started."""

import contextlib
import threading
import time

from workerwatch.agent.ending import ending
from workerwatch.agent.heartbeat import Heartbeat, Send
from workerwatch.agent.watched import Watched
from workerwatch.wire import Ended, Report

LOOK_EVERY = 0.5


def watch_process(send: Send, stop: threading.Event, identity: Report, process: Watched) -> None:
    """Report until the process ends or `stop` is set; then say goodbye."""
    started = time.time()
    with contextlib.closing(Heartbeat(identity, process.subject(), send)) as heartbeat:
        while process.alive() and not stop.is_set():
            if not heartbeat.wait:
                heartbeat.beat(identity.task)
            stop.wait(min(LOOK_EVERY, heartbeat.wait))
        if process.alive():
            ended = Ended(message="the agent was stopped; the process goes on")
        else:
            ended = ending(returncode := process.returncode(), term=(started, identity.deadline))
            if returncode is None and ended.reason == "failed":  # only its parent knows, so raise no alarm
                ended = Ended(message="the process has ended; its exit status is not known")
        heartbeat.deliver(heartbeat.compose(identity.task, ended))
