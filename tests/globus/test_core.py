"""The fold, the saving of answers and the placing of outputs, driven through the plugin."""

import errno
import itertools
import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.globus.fronts import output_option, read_stdout
from tests.globus.stand_in import ABSENT, raised, succeeded


def test_every_pair_of_tasks_folds_by_the_table(harvester):
    kinds = {"W": "waiting-for-ep", "?": "a-new-word", "R": "RUNNING", "S": succeeded(1), "F": raised()}
    kinds |= {"U": None, "A": ABSENT}
    pairs = list(itertools.product(kinds, repeat=2))
    statuses = harvester.statuses(*(harvester.worker(*(kinds[kind] for kind in pair)) for pair in pairs))
    by_status = {
        status: {"".join(sorted(p)) for p, s in zip(pairs, statuses, strict=True) if s == status} for status in statuses
    }
    assert by_status.pop("finished") == {"SS"}
    assert by_status.pop("failed") == {"FF", "FS"}
    assert by_status.pop("submitted") == {"".join(pair) for pair in itertools.combinations_with_replacement("?AUW", 2)}
    assert list(by_status) == ["running"]


def test_a_batch_that_has_run_does_not_go_back(harvester, globus):
    worker = harvester.worker("running")
    harvester.check(worker)
    globus.set(worker.tasks[0], "waiting-for-nodes")
    assert harvester.statuses(worker) == ["running"]


def test_an_unknown_task_is_lost_only_if_it_stays_unknown(harvester, globus, monkeypatch):
    clock = SimpleNamespace(time=lambda: now)
    monkeypatch.setattr("workerwatch.bridges.globus.monitor.time", clock)
    worker, seen = harvester.worker(None), []
    for now, state in [(0, None), (599, None), (600, "received"), (700, None), (1299, None), (1300, None)]:  # noqa: B007 - the clock reads it
        globus.set(worker.tasks[0], state)
        seen += harvester.statuses(worker)
    assert seen == ["submitted"] * 5 + ["failed"]


def test_an_answer_is_asked_for_once_and_outlives_the_process(harvester, globus, restart_harvester):
    worker = harvester.worker(succeeded("early"), "running")
    assert harvester.statuses(worker) == ["running"]
    restart_harvester()
    globus.set(worker.tasks[1], succeeded("late"))
    assert harvester.statuses(worker) == ["finished"]
    assert (worker.folder / "101.out").read_text() == "early"
    assert globus.asked(worker.tasks[0]) == 1


def test_reports_are_written_once_since_harvester_takes_them_away(harvester, globus):
    worker = harvester.worker(succeeded("a"), raised())
    first = harvester.check(worker)
    (worker.folder / "101/event_status.dump.json").unlink()
    globus.outage = 503
    assert harvester.check(worker) == first
    assert not (worker.folder / "101/event_status.dump.json").exists()


def test_a_chunk_that_fails_costs_only_its_own_workers(harvester, globus):
    workers = [harvester.worker(*[succeeded(n)] * 64) for n in range(3)]
    globus.script.append((502, {}, {}))
    assert harvester.statuses(*workers) == [None, None, "finished"]
    assert harvester.statuses(*workers) == ["finished"] * 3


def test_an_id_that_the_service_refuses_costs_only_its_worker(harvester):
    good, bad = harvester.worker(succeeded("a")), harvester.worker("running")
    bad.batchID = '["not-a-uuid"]'
    [(status, message), answer] = harvester.check(bad, good)
    assert status is None and "'not-a-uuid' is not a UUID" in message
    assert answer == ("finished", "")


def test_a_failure_at_any_write_loses_nothing(harvester, globus, monkeypatch):
    """The disk fills at the first write, then at the second, and so on, until a cycle gets through them all."""
    globus.limit = None
    monkeypatch.setattr("workerwatch.bridges.globus.service.REQUESTS", 1000)
    real = os.replace

    def filling(source, target):
        if next(writes) == failing:
            raise OSError(errno.ENOSPC, "No space left on device", str(source), None, str(target))
        real(source, target)

    monkeypatch.setattr(os, "replace", filling)
    for failing in itertools.count():  # noqa: B007 - `filling` reads it
        writes = itertools.count()
        options = [output_option(r="a.out", left="b.out"), output_option(r="c.out")]
        worker = harvester.worker(succeeded("a"), succeeded("c"), parameters=options)
        (worker.folder / "left").write_text("b")
        [(status, message)] = harvester.check(worker)
        if status is not None:
            break
        assert "No space left" in message
        assert harvester.statuses(worker) == ["finished"]
        staged = [path for job in worker.pandaid_list for path in worker.staged(job)]
        assert [Path(path).read_text() for path in staged] == ["a", "b", "c"]
        assert not list(worker.folder.rglob("*.tmp"))
    assert (status, failing) == ("finished", 15)


