"""Observations on their way to a registry that may be down."""

import logging
import threading
from collections import deque
from itertools import islice

from workerwatch.client import Client
from workerwatch.errors import Refused, WorkerwatchError
from workerwatch.wire import Observation

log = logging.getLogger("workerwatch.pilots")

AT_ONCE = 200


class Outbox:
    """Keeps observations, in order, until the registry has answered for them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: deque[Observation] = deque()
        self._changing, self._sending = threading.Lock(), threading.Lock()
        self._at_once = AT_ONCE
        self.error: WorkerwatchError | None = None
        # By worker: why this credential may not speak for it.
        self.forbidden: dict[str, str] = {}

    def put(self, *observations: Observation) -> None:
        """Queue for the next `flush`."""
        with self._changing:
            self._waiting.extend(observations)

    def send(self, *observations: Observation) -> None:
        """Send now, unless the registry is known to be down and would only keep the caller waiting."""
        self.put(*observations)
        if self.error is None:
            self.flush()

    def flush(self) -> bool:
        """Try to send everything, and return whether that worked."""
        with self._sending:
            while True:
                with self._changing:
                    batch = list(islice(self._waiting, self._at_once))
                if not batch:
                    return True
                try:
                    receipt = self._client.observe(batch)
                except WorkerwatchError as error:
                    if isinstance(error, Refused) and error.status == 413 and len(batch) > 1:
                        self._at_once = len(batch) // 2
                        continue
                    if self.error is None:
                        log.warning("news of pilots is kept for later: %s", error)
                    self.error = error
                    return False
                self.error = None
                for problem in receipt.refused:
                    if problem.status == 403 and problem.index is not None:
                        self.forbidden[batch[problem.index].worker] = problem.error
                    elif problem.status != 404:  # somebody has forgotten the worker, as they may
                        log.warning("the registry refused news of %r: %s", problem.worker, problem.error)
                with self._changing:
                    for _ in batch:
                        self._waiting.popleft()
