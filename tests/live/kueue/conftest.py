from pathlib import Path

import pytest
import yaml

from tests.live.kueue.controller import Kueue, served_version


@pytest.fixture
def kueue(sandbox, queuedeck):
    if not served_version(sandbox.kubernetes, "ClusterQueue"):
        pytest.skip("the cluster has no Kueue")
    return Kueue(sandbox, queuedeck)


@pytest.fixture
def pod_integration(kueue):
    if not kueue.queues_pods():
        pytest.skip("Kueue is not set up to queue pods")


@pytest.fixture
def rewritten_requests(kueue):
    needed = yaml.safe_load(Path(__file__).with_name("configuration.yaml").read_text())
    if kueue.configuration.get("resources") != needed["resources"]:
        pytest.skip("Kueue's configuration lacks what tests/live/kueue/configuration.yaml has")
