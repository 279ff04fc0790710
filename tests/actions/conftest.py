import pytest

from dashboard.actions import running
from tests.support.three_queues import KINDS, three_queues


@pytest.fixture(autouse=True)
def actions_are_on(settings, monkeypatch):
    settings.ALLOW_ACTIONS = True
    monkeypatch.setattr(running, "CONTROLLER_SECONDS", 0)


@pytest.fixture
def fake(fake):
    fake.poll()
    return fake


@pytest.fixture
def volcano(volcano):
    volcano.poll()
    return volcano


@pytest.fixture(params=KINDS)
def queues(request, admin, settings, tmp_path):
    """Yield three queues with 100 GPUs each. To get one scheduler, parametrize this indirectly."""
    with three_queues(request.param, admin, settings, tmp_path) as three:
        yield three
