"""The rules behind Kueue's causes and order, on clusters that no recording has."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load, rows
from tests.support.fake_cluster import refuse
from tests.support.waiting import (
    asks,
    column,
    detail,
    holds,
    one_queue,
    stamp,
    told,
    with_spec,
    with_status,
)

SPOT = {"key": "spot", "effect": "NoSchedule"}


def with_pod_sets(made, *pod_sets):
    (first,) = made["spec"]["podSets"]
    return with_spec(
        made, podSets=[first | {"name": f"set{n}"} | each for n, each in enumerate(pod_sets)]
    )


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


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
        b.workload("real", requests={"cpu": "1", b.GPU: "1"}),
    )

    assert column(viewer, "cause") == {
        "ignored": "quota-exhausted",
        "zero": "quota-exhausted",
        "real": "resource-not-covered",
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

    assert [each["cause"] for each in found["explanation"]["obstacles"]] == [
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
    load(*queues, namespace("ours", team="ml"), holds("running", 1), asks("w", 1))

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
    load(*one_queue(b.quota(9)), asks("head", 1, conditions=message), asks("next", 2))

    assert column(viewer, "cause") == {}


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


class TestStrictOrder:
    def line(self, *workloads):
        selector = {"matchLabels": {"team": "ml"}}
        queues = one_queue(b.quota(4), queueingStrategy="StrictFIFO", namespaceSelector=selector)
        load(
            *queues,
            namespace("ours", team="ml"),
            namespace("theirs"),
            holds("running", 3),
            *workloads,
        )

    def test_of_one_shape_only_the_first_is_the_head(self, viewer):
        self.line(asks("a", 2, at=-3), asks("b", 2, at=-2), asks("small", 1, at=-1))

        behind = "behind-strict-fifo-head"
        assert column(viewer, "cause") == {"a": "quota-exhausted", "b": behind, "small": behind}
        assert set(column(viewer, "cause", cause=behind)) == {"b", "small"}
        assert set(column(viewer, "cause", cause="quota-exhausted")) == {"a"}
        assert rows(viewer, "cluster-queues")[0]["causes"] == {behind: 2, "quota-exhausted": 1}

    def test_a_pod_group_that_lacks_pods_is_not_in_line(self, viewer):
        lacking = [b.condition("WaitingForReplacementPods")]
        self.line(asks("group", 2, at=-9, conditions=lacking), asks("w", 2))

        assert (column(viewer, "position"), column(viewer, "cause")) == (
            {"w": 1},
            {"w": "quota-exhausted"},
        )

    def test_behind_the_head_a_smaller_request_is_not_said_to_help(self, viewer):
        self.line(asks("a", 2, at=-3), asks("b", 2, at=-2))

        assert ["Ask for no more" in detail(viewer, name)["plain_text"] for name in "ab"] == [
            True,
            False,
        ]

    def test_a_head_that_can_never_start_blocks_all_behind_it(self, viewer):
        self.line(asks("huge", 5, at=-2), asks("small", 1, at=-1))

        assert column(viewer, "blocked") == {"huge": True, "small": True}

    def test_a_namespace_that_is_not_selected_holds_nobody_up(self, viewer):
        self.line(asks("guest", 2, "theirs", at=-2), asks("w", 2, at=-1))

        assert column(viewer, "cause") == {"guest": "namespace-mismatch", "w": "quota-exhausted"}
        assert column(viewer, "position") == {"guest": 1, "w": 2}


class TestOrder:
    def line(self, client, *objects, **spec):
        load(*one_queue(b.quota(1), **spec), holds("running", 1), *objects)
        return list(column(client, "position", ordering="position"))

    @pytest.mark.parametrize(
        ("reason", "line"), [("PodsReadyTimeout", ["new", "old"]), ("Preempted", ["old", "new"])]
    )
    def test_only_some_evictions_cost_the_place(self, viewer, reason, line):
        evicted = [b.condition("Evicted", reason=reason, at=stamp(-1))]

        assert (
            self.line(viewer, asks("old", 1, at=-9, conditions=evicted), asks("new", 1, at=-5))
            == line
        )

    def test_priorities_sort_over_their_whole_range(self, viewer):
        values = [2**31 - 1, 1000, 9, 0, -1, -(2**31)]

        assert self.line(
            viewer, *(asks(f"p{each}", 1, priority=each) for each in values[::-1])
        ) == [f"p{each}" for each in values]

    def test_one_that_preempts_sticks_to_the_front(self, viewer):
        preempting = asks(
            "preempting", 1, conditions=told("x. Pending the preemption of 1 workload(s)")
        )

        assert self.line(viewer, asks("high", 1, priority=9), preempting) == ["preempting", "high"]

    @pytest.mark.parametrize(
        ("ours", "theirs", "line"),
        [
            ((6, "4"), (2, "1"), ["own", "other"]),
            ((6, "2"), (2, "1"), ["other", "own"]),
            ((0, "0"), (9, "1"), ["other", "own"]),
        ],
    )
    def test_by_usage_a_local_queue_goes_by_its_use_over_its_weight(
        self, viewer, ours, theirs, line
    ):
        def local(name, use, weight):
            status = {"admissionFairSharingStatus": {"consumedResources": {"cpu": str(use)}}}
            made = with_spec(b.local_queue(name, "main", "cq"), fairSharing={"weight": weight})
            return with_status(made, fairSharing=status)

        scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
        queues = [
            *one_queue(b.quota(1), admissionScope=scope)[:2],
            local("ours", *ours),
            local("theirs", *theirs),
        ]
        load(*queues, holds("running", 1), asks("own", 1, priority=5), asks("other", 1, "theirs"))

        assert list(column(viewer, "position", ordering="position")) == line

    def test_lists_sort_and_filter_by_a_place_that_counts_every_team(self, viewer, member):
        self.line(
            viewer, *(asks(f"w{n}", 1, ["ours", "theirs"][n % 2], at=n - 20) for n in range(11))
        )

        assert [
            row["position"] for row in rows(viewer, "workloads", ordering="-position", page_size=3)
        ] == [*range(11, 0, -1), None]
        assert column(member, "position") == {f"w{n}": n + 1 for n in range(0, 11, 2)}
        assert column(member, "local_position", position=5) == {"w4": 3}


class TestPolled:
    def test_fitting_counts_only_once_two_polls_find_the_same_workload(self, fake, viewer):
        fake.put(asks("fits", 1))
        fake.poll()
        assert "fits" not in column(viewer, "cause")
        assert "next poll" in detail(viewer, "fits")["explanation"]["text"]

        fake.put(holds("fits", 0, queue="research"), asks("next", 1))
        fake.poll()
        assert "next" not in column(viewer, "cause")

        fake.poll()
        assert column(viewer, "cause")["next"] == "fits-but-not-retried"

    def test_a_missing_queue_counts_at_the_second_poll_and_ends_with_its_making(self, fake, viewer):
        fake.poll()
        assert column(viewer, "blocked") == {}

        fake.poll()
        assert column(viewer, "cause", blocked="true") == {"secret-lost": "local-queue-missing"}

        fake.put(b.local_queue("secret-space", "secret-nowhere", "secret-queue", stop="Hold"))
        fake.poll()
        assert column(viewer, "cause", blocked="true") == {"secret-lost": "local-queue-stopped"}

    def test_a_newcomer_does_not_put_a_missing_queue_in_doubt_again(self, fake, viewer):
        fake.put(asks("a", 1, queue="nope"))
        fake.settle()
        fake.put(asks("b", 1, queue="nope", priority=5))
        fake.poll()

        assert set(column(viewer, "blocked", namespace="ours")) == {"a", "b"}

    def test_a_label_on_the_namespace_alone_changes_the_cause(self, fake, viewer):
        selecting = with_spec(
            b.cluster_queue("research", b.quota(2), cohort="root"),
            namespaceSelector={"matchLabels": {"team": "ml"}},
        )
        fake.put(selecting, namespace("ours"))
        fake.settle()
        assert column(viewer, "cause")["waiting"] == "namespace-mismatch"

        fake.put(namespace("ours", team="ml"))
        fake.poll()

        assert column(viewer, "cause")["waiting"] == "quota-exhausted"

    @pytest.mark.parametrize("kind", ["cohorts", "localqueues"])
    def test_with_a_kind_forbidden_the_cause_is_unknown_and_not_guessed(self, fake, viewer, kind):
        fake.faults[f"/{kind}"] = refuse(403)
        fake.settle()

        found = detail(viewer, "waiting")

        assert (found["cause"], found["blocked"]) == (None, False)
        assert "does not tell" in found["explanation"]["text"]
        assert ("secret-lost" in column(viewer, "blocked")) == (kind == "cohorts")
