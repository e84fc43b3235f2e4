"""The native API from outside, on both stores."""

from urllib.parse import quote

import pytest

from tests.support.fleet import ODD_IDS, REPORT
from tests.support.processes import cli, wait_until
from workerwatch import Refused


@pytest.fixture
def registry(serve, store_options):
    return serve(*store_options, "--counter-lead", "0")


def test_a_report_shows_in_the_listing_the_metrics_and_history(registry):
    registry.post("reports", REPORT)
    listing = registry.call("GET", "/api/v1/workers").json()
    assert [(w["worker"], w["state"]) for w in listing["workers"]] == [("n17:gpu0,1", "alive")]
    assert listing["next"] is None
    info = registry.client.worker("n17:gpu0,1")
    assert (info.task.owner, info.gpus[0].power_watts, info.busy) == ("ada", 640, True)
    page = registry.metrics()
    assert page.value("gpu_utilization_ratio", worker="n17:gpu0,1", gpu="0") == 0.97
    assert page.value("worker_task_info", task="t-9", task_name="llm", project="nlp", owner="ada", queue="train") == 1
    assert (page.value("workers", state="alive"), page.value("store_up")) == (1, 1)
    (series,) = registry.client.stats(["n17:gpu0,1"], metrics=["cpu_utilization_ratio"]).series
    assert (series.avg, series.min, series.max) == ([0.42], [0.42], [0.42])


def test_a_silent_worker_goes_late_then_lost_then_away_whole(serve, store_options):
    registry = serve(*store_options, "--keep-gone", "3")
    registry.report("w", interval=0.2, timeout=1.5, gpus=[{"uuid": "GPU-1", "utilization": 0.97}])
    registry.wait_for("w", "lost")
    page = registry.metrics()
    assert (page.value("worker_up", worker="w"), page.find("gpu_utilization_ratio")) == (0, [])
    wait_until(lambda: not registry.states())
    assert registry.metrics().find(worker="w") == []
    events = registry.events("w")
    assert [event.kind for event in events if event.kind != "late"] == ["joined", "lost"]
    assert events[-1].summary.mean_gpu_utilization == 0.97


def test_ids_come_back_exactly_as_sent(registry):
    assert registry.post("reports", [{"worker": name, "task": {"project": name}} for name in ODD_IDS])["refused"] == []
    assert sorted(registry.states()) == sorted(ODD_IDS)
    page = registry.metrics()
    for name in ODD_IDS:
        assert page.value("worker_task_info", worker=name, project=name) == 1
        assert registry.client.worker(name).worker == name
        assert [event.kind for event in registry.events(name)] == ["joined"]
        registry.client.forget(name)
    assert registry.states() == {}


def test_filters_and_paging(registry):
    registry.post(
        "reports",
        [{"worker": f"n{n:02}", "tags": ["even" if n % 2 == 0 else "odd"], "queues": [f"q{n % 3}"]} for n in range(25)],
    )
    registry.report("n24", tags=["even", "drained"], ended={"reason": "finished"})

    def ids(**filters):
        return [info.worker for info in registry.client.workers(**filters)]

    assert ids(state=["ended"]) == ["n24"]
    assert ids(tag=["even", "-drained"], id="n2*") == ["n20", "n22"]
    assert ids(tag=["-even"], queue="q0") == ["n03", "n09", "n15", "n21"]
    assert (len(ids(seen_within=600)), ids(seen_within=0)) == (25, [])

    first = registry.client.worker_page(limit=10)
    registry.client.forget("n00")
    second = registry.client.worker_page(limit=10, cursor=first.next)
    assert [info.worker for info in first.workers + second.workers] == [f"n{n:02}" for n in range(20)]
    assert (first.total, second.total) == (25, 24)


def test_sorting_puts_workers_without_a_value_last(registry):
    registry.post("reports", [{"worker": "a"}, *({"worker": f"w{n}", "cpu": {"utilization": n / 10}} for n in (2, 1))])
    for sort, expected in (("cpu", ["w1", "w2", "a"]), ("-cpu", ["w2", "w1", "a"])):
        found, cursor = [], None
        for _ in expected:
            page = registry.client.worker_page(sort=sort, limit=1, cursor=cursor)
            found, cursor = [*found, page.workers[0].worker], page.next
        assert (found, cursor) == (expected, None)


@pytest.mark.parametrize("query", ["state=dead", "limit=0", "cursor=zz", "seen_within=soon", "tags=x"])
def test_a_bad_query_names_its_parameter(serve, query):
    answer = serve().call("GET", f"/api/v1/workers?{query}")
    assert (answer.status, answer.json()["field"]) == (400, query.partition("=")[0])


def test_an_unknown_worker_is_404(registry):
    assert registry.call("GET", "/api/v1/workers/" + quote("a/b", safe="")).status == 404
    with pytest.raises(Refused, match="no worker 'x'"):
        registry.client.forget("x")


def test_an_array_keeps_the_good_and_names_the_bad(registry):
    receipt = registry.post("reports", [{"worker": "a"}, {"host": "h"}, {"worker": "c", "interval": -1}, 7])
    assert [(problem["index"], problem.get("field", "")) for problem in receipt["refused"]] == [
        (1, "worker"),
        (2, "interval"),
        (3, ""),
    ]
    assert (receipt["accepted"], registry.states()) == (1, {"a": "alive"})
    assert registry.metrics().value("requests_refused_total", reason="invalid") == 3


def test_reports_of_one_worker_in_one_array_apply_in_order(registry):
    beats = [{"worker": "w", "session": "s", "sequence": n, "task": {"id": f"t{n}"}} for n in (1, 2, 2, 1, 3)]
    registry.post("reports", beats)
    assert [event.kind for event in registry.events()] == ["joined", "task_changed", "task_changed"]
    assert registry.client.worker("w").task.id == "t3"


def test_a_lost_workers_task_keeps_its_owner_after_the_directory_forgets_it(registry):
    registry.post("directory", {"tasks": [{"id": "t", "owner": "ada"}]})
    registry.report("w", timeout=0.1, task={"id": "t"})
    wait_until(lambda: registry.events("w")[-1].kind == "lost")
    registry.post("directory", {"tasks": [{"id": "t"}]})
    assert registry.metrics().value("worker_task_info", owner="ada") == 1


def test_a_source_that_vanished_can_be_forgotten(registry):
    registry.post("sources", {"source": "old/bridge", "interval": 0.01})
    wait_until(lambda: registry.metrics().value("source_up") == 0)
    assert cli("forget", "--source", "old/bridge", "--url", registry.url).returncode == 0
    assert registry.metrics().find("source_up") == []
