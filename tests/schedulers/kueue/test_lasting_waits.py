"""Tests the waits that never end by themselves, each beside a near one that does."""

import json

import pytest
from django.core.management import call_command

from tests.support import builders as b
from tests.support.acting import preview
from tests.support.dumps import as_list, load, minute, rows, stamp
from tests.support.fit import fit, kueue_release
from tests.support.waiting import asks, detail, holds, one_queue, told, with_status

COHORT = [
    b.flavor(),
    b.cluster_queue("lender", b.quota(8), cohort="all"),
    b.cluster_queue("cq", b.quota(0), cohort="all"),
    b.local_queue("secret-space", "main", "lender"),
    b.local_queue("ours", "main", "cq"),
]


def evicted(cpu, at=0, **more):
    eviction = b.condition("Evicted", True, "Preempted", at=stamp(at))
    return holds("secret-victim", cpu, "secret-space", "lender", conditions=[eviction], **more)


def is_blocked(client, name="w"):
    (row,) = rows(client, "workloads", job_name=name)
    assert row["blocked"] == detail(client, name)["blocked"]
    return row["blocked"]


class TestEvictionThatKeepsItsQuota:
    def test_it_blocks_another_queue_from_half_an_hour_after_its_grace_period(self, viewer):
        objects = *COHORT, evicted(6), asks("w", 3)
        load(*objects, at=minute(30))
        assert not is_blocked(viewer)
        assert rows(viewer, "clusters")[0]["stalls"] == []

        load(*objects, at=minute(31))
        assert is_blocked(viewer)
        assert [stall["reason"] for stall in rows(viewer, "clusters")[0]["stalls"]] == [
            "stuck-eviction"
        ]

        load(*COHORT, holds("other", 6, "secret-space", "lender"), asks("w", 3), at=minute(32))
        assert not is_blocked(viewer)
        assert rows(viewer, "findings", rule="evicted-job-holds-quota", status="open") == []

    @pytest.mark.parametrize("seconds", [7200, 10**18])
    def test_a_long_grace_period_is_waited_for(self, viewer, seconds):
        victim = evicted(6, at=-60, pod={"terminationGracePeriodSeconds": seconds})
        load(*COHORT, victim, asks("w", 3))

        assert not is_blocked(viewer)

    def test_a_job_that_is_too_big_anyway_keeps_that_cause(self, viewer):
        load(*COHORT, evicted(6, at=-60), asks("w", 9))

        assert detail(viewer, "w")["cause"] == "exceeds-maximum"

    def test_a_member_is_not_told_whose_it_is(self, member):
        load(*COHORT, evicted(6, at=-60), asks("w", 3))

        assert "1 job of other teams" in detail(member, "w")["explanation"]["text"]
        assert "secret" not in json.dumps([detail(member, "w"), rows(member, "clusters")])

    @pytest.mark.parametrize(("last_admission", "blocked"), [(1, False), (60, True)])
    def test_a_dump_without_a_time_is_as_old_as_its_last_admission(
        self, viewer, tmp_path, last_admission, blocked
    ):
        reserved = b.condition("QuotaReserved", at=stamp(last_admission))
        objects = *COHORT, evicted(6), holds("runs", 1, conditions=[reserved]), asks("w", 3)
        (tmp_path / "dump.json").write_text(json.dumps(as_list(objects)))
        call_command("load", tmp_path / "dump.json", "--cluster", "prod")

        assert is_blocked(viewer) == blocked


@pytest.mark.parametrize("is_active", [True, False])
def test_a_reservation_is_blocked_only_by_an_inactive_check(viewer, is_active):
    status = {"conditions": [b.condition("Active", is_active)]}
    reserved = holds("w", 1, conditions=[b.condition("Admitted", False)])
    load(
        *one_queue(b.quota(1)),
        b.kueue_object("AdmissionCheck", "dws", status=status),
        with_status(reserved, admissionChecks=[{"name": "dws", "state": "Pending"}]),
    )

    assert detail(viewer, "w")["cause"] == "admission-check-pending"
    assert is_blocked(viewer) != is_active


