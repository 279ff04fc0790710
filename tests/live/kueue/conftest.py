import pytest

from tests.live.kueue.controller import API, Kueue


@pytest.fixture
def kueue(sandbox, queuedeck):
    if not sandbox.serves(API, "ClusterQueue"):
        pytest.skip(f"the cluster does not serve {API}")
    return Kueue(sandbox, queuedeck)
