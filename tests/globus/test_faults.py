"""The twelve faults of Harvester's own Globus Compute monitor, in the order of docs/globus.md."""

import base64
import json
import os
import pickle
from pathlib import Path

import pytest

from tests.globus.fronts import output_option, read_json, read_stdout
from tests.globus.stand_in import ABSENT, TRACEBACK, encoded, raised, succeeded


def test_01_a_success_beside_a_raised_task_ends_the_worker(harvester):
    workers = harvester.worker(succeeded("a"), raised()), harvester.worker(raised(), succeeded("b"))
    assert harvester.statuses(*workers) == ["failed", "failed"]
    states = [worker.report(job)["state"] for worker in workers for job in worker.pandaid_list]
    assert states == ["finished", "failed", "failed", "finished"]


@pytest.mark.parametrize(
    "reply",
    [
        (503, {}, {}),
        (429, {"Retry-After": "3600"}, {}),
        (401, {}, {}),
        (403, {}, {}),
        (404, {}, {}),
        (400, {}, {}),
        (200, {}, b"<html>sign in to the network</html>"),
        (200, {}, {"response": "batch"}),
        (200, {"Content-Length": "99"}, b'{"results": {'),
    ],
)
def test_02_a_failed_poll_fails_nobody(harvester, globus, restart_harvester, reply):
    harvester.settings["lostAfter"] = 0
    worker = harvester.worker(succeeded("a"))
    globus.script.append(reply)
    [(status, message)] = harvester.check(worker)
    assert status is None and message
    assert not list(worker.folder.glob("[!.]*"))
    restart_harvester()
    assert harvester.statuses(worker) == ["finished"]


@pytest.mark.parametrize("variable", ["WORKERWATCH_GLOBUS_TOKEN", "WORKERWATCH_GLOBUS_URL"])
def test_02_nor_does_a_client_that_cannot_start(harvester, monkeypatch, nowhere, variable):
    monkeypatch.setenv(variable, nowhere if variable.endswith("URL") else "")
    worker = harvester.worker("running")
    [(status, message)] = harvester.check(worker)
    assert status is None and (variable in message or nowhere in message)
    assert not list(worker.folder.glob("[!.]*"))


def test_03_every_job_gets_its_own_result(harvester):
    workers = [harvester.worker(*(succeeded(f"for {100 * w + j}") for j in range(1, 5))) for w in range(1, 51)]
    assert harvester.statuses(*workers) == ["finished"] * 50
    for worker in workers:
        for job, task in zip(worker.pandaid_list, worker.tasks, strict=True):
            assert (worker.folder / f"{job}.out").read_text() == f"for {job}"
            assert read_stdout(worker.folder)[job]["funcx_id"] == task


def test_04_queued_tasks_are_submitted_not_running(harvester, globus):
    worker = harvester.worker("received", "waiting-for-ep", "waiting-for-nodes", "waiting-for-launch")
    assert harvester.statuses(worker) == ["submitted"]
    globus.set(worker.tasks[2], "running")
    assert harvester.statuses(worker) == ["running"]


@pytest.mark.parametrize("result", ["00\nbm90IGEgcGlja2xl\n", "11\n{cut off", "no tag", ""])
def test_05_a_result_that_cannot_be_decoded_is_still_a_success(harvester, result):
    worker = harvester.worker(encoded(result))
    assert harvester.statuses(worker) == ["finished"]
    assert (worker.folder / "101.out").read_text() == result


def test_06_errors_reach_the_job_reports_and_the_message(harvester):
    harvester.settings["lostAfter"] = 0
    worker = harvester.worker(raised(), None, ABSENT)
    [(status, message)] = harvester.check(worker)
    assert status == "failed"
    assert "job 101: ZeroDivisionError: division by zero" in message and "Unknown task id" in message
    assert worker.report(101)["error"] == TRACEBACK
    assert worker.report(101)["exeErrorDiag"] == "ZeroDivisionError: division by zero"
    assert "Unknown task id" in worker.report(102)["error"]
    assert "leaves it out" in worker.report(103)["error"]
    assert TRACEBACK in (worker.folder / "stderr.txt").read_text()


def test_07_a_failed_job_has_no_output(harvester):
    worker = harvester.worker(raised(), succeeded("b"))
    harvester.check(worker)
    assert not (worker.folder / "101.out").exists()
    assert (worker.staged(101), worker.staged(102)) == ([], [str(worker.folder / "102.out")])


