from pathlib import Path

import pytest
import yaml

from tests.live.client import QueuedeckClient
from tests.live.kueue.controller import Kueue, served_version
from tests.live.sandbox import Sandbox
from tests.support.processes import Installation


@pytest.fixture(scope="package")
def queuedeck(kubernetes, kubeconfig, tmp_path_factory):
    """Keep the cluster's nodes from Queuedeck. The tests' flavors would select them all."""
    folder = tmp_path_factory.mktemp("without-nodes")
    with Sandbox(kubernetes) as sandbox:
        own = sandbox.kubeconfig_without_nodes(kubeconfig, folder)
        installation = Installation(folder, KUBECONFIG=own, QUEUEDECK_POLL_SECONDS=1)
        with QueuedeckClient.serving(installation, "--allow-actions") as queuedeck:
            yield queuedeck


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
