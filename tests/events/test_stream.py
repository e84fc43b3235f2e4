"""The event log from a cursor: whole, once, and on any replica."""

import threading
import time
from collections import Counter

import pytest

from tests.support.processes import PATIENCE, wait_until
from tests.support.servers import Redis, login, write_credentials
from workerwatch import Refused, Unavailable
from workerwatch.wire import Ended, Observation, Report


def lives(names):
    return [Report(name, ended=ended) for name in names for ended in (None, Ended())]


def take(pages, count):
    """At least `count` events from a stream, and the cursor after them."""
    events, deadline = [], time.monotonic() + PATIENCE
    while len(events) < count:
        assert time.monotonic() < deadline, f"only {len(events)} of {count} events came"
        page = next(pages)
        events += page.events
    return events, page.cursor


def by_worker(events):
    kinds = {}
    for event in events:
        kinds.setdefault(event.worker, []).append(event.kind)
    return kinds


def test_small_pages_give_each_event_once_and_in_order(serve, store_options):
    client = serve(*store_options).client
    names = [f"w{number}" for number in range(60)]
    client.report(lives(names))
    events, page = [], client.events(limit=7)
    while page.events:
        events += page.events
        page = client.events(cursor=page.cursor, limit=7)
    assert by_worker(events) == {name: ["joined", "ended"] for name in names} and not page.more
    assert client.events(newest=True, limit=5).events == events[-5:]


def test_a_reader_that_hops_between_replicas_misses_nothing_and_sees_nothing_twice(serve, redis):
    replicas = [serve("--redis", redis.url) for _ in range(2)]
    names = [f"w{number}" for number in range(150)]
    cursor = replicas[0].client.events(cursor="now").cursor

    def write(replica, mine):
        for report in lives(mine):
            replica.client.report(report)

    writers = [threading.Thread(target=write, args=(replicas[side], names[side::2])) for side in (0, 1)]
    for writer in writers:
        writer.start()
    events, hops = [], 0
    while len(events) < 2 * len(names):
        hops += 1
        pages = replicas[hops % 2].client.follow_events(cursor)
        more, cursor = take(pages, 1)
        events += more
        pages.close()
    for writer in writers:
        writer.join()
    assert by_worker(events) == {name: ["joined", "ended"] for name in names}
    assert [replica.client.events(cursor=cursor).events for replica in replicas] == [[], []]


def test_a_stream_outlasts_its_replica(serve, redis):
    first, second = (serve("--redis", redis.url) for _ in range(2))
    pages = first.client.follow_events(first.client.events(cursor="now").cursor)
    second.client.report(lives(["before"]))
    events, _ = take(pages, 2)
    first.kill()
    second.client.report(lives(["during"]))
    first.start()
    second.client.report(lives(["after"]))
    events += take(pages, 4)[0]
    pages.close()
    assert by_worker(events) == {name: ["joined", "ended"] for name in ("before", "during", "after")}


def test_a_stream_outlasts_an_outage_of_the_store(serve, start, tmp_path):
    redis = start(Redis(tmp_path, "--appendonly", "yes"))
    registry = serve("--redis", redis.url)
    pages = registry.client.follow_events(registry.client.events(cursor="now").cursor)
    registry.report("before")
    events, _ = take(pages, 1)
    registry.report("unread")
    redis.stop()
    redis.start()
    wait_until(lambda: registry.client.report(Report("after")), ignore=Unavailable)
    events += take(pages, 2)[0]
    pages.close()
    assert Counter(event.worker for event in events) == {"before": 1, "unread": 1, "after": 1}


def test_a_cursor_is_too_old_only_when_it_has_missed_something(serve, store_options):
    client = serve(*store_options, "--keep-events", "0.1").client
    behind = client.events(cursor="now").cursor
    client.report(lives(["w"]))
    current = client.events(cursor="now").cursor
    wait_until(lambda: not client.events().events)
    for read in (lambda: client.events(cursor=behind), lambda: next(client.follow_events(behind))):
        with pytest.raises(Refused, match="too old") as refusal:
            read()
        assert refusal.value.status == 410
    assert client.events(cursor=current).events == []


def test_a_cursor_from_before_the_store_was_emptied_is_too_old(serve, redis):
    client = serve("--redis", redis.url).client
    cursor = client.events(cursor="now").cursor
    client.report(Report("w"))
    with redis.admin() as admin:
        admin.flushall()

    def status():
        try:
            client.events(cursor=cursor)
        except Refused as refusal:
            return refusal.status

    assert wait_until(status, ignore=Unavailable) == 410


def test_a_bad_query_names_its_field(registry):
    for query in ("cursor=nonsense", "cursor=%C3%A9", "kind=born", "since=-1", "cursor=x&follow=true"):
        answer = registry.call("GET", f"/api/v1/events?{query}")
        assert answer.status == 400 and answer.json()["field"].startswith(query.partition("=")[0]), query


def test_a_stream_is_filtered_by_source_kind_and_tenant(serve, tmp_path):
    roles = ["report", "read"]
    credentials = write_credentials(tmp_path / "keys.toml", ("a", "one", "a", roles), ("b", "two", "b", roles))
    registry = serve("--credentials", credentials, login=login("a"))
    ours = registry.client
    registry.login = login("b")
    pages = ours.follow_events(ours.events(cursor="now").cursor, source="m", kind=["ended"])
    registry.client.observe(Observation("theirs", source="m", phase="FAILED"))
    ours.observe([Observation("other", source="n", phase="FAILED"), Observation("ours", source="m", phase="FAILED")])
    events, _ = take(pages, 1)
    pages.close()
    assert by_worker(events) == {"ours": ["ended"]}