def test_08_a_job_without_a_task_fails_its_worker(harvester):
    worker = harvester.worker(succeeded("a"), jobs=2)
    assert harvester.check(worker) == [("failed", "1 of 2 failed; job 102: no task was submitted for this job")]
    assert [worker.report(job)["state"] for job in (101, 102)] == ["finished", "failed"]


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ("-j x -o", "-o has no value"),
        ("--output", "--output has no value"),
        ("-o out.txt", "not a Python dict"),
        ("-o \"{'a': \"", "not a Python dict"),
        ("-o \"['a']\"", "not a Python dict"),
        ("-o \"{'a': 1}\"", "not a Python dict"),
        ("-o -p run", "not a Python dict"),
        ("-o \"{'a': 'b'}", "No closing quotation"),
    ],
)
def test_09_a_malformed_output_option_fails_that_job_with_a_report(harvester, parameters, cause):
    worker = harvester.worker(succeeded("a"), succeeded("b"), parameters=[parameters, output_option(r="b.out")])
    [(status, message)] = harvester.check(worker)
    assert status == "failed" and cause in message
    assert cause in worker.report(101)["error"] and worker.report(102)["state"] == "finished"
    assert read_stdout(worker.folder)[101]["ret"]["result"] == "a"


def test_10_a_bad_access_point_costs_nobody_else(harvester, globus):
    missing, blocked, good = (harvester.worker(succeeded("a")) for _ in range(3))
    missing.folder.rmdir()
    blocked.folder.rmdir()
    blocked.folder.write_text("a file where the folder should be")
    answers = harvester.check(missing, blocked, good)
    assert [status for status, _ in answers] == ["finished", None, "finished"]
    assert str(blocked.folder) in answers[1][1]
    assert missing.report(101)["state"] == "finished"
    # Its result could not have been saved, so it was left with the service.
    assert globus.asked(blocked.tasks[0]) == 0
    blocked.folder.unlink()
    assert harvester.statuses(blocked) == ["finished"]


@pytest.mark.parametrize(
    "outputs",
    [
        {"r": "../escaped"},
        {"r": "sub/../../escaped"},
        {"r": "OUTSIDE/escaped"},
        {"r": "link/escaped"},
        {"r": ".."},
        {"r": ""},
        {"r": "a\0b"},
        {"r": "x" * 300},
        {"r": "stdout.txt"},
        {"r": "jobReport.json"},
        {"r": "ok", "mine": "../escaped"},
        {"r": "ok", "../kept": "taken"},
        {"r": "ok", "OUTSIDE/kept": "taken"},
        {"r": "ok", "link/kept": "taken"},
    ],
    ids=lambda outputs: repr(outputs)[:40],
)
def test_11_no_name_leaves_the_access_point(harvester, outputs):
    outside = harvester.folder
    option = output_option(**outputs).replace("OUTSIDE", str(outside))
    worker = harvester.worker(succeeded("a"), parameters=[option])
    (outside / "kept").write_text("somebody else's")
    (worker.folder / "link").symlink_to(outside)
    (worker.folder / "mine").write_text("the task's")
    assert harvester.statuses(worker) == ["failed"]
    assert sorted(path.name for path in outside.iterdir()) == ["1", "kept"]
    assert "the output" in worker.report(101)["error"] and worker.staged(101) == []


def test_12_files_appear_whole(harvester, monkeypatch):
    worker = harvester.worker(succeeded("a"))
    arrivals, real = {}, os.replace

    def watched(source, target):
        arrivals[Path(target).name] = (Path(target).exists(), Path(source).read_bytes())
        real(source, target)

    monkeypatch.setattr(os, "replace", watched)
    harvester.check(worker)
    files = list(worker.folder.glob("[!.]*"))
    assert len(files) == 6
    for path in files:
        assert arrivals[path.name] == (False, path.read_bytes())


def test_12_workers_share_requests(harvester, globus):
    workers = [harvester.worker(*["running"] * 10) for _ in range(30)]
    assert harvester.statuses(*workers) == ["running"] * 30
    assert [len(call.tasks) for call in globus.calls] == [128, 128, 44]


def test_12_nothing_is_unpickled(harvester, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    result = "00\n" + base64.encodebytes(pickle.dumps(MakesFolder())).decode()
    worker = harvester.worker(encoded(result))
    assert harvester.statuses(worker) == ["finished"]
    assert not (tmp_path / "ran").exists()
    assert (worker.folder / "101.out").read_text() == result


def test_the_files_are_those_that_harvester_reads(harvester):
    worker = harvester.worker(succeeded({"loss": 0.5}))
    assert harvester.check(worker) == [("finished", "")]
    returned = {"pending": False, "status": "success", "result": {"loss": 0.5}, "completion_t": "1798190000.25"}
    assert read_stdout(worker.folder) == {101: {"funcx_id": json.loads(worker.batchID)[0], "ret": returned}}
    assert (worker.folder / "stderr.txt").read_text() == ""
    assert (worker.folder / "101.out").read_text() == "{'loss': 0.5}"
    staged = {"101": [{"path": str(worker.folder / "101.out"), "type": "output"}]}
    assert read_json(worker.folder / "event_status.dump.json") == staged
    nulls = "node startTime jobMetrics metaData xml cpuConsumptionTime cpuConversionFactor cpuConsumptionUnit"
    report = {"jobId": 101, "state": "finished", "siteName": "SITE", "coreCount": 1, "cpu_architecture_level": None}
    assert worker.report(101) == report | dict.fromkeys(nulls.split())
    assert read_json(worker.folder / "worker_attributes.json") == worker.report(101)
