"""Prometheus's text format, version 0.0.4."""

from collections.abc import Iterable
from typing import TypeVar

from workerwatch_registry.metrics.declarations import PREFIX, Derived

T = TypeVar("T")

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def label_text(names: Iterable[str], values: Iterable[object]) -> str:
    """`name="value"` pairs. Empty ones are left out, which to Prometheus is the same."""
    return ",".join(
        f'{name}="{_escaped(str(value))}"'
        for name, value in zip(names, values, strict=True)
        if value is not None and value != ""
    )


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def lines(metric: Derived[T], subject: T, common: str = "") -> bytes:
    """A metric's series for one subject. Of two with the same labels, only the first is written."""
    found: dict[str, str] = {}
    for values, value in metric.samples(subject):
        if value is not None:
            own = label_text(metric.labels, values) if values else ""
            labels = f"{common},{own}" if common and own else common or own
            found.setdefault(labels, f"{PREFIX}{metric.name}{f'{{{labels}}}' if labels else ''} {value}\n")
    return "".join(found.values()).encode()
