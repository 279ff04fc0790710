"""Tests three clusters, of which one hangs and one refuses."""

import os
from contextlib import ExitStack

import pytest

from tests.support import servers
from tests.support import volcano as v
from tests.support.fake_cluster import FakeCluster, refuse
from tests.support.processes import Installation, until

pytestmark = pytest.mark.services

CONTEXTS = ("hanging", "refusing", "good")
FLAGS = [word for name in CONTEXTS for word in ("--context", name)]


@pytest.fixture
def clusters():
    with ExitStack() as stack:
        made = {
            name: stack.enter_context(FakeCluster(v.two_teams(), ["volcano"], name))
            for name in CONTEXTS
        }
        made["hanging"].faults["GET"] = lambda handler, proceed: handler.server.released.wait()
        made["refusing"].faults["GET"] = refuse(503, "etcd is down")
        yield made


def install(folder, clusters, **environment):
    """The hanging cluster's poll never times out, so nothing that waits for it can pass."""
    paths = (str(cluster.write_kubeconfig(folder)) for cluster in clusters.values())
    return Installation(
        folder,
        KUBECONFIG=os.pathsep.join(paths),
        QUEUEDECK_POLL_SECONDS=1,
        QUEUEDECK_TIMEOUT_SECONDS=3600,
        **environment,
    )


def check_the_good_one_stays_fresh(site, clusters):
    until(lambda: clusters["hanging"].requests and len(clusters["refusing"].requests) > 1)
    for number in range(3):
        clusters["good"].put(v.pod_group(f"later-{number}", "models"))
        until(lambda: site.rows(f"workloads/?cluster=good&name=later-{number}"))  # noqa: B023

    health = {row["name"]: (bool(row["polled_at"]), row["error"]) for row in site.rows("clusters")}
    assert (health["good"], health["hanging"]) == ((True, None), (False, None))
    assert "etcd is down" in health["refusing"][1]


def test_without_celery_neither_delays_the_third(tmp_path, clusters):
    installed = install(tmp_path, clusters)

    with installed.serving(*FLAGS) as site:
        site.token = installed.run("token", "ci").stdout.strip()

        check_the_good_one_stays_fresh(site, clusters)


def test_with_celery_neither_delays_the_third(tmp_path, clusters):
    with servers.redis(tmp_path) as port:
        installed = install(
            tmp_path,
            clusters,
            REDIS_URL=f"redis://127.0.0.1:{port}",
            QUEUEDECK_CONTEXTS=",".join(CONTEXTS),
        )
        celery = ("celery", "--app", "dashboard")
        with (
            installed.serving() as site,
            installed.start(*celery, "worker"),
            installed.start(*celery, "beat"),
        ):
            site.token = installed.run("token", "ci").stdout.strip()

            check_the_good_one_stays_fresh(site, clusters)
            clusters["hanging"].released.set()  # A worker finishes its task before it ends.


def test_poll_reports_each_cluster_as_it_ends_and_fails_if_one_did(tmp_path, clusters):
    installed = install(tmp_path, clusters)
    log = tmp_path / "poll.log"

    with installed.start("queuedeck", "poll", *FLAGS, log=log.name) as process:
        until(lambda: "good: 5 cohorts and queues, 4 workloads." in log.read_text())
        assert process.poll() is None
        clusters["hanging"].released.set()

        assert process.wait(60) == 1
    assert "refusing: " in log.read_text()
