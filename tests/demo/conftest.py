from datetime import timedelta
from threading import Thread

import pytest

from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.server import ApiServer, served_kinds
from tests.support.demo_client import Demo
from tests.support.dumps import START


def _served(cluster):
    controller = cluster.controller(START - timedelta(days=3), START)
    controller.run_until(START)
    with ApiServer(("127.0.0.1", 0), controller.store, served_kinds(cluster.scheduler)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Demo(server, controller, START)
        server.shutdown()


@pytest.fixture
def kueue_demo():
    yield from _served(CLUSTERS[0])


@pytest.fixture
def volcano_demo():
    yield from _served(CLUSTERS[1])
