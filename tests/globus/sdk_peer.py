"""Run by test_sdk.py with the SDK's own Python, where only loopback exists. Prints what the SDK saw."""

import json
import os
import subprocess
import sys
from pathlib import Path

import globus_sdk
from globus_compute_sdk import Client
from globus_compute_sdk.errors import TaskExecutionFailed
from globus_compute_sdk.serialize import ComputeSerializer, JSONData

from tests.globus import stand_in


def connect(globus):
    """Logs in with client credentials. The SDK has no setting for another port, so its web clients are pointed."""
    login = globus_sdk.ConfidentialAppAuthClient(stand_in.CLIENT_ID, stand_in.CLIENT_SECRET, base_url=globus.url)
    authorizer = globus_sdk.ClientCredentialsAuthorizer(login, Client.FUNCX_SCOPE)
    client = Client(local_compute_services=True, do_version_check=False, authorizer=authorizer)
    client._compute_web_client.v2.base_url = client._compute_web_client.v3.base_url = globus.url
    return client


def main(workerwatch, folder):
    value = {"loss": [0.5, None], "name": "é"}
    as_json, as_dill = (
        ComputeSerializer(strategy_data=JSONData()).serialize(value),
        ComputeSerializer().serialize(value),
    )
    states = {
        "waiting": "waiting-for-ep",
        "json": stand_in.succeeded(value),
        "dill": stand_in.encoded(as_dill),
        "raised": stand_in.raised(),
        "unknown": None,
        "absent": stand_in.ABSENT,
    }
    with stand_in.StandIn() as globus:
        client = connect(globus)
        tasks = {name: globus.add(state) for name, state in states.items()}
        globus.script.append((429, {"Retry-After": "1"}, {}))
        results = client.get_batch_result(list(tasks.values()))
        seen = {"batch": {name: results.get(task) for name, task in tasks.items()}}
        try:
            client.get_task(globus.add(stand_in.raised()))
        except TaskExecutionFailed as error:
            seen["exception"] = error.remote_data
        globus.endpoints["e"] = {"status": "online", "details": {"total_workers": 8}}
        seen["endpoint"] = client.get_endpoint_status("e")
        seen["calls"] = [(call.path.split("/")[2], call.status) for call in globus.calls]
        seen["logins"] = globus.logins

        # The other way round: what the SDK encodes goes through the bridge, and the SDK reads what that saved.
        results = {"json": as_json, "dill": as_dill}
        jobs = [{"job": k, "task": globus.add(stand_in.encoded(v)), "outputs": f"{k}.out"} for k, v in results.items()]
        (folder / "w.json").write_text(json.dumps({"worker": "w", "directory": "out", "jobs": jobs}))
        command = [workerwatch, "bridge", "globus", "--once", "--batches", folder, "--url", "http://127.0.0.1:1"]
        subprocess.run(command, env=os.environ | globus.variables, stdout=sys.stderr, check=False)
        seen["json output"] = (folder / "out/json.out").read_text()
        seen["dill output"] = ComputeSerializer().deserialize((folder / "out/dill.out").read_text())
        batch = client.create_batch(result_serializers=["globus_compute_sdk.serialize.JSONData"])
        seen["asks for"] = batch.prepare()["result_serializers"]
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
