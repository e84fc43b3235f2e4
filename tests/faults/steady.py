"""A steady load of reports, and what must be true of it after any fault."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from http.client import HTTPException

from tests.support.processes import PATIENCE, wait_until
from workerwatch import Client, Unavailable
from workerwatch.wire import Ended, Gpu, Report, Task

INTERVAL, TIMEOUT = 0.6, 4


def beat(name, sequence):
    task = Task(id="t", project="p", progress=sequence)
    gpus = (Gpu(uuid=name, utilization=1.0),)
    return Report(name, session="s", sequence=sequence, interval=INTERVAL, timeout=TIMEOUT, task=task, gpus=gpus)


class Steady:
    """Workers in every partition report through the replicas in turn, while each replica is scraped."""

    def __init__(self, *replicas, workers=48):
        self.replicas = replicas
        self.names = [f"w{number}" for number in range(workers)]
        self.acknowledged = []
        self.failures = 0
        self.rounds = self.highest = 0
        self.false_jumps = []
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._report)]
        self._threads += [threading.Thread(target=self._scrape, args=(one,)) for one in replicas]

    def _report(self):
        clients = [Client(replica.url, timeout=10) for replica in self.replicas]
        deadline = time.monotonic() + 3 * PATIENCE
        for sequence in itertools.count(1):
            if self._stop.wait(0.1) or time.monotonic() > deadline:
                return
            job = Report(f"job{sequence}", session="s", sequence=1, ended=Ended())
            # A failed array is sent again to the next replica, as a load balancer would.
            for turn in range(len(clients)):
                try:
                    clients[(sequence + turn) % len(clients)].report(
                        [job, *(beat(name, sequence) for name in self.names)]
                    )
                except Unavailable:
                    self.failures += 1
                else:
                    self.acknowledged.append(job.worker)
                    self.rounds += 1
                    break

    def _scrape(self, replica):
        """To increase(), any fall within one series is a reset, and so a jump."""
        last = {}
        while not self._stop.wait(0.2):
            with contextlib.suppress(OSError, HTTPException):
                for sample in replica.metrics("?detail=fleet").find("gpu_busy_seconds_total"):
                    generation = sample.labels["generation"]
                    if sample.value < last.get(generation, 0):
                        self.false_jumps.append((last[generation], sample))
                    last[generation] = sample.value
                    self.highest = sample.value

    def flows(self, seconds=0):
        """Wait until reports are being acknowledged, and have been for this long."""
        for pause in (seconds, 0):
            target = self.rounds + 5
            wait_until(lambda target=target: self.rounds >= target, "reports to be acknowledged")
            time.sleep(pause)

    def assert_nothing_missing(self, replica):
        """Each round also ends a job of its own, since a later heartbeat would cover for a lost one."""
        acknowledged = set(self.acknowledged)
        ends = Counter(event.worker for event in replica.client.events(kind=["ended"], limit=10_000).events)
        assert acknowledged <= set(ends) and max(ends.values()) == 1
        assert acknowledged <= set(replica.states())

    def assert_unharmed(self):
        self.flows(TIMEOUT / 2)
        assert self.false_jumps == [] and self.highest > 0
        for replica in self.replicas:
            self.assert_nothing_missing(replica)
            kinds = {name: [] for name in self.names}
            for event in replica.events():
                kinds.get(event.worker, []).append(event.kind)
            assert not any({"lost", "restarted"} & set(found) for found in kinds.values()), kinds
            assert all(found.count("joined") == 1 for found in kinds.values()), kinds

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.flows()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()
