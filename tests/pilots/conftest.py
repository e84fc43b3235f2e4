import contextlib

import psutil
import pytest

from tests.pilots.commands import processes_under
from workerwatch import PilotManager


@pytest.fixture(autouse=True)
def client_folder(tmp_path, monkeypatch, _own_environment):
    """The working folder of each test. No pilot outlives the test."""
    folder = tmp_path / "client"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("WORKERWATCH_SANDBOXES", str(tmp_path / "sandboxes"))
    yield folder
    for process in processes_under(tmp_path):
        with contextlib.suppress(psutil.Error):
            process.kill()


@pytest.fixture
def manage(start, registry):
    """Makes a manager with quick timings, which is closed before the registry stops."""
    quick = {"interval": 1, "grace": 1, "poll_interval": 0.5}
    return lambda uid=None, **options: start(PilotManager(registry.url, uid, **quick | options))


@pytest.fixture
def manager(manage):
    return manage()
