"""`workerwatch pilots`."""

import contextlib
import json
import os
import pty
import subprocess

import pytest

from tests.pilots.commands import UNTIL_RELEASED, held, running
from tests.support.processes import WORKERWATCH, cli, environment
from tests.support.servers import login, write_credentials
from workerwatch.wire import Observation


@pytest.fixture
def variables(registry, tmp_path):
    return {"WORKERWATCH_URL": registry.url, "WORKERWATCH_SANDBOXES": tmp_path / "sandboxes"}


@pytest.fixture
def pilots(variables):
    return lambda *arguments: cli("pilots", *arguments, **variables)


def test_pilots_are_submitted_listed_waited_for_and_canceled_with_no_lease(registry, pilots, client_folder):
    (client_folder / "p.toml").write_text(
        f'uid = "p"\ncommand = ["sh", "-c", "{UNTIL_RELEASED}; echo 42 > result"]\noutput_staging = ["result"]\n'
    )
    submitted = pilots("submit", "p.toml", "--count", "2", "--interval", "1", "--grace", "1")
    assert (submitted.returncode, submitted.stdout) == (0, "p.0\np.1\n"), submitted.stderr
    active = pilots("wait", "--state", "pmgr_active", "--json")
    assert active.returncode == 0 and "p.1: PMGR_ACTIVE\n" in active.stderr and "psij" not in active.stderr
    assert [line.split()[:2] for line in pilots("list").stdout.splitlines()[1:]] == [
        ["p.0", "PMGR_ACTIVE"],
        ["p.1", "PMGR_ACTIVE"],
    ]
    assert pilots("wait", "--timeout", "0").returncode == 124

    (client_folder / json.loads(active.stdout)[0]["sandbox"] / "released").touch()
    done = pilots("wait", "p.0")
    assert done.returncode == 0 and "finished, exit code 0" in done.stdout
    assert (client_folder / "result").read_text() == "42\n"
    assert pilots("cancel").returncode == 0
    assert [info["phase"] for info in json.loads(pilots("list", "--json").stdout)] == ["DONE", "CANCELED"]
    assert pilots("wait").returncode == 1
    assert registry.client.sources() == []


def test_a_program_s_pilot_can_be_canceled_without_touching_its_lease(registry, pilots, manager):
    pilot = running(manager, held())
    assert pilot.uid not in pilots("list").stdout and pilot.uid in pilots("list", "--all").stdout
    assert pilots("cancel", pilot.uid).returncode == 0
    assert manager.wait_pilots() == ["CANCELED"]
    assert [(source.lease, source.closed) for source in registry.client.sources()] == [(600, False)]


def test_a_terminal_gets_a_progress_bar(variables, client_folder):
    (client_folder / "p.toml").write_text('command = ["true"]')
    ours, theirs = pty.openpty()
    command, shown = [WORKERWATCH, "pilots", "submit", "--wait", "p.toml"], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment(TERM="xterm", **variables)) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that a terminal has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0 and b"1/1" in shown and b"1 DONE" in shown


def test_mistakes_get_one_line(registry, pilots, client_folder):
    registry.report("a-machine")
    (client_folder / "cores.toml").write_text('command = ["true"]\ncores = -1')
    (client_folder / "input.toml").write_text('command = ["true"]\ninput_staging = ["absent.csv"]')
    for arguments, complaint in [
        (("submit", "cores.toml"), "cores.toml: cores: "),
        (("submit", "input.toml"), "absent.csv"),
        (("submit", "absent.toml"), "cannot read absent.toml"),
        (("wait", "nobody"), "no worker 'nobody'"),
        (("cancel", "a-machine"), "is not a pilot"),
    ]:
        result = pilots(*arguments)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1) and complaint in result.stderr


def test_another_user_s_pilot_can_be_canceled_only_with_the_control_role(serve, tmp_path):
    roles = ["report", "read"]
    entries = ("ada", "lab", "ada", roles), ("bob", "lab", "bob", roles), ("ops", "lab", "ops", [*roles, "control"])
    registry = serve("--credentials", write_credentials(tmp_path / "keys.toml", *entries), login=login("ada"))
    registry.client.observe(Observation("p", source="shell.ada", phase="PMGR_ACTIVE_PENDING"))

    def cancel(key):
        result = cli(
            "pilots", "cancel", "p", "--url", registry.url, WORKERWATCH_KEY=key, WORKERWATCH_SECRET=login(key)[1]
        )
        return result, [(info.user, info.phase) for info in registry.client.workers()]

    refused, workers = cancel("bob")
    assert refused.returncode == 1 and "control role" in refused.stderr and workers == [("ada", "PMGR_ACTIVE_PENDING")]
    done, workers = cancel("ops")
    assert done.returncode == 0 and workers == [("ada", "CANCELED")]
