import pytest

from tests.live.volcano.controller import Volcano
from tests.support.volcano import SCHEDULING


@pytest.fixture
def volcano(sandbox, queuedeck):
    if not sandbox.serves(SCHEDULING, "Queue"):
        pytest.skip(f"the cluster does not serve {SCHEDULING}")
    return Volcano(sandbox, queuedeck)
