"""One cycle of `bridge globus` over 1,000 workers of 10 tasks, against a stand-in that holds the real rate limit."""

import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.globus.fronts import Bridge
from tests.globus.stand_in import WINDOW, StandIn, succeeded
from tests.support.processes import cli
from tests.support.servers import Registry

TASKS = 10


def main(workers=1000):
    with tempfile.TemporaryDirectory() as name, StandIn() as globus, Registry(Path(name)) as registry:
        bridge = Bridge(globus, Path(name), registry.url)
        tasks = [task for n in range(workers) for task in bridge.batch(f"w{n}", *["running"] * TASKS)]
        print(f"Globus Compute: {workers:,} workers of {TASKS} tasks")
        _cycle("all running", bridge, registry)
        for task in tasks[: len(tasks) // 10]:
            globus.set(task, succeeded(task))
        time.sleep(WINDOW)  # a new process cannot know what the last one has just asked
        _cycle("a tenth end", bridge, registry)


def _cycle(title, bridge, registry):
    before, began = len(bridge.globus.calls), time.monotonic()
    run = cli(*bridge.arguments("--once"), timeout=600, **bridge.globus.variables)
    seconds, calls = time.monotonic() - began, bridge.globus.calls[before:]
    if run.returncode:
        raise SystemExit(run.stderr)
    phases = dict(Counter(info.phase for info in registry.client.workers()))
    refused = sum(call.status == 429 for call in calls)
    print(f"  {title:13} {len(calls):4} requests, {refused} over the limit, {seconds:5.1f} s, {phases}")


if __name__ == "__main__":
    main()
