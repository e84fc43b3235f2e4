"""ClearML's reads on Redis: `get_all` of 1,000 workers, and `get_stats` over an hour of their 30 s reports."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.clearml.calls import Api, last_hour
from tests.support.fleet import full_report
from tests.support.servers import Redis, Registry
from workerwatch.wire import DirectoryUpdate, QueueEntry

ITEMS = [{"key": key} for key in ("cpu_usage", "memory_used", "gpu_usage", "gpu_memory_used")]
SAMPLES = 120


def main(workers=1000, rounds=15):
    start = last_hour()
    with (
        tempfile.TemporaryDirectory() as name,
        Redis(Path(name)) as redis,
        Registry(Path(name), "--redis", redis.url) as registry,
    ):
        for sample in range(SAMPLES):
            fields = {"timestamp": start + 30 * sample, "timeout": 600}
            registry.post("reports", [full_report(number, sample) | fields for number in range(workers)])
        queues = tuple(QueueEntry(f"queue-{number}", waiting=3, next_task="t") for number in range(5))
        registry.client.update_directory(DirectoryUpdate(queues))
        api, names = Api(registry.url), [full_report(number)["worker"] for number in range(workers)]
        hour = {"from_date": start, "to_date": start + 3600, "interval": 60}

        def stats(count, **more):
            return hour | {"items": ITEMS, "worker_ids": names[:count], **more}

        print(f"\nClearML's reads: {workers:,} workers of 8 GPUs, {SAMPLES} samples each; 4 items at 60 s")
        for label, action, body, expected, times in [
            ("get_all", "get_all", {}, workers, rounds),
            ("get_count", "get_count", {}, 0, rounds),
            ("get_stats, 1 worker", "get_stats", stats(1), 1, rounds),
            ("get_stats, 10 workers by GPU", "get_stats", stats(10, split_by_resource=True), 10, rounds),
            ("get_stats, every worker", "get_stats", stats(workers), workers, 3),
            ("get_activity_report", "get_activity_report", hour, 0, rounds),
        ]:
            taken = []
            for _ in range(times):
                began = time.perf_counter()
                answer = api.send(f"workers.{action}", body)
                taken.append((time.perf_counter() - began) * 1000)
            if answer.status != 200 or len(answer.json()["data"].get("workers", ())) != expected:
                raise SystemExit(f"{label}: {answer.text[:500]}")
            spread = f"first {taken[0]:.1f}, worst {max(taken):.1f}"
            print(f"  {label:30} median {statistics.median(taken):7.1f} ms ({spread}), {len(answer.body):,} bytes")


if __name__ == "__main__":
    main()
