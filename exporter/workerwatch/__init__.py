"""Report to a workerwatch registry, and read from it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workerwatch.agent.reporter import Reporter as Reporter
    from workerwatch.client import Client as Client
    from workerwatch.errors import Refused as Refused
    from workerwatch.errors import Unavailable as Unavailable
    from workerwatch.errors import WorkerwatchError as WorkerwatchError
    from workerwatch.pilots import Pilot as Pilot
    from workerwatch.pilots import PilotDescription as PilotDescription
    from workerwatch.pilots import PilotManager as PilotManager

# Loaded on first use, so that `workerwatch run` starts its job before anything heavy is imported.
_HOMES = {
    "Client": "client",
    "Pilot": "pilots",
    "PilotDescription": "pilots",
    "PilotManager": "pilots",
    "Refused": "errors",
    "Reporter": "agent.reporter",
    "Unavailable": "errors",
    "WorkerwatchError": "errors",
}
__all__ = [
    "Client",
    "Pilot",
    "PilotDescription",
    "PilotManager",
    "Refused",
    "Reporter",
    "Unavailable",
    "WorkerwatchError",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'workerwatch' has no attribute {name!r}")
    return getattr(import_module(f"workerwatch.{_HOMES[name]}"), name)
