"""Following the event log from a terminal, where an outage must not pass for a quiet fleet."""

import time
from collections.abc import Iterator, Sequence

import click

from workerwatch.client import Client
from workerwatch.errors import Unavailable
from workerwatch.wire import Event

PATIENCE = 3.0
TIMED_OUT = 124  # as for timeout(1)


def follow(
    client: Client, cursor: str, *, worker: str | None = None, source: str | None = None, kind: Sequence[str] = ()
) -> Iterator[list[Event]]:
    """The events after the cursor, in lists that come about once a second, also when they are empty."""
    while True:
        try:
            for page in client.follow_events(cursor, worker=worker, source=source, kind=kind, patience=PATIENCE):
                cursor = page.cursor
                yield page.events
        except Unavailable as error:
            click.echo(f"workerwatch: {error}; still trying", err=True)
        while not _answers(client):
            yield []
            time.sleep(1)
        click.echo("workerwatch: the registry is back", err=True)


def _answers(client: Client) -> bool:
    try:
        client.events(cursor="now")
    except Unavailable:
        return False
    return True
