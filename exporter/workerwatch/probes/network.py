"""The host's network traffic."""

from collections.abc import Collection

import psutil

from workerwatch.probes import Absent, Probe, Readings, Subject
from workerwatch.probes.rates import Rates
from workerwatch.wire import Network


class NetworkProbe(Probe):
    """Counts the lowest layer only, since a bond, a bridge or a VLAN repeats the bytes of its ports."""

    name = "network"

    def __init__(self, subject: Subject) -> None:
        self._folder = subject.root / "sys/class/net"
        self._rates = Rates()
        self._layout: tuple[set[str], list[str]] = (set(), [])

    def read(self) -> Readings:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
        if counters.keys() != self._layout[0]:
            self._layout = set(counters), self._lowest(counters)
        if not (names := self._layout[1]):
            raise Absent("no interface but loopback")
        rates = self._rates.update({name: (counters[name].bytes_recv, counters[name].bytes_sent) for name in names})
        return {"network": Network(*rates)} if rates else {}

    def _lowest(self, names: Collection[str]) -> list[str]:
        folders = [self._folder / name for name in names if name not in ("lo", "lo0")]
        # A cloud's paravirtual card includes the bytes of the virtual function that it has enslaved.
        cards = [at.name for at in folders if (at / "device").exists() and not (at / "master/device").exists()]
        # A container has no card of its own.
        return cards or [at.name for at in folders if not any(at.glob("lower_*"))]


def probes(subject: Subject) -> list[Probe]:
    return [NetworkProbe(subject)]
