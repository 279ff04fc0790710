"""Tests quota arithmetic and counts, each with its smallest input and a sum done by hand."""

import pytest

from dashboard.models import Queue
from tests.support import builders as b
from tests.support.dumps import cohort, load, minute, queue, stats, workload

pytestmark = [pytest.mark.django_db, pytest.mark.also_on_postgresql]


def running(name, cluster_queue, cpu):
    return b.workload(name, requests={"cpu": cpu}, admitted_in=cluster_queue)


@pytest.mark.parametrize(("limit", "maximum"), [(None, 5), (0, 2), (1, 3)])
def test_a_missing_borrowing_limit_is_no_limit_and_zero_forbids(limit, maximum):
    load(
        b.cluster_queue("a", b.quota(2, borrow=limit), cohort="c"),
        b.cluster_queue("b", b.quota(3), cohort="c"),
    )

    assert stats(queue("a"), "maximum", "borrowing_limit") == (maximum, limit)


@pytest.mark.parametrize(("limit", "maximum"), [(None, 5), (0, 2), (1, 3)])
def test_a_missing_lending_limit_is_no_limit_and_zero_forbids(limit, maximum):
    load(
        b.cluster_queue("a", b.quota(2), cohort="c"),
        b.cluster_queue("b", b.quota(3, lend=limit), cohort="c"),
    )

    assert stats(queue("a"), "maximum") == (maximum,)


def test_a_lender_does_not_look_idle():
    load(
        b.cluster_queue("a", b.quota(2), cohort="c"),
        b.cluster_queue("b", b.quota(2), cohort="c"),
        running("w", "a", "4"),
    )

    assert stats(queue("a"), "allocated", "borrowed", "lent", "available") == (4, 2, 0, 0)
    assert stats(queue("b"), "allocated", "borrowed", "lent", "available") == (0, 0, 2, 0)


def test_outside_a_cohort_the_excess_is_not_borrowed():
    load(b.cluster_queue("a", b.quota(2)), running("w", "a", "5"))

    assert stats(queue("a"), "allocated", "borrowed", "lent", "available") == (5, 0, 0, 0)


def test_a_cohorts_quota_adds_to_its_members():
    load(
        b.cohort("c", b.quota(2)), *(b.cluster_queue(name, b.quota(2), cohort="c") for name in "ab")
    )

    assert stats(cohort("c"), "nominal", "available") == (6, 6)
    assert stats(queue("a"), "nominal", "maximum") == (2, 6)


def test_a_cohorts_figures_cover_its_subtree_with_what_members_keep_back():
    load(
        b.cohort("top", b.quota(10)),
        b.cohort("mid", b.quota(0, borrow=5), parent="top"),
        b.cluster_queue("keeper", b.quota(4, lend=1), cohort="mid"),
        b.cluster_queue("taker", b.quota(2), cohort="mid"),
        running("w", "taker", "7"),
    )
    names = ("nominal", "allocated", "borrowed", "lent", "available", "maximum")

    # Mid pools 1 + 2 and may add 5, so 1 is left there, and keeper has its 3.
    assert stats(cohort("mid"), *names) == (6, 7, 1, 0, 4, 11)
    assert stats(cohort("top"), *names) == (16, 7, 0, 0, 9, 16)
    assert cohort("top").admitted == 1


@pytest.mark.parametrize(("held", "each", "together"), [("2", 3, 6), ("6", 0, 0)])
def test_an_overdrawn_pool_counts_against_each_member_that_keeps_quota_back(held, each, together):
    load(
        *(b.cluster_queue(name, b.quota(5, lend=0), cohort="c") for name in "ab"),
        b.cluster_queue("cut", b.quota(0), cohort="c"),
        running("w", "cut", held),
    )

    assert stats(queue("a"), "available") == stats(queue("b"), "available") == (each,)
    assert stats(cohort("c"), "available") == (together,)


def test_a_cohort_exists_by_its_object_or_by_being_named():
    load(b.cohort("a"), b.cluster_queue("q", cohort="b"))
    assert (cohort("a").record.implicit, cohort("b").record.implicit) == (False, True)

    load(b.cohort("b"), b.cluster_queue("q", cohort="a"), at=minute(1))
    assert (cohort("a").record.implicit, cohort("b").record.implicit) == (True, False)

    load(b.cluster_queue("q"), at=minute(2))
    assert not Queue.objects.filter(level="cohort", deleted_at=None).exists()


@pytest.mark.parametrize(
    ("kind", "version", "field"),
    [
        ("ClusterQueue", "v1beta1", "cohort"),
        ("ClusterQueue", "v1beta2", "cohortName"),
        ("Cohort", "v1alpha1", "parent"),
        ("Cohort", "v1beta1", "parentName"),
    ],
)
def test_the_parent_is_read_in_every_version(kind, version, field):
    load(
        b.kueue_object(kind, "child", spec={field: "x"})
        | {"apiVersion": f"kueue.x-k8s.io/{version}"}
    )

    assert Queue.objects.get(name="child").parent == cohort("x").name


