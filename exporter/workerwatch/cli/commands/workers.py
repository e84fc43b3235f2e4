"""`workerwatch workers`."""

from typing import get_args

import click

from workerwatch.cli.options import Duration, json_option, option, url_option
from workerwatch.cli.output import ABSENT, percent, print_json, print_table, size
from workerwatch.client import Client
from workerwatch.durations import format_duration
from workerwatch.wire import State, WorkerInfo


@click.command()
@click.argument("pattern", required=False)
@url_option
@option(
    "--state",
    multiple=True,
    type=click.Choice(get_args(State), case_sensitive=False),
    help="Repeat for several.",
)
# These filters have variables of their own, since a job's WORKERWATCH_TAG and _QUEUE describe that job.
@option("--tag", multiple=True, envvar="WORKERWATCH_WORKERS_TAG", help="Any of these, and none written -tag.")
@option("--queue", envvar="WORKERWATCH_WORKERS_QUEUE", help="Only workers of this queue.")
@option("--seen-within", type=Duration(), help="Only workers heard from this lately.")
@json_option
def command(
    pattern: str | None,
    url: str | None,
    state: tuple[str, ...],
    tag: tuple[str, ...],
    queue: str | None,
    seen_within: float | None,
    as_json: bool,
) -> None:
    """List the fleet, or the workers whose id matches a glob."""
    client = Client(url)
    workers = client.workers(state=state, tag=tag, queue=queue, id=pattern, seen_within=seen_within)
    registry = client.worker_page(limit=1)
    if not registry.store_up:
        click.echo("workerwatch: the registry's store is down, so these are the last known states", err=True)
    if as_json:
        print_json(workers)
        return
    header = ("WORKER", "STATE", "LAST SEEN", "TASK", "OWNER", "QUEUES", "CPU", "MEMORY", "GPUS")
    rows = [_row(worker, registry.time) for worker in workers]
    if len({(worker.tenant, worker.user) for worker in workers}) > 1:
        whose = ["/".join(filter(None, (worker.tenant, worker.user))) for worker in workers]
        print_table((*header, "USER"), [(*row, user) for row, user in zip(rows, whose, strict=True)])
    else:
        print_table(header, rows)


def _row(worker: WorkerInfo, now: float) -> tuple[str, ...]:
    task = worker.task
    remarks = [
        worker.ended.reason if worker.ended else worker.phase if worker.state == "pending" else None,
        "overdue" if worker.overdue else None,
        "duplicate id" if worker.duplicate else None,
        "source failing" if worker.source_failing else None,
    ]
    return (
        worker.worker,
        f"{worker.state} ({said})" if (said := ", ".join(filter(None, remarks))) else worker.state,
        ABSENT if worker.last_seen is None else f"{format_duration(now - worker.last_seen)} ago",
        (task.name or task.id) if task else "",
        task.owner if task else "",
        ",".join(worker.queues),
        percent(worker.cpu.utilization if worker.cpu else None),
        size(worker.memory.used_bytes if worker.memory else None),
        " ".join("failed" if gpu.error else percent(gpu.utilization) for gpu in worker.gpus),
    )
