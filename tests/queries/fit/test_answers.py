"""Tests the fit check, on the page and in the API."""

import json

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, queue
from tests.support.fit import ask, fit
from tests.support.pages import text
from tests.support.waiting import asks, holds, one_queue, with_spec


@pytest.mark.parametrize(
    ("cpu", "priority", "outcome", "position", "elsewhere"),
    [
        (1, "", "starts", None, ["spare"]),
        (3, "", "waits", 2, ["spare"]),
        (4, "high", "preempts", None, []),
        (5, 100, "waits", 1, []),
        (7, "high", "never", None, []),
    ],
)
def test_size_and_priority_decide_the_outcome_and_the_place(
    member, busy, cpu, priority, outcome, position, elsewhere
):
    answer = fit(member, cpu, priority=priority)

    assert (answer["outcome"], answer["position"]) == (outcome, position)
    assert [queue["name"] for queue in answer["other_queues"]] == elsewhere
    assert "secret" not in json.dumps(answer)
    assert "theirs" not in json.dumps(answer)


def test_the_victims_are_named_to_an_admin_and_counted_for_a_member(admin, member, busy):
    (named,) = fit(admin, 4, priority="high")["victims"]["named"]

    assert named["workload"]["job"]["name"] == "secret-victim"
    assert fit(member, 4, priority="high")["victims"]["others"] == {"workloads": 1, "amount": 3}


@pytest.mark.also_on_postgresql
def test_another_teams_queue_is_answered_as_one_that_does_not_exist(member, busy):
    real, made_up = (
        ask(member, namespace="secret-space", local_queue=name, requests={"cpu": 1}).text.replace(
            name, ""
        )
        for name in ("secret-local", "no-such")
    )

    assert real == made_up
    assert "secret" not in member.get("/fit/").text
    assert (
        member.get("/fit/", {"queue": queue("secret-space/secret-local").pk, "cpu": 1}).status_code
        == 400
    )


def test_in_a_strict_line_it_waits_though_it_fits_unless_it_goes_first(member):
    load(
        *one_queue(b.quota(4), queueingStrategy="StrictFIFO"), holds("running", 3), asks("head", 2)
    )

    assert fit(member, 1)["cause"] == "behind-strict-fifo-head"
    assert fit(member, 1, priority=1)["outcome"] == "starts"


def test_in_a_paused_queue_it_waits_with_no_estimate(member):
    load(*one_queue(b.quota(4), stopPolicy="Hold"))

    answer = fit(member, 1)

    assert (answer["outcome"], answer["no_estimate"]["reason"]) == ("waits", "paused")


@pytest.mark.also_on_postgresql
def test_a_flavor_brings_its_selector_and_tolerations(member):
    tainted = b.flavor(nodeTaints=[{"key": "gpu", "effect": "NoSchedule"}])
    load(tainted, *one_queue(b.quota(4))[1:])

    assert fit(member, 1)["cause"] == "untolerated-taint"
    assert fit(member, 1, flavor="default")["flavors"] == ["default"]


@pytest.mark.parametrize(("threshold", "outcome"), [(5, "preempts"), (4, "waits")])
def test_it_preempts_in_order_to_borrow_only_up_to_the_threshold(member, threshold, outcome):
    policy = {
        "reclaimWithinCohort": "Any",
        "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold},
    }
    load(
        b.flavor(),
        b.cohort("all", b.quota(4)),
        with_spec(b.cluster_queue("cq", b.quota(0), cohort="all"), preemption=policy),
        b.cluster_queue("peer", b.quota(0), cohort="all"),
        b.local_queue("ours", "main", "cq"),
        holds("borrower", 4, "theirs", "peer", priority=5),
    )

    assert fit(member, 2, priority=9)["outcome"] == outcome


def test_at_its_own_quota_it_evicts_the_lowest_priority_and_goes_on_borrowing(admin):
    policy = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
    load(
        b.flavor(),
        with_spec(b.cluster_queue("cq", b.quota(3, borrow=1), cohort="all"), preemption=policy),
        b.cluster_queue("peer", b.quota(9), cohort="all"),
        b.local_queue("ours", "main", "cq"),
        *(holds("lowest", 1), holds("low", 2, priority=2), holds("equal", 1, priority=3)),
        holds("within-its-quota", 3, "theirs", "peer"),
    )

    named = fit(admin, 1, priority=3)["victims"]["named"]

    assert [victim["workload"]["job"]["name"] for victim in named] == ["lowest"]


