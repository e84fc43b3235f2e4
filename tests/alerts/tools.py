"""The programs and files that these tests run."""

import fcntl
import functools
import subprocess

import pytest

from tests.support.processes import ROOT, program

DOCKER = ROOT / "docker"
RULES = DOCKER / "prometheus" / "workerwatch.rules.yml"
ROUTES = DOCKER / "alertmanager" / "alertmanager.yml"

# The system's Prometheus, which is 2 on stable distributions, and a Prometheus 3.
VERSIONS = ["system", pytest.param("newer", marks=pytest.mark.slow)]


def run(*command, **options):
    """Run a program that must succeed, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def _newer_programs():
    tools = ROOT / ".tools"
    tools.mkdir(exist_ok=True)
    with (tools / "lock").open("w") as lock:  # tests run in parallel
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(ROOT / "scripts" / "get-newer-programs")
    return tools / "bin"


def tool(name, version):
    return program(name) if version == "system" else str(_newer_programs() / name)
