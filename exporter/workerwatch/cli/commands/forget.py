"""`workerwatch forget`."""

import click

from workerwatch.cli.options import option, url_option
from workerwatch.client import Client


@click.command()
@click.argument("workers", metavar="WORKER...", nargs=-1, required=True)
@url_option
@option("--user", help="Whose, where several users hold the id.")
def command(workers: tuple[str, ...], url: str | None, user: str | None) -> None:
    """Remove workers. Their events and history stay, and one that reports again comes back."""
    client = Client(url)
    for worker in workers:
        client.forget(worker, user=user)
