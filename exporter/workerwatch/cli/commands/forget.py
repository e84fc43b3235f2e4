"""`workerwatch forget`."""

import click

from workerwatch.cli.options import option, url_option
from workerwatch.client import Client


@click.command()
@click.argument("workers", metavar="WORKER...", nargs=-1, required=True)
@url_option
@option("--user", help="Whose, where several users hold the id.")
@click.option("--source", is_flag=True, help="The names are bridges or pilot managers that will not come back.")
def command(workers: tuple[str, ...], url: str | None, user: str | None, source: bool) -> None:
    """Remove workers. Their events and history stay, and one that reports again comes back."""
    client = Client(url)
    for worker in workers:
        if source:
            client.forget_source(worker)
        else:
            client.forget(worker, user=user)