@pytest.mark.parametrize(
    ("covered", "requests", "outcome"),
    [
        (["cpu"], {"cpu": "1"}, "starts"),
        (["cpu"], {"memory": "0"}, "never"),
        (["pods"], {"memory": "0"}, "starts"),
        (["cpu", b.GPU], {"cpu": "1"}, "starts"),
        (["cpu", b.GPU], {"cpu": "1", b.GPU: "1"}, "never"),
    ],
)
def test_a_pod_set_needs_exactly_one_flavor_with_a_topology(viewer, covered, requests, outcome):
    names = [f"pool-{number}" for number in range(len(covered))]
    quotas = [b.quota(8, resource, name) for resource, name in zip(covered, names, strict=True)]
    load(
        kueue_release("v0.19.2"),
        b.kueue_object("Topology", "tree", spec={"levels": [{"nodeLabel": "rack"}]}),
        *(b.flavor(name, topologyName="tree") for name in names),
        b.cluster_queue("cq", *quotas),
        b.local_queue("ours", "main", "cq"),
    )

    assert fit(viewer, None, requests=requests)["outcome"] == outcome


def test_a_topology_that_an_elastic_job_cannot_have_blocks_it(viewer):
    message = (
        "failed to assign flavors to pod set main: "
        "required topology is not supported with ElasticJobsViaWorkloadSlices"
    )
    load(*one_queue(b.quota(1), b.quota(1, flavor="spare")), asks("w", 1, conditions=told(message)))

    assert is_blocked(viewer)
    assert message in detail(viewer, "w")["explanation"]["text"]


@pytest.mark.parametrize(("release", "position"), [("v0.18.2", 1), ("v0.18.3", None)])
def test_only_newer_releases_keep_a_group_that_lacks_pods_out(viewer, release, position):
    group = asks("w", 1, conditions=[b.condition("WaitingForReplacementPods")])
    load(kueue_release(release), *one_queue(b.quota(1)), holds("runs", 1), group)

    assert detail(viewer, "w")["position"] == position


@pytest.mark.parametrize(("lost_at", "position"), [(-60, 1), (-10, None)])
def test_a_refusal_after_its_pods_went_shows_that_a_group_is_in_line(viewer, lost_at, position):
    refusal = told("couldn't assign flavors to pod set main: insufficient unused quota for cpu")
    lost = b.condition("WaitingForReplacementPods", at=stamp(lost_at))
    load(*one_queue(b.quota(1)), holds("runs", 1), asks("w", 1, conditions=[lost, *refusal]))

    assert detail(viewer, "w")["position"] == position


@pytest.mark.parametrize(("release", "position"), [("v0.18.2", 1), ("v0.19.2", None)])
def test_a_known_release_outranks_a_refusal_after_the_pods_went(viewer, release, position):
    refusal = told("couldn't assign flavors to pod set main: insufficient unused quota for cpu")
    lost = b.condition("WaitingForReplacementPods", at=stamp(-60))
    group = asks("w", 1, conditions=[lost, *refusal])
    load(kueue_release(release), *one_queue(b.quota(1)), holds("runs", 1), group)

    assert detail(viewer, "w")["position"] == position


@pytest.mark.parametrize(("gpus", "outcome"), [("0", "never"), ("1", "starts")])
def test_only_a_refused_zero_shows_that_zeros_are_refused(viewer, gpus, outcome):
    message = (
        f"couldn't assign flavors to pod set main: resource {b.GPU} unavailable in ClusterQueue"
    )
    tried = b.workload("w", requests={b.GPU: gpus}, conditions=told(message))
    totals = [{"name": "main", "resources": {b.GPU: gpus}}]
    load(*one_queue(b.quota(1)), with_status(tried, resourceRequests=totals))

    assert fit(viewer, None, requests={"cpu": "1", b.GPU: "0"})["outcome"] == outcome


@pytest.mark.parametrize(("evicted_at", "starts"), [(-1, 1), (-60, 0)])
def test_a_preview_frees_the_quota_of_an_eviction_unless_that_is_stuck(admin, evicted_at, starts):
    paused = b.cluster_queue("cq", b.quota(0), cohort="all", stop="Hold")
    load(*COHORT[:2], paused, *COHORT[3:], evicted(6, evicted_at), asks("w", 3))

    resumed = preview(admin, "/api/v1/cluster-queues/prod/kueue/cq/", "resume")

    assert len(resumed["starts"]) == starts
