"""Tests rules of Kueue's source that no recording shows, on cases worked out by hand."""

import pytest
from msgspec.structs import replace

from dashboard.domain.queues import Level
from dashboard.schedulers.kueue import preview
from tests.support import builders as b
from tests.support.dumps import load, queue, stamp
from tests.support.forecasts import simulate
from tests.support.kueue_forecasts import jobs, outcome, resized, runs, team, uid
from tests.support.waiting import asks, created, holds, one_queue, told, with_status

pytestmark = pytest.mark.django_db

STRICT = {"queueingStrategy": "StrictFIFO"}
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}
RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any"}}
RESERVED = [b.condition("Admitted", False)]


def stopped(name, policy):
    return replace(queue(name).record, stop_policy=policy)


def allocated(forecast, name):
    return {row.flavor: row.allocated for row in forecast.stats[queue(name).key].usage}


@pytest.mark.parametrize(("spec", "taker"), [({}, "unwoken"), (STRICT, "starts")])
def test_only_a_strict_line_takes_what_a_drained_local_queue_frees(spec, taker):
    load(*one_queue(b.quota(4), **spec), holds("running", 4), asks("next", 2, "theirs"))

    forecast = simulate([stopped("ours/main", "HoldAndDrain")])

    assert outcome(forecast) == {"evicts": ["running"], taker: ["next"]}


@pytest.mark.parametrize(("parent", "taker"), [(None, "unwoken"), ("root", "starts")])
def test_a_cohort_below_the_root_wakes_the_tree_when_a_local_queue_is_drained(parent, taker):
    load(
        b.flavor(),
        b.cohort("all", parent=parent),
        *team("a", b.quota(4)),
        *team("b", b.quota(0)),
        runs("running", 4, "a"),
        asks("next", 2, "b"),
    )

    forecast = simulate([stopped("a/main", "HoldAndDrain")])

    assert outcome(forecast) == {"evicts": ["running"], taker: ["next"]}


@pytest.mark.parametrize(
    ("borrowed", "spec", "nominal", "is_told"),
    [(4, RECLAIMS, 2, True), (2, RECLAIMS, 2, False), (4, {}, 2, False), (4, RECLAIMS, 5, False)],
)
def test_a_cut_below_the_cohorts_usage_puts_other_queues_borrowers_at_risk(
    borrowed, spec, nominal, is_told
):
    """With `a` cut from 4 to 2, the cohort has 6, and holds 4 and what `b` has borrowed."""
    load(
        b.flavor(),
        *team("a", b.quota(4)),
        *team("b", b.quota(0)),
        *team("c", b.quota(4), **spec),
        runs("own", 4, "a"),
        runs("borrower", borrowed, "b"),
    )

    forecast = simulate([resized("a", nominal)])

    assert (outcome(forecast), preview.OVER_QUOTA in forecast.caveats) == ({}, is_told)


def test_holding_the_local_queue_of_a_strict_head_lets_the_rest_through():
    load(*one_queue(b.quota(4), **STRICT), asks("head", 5, at=-9), asks("small", 1, "theirs", -8))

    assert outcome(simulate([stopped("ours/main", "Hold")])) == {"starts": ["small"]}


def test_a_held_queue_gives_up_its_reservations_to_its_cohort():
    load(
        b.flavor(),
        *team("a", b.quota(2)),
        *team("b", b.quota(0)),
        holds("checked", 2, "a", "a", conditions=RESERVED),
        asks("borrower", 2, "b"),
    )

    assert outcome(simulate([stopped("a", "Hold")])) == {
        "releases": ["checked"],
        "starts": ["borrower"],
    }
    assert outcome(simulate([stopped("a/main", "Hold")])) == {
        "releases": ["checked"],
        "unwoken": ["borrower"],
    }


def test_draining_a_cluster_queue_misses_the_work_of_a_held_local_queue():
    queues = [*one_queue(b.quota(4))[:-1], b.local_queue("theirs", "main", "cq", stop="Hold")]
    load(*queues, holds("open", 1), holds("held", 1, "theirs"))
    drain = stopped("cq", "HoldAndDrain")

    assert outcome(simulate([drain])) == {"evicts": ["open"]}
    assert {*jobs(simulate([drain, stopped("theirs/main", "None")]).evicts)} == {"open", "held"}


