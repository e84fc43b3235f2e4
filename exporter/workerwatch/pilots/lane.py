"""A thread that does what it is given, in order."""

import logging
import queue
import threading
from collections.abc import Callable

log = logging.getLogger("workerwatch.pilots")


class Lane:
    """Unlike an executor's, its thread never keeps the program from exiting."""

    def __init__(self, name: str) -> None:
        self._work: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._closed = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def put(self, work: Callable[[], object]) -> bool:
        """Queue some work, unless the lane is closed."""
        with self._lock:
            if not self._closed:
                self._work.put(work)
            return not self._closed

    def drain(self, timeout: float | None = None) -> None:
        """Wait for what has been queued so far. Work that calls this does not wait for itself."""
        done = threading.Event()
        if threading.current_thread() is not self._thread and self.put(done.set):
            done.wait(timeout)

    def close(self) -> None:
        """Take no more work, and end after what is queued."""
        with self._lock:
            self._closed = True
            self._work.put(None)

    def _run(self) -> None:
        while (work := self._work.get()) is not None:
            try:
                work()
            except BaseException:  # even a callback's sys.exit() must not cost the others theirs
                log.exception("%s raised", self._thread.name)
