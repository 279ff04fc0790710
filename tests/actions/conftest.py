import pytest

from dashboard.actions import running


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