@pytest.mark.parametrize(
    ("policy", "unsure"), [("None", [preview.LATE_DRAIN]), ("HoldAndDrain", [])]
)
def test_a_drain_may_be_late_to_reach_a_local_queue_that_is_resumed(policy, unsure):
    drained = one_queue(b.quota(4), stopPolicy="HoldAndDrain")[:-1]
    load(*drained, b.local_queue("theirs", "main", "cq", stop="Hold"), holds("held", 1, "theirs"))

    forecast = simulate([stopped("theirs/main", policy)])

    assert (outcome(forecast), forecast.caveats) == ({"evicts": ["held"]}, unsure)


def test_what_an_action_does_not_wake_is_not_credited_to_it():
    off = asks("off", 2, active=False)
    load(*one_queue(b.quota(9)), asks("forgotten", 1), asks("raised", 3), off)

    assert outcome(simulate([replace(queue("cq").record, is_closed=True)])) == {}
    assert outcome(simulate(priorities={uid("raised"): 5})) == {"starts": ["raised"]}
    assert outcome(simulate(active={uid("off"): True})) == {"starts": ["off"]}
    assert outcome(simulate(active={uid("raised"): False})) == {"starts": ["forgotten"]}


def test_one_that_returns_is_not_tried_if_its_like_has_been_set_aside():
    load(*one_queue(b.quota(1)), asks("forgotten", 1), asks("off", 1, at=-20, active=False))

    assert outcome(simulate(active={uid("off"): True})) == {"unwoken": ["off"]}


@pytest.mark.also_on_postgresql
def test_a_resumed_queue_has_first_pick_before_its_cohort_is_woken():
    load(
        b.flavor(),
        *team("a", b.quota(0), stopPolicy="Hold"),
        *team("b", b.quota(2)),
        asks("resumed", 2, "a"),
        asks("forgotten", 2, "b", priority=9),
    )

    assert outcome(simulate([stopped("a", "None")])) == {"starts": ["resumed"]}


def test_heads_take_turns_and_one_that_need_not_borrow_goes_first():
    load(
        b.flavor(),
        *team("a", b.quota(0)),
        *team("b", b.quota(0)),
        *(asks(f"a{n}", 1, "a", at=-9 + n, priority=9) for n in range(3)),
        *(asks(f"b{n}", 1, "b", at=-9 + n) for n in range(3)),
    )

    assert jobs(simulate([resized("b", 3)]).starts) == ["b0", "a0", "b1"]
    assert jobs(simulate([resized("a", 2), resized("b", 1)]).starts) == ["a0", "b0", "a1"]


@pytest.mark.parametrize(("is_fair", "first"), [(False, "urgent"), (True, "modest")])
def test_fair_sharing_lets_the_smaller_share_go_first(is_fair, first):
    load(
        b.flavor(),
        b.cohort("all", b.quota(3)),
        *team("a", b.quota(0), is_fair=is_fair),
        *team("b", b.quota(0), is_fair=is_fair),
        runs("old", 3, "a"),
        asks("urgent", 1, "a", priority=9),
        asks("modest", 1, "b"),
    )

    assert outcome(simulate([resized("all", 4, Level.COHORT)])) == {"starts": [first]}


def test_fair_sharing_preempts_until_the_shares_are_even():
    load(
        b.flavor(),
        b.cohort("all", b.quota(4)),
        *team("a", b.quota(0), is_fair=True),
        *team("b", b.quota(0), is_fair=True, stopPolicy="Hold", **RECLAIMS),
        *(runs(f"a{n}", 1, "a", since=f"08:0{n}") for n in range(4)),
        *(asks(f"b{n}", 1, "b", at=-9 + n) for n in range(4)),
    )

    assert outcome(simulate([stopped("b", "None")])) == {
        "starts": ["b0", "b1"],
        "evicts": ["a3", "a2"],
    }


