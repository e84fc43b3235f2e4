"""The real globus-compute-sdk against the stand-in, so that the other tests do not rest on our reading alone."""

import json
import subprocess

import pytest

from tests.globus.stand_in import TRACEBACK
from tests.support.peers import isolated, peer_environment
from tests.support.processes import ROOT, WORKERWATCH, environment


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_sdk_and_the_bridge_read_the_stand_in_alike(tmp_path):
    python = peer_environment("globus-compute", "globus-compute-sdk==4.19.0") / "python"
    command = isolated(python, "-m", "tests.globus.sdk_peer", WORKERWATCH, tmp_path)
    run = subprocess.run(command, cwd=ROOT, env=environment(HOME=tmp_path), capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    value = {"loss": [0.5, None], "name": "é"}
    success = {"pending": False, "status": "success", "result": value, "completion_t": "1798190000.25"}
    assert json.loads(run.stdout) == {
        "batch": {
            "waiting": {"pending": True, "status": "waiting-for-ep"},
            "json": success,
            "dill": success,
            "raised": None,
            "unknown": {"pending": False, "status": "failed", "reason": "Unknown task id"},
            "absent": None,
        },
        "exception": TRACEBACK,
        "endpoint": {"status": "online", "details": {"total_workers": 8}},
        "calls": [["batch_status", 429], ["batch_status", 200], ["tasks", 200], ["endpoints", 200]],
        "logins": 1,
        "json output": str(value),
        "dill output": value,
        "asks for": ["globus_compute_sdk.serialize.JSONData"],
    }
