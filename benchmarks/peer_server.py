"""Two peers in one small server: a handler that only reads the body, and a prometheus-client collector.

Arguments: the port, and for the collector a file holding the page whose series it should give.
"""

import sys
from pathlib import Path

import uvloop
from aiohttp import web
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.parser import text_string_to_metric_families


class Collector:
    """Builds its samples at each scrape, as a collector over a table of workers must."""

    def __init__(self, page):
        self.families = list(text_string_to_metric_families(page))

    def collect(self):
        for family in self.families:
            metric = Metric(family.name, family.documentation, family.type)
            for sample in family.samples:
                metric.add_sample(sample.name, sample.labels, sample.value)
            yield metric


async def read_body(request):
    await request.read()
    return web.Response(body=b"{}", content_type="application/json")


async def ready(_):
    return web.Response()


def main():
    app = web.Application(client_max_size=2**24)
    app.add_routes([web.post("/api/v1/reports", read_body), web.get("/-/ready", ready)])
    if len(sys.argv) > 2:
        collectors = CollectorRegistry()
        collectors.register(Collector(Path(sys.argv[2]).read_text()))
        app.router.add_get("/metrics", make_aiohttp_handler(collectors))
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main()
