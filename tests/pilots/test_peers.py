"""Runs the cases for real Slurm and real RADICAL-Pilot, each in a network that ends at loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.peers import isolated, peer_environment
from tests.support.processes import ROOT, environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run_isolated(cases, tmp_path, **variables):
    options = ["-p", "no:cacheprovider", "--timeout=400", f"--basetemp={tmp_path}/t"]
    command = isolated(sys.executable, "-m", "pytest", *options, Path(__file__).with_name(cases))
    done = subprocess.run(command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_slurm(tmp_path):
    run_isolated("slurm_cases.py", tmp_path)


def test_radical_pilot(tmp_path):
    programs = peer_environment("radical", "radical.pilot==1.103.2", "msgspec")
    run_isolated("radical_cases.py", tmp_path, RADICAL_PROGRAMS=programs)
