"""Tests actions from two web processes on PostgreSQL, against a real kube-apiserver."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from tests.support import builders as b
from tests.support.faults import from_now
from tests.support.fleet import GATES, MID_ACTION
from tests.support.processes import Installation, until

pytestmark = pytest.mark.services


@contextmanager
def two_sites(folder, plane, database_url, names, poll_seconds):
    plane.create(*(b.cluster_queue(name, b.quota(100, b.GPU)) for name in names))
    installation = Installation(
        folder,
        DATABASE_URL=database_url,
        KUBECONFIG=plane.kubeconfig(),
        QUEUEDECK_ALLOW_ACTIONS="true",
        QUEUEDECK_POLL_SECONDS=poll_seconds,
    )
    installation.run("migrate")
    with ExitStack() as stack:
        sites = [stack.enter_context(installation.serving()) for _ in range(2)]
        for admin, site in zip(("first", "second"), sites, strict=True):
            site.token = installation.run("token", admin, "--role", "admin").stdout.strip()
        until(lambda: sites[0].rows(f"cluster-queues/?name={names[-1]}"))
        yield sites


def move(site, giver, taker, amount, **fields):
    url = f"/api/v1/cluster-queues/real/kueue/{giver}/actions/"
    fields |= {"resource": b.GPU, "to": taker, "amount": str(amount)}
    return site.request(url, action="move", reason="a deadline", **fields)


def quotas(plane, names):
    specs = (plane.call("GET", plane.path(b.cluster_queue(name)))["spec"] for name in names)
    lines = (spec["resourceGroups"][0]["flavors"][0]["resources"][0] for spec in specs)
    return [int(line["nominalQuota"]) for line in lines]


def test_a_move_whose_process_is_killed_is_finished_before_the_next(tmp_path, plane, database_url):
    """No poll comes in between, and the second admin waits for the dead process's lease."""
    names = ["a", "b"]
    with (
        two_sites(tmp_path, plane, database_url, names, poll_seconds=600) as (first, second),
        psycopg.connect(database_url, autocommit=True) as database,
        ThreadPoolExecutor() as pool,
    ):
        database.execute(GATES)
        database.execute(f"SELECT pg_advisory_lock({MID_ACTION})")
        pool.submit(move, first, "a", "b", 5)
        waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory'"
        (backend,) = until(lambda: database.execute(waiting).fetchone())
        first.process.kill()
        database.execute(f"SELECT pg_terminate_backend({backend}, 60000)")
        database.execute(f"SELECT pg_advisory_unlock({MID_ACTION})")
        assert quotas(plane, names) == [95, 100]

        assert move(second, "a", "b", 3).status == 200

        assert quotas(plane, names) == [92, 108]
        assert [(row["who"], row["outcome"]) for row in second.rows("audit")] == [
            ("second", "succeeded"),
            ("first", "succeeded"),
        ]


def test_loans_from_both_at_once_all_return_while_polls_run(tmp_path, plane, database_url):
    """A poll must never take a patch of ours for someone else's edit."""
    names = ["x", "y", "z"]
    with (
        two_sites(tmp_path, plane, database_url, names, poll_seconds=1) as sites,
        psycopg.connect(database_url, autocommit=True) as database,
        ThreadPoolExecutor() as pool,
    ):

        def lend(site, giver):
            return [
                move(site, giver, "z", amount, until=from_now(3600)).status for amount in (1, 2, 3)
            ]

        assert list(pool.map(lend, sites, "xy")) == [[200] * 3] * 2
        assert quotas(plane, names) == [94, 94, 112]

        database.execute("UPDATE dashboard_auditentry SET until = now()")
        until(lambda: len(sites[0].rows("audit/?what=undo&outcome=succeeded")) == 6)

        assert quotas(plane, names) == [100, 100, 100]
