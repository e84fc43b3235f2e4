"""What ClearML server 2.3.0 answered, we answer, on both stores."""

import contextlib

import pytest

from tests.clearml.scenarios import FILES, play
from tests.support.servers import Redis, Registry, login, write_credentials
from workerwatch.wire import DirectoryUpdate, QueueEntry, TaskEntry


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios")
    options = ["--credentials", write_credentials(folder / "c.toml", ("lab", "acme", "ada", ["report", "read"]))]
    with contextlib.ExitStack() as stack:
        if request.param == "redis":
            options += ["--redis", stack.enter_context(Redis(folder)).url]
        yield stack.enter_context(Registry(folder, *options, login=login("lab")))


def _case(file):
    return pytest.param(file, id=file.stem, marks=[pytest.mark.slow] * ('"wait"' in file.read_text()))


# The gateway's tests play the one that needs ClearML's own queues.
@pytest.mark.parametrize("file", [_case(file) for file in FILES if "queues_api" not in file.read_text()])
def test_scenario(server, file):
    def provide(given):
        queues = [QueueEntry(queue["id"], queue["name"], 0) for queue in given["queues"].values()]
        projects = given["projects"]
        tasks = [
            TaskEntry(task["id"], task["name"], projects[task["project"]]["name"], projects[task["project"]]["id"])
            for task in given["tasks"].values()
        ]
        server.client.update_directory(DirectoryUpdate(tuple(queues), tuple(tasks)))

    play(file, server.url, server.login, provide)
