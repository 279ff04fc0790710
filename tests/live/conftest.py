"""Runs Queuedeck as a process, on a throw-away cluster with a real scheduler."""

from pathlib import Path

import pytest
from kubernetes import config, dynamic

from tests.live.client import QueuedeckClient
from tests.live.sandbox import Sandbox
from tests.support.processes import Installation


def pytest_addoption(parser):
    parser.addoption(
        "--live-kubeconfig",
        type=Path,
        required=True,
        help="of a throw-away cluster: the tests make and delete objects in its current context",
    )
    parser.addoption(
        "--live-worker-kubeconfig",
        type=Path,
        help="of a second one with Kueue, which the MultiKueue tests make a worker of the first",
    )
    parser.addoption(
        "--live-volcano-metrics",
        help="the URL of the /metrics of Volcano's scheduler, as `kubectl port-forward` gives it",
    )


def _kubeconfig(pytestconfig, option):
    path = pytestconfig.getoption(option).expanduser().resolve()
    if not path.is_file():
        pytest.exit(f"{option}: {path} is no file.", pytest.ExitCode.USAGE_ERROR)
    return path


def _connect(kubeconfig, tmp_path_factory):
    client = config.new_client_from_config(str(kubeconfig), persist_config=False)
    return dynamic.DynamicClient(client, cache_file=tmp_path_factory.mktemp("kubernetes") / "apis")


@pytest.fixture(scope="session")
def kubeconfig(pytestconfig):
    return _kubeconfig(pytestconfig, "--live-kubeconfig")


@pytest.fixture(scope="session")
def kubernetes(kubeconfig, tmp_path_factory):
    return _connect(kubeconfig, tmp_path_factory)


@pytest.fixture(scope="session")
def worker_kubeconfig(pytestconfig):
    if not pytestconfig.getoption("--live-worker-kubeconfig"):
        pytest.skip("it needs a second cluster, in --live-worker-kubeconfig")
    return _kubeconfig(pytestconfig, "--live-worker-kubeconfig")


@pytest.fixture(scope="session")
def worker_kubernetes(worker_kubeconfig, tmp_path_factory):
    return _connect(worker_kubeconfig, tmp_path_factory)


@pytest.fixture
def sandbox(kubernetes):
    with Sandbox(kubernetes) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def installation(kubeconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queuedeck")
    return Installation(folder, KUBECONFIG=kubeconfig, QUEUEDECK_POLL_SECONDS=1)


@pytest.fixture(scope="session")
def queuedeck(installation):
    with QueuedeckClient.serving(installation, "--allow-actions") as queuedeck:
        yield queuedeck