@pytest.mark.parametrize(
    ("strategies", "cpu", "victims"),
    [
        (["LessThanOrEqualToFinalShare"], 2, ["small"]),
        (["LessThanInitialShare"], 2, ["big"]),
        (["LessThanOrEqualToFinalShare"], 3, None),
        (["LessThanOrEqualToFinalShare", "LessThanInitialShare"], 3, ["big"]),
    ],
)
def test_fair_sharing_preempts_by_the_configured_strategies(strategies, cpu, victims):
    """Of 7 cpu, `a` uses 6. Without `big`, it would have a smaller share than `b` then has."""
    load(
        b.flavor(),
        b.cohort("all", b.quota(7)),
        *team("a", b.quota(0), is_fair=True),
        *team("b", b.quota(0), is_fair=True, stopPolicy="Hold", **RECLAIMS),
        runs("small", 1, "a", since="08:01"),
        runs("big", 5, "a", since="08:02"),
        asks("new", cpu, "b"),
        b.kueue_config_map(fairSharing={"preemptionStrategies": strategies}),
    )

    assert outcome(simulate([stopped("b", "None")])).get("evicts") == victims


@pytest.mark.parametrize(
    ("policy", "expected"), [("None", {"starts": ["own"], "evicts": ["newer"]}), ("Hold", {})]
)
def test_quota_that_is_moved_is_reclaimed_unless_its_holder_is_stopped(policy, expected):
    load(
        b.flavor(),
        *team("a", b.quota(4), stopPolicy=policy),
        *team("b", b.quota(0), **RECLAIMS),
        runs("older", 2, "a", since="08:01"),
        runs("newer", 2, "a", since="08:02"),
        asks("own", 2, "b"),
    )

    assert outcome(simulate([resized("a", 2), resized("b", 2)])) == expected


def test_a_victim_starts_again_on_another_flavor():
    spot = b.flavor("spot", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])
    tolerant = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
    load(
        b.flavor(),
        spot,
        *team("a", b.quota(4, flavor="spot"), b.quota(2), **PREEMPTS),
        runs("victim", 2, "a", on="spot"),
        asks("wide", 4, "a", pod=tolerant),
    )

    forecast = simulate(priorities={uid("wide"): 1})

    assert outcome(forecast) == {"evicts": ["victim"], "starts": ["wide", "victim"]}
    assert allocated(forecast, "a") == {"spot": 4, "default": 2}
    assert forecast.caveats == [preview.RESTARTS]


@pytest.mark.parametrize(
    ("made", "expected"), [(-30, {"starts": ["off"], "evicts": ["running"]}), (-10, {})]
)
def test_only_an_older_workload_preempts_its_equal(made, expected):
    policy = {"withinClusterQueue": "LowerOrNewerEqualPriority"}
    running, off = created(holds("running", 2), -20), asks("off", 2, at=made, active=False)
    load(*one_queue(b.quota(2), preemption=policy), running, off)

    assert outcome(simulate(active={uid("off"): True})) == expected


def test_a_strict_head_that_cannot_reclaim_keeps_borrowers_from_its_quota():
    load(
        b.flavor(),
        *team("a", b.quota(4), **STRICT),
        *team("b", b.quota(0)),
        runs("borrowed", 3, "b"),
        asks("head", 4, "a"),
        asks("small", 1, "b"),
    )

    assert outcome(simulate(priorities={uid("small"): 9})) == {}
    assert outcome(simulate(active={uid("head"): False})) == {"starts": ["small"]}


def test_partial_admission_takes_as_many_pods_as_fit():
    elastic = asks("elastic", 1, count=10)
    elastic["spec"]["podSets"][0]["minCount"] = 3
    load(*one_queue(b.quota(2)), elastic)

    forecast = simulate([resized("cq", 7)])

    assert allocated(forecast, "cq") == {"default": 7}
    assert forecast.caveats == [preview.FEWER_PODS]


def test_lowering_quota_strands_what_could_have_fitted_in_any_queue_of_the_cohort():
    load(
        b.flavor(),
        *team("a", b.quota(6)),
        *team("b", b.quota(0)),
        runs("running", 6, "a"),
        asks("still-fits", 3, "a"),
        asks("no-longer", 4, "b"),
        asks("never-did", 7, "b"),
    )

    assert outcome(simulate([resized("a", 3)])) == {"stranded": ["no-longer"]}


def test_quota_does_not_help_those_that_something_else_holds_back():
    backing_off = [b.condition("Requeued", False, "PodsReadyTimeout")]
    load(
        *one_queue(b.quota(0)),
        asks("backing-off", 1, conditions=backing_off),
        asks("invalid", 2, conditions=told("resources validation failed")),
        asks("no-nodes", 3, conditions=told('topology "racks" allows to fit only 1')),
        b.workload("uncovered", requests={b.GPU: "1"}),
        asks("plain", 1, "theirs"),
    )

    assert outcome(simulate([resized("cq", 99)])) == {"starts": ["plain"]}


