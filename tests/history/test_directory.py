"""The directory of queues and tasks, and the examples of docs/history.md."""

import re

from tests.support.fleet import full_report
from tests.support.processes import ROOT, cli, wait_until
from workerwatch_registry.history.packing import METRICS

MANUAL = (ROOT / "docs/history.md").read_text()


def test_the_manuals_directory_fills_out_workers_and_queues_until_it_expires(serve, store_options):
    registry = serve(*store_options)
    example = re.search(r"^curl \S+/api/v1/(\w+) -d '(.*?)'$", MANUAL, re.MULTILINE | re.DOTALL)
    registry.post(example[1], example[2].encode())
    registry.report("busy", queues=["q1"], task={"id": "t1", "owner": "bob", "queue": "q1"})
    registry.report("idle", queues=["q1"])
    page = registry.metrics()
    names = ("waiting_tasks", "oldest_wait_seconds", "live_workers", "busy_workers")
    assert [page.value(f"queue_{name}", queue="train") for name in names] == [12, 340, 2, 1]
    assert page.value("worker_task_info", task_name="llm", project="nlp", owner="bob", queue="train") == 1

    registry.post("directory", {"queues": [{"id": "q1", "waiting": 1}], "tasks": [{"id": "t1"}], "ttl": 0.2})
    wait_until(lambda: not registry.metrics().find("queue_waiting_tasks"))
    assert registry.metrics().value("queue_live_workers", queue="q1") == 2


def test_the_manuals_commands_run_and_it_names_every_metric(registry):
    registry.post("reports", full_report(1) | {"worker": "n17"})
    commands = re.findall(r"^workerwatch (stats .*)$", MANUAL, re.MULTILINE)
    printed = [cli(*command.split(), WORKERWATCH_URL=registry.url).stdout for command in commands]
    assert printed and all(len(text.splitlines()) > 1 for text in printed)
    assert [metric for metric in METRICS if f"`{metric}`" not in MANUAL] == []
