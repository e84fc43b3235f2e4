"""Whatever the OpenAPI document suggests, valid or not, gives no 500 and an answer of the declared shape."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.fleet import REPORT
from tests.support.processes import environment


def test_schemathesis_finds_no_server_error(registry, tmp_path):
    registry.post("reports", REPORT)
    # A stream never ends, and has tests of its own.
    document = registry.call("GET", "/api/v1/openapi.json").json()
    operation = document["paths"]["/api/v1/events"]["get"]
    operation["parameters"] = [one for one in operation["parameters"] if one["name"] != "follow"]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    options = ["--url", registry.url, "--seed", "1", "--max-examples", "20", "--phases", "fuzzing", "--mode", "all"]
    options += ["--checks", "not_a_server_error,response_schema_conformance", "--suppress-health-check", "all"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", *options]
    result = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-6000:]
    assert registry.metrics().value("reports_accepted_total") > 10
    assert "Traceback" not in registry.output()
