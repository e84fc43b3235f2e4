"""Rates from counters that wrap, reset, appear and vanish."""

import time
from collections.abc import Mapping

# Kernels count in ticks of 10 ms, so a shorter window gives noise.
SHORTEST_WINDOW = 0.05
_WRAP = 2**32


class Rates:
    """Bytes a second in two directions, summed over devices. Each device is compared with itself only."""

    def __init__(self) -> None:
        self._last: Mapping[str, tuple[int, int]] = {}
        self._at = 0.0

    def update(self, counters: Mapping[str, tuple[int, int]]) -> tuple[int, int] | None:
        """The rates since the last call, or None if no device was there both times."""
        now = time.monotonic()
        if (seconds := now - self._at) < SHORTEST_WINDOW:
            return None
        last, self._last, self._at = self._last, counters, now
        if not (both := last.keys() & counters.keys()):
            return None
        one, other = (sum(_gain(last[name][way], counters[name][way]) for name in both) for way in (0, 1))
        return round(one / seconds), round(other / seconds)


def _gain(old: int, new: int) -> int:
    if new >= old:
        return new - old
    wrapped = 0.9 * _WRAP < old < _WRAP and new < 0.1 * _WRAP
    return new + _WRAP - old if wrapped else 0
