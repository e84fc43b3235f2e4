"""Sentinel, Cluster, and clocks that disagree."""

import signal
import subprocess
import time
from email.utils import parsedate_to_datetime

import pytest

from tests.faults.steady import TIMEOUT, Steady, beat
from tests.support import redis_groups
from tests.support.in_process import in_process
from tests.support.processes import program, wait_until
from tests.support.servers import Prometheus
from workerwatch import Unavailable


@pytest.mark.slow
def test_a_sentinel_failover(start, serve, tmp_path):
    url, primary, _ = start(redis_groups.sentinel(tmp_path))
    with Steady(*(serve("--redis", url, "--counter-lead", "0") for _ in range(2))) as steady:
        with primary.admin() as admin:  # so that the replica has every write, as it has in a planned failover
            admin.client_pause(60_000, all=False)
            wait_until(lambda: (info := admin.info())["slave0"]["offset"] == info["master_repl_offset"])
        primary.kill()
        wait_until(lambda: steady.failures)
        steady.assert_unharmed()


@pytest.mark.slow
def test_a_failover_that_loses_writes_rebuilds_the_views_and_no_counter_jumps(start, serve, tmp_path):
    url, primary, replica = start(redis_groups.sentinel(tmp_path))
    registries = [serve("--redis", url, "--counter-lead", "0") for _ in range(2)]
    prometheus, began = start(Prometheus(tmp_path, *registries)), time.monotonic()
    with Steady(*registries) as steady:
        wait_until(lambda: len(prometheus.values("workerwatch_gpu_busy_seconds_total > 1000")) == 2)
        with primary.admin() as admin:
            replica.signal(signal.SIGSTOP)
            admin.client_kill_filter(_type="replica")
        registries[0].report("unreplicated")
        assert "unreplicated" in registries[1].states()
        steady.flows(3)
        primary.kill()
        replica.signal(signal.SIGCONT)
        wait_until(lambda: steady.failures)
        steady.flows(3)
        for registry in registries:
            assert "unreplicated" not in registry.states() and set(steady.names) <= set(registry.states())
            assert not registry.client.events(kind=["lost"]).events
        assert steady.false_jumps == []
    assert set(prometheus.values("resets(workerwatch_gpu_busy_seconds_total[10m])")) == {0}
    grown = prometheus.values("sum by (instance) (increase(workerwatch_gpu_busy_seconds_total[10m]))")
    assert 0 < max(grown) <= len(steady.names) * (time.monotonic() - began + 2)


@pytest.mark.slow
def test_one_cluster_primary_going_down_harms_only_its_own_partitions(start, serve, tmp_path):
    url, nodes = start(redis_groups.cluster(tmp_path))
    registry = serve("--redis", url, "--counter-lead", "0")

    def takes(name):
        try:
            return registry.client.report(beat(name, 1)).accepted
        except Unavailable:
            return False

    with Steady(registry) as steady:
        nodes[0].kill()  # the one that the URL names
        wait_until(lambda: registry.metrics().value("store_partitions_up") == 11)
        time.sleep(TIMEOUT + 1)
        taken = [name for name in map(str, range(200)) if takes(name)]
        assert 110 < len(taken) < 165
        page = registry.metrics()
        assert (page.value("store_up"), registry.call("GET", "/-/ready").status) == (0, 200)
        assert 0 < len([s for s in page.find("gpu_utilization_ratio") if s.labels["worker"] in steady.names]) < 48
        registry.wait_for(taken[0], "lost")  # silence still counts where the store works
        nodes[0].start()
        steady.assert_unharmed()


@pytest.mark.slow
def test_replicas_whose_clocks_differ_by_a_minute_and_step(serve, redis, tmp_path):
    shown = subprocess.run([program("faketime"), "-f", "+0", "printenv", "LD_PRELOAD"], capture_output=True, check=True)
    offset = tmp_path / "offset"
    offset.write_text("+60\n")
    faked = {"FAKETIME_TIMESTAMP_FILE": offset, "FAKETIME_NO_CACHE": 1, "FAKETIME_DONT_FAKE_MONOTONIC": 1}
    options = ("--redis", redis.url, "--counter-lead", "0")
    ahead = serve(*options, LD_PRELOAD=shown.stdout.decode().strip(), **faked)
    with Steady(serve(*options), ahead) as steady:
        for step in ("+7200", "-7200"):
            (tmp_path / "next").write_text(step + "\n")
            (tmp_path / "next").replace(offset)
            steady.flows(1)
        steady.assert_unharmed()
        answer = ahead.call("GET", "/api/v1/workers")
        assert abs(answer.json()["time"] - time.time()) < 30
        assert abs(parsedate_to_datetime(answer.headers["Date"]).timestamp() - time.time()) > 3600


@pytest.mark.parametrize("step", [3600, -3600])
async def test_a_step_of_the_stores_clock_loses_only_the_dead(tmp_path, step):
    async with in_process(tmp_path) as registry:
        await registry.report(*({"worker": name, "interval": 1, "timeout": 10} for name in ("dead", "healthy")))
        await registry.move(step)
        assert (await registry.metrics()).total("worker_up") == 2
        for _ in range(14):
            await registry.report({"worker": "healthy", "interval": 1, "timeout": 10})
            await registry.move(1)
        page = await registry.metrics()
    assert (page.value("worker_up", worker="dead"), page.value("worker_up", worker="healthy")) == (0, 1)
    assert page.total("worker_seconds_total") < 60
