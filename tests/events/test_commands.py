"""`workerwatch events` and `workerwatch wait`."""

import json
import re
from datetime import UTC, datetime

import pytest

from tests.support.fleet import REPORT
from tests.support.processes import WORKERWATCH, Process, cli, free_port, wait_until
from workerwatch.wire import Observation, Report


@pytest.fixture
def background(start, registry, tmp_path):
    return lambda *words: start(Process([WORKERWATCH, *words, "--url", registry.url], tmp_path / f"{free_port()}.log"))


def test_a_job_that_is_no_longer_listed_can_be_looked_up_with_its_summary(serve):
    registry = serve("--keep-gone", "0")
    registry.post("reports", REPORT)
    registry.post("reports", REPORT | {"sequence": 42, "ended": {"reason": "failed", "exit_code": 7}})
    wait_until(lambda: not registry.states())
    registry.report("evil\x1b[2J\nrow")
    between = datetime.fromtimestamp(registry.events()[-1].time - 0.0001, UTC).isoformat()

    def events(*words):
        return cli("events", *words, WORKERWATCH_URL=registry.url).stdout

    def kinds(*words):
        return [event["kind"] for event in json.loads(events("--json", *words))]

    _, joined, ended = events(REPORT["worker"], "--since", "3d").splitlines()
    assert "joined" in joined and "llm (nlp, ada)" in ended
    assert re.search(r"failed, exit code 7; ran \d+s from 2.*; peak memory 7.5 GiB; mean GPU use 97%$", ended)
    assert r"evil\x1b[2J\nrow" in events().splitlines()[3]
    assert json.loads(events("--kind", "Ended", "--json"))[0]["summary"]["peak_memory_bytes"] == 8e9
    assert kinds("--since", between) == kinds("--limit", "1") == ["joined"]
    assert kinds("--until", between) == kinds("--search", "ADA") == ["joined", "ended"]
    waited = cli("wait", REPORT["worker"], WORKERWATCH_URL=registry.url)
    assert (waited.returncode, waited.stdout) == (1, "n17:gpu0,1: failed, exit code 7\n")


def test_a_listing_that_is_cut_says_so(registry):
    registry.client.report([Report(f"w{number}") for number in range(130)])
    cut, whole = (cli("events", *words, WORKERWATCH_URL=registry.url) for words in ((), ("--since", "1h")))
    assert (cut.stdout.count("\n"), whole.stdout.count("\n")) == (101, 131)
    assert "newest 100" in cut.stderr and not whole.stderr


def test_follow_goes_from_the_past_to_the_present_and_through_an_outage(registry, background):
    registry.report("past")
    following = background("events", "--follow", "--since", "1h", "--json")
    wait_until(lambda: "past" in following.output())
    registry.kill()
    wait_until(lambda: "still trying" in following.output())
    registry.start().report("present")
    wait_until(lambda: "present" in following.output())
    lines = [line for line in following.output().splitlines() if not line.startswith("workerwatch: ")]
    assert [json.loads(line)["worker"] for line in lines] == ["past", "present"]


def test_wait_follows_workers_that_have_yet_to_appear(registry, background):
    both, alive = background("wait", "a", "b"), background("wait", "b", "--for", "alive")
    wait_until(lambda: "'b' yet" in both.output() and "'b' yet" in alive.output())
    registry.report("a", ended={"reason": "walltime"})
    registry.report("b")
    assert alive.wait() == 0
    wait_until(lambda: "a: walltime" in both.output())
    assert both.popen.poll() is None
    registry.report("b", ended={"exit_code": 0})
    assert both.wait() == 0 and both.output().endswith("b: finished, exit code 0\n")


def test_wait_s_exit_status_says_what_became_of_the_worker(registry):
    registry.report("alive")
    registry.report("silent", timeout=0.5)
    registry.client.observe([Observation("done", phase="DONE"), Observation("refused", phase="FAILED")])
    for words, status in [
        (("alive", "--timeout", "0.1"), 124),
        (("silent",), 3),
        (("silent", "--for", "lost"), 0),
        (("done", "--for", "pmgr_active"), 0),
        (("done", "refused", "--for", "PMGR_ACTIVE"), 1),
    ]:
        assert cli("wait", *words, WORKERWATCH_URL=registry.url).returncode == status, words


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (("events",), "cannot reach"),
        (("wait", "w"), "cannot reach"),
        (("events", "--since", "friday"), "neither a duration"),
        (("events", "--since", "1d", "--until", "2d"), "before --since"),
    ],
)
def test_a_mistake_gets_one_line(words, complaint):
    result = cli(*words, WORKERWATCH_URL=f"http://127.0.0.1:{free_port()}")
    assert result.returncode and result.stderr.count("\n") == 1 and complaint in result.stderr