def test_it_prefers_a_flavor_where_it_reclaims_to_one_where_it_evicts_its_own(admin):
    policy = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
    own = b.cluster_queue("cq", b.quota(2), b.quota(2, flavor="lent"), cohort="all")
    load(
        *map(b.flavor, ["default", "lent"]),
        with_spec(own, preemption=policy),
        b.cluster_queue("peer", b.quota(0, flavor="lent"), cohort="all"),
        b.local_queue("ours", "main", "cq"),
        holds("own", 2),
        holds("borrower", 2, "theirs", "peer", on="lent"),
    )

    assert fit(admin, 2, priority=1)["flavors"] == ["lent"]


def test_a_pod_set_moves_to_the_next_flavor_to_make_room_for_a_later_one(member):
    load(*one_queue(b.quota(4), b.quota(2, flavor="small")))
    head, workers = (
        {"template": {"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}}
        for cpu in (2, 4)
    )
    spec = {"headGroupSpec": head, "workerGroupSpecs": [workers]}
    manifest = json.dumps({"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": spec})

    assert ask(member, manifest=manifest, namespace="ours", local_queue="main").json()[
        "flavors"
    ] == ["small", "default"]


def test_where_the_namespace_cannot_be_read_it_goes_by_others_in_it_or_cannot_tell(member):
    queues = one_queue(b.quota(9), namespaceSelector={"matchLabels": {"team": "ml"}})
    load(*queues)
    assert fit(member, 1)["outcome"] == "unknown"

    load(*queues, holds("running", 1))
    assert fit(member, 1)["outcome"] == "starts"


def test_nothing_is_sent_to_the_cluster(fake, member):
    fake.poll()
    fake.requests.clear()

    assert (fit(member, 1)["outcome"], fake.requests) == ("starts", [])


@pytest.mark.also_on_postgresql
def test_the_page_answers_a_link_and_keeps_what_was_typed(member, busy):
    asked = {"queue": queue("ours/main").pk, "cpu": "1500m", "pods": 2}

    good, bad = member.get("/fit/", asked), member.post("/fit/", asked | {"memory": "2 GB"})

    assert "Needs 3 cores on default; your queue can get 1 now" in text(good)
    assert (list(bad.context["form"].errors), 'value="1500m"' in bad.text) == (["memory"], True)


class TestVolcano:
    @pytest.mark.parametrize(("field", "outcome"), [("requests", "waits"), ("limits", "starts")])
    def test_inqueue_jobs_hold_back_only_gpus_that_are_requested(self, admin, field, outcome):
        stuck = v.pod_group("stuck", "q", "Inqueue", minResources={b.GPU: "6"})
        load(v.config_map("proportion"), v.node(), v.queue("q", capability={b.GPU: "8"}), stuck)
        manifest = json.dumps(v.vcjob("new", "q", requests={b.GPU: "4"})).replace("requests", field)

        assert ask(admin, manifest=manifest).json()["outcome"] == outcome

    @pytest.mark.parametrize("parent", ["root", ""], ids=["from v1.11", "before"])
    def test_a_closed_queue_would_refuse_it(self, admin, parent):
        load(v.node(), v.queue("q", parent, "Closed"))

        answer = ask(admin, cluster_queue="q", requests={"cpu": 1}).json()

        assert (answer["outcome"], answer["position"]) == ("never", None)
        assert "refuses new jobs" in answer["text"]

    @pytest.mark.parametrize(
        ("gpus", "actions", "outcome", "cause"),
        [
            (2, "", "starts", None),
            (4, "", "waits", "nodes-full"),
            (4, ", reclaim", "preempts", None),
            (6, ", reclaim", "waits", "nodes-full"),
            (9, "", "never", "exceeds-capability"),
        ],
    )
    def test_size_and_the_schedulers_actions_decide_the_outcome(
        self, admin, gpus, actions, outcome, cause
    ):
        """Of 16 GPUs another queue holds 14, and deserves 8. Ours deserves 4, and may have 8."""
        tiers = "tiers: [plugins: [name: gang], plugins: [name: capacity]]"
        config = f"actions: enqueue, allocate{actions}\n{tiers}"
        load(
            v.config_map(text=config),
            v.node(),
            v.queue("root", allocated={b.GPU: "14"}),
            v.queue("q", deserved={b.GPU: "4"}, capability={b.GPU: "8"}),
            v.queue("other", deserved={b.GPU: "8"}, allocated={b.GPU: "14"}),
            v.pod_group("big", "other", minMember=14, minResources={b.GPU: "14"}),
        )
        manifest = json.dumps(
            v.vcjob("new", "q", replicas=20, requests={b.GPU: "1"}, minAvailable=gpus)
        )

        answer = ask(admin, manifest=manifest).json()

        assert (answer["outcome"], answer["cause"]) == (outcome, cause)
