import pytest

from tests.clearml.calls import Api
from tests.clearml.standin import Standin
from tests.support.servers import Registry


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """An open registry for the tests of one file, which keep to worker ids of their own."""
    with Registry(tmp_path_factory.mktemp("shared")) as registry:
        yield registry


@pytest.fixture
def api(shared):
    return Api(shared.url, ("any", "login"))


@pytest.fixture
def clearml(start):
    return start(Standin())
