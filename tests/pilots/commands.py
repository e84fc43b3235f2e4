"""Commands for pilots, whose progress a test controls through files in the sandbox."""

import contextlib

import psutil

from tests.support.processes import PATIENCE, wait_until
from workerwatch import PilotDescription

LIFE = ["PMGR_LAUNCHING_PENDING", "PMGR_LAUNCHING", "PMGR_ACTIVE_PENDING", "PMGR_ACTIVE"]
UNTIL_RELEASED = "touch started; until [ -e released ]; do sleep 0.1; done"


def shell(script, **fields):
    return PilotDescription(command=["sh", "-c", script], **fields)


def held(then="true", before="true", **fields):
    """Runs until `release`."""
    return shell(f"{before}; {UNTIL_RELEASED}; {then}", **fields)


def running(manager, description):
    pilot = manager.submit_pilots(description)
    assert manager.wait_pilots(pilot.uid, "PMGR_ACTIVE", PATIENCE) == "PMGR_ACTIVE", pilot.message
    wait_until((pilot.sandbox / "started").exists)
    return pilot


def release(pilot):
    (pilot.sandbox / "released").touch()


def processes_under(folder):
    """The live processes of the pilots whose sandboxes are in this folder."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if f"{process.environ().get('WORKERWATCH_PILOT_SANDBOX')}/".startswith(f"{folder}/"):
                found.append(process)
    return found


def kill_outright(pilot):
    """As a power cut would: nothing is left to say goodbye."""
    processes = processes_under(pilot.sandbox)
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.Error):
                act(process)
