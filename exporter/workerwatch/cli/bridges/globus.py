"""`workerwatch bridge globus`."""

import signal
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from workerwatch.bridges.globus.batch import canonical
from workerwatch.bridges.globus.bridge import Batches, Cycle, Endpoints, Part
from workerwatch.bridges.globus.folder import open_ledger
from workerwatch.bridges.globus.monitor import DEFAULT_LOST_AFTER
from workerwatch.bridges.globus.service import Access, Service
from workerwatch.cli.options import Duration, option, url_option
from workerwatch.cli.output import printable
from workerwatch.client import Client
from workerwatch.errors import WorkerwatchError

DEFAULT_INTERVAL = 30.0
# What --once assumes of cron, and so how long its figures count as fresh.
ONCE_INTERVAL = 300.0


@click.command()
@option("--batches", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The folder of batch files.")
@option("--endpoint", "endpoints", metavar="ID", multiple=True, help="Report this endpoint as a queue. Repeatable.")
@option("--once", is_flag=True, help="Run one cycle, and exit with 1 if anything went wrong.")
@option("--interval", type=Duration(), help="The pause between cycles (default 30s); with --once, between runs.")
@option(
    "--lost-after",
    type=Duration(zero=True),
    default=DEFAULT_LOST_AFTER,
    help="How long the service may not know a task before its job fails (default 10m).",
)
@option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where answers are saved (default .workerwatch in the folder of batch files).",
)
@option("--source", metavar="NAME", help="This bridge's name in the registry (default globus:FOLDER).")
@url_option
def command(
    batches: Path | None,
    endpoints: tuple[str, ...],
    once: bool,
    interval: float | None,
    lost_after: float,
    state_dir: Path | None,
    source: str | None,
    url: str | None,
) -> None:
    """Follow batches of Globus Compute tasks, and write their job reports.

    Each batch is a JSON file such as {"worker": "w1", "site": "S", "directory": "PATH", "jobs": [{"job": "101",
    "task": "UUID"}]}. Log in with WORKERWATCH_GLOBUS_CLIENT_ID and WORKERWATCH_GLOBUS_CLIENT_SECRET, or with
    WORKERWATCH_GLOBUS_TOKEN. WORKERWATCH_GLOBUS_URL names another service than the hosted one.
    """
    if batches is None and not endpoints:
        raise click.UsageError("give --batches, --endpoint or both")
    service, client = Service(Access.from_environment()), Client(url)
    source = source or (f"globus:{batches.resolve()}" if batches else "globus")
    pause = interval or (ONCE_INTERVAL if once else DEFAULT_INTERVAL)
    # A run that is told when the next will come stays a source, so that a cron job which stops is noticed.
    goodbye = not (once and interval)
    parts: list[Part] = []
    with ExitStack() as stack:
        if batches is not None:
            ledger = stack.enter_context(open_ledger(state_dir or batches / ".workerwatch", service))
            parts.append(Batches(service, client, source, pause, batches, ledger, lost_after))
        if endpoints:
            ids = list(dict.fromkeys(map(canonical, endpoints)))
            parts.append(Endpoints(service, client, f"{source}:endpoints", pause, ids))
        troubled = _run(parts, service.stopping, None if once else pause)
    for part in parts if goodbye else ():
        with suppress(WorkerwatchError):
            part.close(unless_failing=once)
    if once and troubled:
        raise SystemExit(1)


def _run(parts: list[Part], stopping: threading.Event, pause: float | None) -> bool:
    """Returns whether the last cycle had a problem. A signal lets the reply in flight arrive and be saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # From another thread, since this one may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    told: list[str] = []
    while True:
        cycle = Cycle()
        for part in parts:
            part.run(cycle)
        for line in cycle.news:
            click.echo(printable(line))
        problems = list(dict.fromkeys(cycle.problems))
        for line in problems:
            if line not in told:
                click.echo(f"workerwatch: {printable(line)}", err=True)
        if told and not problems:
            click.echo("workerwatch: all is well again", err=True)
        told = problems
        if pause is None or stopping.wait(pause):
            return bool(problems)
