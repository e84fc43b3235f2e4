"""`workerwatch pilots`. No command here speaks as a manager, so none takes, renews or gives up a lease."""

import contextlib
import dataclasses
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from workerwatch.cli.event_text import outcome
from workerwatch.cli.following import TIMED_OUT
from workerwatch.cli.options import Duration, F, json_option, option, url_option
from workerwatch.cli.output import print_json, print_table, printable
from workerwatch.cli.pilot_progress import progress
from workerwatch.client import Client
from workerwatch.durations import format_duration
from workerwatch.errors import Unavailable, WorkerwatchError
from workerwatch.pilots.description import check_name, read_descriptions
from workerwatch.pilots.phases import PHASES, named
from workerwatch.pilots.pilot import Track
from workerwatch.pilots.roster import submission_order
from workerwatch.pilots.submission import DEFAULT_GRACE, DEFAULT_POLL_INTERVAL, Terms, login_name
from workerwatch.pilots.supervisor import Supervisor
from workerwatch.wire import DEFAULT_INTERVAL, Phase, Request, WorkerInfo

Crews = list[tuple[Supervisor, list[Track]]]


@click.group()
def command() -> None:
    """Submit, list, wait for and cancel batch workers."""
    logging.basicConfig(format="workerwatch: %(message)s")


def _shared_options(function: F) -> F:
    manager = option("--manager", metavar="UID", help="The pilots' manager (default: shell.LOGIN, this user's own).")
    return url_option(manager(json_option(function)))


def _waiting_options(function: F) -> F:
    timeout = option("--timeout", type=Duration(zero=True), envvar="WORKERWATCH_WAIT_TIMEOUT", help="Stop waiting.")
    text = "How often to ask a batch scheduler."
    poll = option("--poll-interval", type=Duration(), default=DEFAULT_POLL_INTERVAL, show_default=True, help=text)
    return timeout(poll(function))


@command.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@_shared_options
@option("--count", type=click.IntRange(1, 100_000), default=1, help="Submit each description so many times.")
@option("--wait", "waiting", is_flag=True, help="Then wait for them to end, as `pilots wait` does.")
@option("--sandboxes", metavar="DIR", help="Where the pilots' folders go (default ~/workerwatch-pilots).")
@option("--pilot-url", metavar="URL", help="The registry as the nodes reach it (default: --url).")
@option("--interval", type=Duration(), default=DEFAULT_INTERVAL, show_default=True, help="How often pilots report.")
@option("--grace", type=Duration(zero=True), default=DEFAULT_GRACE, show_default=True, help="From SIGTERM to SIGKILL.")
@_waiting_options
def submit(
    files: tuple[Path, ...],
    url: str | None,
    manager: str | None,
    as_json: bool,
    count: int,
    waiting: bool,
    sandboxes: str | None,
    pilot_url: str | None,
    interval: float,
    grace: float,
    timeout: float | None,
    poll_interval: float,
) -> int:
    """Submit the pilots in TOML files, and print their ids. They run on after this command."""
    descriptions = [
        dataclasses.replace(one, uid=f"{one.uid}.{copy}") if one.uid and count > 1 else one
        for file in files
        for one in read_descriptions(file)
        for copy in range(count)
    ]
    with _explained(), contextlib.ExitStack() as stack:
        check_name("--manager", uid := manager or _own_manager())
        terms = Terms(
            pilot_url=pilot_url and Client(pilot_url).url,
            sandboxes=sandboxes,
            interval=interval,
            grace=grace,
            poll_interval=poll_interval,
        )
        supervisor = stack.enter_context(contextlib.closing(Supervisor(Client(url), uid, terms)))
        earlier = {track.uid for track in supervisor.roster.tracks()}
        # With --wait, the display that follows tells these phases too.
        with progress(
            len(descriptions), lambda uid: uid not in earlier, ["PMGR_ACTIVE_PENDING"], quiet=waiting
        ) as show:
            supervisor.roster.register(show, ())
            tracks = supervisor.submit(descriptions)
            supervisor.roster.calls.drain()
            supervisor.roster.unregister(show)
        if not as_json:
            click.echo("\n".join(track.uid for track in tracks))
        if waiting:
            return _wait([(supervisor, tracks)], (), timeout, as_json)
        if as_json:
            print_json([track.pilot.as_dict() for track in tracks])
        failed = [track.pilot for track in tracks if track.pilot.state == "FAILED"]
        for pilot in failed:
            click.echo(printable(f"workerwatch: {pilot.uid} failed: {pilot.message or pilot.exit_code}"), err=True)
        return int(bool(failed))


@command.command("list")
@_shared_options
@option("--all", "everyone", is_flag=True, help="The pilots of every manager.")
def list_(url: str | None, manager: str | None, as_json: bool, everyone: bool) -> None:
    """List pilots as the registry knows them."""
    client = Client(url)
    workers = client.workers(source=None if everyone else manager or _own_manager())
    pilots = sorted((info for info in workers if info.phase in PHASES), key=submission_order)
    registry = client.worker_page(limit=1)
    if not registry.store_up:
        click.echo("workerwatch: the registry's store is down, so these are the last known phases", err=True)
    if as_json:
        print_json(pilots)
    else:
        header = ("PILOT", "PHASE", "FOR", "RESOURCE", "JOB", "CORES", "GPUS", "TIME LEFT", "MANAGER", "REMARKS")
        print_table(header, (_row(info, registry.time) for info in pilots))


