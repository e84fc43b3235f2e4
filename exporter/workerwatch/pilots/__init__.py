"""Submit, follow, wait for and cancel batch workers."""

from workerwatch.pilots.description import PilotDescription
from workerwatch.pilots.manager import PilotManager
from workerwatch.pilots.pilot import Pilot

__all__ = ["Pilot", "PilotDescription", "PilotManager"]
