"""Tests the rules behind Kueue's causes, on clusters that no recording has."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load
from tests.support.waiting import (
    asks,
    column,
    detail,
    holds,
    one_queue,
    told,
    with_spec,
    with_status,
)

SPOT = {"key": "spot", "effect": "NoSchedule"}


def with_pod_sets(made, *pod_sets):
    (first,) = made["spec"]["podSets"]
    return with_spec(
        made, podSets=[first | {"name": f"set{n}"} | fields for n, fields in enumerate(pod_sets)]
    )


@pytest.mark.parametrize(
    ("fewest", "cause"),
    [(2, "quota-exhausted"), (3, "exceeds-maximum"), (1, "fits-but-not-retried")],
)
def test_a_job_that_accepts_fewer_pods_is_judged_at_its_fewest(viewer, fewest, cause):
    elastic = with_pod_sets(asks("w", 2), {"count": 8, "minCount": fewest})
    load(*one_queue(b.quota(5)), holds("running", 2), elastic)

    assert column(viewer, "cause") == {"w": cause}


@pytest.mark.parametrize(
    ("second_flavor", "cause"), [(3, "fits-but-not-retried"), (2, "exceeds-maximum")]
)
def test_pod_sets_add_up_on_a_flavor_but_may_take_different_ones(viewer, second_flavor, cause):
    load(
        *one_queue(b.quota(4), b.quota(second_flavor, flavor="other")),
        with_pod_sets(asks("w", 3), {}, {}),
    )

    assert column(viewer, "cause") == {"w": cause}


def test_a_large_flavor_that_does_not_suit_is_no_help(viewer):
    load(
        *one_queue(b.quota(2), b.quota(99, flavor="spot"))[2:],
        b.flavor(),
        b.flavor("spot", nodeTaints=[SPOT]),
        asks("w", 3),
    )

    assert column(viewer, "cause") == {"w": "exceeds-maximum"}


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        ({"nodeSelector": {"pool": "a"}}, "untolerated-taint"),
        ({"nodeSelector": {"pool": "b"}}, "node-affinity-mismatch"),
        ({"nodeSelector": {"zone": "b"}, "tolerations": [SPOT]}, "fits-but-not-retried"),
    ],
)
def test_a_taint_is_the_cause_only_if_a_toleration_would_cure_it(viewer, pod, cause):
    load(
        *one_queue(b.quota(2))[1:],
        b.flavor(nodeTaints=[SPOT], nodeLabels={"pool": "a"}),
        asks("w", 1, pod=pod),
    )

    assert column(viewer, "cause") == {"w": cause}


def test_each_pod_costs_one_where_pods_are_covered(viewer):
    load(*one_queue(b.quota(99), b.quota(2, "pods")), asks("w", 1, count=3))

    assert "Needs 3 pods on default" in detail(viewer, "w")["explanation"]["text"]


def test_a_request_of_zero_needs_no_quota_and_nor_does_one_that_kueue_is_seen_to_ignore(viewer):
    scratch = {"cpu": "2", "ephemeral-storage": "1Gi"}
    running = with_status(b.workload("running", requests=scratch), **holds("running", 2)["status"])
    load(
        *one_queue(b.quota(2)),
        running,
        b.workload("ignored", requests=scratch),
        b.workload("zero", requests={"cpu": "1", b.GPU: "0"}),
    )

    assert column(viewer, "cause") == {
        "ignored": "quota-exhausted",
        "zero": "quota-exhausted",
    }


def test_what_must_free_up_includes_what_is_over_quota(viewer):
    load(*one_queue(b.quota(4)), holds("running", 7), asks("w", 2))

    assert (
        "can get none now (more than its quota is in use), so 5 must free up"
        in detail(viewer, "w")["explanation"]["text"]
    )


def test_a_later_obstacle_is_listed_and_blocks_too(viewer):
    gated = asks("w", 9)
    gated["metadata"]["annotations"] = {"kueue.x-k8s.io/admission-gated-by": "example.com/x"}
    load(*one_queue(b.quota(4)), gated)

    found = detail(viewer, "w")

    assert [obstacle["cause"] for obstacle in found["explanation"]["obstacles"]] == [
        "admission-gated",
        "exceeds-maximum",
    ]
    assert (found["blocked"], found["position"]) == (True, None)


@pytest.mark.parametrize(
    ("expression", "is_selected"),
    [
        ({"key": "team", "operator": "In", "values": ["ml"]}, True),
        ({"key": "team", "operator": "NotIn", "values": ["ml"]}, False),
        ({"key": "tier", "operator": "DoesNotExist"}, True),
        ({"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["theirs"]}, False),
    ],
)
def test_a_namespace_selector_takes_expressions(viewer, expression, is_selected):
    queues = one_queue(b.quota(1), namespaceSelector={"matchExpressions": [expression]})
    load(*queues, b.namespace("ours", team="ml"), holds("running", 1), asks("w", 1))

    assert column(viewer, "cause") == {
        "w": "quota-exhausted" if is_selected else "namespace-mismatch"
    }


def test_a_twin_with_no_message_shares_the_topology_fault(viewer):
    queues = [*one_queue(b.quota(9))[1:], b.flavor(topologyName="racks")]
    no_fit = told('topology "racks" allows to fit only 2 out of 3 pod(s)')
    load(*queues, asks("first", 3, conditions=no_fit), asks("twin", 3), asks("other", 2))

    assert column(viewer, "cause") == {"first": "topology-no-fit", "twin": "topology-no-fit"}
    assert "only Kueue knows" in detail(viewer, "other")["explanation"]["text"]


def test_an_untried_twin_gets_the_defaults_that_kueue_gave_the_first(viewer):
    first = b.workload("first", requests={}, conditions=told("2 more needed"))
    totals = [{"name": "main", "resources": {"cpu": "2"}}]
    load(
        *one_queue(b.quota(4)),
        holds("running", 3),
        with_status(first, resourceRequests=totals),
        b.workload("twin", requests={}),
    )

    assert column(viewer, "cause") == {"first": "quota-exhausted", "twin": "quota-exhausted"}


def test_while_kueue_waits_for_ready_pods_nothing_is_said_to_be_forgotten(viewer):
    message = told("waiting for all admitted workloads to be in PodsReady condition")
    waiting = asks("head", 1, conditions=message), asks("next", 2)
    load(*one_queue(b.quota(9)), holds("unready", 1), *waiting)

    assert column(viewer, "cause") == {"head": "scheduler-stalled", "next": "scheduler-stalled"}


def test_a_group_that_only_counts_pods_needs_no_topology(viewer):
    flavors = b.flavor(topologyName="racks"), b.flavor("count")
    made = with_pod_sets(asks("w", 2), {"topologyRequest": {"required": "rack"}})
    load(
        *one_queue(b.quota(2), b.quota(9, "pods", "count"))[2:], *flavors, holds("running", 1), made
    )

    assert column(viewer, "cause") == {"w": "quota-exhausted"}


def test_a_fault_with_no_label_hides_none_that_comes_before_it(viewer):
    flavor, queue, *rest = one_queue(b.quota(2))
    inactive = [b.condition("Active", False, "MultipleMultiKueueAdmissionChecks")]
    load(
        flavor,
        with_status(queue, conditions=inactive),
        *rest,
        asks("off", 1, active=False),
        asks("w", 1),
    )

    assert (column(viewer, "cause"), column(viewer, "blocked")) == (
        {"off": "deactivated"},
        {"off": True, "w": True},
    )


class TestKindsOfShortage:
    def cohort(self, own, *others):
        queues = [
            b.cluster_queue("cq", own, cohort="c"),
            b.cluster_queue("peer", b.quota(2), cohort="c"),
        ]
        load(b.flavor(), *queues, b.local_queue("ours", "main", "cq"), *others)

    def test_within_its_own_quota_it_is_lent_whatever_a_third_keeps_back(self, viewer):
        private = b.cluster_queue("private", b.quota(4, lend=0), cohort="c")
        self.cohort(b.quota(4), private, holds("borrower", 6, "theirs", "peer"), asks("w", 2))

        assert column(viewer, "cause") == {"w": "lent-to-cohort"}

    def test_at_its_limit_in_a_full_cohort_both_are_told(self, viewer):
        self.cohort(
            b.quota(4, borrow=1), holds("own", 4), holds("other", 2, "theirs", "peer"), asks("w", 3)
        )

        first, second = detail(viewer, "w")["explanation"]["obstacles"]

        # 4 + 3 is 2 above 4 + 1.
        assert first["text"].endswith("So jobs in cq must give up 2 cores.")
        assert (first["cause"], second["cause"]) == ("borrowing-limit", "quota-exhausted")
