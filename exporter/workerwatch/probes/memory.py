"""The host's memory."""

import psutil

from workerwatch.probes import Probe, Readings, Subject
from workerwatch.wire import Memory


class MemoryProbe(Probe):
    """Used is whatever is not available; psutil's own `used` differs between its versions."""

    name = "memory"

    def read(self) -> Readings:
        memory = psutil.virtual_memory()
        return {"memory": Memory(memory.total - memory.available, memory.available, memory.total)}


def probes(_: Subject) -> list[Probe]:
    return [MemoryProbe()]