@command.command()
@click.argument("uids", metavar="[PILOT]...", nargs=-1)
@_shared_options
@option(
    "--state",
    type=click.Choice(PHASES, case_sensitive=False),
    metavar="PHASE",
    envvar="WORKERWATCH_PILOTS_STATE",
    help="Wait only until this phase has been passed.",
)
@_waiting_options
def wait(
    uids: tuple[str, ...],
    url: str | None,
    manager: str | None,
    as_json: bool,
    state: str | None,
    timeout: float | None,
    poll_interval: float,
) -> int:
    """Wait for pilots, by default all of the manager's, and stage their output.

    Exits with 0 if all are DONE or have passed --state, 1 if not, and 124 at the timeout.
    """
    with _explained(), _taken_up(Client(url), uids, manager, poll_interval) as crews:
        return _wait(crews, named(state), timeout, as_json)


@command.command()
@click.argument("uids", metavar="[PILOT]...", nargs=-1)
@_shared_options
@_waiting_options
def cancel(
    uids: tuple[str, ...],
    url: str | None,
    manager: str | None,
    as_json: bool,
    timeout: float | None,
    poll_interval: float,
) -> int:
    """Cancel pilots, by default all of the manager's, and wait for their end. The request outlasts a timeout."""
    with _explained(), _taken_up(Client(url), uids, manager, poll_interval) as crews:
        for supervisor, tracks in crews:
            supervisor.cancel(tracks)
        status = _wait(crews, ("CANCELED",), timeout, as_json)
        for supervisor, _ in crews:
            if not supervisor.outbox.flush():
                raise Unavailable(f"the cancel may not have been stored: {supervisor.outbox.error}")
        return status if status == TIMED_OUT else 0


def _own_manager() -> str:
    return f"shell.{login_name()}"


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError) as error:
        raise WorkerwatchError(str(error)) from error


@contextlib.contextmanager
def _taken_up(client: Client, uids: Sequence[str], manager: str | None, poll_interval: float) -> Iterator[Crews]:
    """The pilots, by manager. Collecting those of a manager that was not named is left to that manager."""
    own = manager or _own_manager()
    groups: dict[str, list[str]] = defaultdict(list)
    for uid in dict.fromkeys(uids):
        if (info := client.worker(uid)).phase not in PHASES:
            raise WorkerwatchError(f"worker {uid!r} is not a pilot")
        groups[manager or info.source].append(uid)
    with contextlib.ExitStack() as stack:
        crews = []
        for source in groups or [own]:
            supervisor = Supervisor(client, source, Terms(poll_interval=poll_interval), collects=source == own)
            stack.callback(supervisor.close)
            supervisor.roster.drain()
            crews.append((supervisor, supervisor.roster.tracks(groups.get(source))))
        yield crews


def _wait(crews: Crews, goal: tuple[Phase, ...], timeout: float | None, as_json: bool) -> int:
    everyone = {track.uid: track for _, tracks in crews for track in tracks}
    deadline = None if timeout is None else time.monotonic() + timeout
    in_time = True
    with progress(len(everyone), everyone.__contains__, goal) as show:
        for supervisor, _ in crews:
            supervisor.roster.register(show, ())
        for supervisor, tracks in crews:
            in_time &= supervisor.roster.wait(tracks, goal, deadline and deadline - time.monotonic())
            supervisor.roster.calls.drain()
        for supervisor, _ in crews:
            supervisor.roster.unregister(show)
    if as_json:
        print_json([track.pilot.as_dict() for track in everyone.values()])
    else:
        rows = (
            (uid, track.pilot.state, str(track.pilot.sandbox or ""), outcome(track.ended) if track.ended else "")
            for uid, track in everyone.items()
        )
        print_table(("PILOT", "PHASE", "SANDBOX", "END"), rows)
    if not in_time:
        click.echo("workerwatch: timed out", err=True)
        return TIMED_OUT
    arrived = all(set(goal or ["DONE"]) & set(track.phases) and not track.staging_error for track in everyone.values())
    return 0 if arrived else 1


def _row(info: WorkerInfo, now: float) -> tuple[str, ...]:
    asked = info.request or Request()
    remarks = [
        outcome(info.ended) if info.ended else None,
        info.state if info.state in ("late", "lost") else None,
        "cancel requested" if info.cancel_requested and not info.ended else None,
    ]
    return (
        info.worker,
        str(info.phase),
        format_duration(now - info.phases[-1].time),
        asked.resource,
        info.notes.get("job", ""),
        str(asked.cores or ""),
        str(asked.gpus or ""),
        format_duration(info.deadline - now) if info.deadline and not info.ended else "",
        info.source,
        "; ".join(filter(None, remarks)),
    )