def test_a_preemption_that_is_under_way_is_counted_in_but_not_as_an_eviction():
    evicted = [b.condition("Evicted", reason="Preempted", at=stamp(-1))]
    waits = told("Pending the preemption of 1 workload(s)")
    load(
        *one_queue(b.quota(2), **PREEMPTS),
        holds("leaving", 2, conditions=evicted),
        asks("preemptor", 2, priority=1, conditions=waits),
    )

    forecast = simulate([resized("cq", 3)])

    assert (outcome(forecast), forecast.caveats) == ({"starts": ["preemptor"]}, [preview.UNDER_WAY])


def test_it_says_when_chance_decides():
    queues = [*team("a", b.quota(0)), *team("b", b.quota(0)), b.cohort("all", b.quota(0))]
    load(b.flavor(), *queues, asks("one", 1, "a"), asks("other", 1, "b"))

    assert simulate([resized("all", 1, Level.COHORT)]).caveats == [preview.TIES]
    assert simulate([resized("all", 2, Level.COHORT)]).caveats == []


def test_it_says_that_drained_work_returns_in_no_set_order_if_not_all_of_it_fits():
    drained = [b.condition("Requeued", False, "ClusterQueueStopped")]
    load(
        *one_queue(b.quota(1), stopPolicy="HoldAndDrain"),
        *(asks(f"job{n}", 1, at=n, conditions=drained) for n in range(2)),
    )

    forecast = simulate([stopped("cq", "None")])

    assert (outcome(forecast), forecast.caveats) == ({"starts": ["job0"]}, [preview.RETURNING])


def test_local_queues_take_turns_by_use_and_checks_keep_a_start_reserved():
    def used(namespace, cpu):
        use = {"admissionFairSharingStatus": {"consumedResources": {"cpu": cpu}}}
        return with_status(b.local_queue(namespace, "main", "cq"), fairSharing=use)

    by_use = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    checks = {"admissionChecks": [{"name": "budget"}]}
    load(
        *one_queue(b.quota(0), admissionScope=by_use, admissionChecksStrategy=checks)[:2],
        used("ours", "5"),
        used("theirs", "1"),
        asks("urgent", 1, priority=9),
        asks("modest", 1, "theirs"),
    )

    forecast = simulate([resized("cq", 1)])

    assert outcome(forecast) == {"starts": ["modest"]}
    assert forecast.stats[queue("cq").key].counts == (1, 1, 0)
    assert forecast.caveats == [preview.CHECKS, preview.BY_USAGE]


def test_past_its_limit_it_gives_out_only_free_quota_and_says_so(monkeypatch):
    monkeypatch.setattr(preview, "MAX_EFFORT", 0)
    load(
        *one_queue(b.quota(2), **PREEMPTS),
        holds("running", 2),
        asks("preemptor", 2, priority=1),
        asks("small", 1),
    )

    forecast = simulate([resized("cq", 3)])

    assert (outcome(forecast), forecast.caveats) == ({"starts": ["small"]}, [])
    assert forecast.is_cut_short


TRIES_ALL = {"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "TryNextFlavor"}


@pytest.mark.parametrize(
    ("fungibility", "evicts"),
    [
        ({}, []),
        ({"whenCanPreempt": "MayStopSearch"}, ["low"]),
        (TRIES_ALL, []),
        (TRIES_ALL | {"preference": "BorrowingOverPreemption"}, []),
        (TRIES_ALL | {"preference": "PreemptionOverBorrowing"}, ["low"]),
    ],
)
def test_fungibility_decides_between_preempting_on_one_flavor_and_borrowing_the_next(
    fungibility, evicts
):
    own = b.quota(2), b.quota(0, flavor="spot")
    load(
        b.flavor(),
        b.flavor("spot"),
        *team("a", *own, stopPolicy="Hold", flavorFungibility=fungibility, **PREEMPTS),
        *team("lender", b.quota(2, flavor="spot")),
        runs("low", 2, "a"),
        asks("high", 2, "a", priority=10),
    )

    forecast = simulate([stopped("a", "None")])

    # Whoever is evicted then borrows the second flavor.
    assert (jobs(forecast.starts), jobs(forecast.evicts)) == (["high", *evicts], evicts)
