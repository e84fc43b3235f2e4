"""`workerwatch bridge clearml`."""

import contextlib
import logging
import os
import signal
import time

import click

from workerwatch.bridges.clearml.bridge import Bridge
from workerwatch.bridges.clearml.server import Server
from workerwatch.cli.options import Duration, option, url_option
from workerwatch.cli.output import printable
from workerwatch.client import Client
from workerwatch.errors import Refused, WorkerwatchError
from workerwatch.wire import DEFAULT_INTERVAL, DEFAULT_TIMEOUT

log = logging.getLogger(__name__)


@click.command()
@url_option
@option("--source", default="clearml", show_default=True, help="This bridge's name; give each server its own.")
@option("--interval", type=Duration(), default=DEFAULT_INTERVAL, help="The time between polls (default 15s).")
@option("--timeout", type=Duration(), default=DEFAULT_TIMEOUT, help="The silence after which an agent is lost (2m).")
@option("--once", is_flag=True, help="Poll once, and exit with 1 if that fails.")
def command(url: str | None, source: str, interval: float, timeout: float, once: bool) -> None:
    """Report the workers, queues and tasks of a ClearML server, which is only read.

    Set CLEARML_API_HOST, CLEARML_API_ACCESS_KEY and CLEARML_API_SECRET_KEY.
    """
    logging.basicConfig(format="workerwatch: %(message)s", level=logging.INFO)
    bridge = Bridge(Server(os.environ), Client(url), source, interval, timeout)
    if once:
        bridge.cycle()
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _poll(bridge, interval)
    except KeyboardInterrupt:
        with contextlib.suppress(WorkerwatchError):
            bridge.close()


def _poll(bridge: Bridge, interval: float) -> None:
    trouble: str | None = None
    while True:
        began = time.monotonic()
        try:
            bridge.cycle()
            if trouble != "":
                log.info("relaying ClearML's workers")
            trouble = ""
        except WorkerwatchError as error:
            if trouble is None and isinstance(error, Refused):  # set up wrongly, so waiting will not help
                raise
            if str(error) != trouble:
                log.error("%s", printable(str(error)))
            trouble = str(error)
        time.sleep(max(interval / 10, interval - (time.monotonic() - began)))