def test_a_quota_written_for_unlimited_stays_exact():
    huge = b.quota("1000000000Gi", "memory")
    load(
        *(b.cluster_queue(name, huge, cohort="c") for name in "abcdefghij"),
        b.workload("w", requests={"memory": "1"}, admitted_in="a"),
    )

    assert stats(queue("a"), "available", resource="memory") == (10**10 * 2**30 - 1,)


def test_local_queues_of_one_name_are_told_apart():
    load(
        b.cluster_queue("cq"),
        *(b.local_queue(space, name, "cq") for space, name in ["aq", "bq", "ar"]),
        *(b.workload("w" + name, space, name) for space, name in ["aq", "bq", "ar"]),
    )

    assert [queue(name).pending for name in ("a/q", "b/q", "a/r", "cq")] == [1, 1, 1, 3]


def test_counts_come_from_the_workloads_and_the_status_is_kept_beside_them():
    stale = {"conditions": [b.condition("Active")], "pendingWorkloads": 9, "admittedWorkloads": 9}
    load(
        b.cluster_queue("cq", status=stale),
        b.local_queue("ours", "main", "cq"),
        b.workload("waits"),
        b.workload("off", active=False),
        b.workload("checked", admitted_in="cq", conditions=[b.condition("Admitted", False)]),
        b.workload("done", admitted_in="cq", conditions=[b.condition("Finished")]),
    )

    assert queue("cq").stats.counts == (1, 1, 0)
    assert queue("cq").record.reported.pending == 9
    assert stats(queue("cq"), "allocated") == (1,)


def test_waiting_work_follows_its_local_queue_and_running_work_keeps_its_quota():
    work = [
        b.cluster_queue("old"),
        b.cluster_queue("new"),
        b.workload("waits"),
        running("runs", "old", "1"),
    ]
    load(*work, b.local_queue("ours", "main", "old"))

    load(*work, at=minute(1))
    assert (workload("waits").cluster_queue, queue("old").stats.counts) == ("", (0, 0, 1))

    load(*work, b.local_queue("ours", "main", "new"), at=minute(2))
    assert (queue("old").stats.counts, queue("new").stats.counts) == ((0, 0, 1), (1, 0, 0))
    assert queue("ours/main").stats.counts == (1, 0, 0)
    assert not any(row.allocated for row in queue("ours/main").quotas)


def test_demand_counts_on_each_flavor_that_suits_and_once_in_the_total():
    taint = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
    not_b = {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["b"]}]}
    affinity = {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_b]}
        }
    }
    load(
        b.flavor("a", nodeLabels={"pool": "a"}),
        b.flavor("b", nodeLabels={"pool": "b"}),
        b.flavor("spot", nodeTaints=[taint]),
        b.cluster_queue(
            "cq", *(b.quota(0, flavor=name) for name in ("a", "b", "spot")), b.quota(9, "pods", "a")
        ),
        b.local_queue("ours", "main", "cq"),
        b.workload("any", count=3, pod={"nodeSelector": {"zone": "no flavor has this key"}}),
        b.workload("only-b", requests={"cpu": "10"}, pod={"nodeSelector": {"pool": "b"}}),
        b.workload(
            "not-b", requests={"cpu": "100"}, pod={"affinity": affinity, "tolerations": [taint]}
        ),
        b.workload("uncovered", requests={b.GPU: "2"}),
    )

    assert [row.demand for row in queue("cq").quotas] == [103, 13, 100, 5]
    assert queue("cq").stats.demand == {"cpu": 113, "pods": 6, b.GPU: 2}


def test_a_local_queue_can_get_what_its_cluster_queue_can():
    load(*b.two_teams())

    assert stats(queue("ours/main"), "allocated", "demand", "available", "maximum", "nominal") == (
        3,
        5,
        2,
        6,
        None,
    )


class TestKindsThatWereNeverRead:
    def test_without_workloads_counts_are_unknown_and_allocation_is_the_reported(self):
        reservation = [{"name": "default", "resources": [{"name": "cpu", "total": "3"}]}]
        load(
            b.cluster_queue("told", b.quota(4), status={"flavorsReservation": reservation}),
            b.cluster_queue("silent", b.quota(4)),
            kinds=["clusterqueues", "localqueues", "cohorts"],
        )

        assert queue("told").stats.counts == (None, None, None)
        assert stats(queue("told"), "allocated", "available", "demand") == (3, 1, None)
        assert stats(queue("silent"), "allocated", "available", "maximum") == (None, None, 4)

    def test_without_cohorts_the_pool_is_unknown(self):
        load(
            b.cluster_queue("cq", b.quota(2), cohort="c"),
            running("w", "cq", "3"),
            kinds=["clusterqueues", "workloads"],
        )

        assert stats(queue("cq"), "borrowed", "available", "maximum", "lent") == (
            1,
            None,
            None,
            None,
        )
        assert stats(cohort("c"), "nominal", "allocated") == (None, 3)

    def test_without_local_queues_nothing_is_known_to_be_pending(self):
        load(b.cluster_queue("cq"), b.workload("w"), kinds=["clusterqueues", "workloads"])

        assert queue("cq").stats.counts == (None, 0, 0)
