"""Scrape time and memory: us, Pushgateway and a prometheus-client collector, with the same series."""

import contextlib
import gzip
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import contestants, load
from benchmarks.contestants import resident_mb, series_in, show, show_ratio


def main(workers=10_000, rounds=3):
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, start = Path(name), stack.enter_context
        registry = start(contestants.production_registry(folder, start(contestants.production_redis(folder))))
        load.report_all(registry.port, range(workers))
        page = load.scrape(registry.port, "identity")[1]
        (folder / "page").write_bytes(page)
        pushes = contestants.pushes(page)
        gateway = start(contestants.pushgateway(folder, "--push.disable-consistency-check"))
        collector = start(contestants.python_peer(folder, folder / "page"))

        found = defaultdict(list)
        for _ in range(rounds):
            for part, step in (("all", 1), ("tenth", 10)):
                load.report_all(registry.port, range(0, workers, step))
                found["us", part].append(load.scrape(registry.port)[0])
                load.send_all(gateway.port, pushes[::step])
                seconds, gateway_page = load.scrape(gateway.port)
                found["gateway", part].append(seconds)
            seconds, collector_page = load.scrape(collector.port)
            found["collector"].append(seconds)
            load.report_all(registry.port, range(workers))
            seconds, longest = load.stall(registry.port)
            found["stall"].append(longest)
            found["stalled scrape"].append(seconds)
            found["our memory"].append(resident_mb(registry))
            found["gateway memory"].append(resident_mb(gateway))

    counts = [series_in(text) for text in (page, gzip.decompress(gateway_page), gzip.decompress(collector_page))]
    print(f"\nGzipped scrapes: {workers:,} workers, {rounds} rounds")
    print("Series: ours {:,}, Pushgateway {:,} (it adds two a worker), collector {:,}".format(*counts))
    show("us, every worker changed", found["us", "all"], "s")
    show("us, a tenth changed", found["us", "tenth"], "s")
    show("Pushgateway", found["gateway", "all"] + found["gateway", "tenth"], "s")
    show("prometheus-client collector", found["collector"], "s")
    show_ratio("faster than Pushgateway, every worker changed", found["gateway", "all"], found["us", "all"], "15")
    show_ratio("faster than Pushgateway, a tenth changed", found["gateway", "tenth"], found["us", "tenth"], "40")
    show_ratio("faster than the collector, every worker changed", found["collector"], found["us", "all"], "8")
    show("longest stall of reports during a scrape", [1000 * one for one in found["stall"]], "ms")
    show_ratio("that stall against the scrape's time", found["stall"], found["stalled scrape"], "0.1")
    show("our resident memory", found["our memory"], "MB")
    show("Pushgateway's resident memory", found["gateway memory"], "MB")
    show_ratio("our memory against Pushgateway's", found["our memory"], found["gateway memory"], "0.33")


if __name__ == "__main__":
    main()