def test_later_outputs_are_renamed_where_the_task_left_them(harvester):
    options = [output_option(r="a", made="b", absent="c", unscoped="d"), output_option(r="e", shared="f")]
    worker = harvester.worker(succeeded(1), succeeded(2), parameters=options)
    (worker.folder / "101").mkdir()
    for name in ("101/made", "101/unscoped", "shared"):
        (worker.folder / name).write_text(name)
    assert harvester.statuses(worker) == ["finished"]
    assert worker.staged(101) == [str(worker.folder / "a"), str(worker.folder / "b")]
    assert [(worker.folder / name).read_text() for name in "abef"] == ["1", "101/made", "2", "shared"]


def test_jobs_with_the_same_output_name_each_keep_their_own(harvester):
    worker = harvester.worker(succeeded("a"), succeeded("b"), parameters=[output_option(r="out")] * 2)
    assert harvester.statuses(worker) == ["finished"]
    assert [Path(*worker.staged(job)).read_text() for job in (101, 102)] == ["a", "b"]


def test_a_link_in_the_place_of_a_file_or_a_folder_is_not_followed(harvester, tmp_path):
    worker = harvester.worker(succeeded("a"), succeeded("b"))
    (outside := tmp_path / "outside").mkdir()
    (worker.folder / "101").symlink_to(outside)
    (worker.folder / "102.out").symlink_to(outside / "file")
    [(status, message)] = harvester.check(worker)
    assert status == "failed" and "job 101" in message and "job 102" not in message
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize(
    "form", ["-o {0}", "--output {0}", "--output={0}", "-o{0}", "-p '-o x' -o {{}} -l -o {0} -a t"]
)
def test_the_output_option_is_found_in_every_form(harvester, form):
    worker = harvester.worker(succeeded("a"), parameters=[form.format("\"{'r': 'out'}\"")])
    assert harvester.statuses(worker) == ["finished"]
    assert worker.staged(101) == [str(worker.folder / "out")]


def test_a_job_need_have_no_outputs(harvester):
    worker = harvester.worker(succeeded(None), parameters=["-p run"])
    assert harvester.statuses(worker) == ["finished"]
    assert worker.staged(101) == []


def test_a_success_without_a_result_gives_no_made_up_output(harvester):
    worker = harvester.worker("success")
    assert harvester.statuses(worker) == ["failed"]
    assert "gave no result" in worker.report(101)["error"]


def test_broken_text_in_one_answer_spoils_nothing(harvester):
    workers = harvester.worker(raised("Error: \udc80\0" + "x" * 2000)), harvester.worker(succeeded("é\udc80"))
    [(status, message), answer] = harvester.check(*workers)
    assert (status, answer) == ("failed", ("finished", ""))
    assert len(message.encode()) == 500
    assert (workers[1].folder / "201.out").read_text() == "é\\udc80"


def test_ids_are_matched_in_any_letter_case_and_may_be_given_by_job(harvester):
    worker = harvester.worker(succeeded("a"), succeeded("b"))
    worker.batchID = json.dumps({"102": worker.tasks[1].upper(), "101": worker.tasks[0]})
    assert harvester.statuses(worker) == ["finished"]
    assert (worker.folder / "102.out").read_text() == "b"


def test_a_task_without_a_job_is_waited_for_and_its_result_kept(harvester, globus):
    worker = harvester.worker(succeeded("a"), "running", jobs=1)
    assert harvester.statuses(worker) == ["running"]
    globus.set(worker.tasks[1], succeeded("spare"))
    assert harvester.statuses(worker) == ["finished"]
    assert read_stdout(worker.folder)[worker.tasks[1]]["ret"]["result"] == "spare"


def test_a_damaged_record_is_named(harvester):
    worker = harvester.worker("running")
    harvester.check(worker)
    [record] = worker.folder.iterdir()
    record.write_text("{")
    [(status, message)] = harvester.check(worker)
    assert status is None and f"{record} is damaged" in message
