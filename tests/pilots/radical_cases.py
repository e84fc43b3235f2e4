"""A real RADICAL-Pilot, whose start-up contacts outside hosts. test_peers.py runs this, cut off from them."""

import getpass
import os
from pathlib import Path

import psutil

from tests.pilots.commands import LIFE
from tests.support.processes import ROOT, Process, wait_until

PROGRAM = """
import os, sys, time
import radical.pilot as rp
from workerwatch.bridges import radical

session = rp.Session()
pmgr = rp.PilotManager(session)
radical.watch(pmgr, sys.argv[1], interval=2)
pilot = pmgr.submit_pilots(
    rp.PilotDescription({"resource": "local.localhost", "cores": 1, "runtime": 10, "exit_on_error": False})
)
while not os.path.exists("released"):
    time.sleep(0.2)
session.close()
with open("final", "w") as file:
    file.write(f"{session.uid}/{pilot.uid} {pilot.state}")
"""


def test_a_real_pilot_is_mirrored_from_its_submission_to_its_manager_s_close(registry, start, client_folder, tmp_path):
    assert [name for name, stats in psutil.net_if_stats().items() if stats.isup] == ["lo"]
    programs = Path(os.environ["RADICAL_PROGRAMS"])
    # Nothing is inherited: it runs each variable through a shell, which fails on those that make sets.
    variables = {
        "HOME": str(tmp_path),
        "USER": getpass.getuser(),
        "PATH": f"{programs}:{os.defpath}",
        "VIRTUAL_ENV": str(programs.parent),
        "PYTHONPATH": str(ROOT / "exporter"),
        "RADICAL_PROFILE": "false",
        "RADICAL_UTILS_NTPHOST": "127.0.0.1",
    }
    (client_folder / "program.py").write_text(PROGRAM)
    command = [programs / "python", "program.py", registry.url]
    process = start(Process(command, tmp_path / "radical.log", variables, client_folder))

    def started():
        assert process.popen.poll() is None, process.output()
        return [info for info in registry.client.workers() if info.state != "pending"]

    (info,) = wait_until(started, timeout=300)
    assert [(change.phase, change.inferred) for change in info.phases[1:]] == [(phase, False) for phase in LIFE]
    assert (info.state, info.request.resource, info.request.cores) == ("alive", "local.localhost", 1)
    assert registry.metrics().value("phase_workers", phase="PMGR_ACTIVE", resource="local.localhost") == 1
    wait_until(lambda: registry.client.worker(info.worker).last_seen > info.last_seen)

    (client_folder / "released").touch()
    assert process.wait() == 0, process.output()
    info = registry.client.worker(info.worker)
    worker, last_known = (client_folder / "final").read_text().split()
    # A closing session seldom hears the end of the pilots that it terminates.
    assert (info.worker, info.phase) == (worker, "CANCELED" if last_known == "PMGR_ACTIVE" else last_known)
    assert [(source.kind, source.closed) for source in registry.client.sources()] == [("radical", True)]
