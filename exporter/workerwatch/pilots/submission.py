"""From descriptions to pilots that are ready to be stored: checked, and each with its folder."""

import getpass
import logging
import os
import secrets
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from workerwatch.errors import WorkerwatchError
from workerwatch.pilots.description import PLAIN, PLAIN_RULE, PilotDescription, checked
from workerwatch.pilots.folder import SANDBOX_VARIABLE, Folder, Launch
from workerwatch.pilots.launcher import Launcher, launcher_for
from workerwatch.pilots.pilot import Track
from workerwatch.pilots.processes import ProcessId
from workerwatch.pilots.staging import check_sources
from workerwatch.wire import DEFAULT_INTERVAL, DEFAULT_TIMEOUT, Observation, Request

log = logging.getLogger("workerwatch.pilots")

DEFAULT_GRACE = 10.0
DEFAULT_POLL_INTERVAL = 30.0
_FILE_VARIABLES = (
    "WORKERWATCH_SECRET_FILE",
    "WORKERWATCH_CA_FILE",
    "WORKERWATCH_CLIENT_CERT",
    "WORKERWATCH_CLIENT_KEY",
)

Described = PilotDescription | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What all the pilots of one manager share. What is None comes from the environment."""

    pilot_url: str | None = None
    sandboxes: str | os.PathLike[str] | None = None
    interval: float = DEFAULT_INTERVAL
    grace: float = DEFAULT_GRACE
    poll_interval: float = DEFAULT_POLL_INTERVAL
    key: str | None = None
    secret: str | None = field(default=None, repr=False)
    ca_file: str | None = None

    def __post_init__(self) -> None:
        for name, least in (("interval", 0.01), ("grace", 0), ("poll_interval", 0.01)):
            if not least <= getattr(self, name) <= 1e6:
                raise ValueError(f"{name}: must be from {least} to 1000000 seconds")


class Draft(NamedTuple):
    """A pilot on its way to its scheduler."""

    track: Track
    description: PilotDescription
    folder: Folder
    launch: Launch
    launcher: Launcher

    def record(self, source: str) -> Observation:
        """What creates the pilot in the registry, where every reader of the tenant can see it."""
        described = self.description
        request = Request(
            resource=described.resource,
            cores=described.cores or (None if described.nodes else 1),
            gpus=described.gpus,
            nodes=described.nodes,
            runtime_seconds=described.runtime * 60,
            queue=described.queue or "",
            project=described.project or "",
            owner=login_name(),
        )
        return Observation(
            self.track.uid,
            source=source,
            kind="pilot",
            create=True,
            phase="NEW",
            hold=True,
            request=request,
            notes={"folder": str(self.folder.path), "submitted_ns": str(time.time_ns())},
        )


def login_name() -> str:
    """Who runs this, by number where a container has no name for them."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def draft(descriptions: Sequence[Described], terms: Terms, url: str) -> list[Draft]:
    """Check all that can be checked, and touch nothing."""
    if not descriptions:
        raise ValueError("there is no description to submit")
    given = terms.sandboxes or os.environ.get("WORKERWATCH_SANDBOXES") or "~/workerwatch-pilots"
    root = Path(given).expanduser().absolute()
    if not PLAIN.fullmatch(str(root)):
        raise ValueError(f"sandboxes: PSI/J's scripts cannot quote {str(root)!r}; the path {PLAIN_RULE}")
    drafts = []
    for description in [checked(description) for description in descriptions]:
        track = Track(description.uid or f"pilot.{secrets.token_hex(5)}")
        track.launching = True
        track.folder = folder = Folder.named(root, track.uid)
        track.launch = launch = _launch(track.uid, description, folder, terms, url)
        check_sources(track.transfers(None, "in"))
        drafts.append(Draft(track, description, folder, launch, launcher_for(description.resource)))
    uid, count = Counter(one.track.uid for one in drafts).most_common(1)[0]
    if count > 1:
        raise ValueError(f"uid: {uid!r} is given {count} times")
    loopback = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    if loopback and not terms.pilot_url and any(one.description.resource != "local" for one in drafts):
        log.warning("pilots on other nodes cannot report to %s; give pilot_url (--pilot-url)", url)
    return drafts


def make_folders(drafts: Sequence[Draft], terms: Terms) -> None:
    """Make every pilot's folder, or none."""
    try:
        for one in drafts:
            one.folder.create(one.launch, _secret(terms))
    except OSError as error:
        remove_folders(drafts)
        raise WorkerwatchError(f"cannot make a sandbox in {drafts[0].folder.path.parent}: {error.strerror}") from error


def remove_folders(drafts: Iterable[Draft]) -> None:
    """Undo `make_folders`, before anything has been staged."""
    for one in drafts:
        shutil.rmtree(one.folder.path, ignore_errors=True)


def _secret(terms: Terms) -> str | None:
    return terms.secret or os.environ.get("WORKERWATCH_SECRET")


def _launch(uid: str, description: PilotDescription, folder: Folder, terms: Terms, url: str) -> Launch:
    walltime = description.runtime * 60
    if description.resource != "local":  # the scheduler's limit should find the command gone, grace and all
        walltime -= min(terms.grace, walltime / 10)
    options = {
        "id": uid,
        "url": terms.pilot_url or url,
        "interval": f"{terms.interval:f}",
        "timeout": f"{terms.interval * DEFAULT_TIMEOUT / DEFAULT_INTERVAL:f}",
        "walltime": f"{walltime:f}",
        "grace": f"{terms.grace:f}",
        "status-file": str(folder.status_file),
        "queue": description.queue,
        "project": description.project,
        "owner": login_name(),
    }
    # -P, or a staged file could stand in for one of our modules.
    arguments = [sys.executable, "-P", "-m", "workerwatch", "run", "--obey-stop"]
    arguments += [f"--{name}={value}" for name, value in options.items() if value]
    arguments += ["--", *map(str, description.command)]
    files = {name: os.environ.get(name) for name in _FILE_VARIABLES}
    if terms.ca_file:
        files["WORKERWATCH_CA_FILE"] = terms.ca_file
    if _secret(terms):
        files["WORKERWATCH_SECRET_FILE"] = str(folder.secret_file)
    environment = {name: str(Path(path).absolute()) for name, path in files.items() if path}
    if key := terms.key or os.environ.get("WORKERWATCH_KEY"):
        environment["WORKERWATCH_KEY"] = key
    environment |= {name: str(value) for name, value in description.environment.items()}
    environment |= {"WORKERWATCH_PILOT_UID": uid, SANDBOX_VARIABLE: str(folder.sandbox), "PWD": str(folder.sandbox)}
    submitter = ProcessId.of(os.getpid())
    return Launch(
        uid, asdict(description), str(Path.cwd()), submitter, arguments, environment, terms.interval, terms.grace
    )
