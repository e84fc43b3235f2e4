"""Reads every probe at once, and waits for none of them for long."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from workerwatch.errors import WorkerwatchError
from workerwatch.probes import Absent, Probe, Readings
from workerwatch.probes.disk import merged
from workerwatch.wire import ProbeError

log = logging.getLogger("workerwatch")

# A read that misses a shorter wait, and only once, may just have met a busy machine.
HUNG_AFTER = 2.0


class _Lane:
    """One probe and its one thread. A read that hangs holds that thread, and no other read queues behind it."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.remark = ""
        self.misses = 0
        self.asked_at = 0.0
        self.answer: Future[Readings] | None = None
        self.requests: queue.SimpleQueue[Future[Readings] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=f"probe {probe.name}", daemon=True).start()

    def ask(self) -> bool:
        """Start a read, unless the last one has yet to return."""
        if self.answer is not None and not self.answer.done():
            return False
        self.answer, self.asked_at = Future(), time.monotonic()
        self.requests.put(self.answer)
        return True

    def _serve(self) -> None:
        while True:
            try:
                answer = self.requests.get(timeout=self.probe.glance_every)
            except queue.Empty:
                with contextlib.suppress(Exception):  # the next read meets the same trouble, and reports it
                    self.probe.glance()
                continue
            if answer is None:
                return
            try:
                answer.set_result(self.probe.read())
            except Exception as error:
                answer.set_exception(error.with_traceback(None))


class Sampler:
    """Turns probes into the readings of a report."""

    def __init__(self, probes: Iterable[Probe]) -> None:
        self._lanes = [_Lane(probe) for probe in probes]

    def sample(self, patience: float) -> Readings:
        """The readings of the probes that answer within `patience` seconds, and the errors of the rest."""
        whole: Readings = {}
        for readings in self.sample_each(patience).values():
            for name, value in readings.items():
                whole[name] = _joined(whole[name], value) if name in whole else value
        whole["disks"] = merged(whole.get("disks", ()))
        return whole

    def sample_each(self, patience: float) -> dict[str, Readings]:
        """The same, by probe."""
        until = time.monotonic() + patience
        asked = [lane.ask() for lane in self._lanes]
        return {
            lane.probe.name: _collect(lane, until if fresh else None)
            for lane, fresh in zip(self._lanes, asked, strict=True)
        }

    def remarks(self) -> dict[str, str]:
        """Why each probe that gave nothing gave nothing."""
        return {lane.probe.name: lane.remark for lane in self._lanes if lane.remark}

    def close(self) -> None:
        """Let the threads end."""
        for lane in self._lanes:
            lane.requests.put(None)


def _collect(lane: _Lane, until: float | None) -> Readings:
    name, answer = lane.probe.name, lane.answer
    if answer is not None and until is not None:
        with contextlib.suppress(TimeoutError):
            answer.exception(max(0.0, until - time.monotonic()))
    if answer is None or until is None or not answer.done():  # an answer to an earlier request is old news
        lane.misses += 1
        if lane.misses < 3 and time.monotonic() - lane.asked_at < HUNG_AFTER:
            return lane.probe.unread()
        return _failed(lane, "it does not answer")
    lane.misses = 0
    if isinstance(error := answer.exception(), Absent):
        _remark(lane, str(error), logging.INFO, f"no {name} readings: {error}")
        return {}
    if error is not None:
        return _failed(lane, str(error) if isinstance(error, WorkerwatchError) else f"{type(error).__name__}: {error}")
    readings = answer.result()
    problem = "; ".join(error.message for error in readings.get("probe_errors", ()))
    _remark(lane, problem, logging.WARNING if problem else logging.INFO, f"probe {name}: {problem or 'it reads again'}")
    return readings


def _failed(lane: _Lane, why: str) -> Readings:
    _remark(lane, why, logging.WARNING, f"probe {lane.probe.name} fails: {why}")
    return lane.probe.unread() | {"probe_errors": (ProbeError(lane.probe.name, why),)}


def _remark(lane: _Lane, remark: str, level: int, line: str) -> None:
    if remark != lane.remark:
        lane.remark = remark
        log.log(level, "%s", line)


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, Struct):
        return replace(second, **{name: value for name, value in asdict(first).items() if value not in (None, ())})
    return first + second
