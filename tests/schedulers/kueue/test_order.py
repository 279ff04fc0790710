"""Tests the order of Kueue's pending workloads, on clusters that no recording has."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load, minute, rows, stamp
from tests.support.pages import tree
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

pytestmark = pytest.mark.also_on_postgresql


class TestStrictOrder:
    def line(self, *workloads):
        selector = {"matchLabels": {"team": "ml"}}
        queues = one_queue(b.quota(4), queueingStrategy="StrictFIFO", namespaceSelector=selector)
        load(
            *queues,
            b.namespace("ours", team="ml"),
            b.namespace("theirs"),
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

    def test_the_place_follows_the_requeuing_order_whenever_that_is_read(self, viewer):
        def waiting(timestamp, version="v1beta2"):
            strategy = {"requeuingStrategy": {"timestamp": timestamp}}
            return b.kueue_config_map(version=version, waitForPodsReady=strategy)

        def old(evicted_at):
            evicted = b.condition("Evicted", reason="PodsReadyTimeout", at=stamp(evicted_at))
            return asks("old", 1, at=-9, conditions=[evicted])

        steps = [
            ([old(-2), waiting("Creation")], ["old", "new"]),
            ([old(-1)], ["old", "new"]),
            ([old(-1), waiting("Eviction")], ["new", "old"]),
            ([old(-1), waiting("Creation")], ["old", "new"]),
            ([old(-1), waiting("Creation", "v1beta1")], ["new", "old"]),  # It lacks `enable`.
        ]
        others = [*one_queue(b.quota(1)), holds("running", 1), asks("new", 1, at=-5)]
        for number, (objects, line) in enumerate(steps):
            load(*others, *objects, at=minute(number))

            assert list(column(viewer, "position", ordering="position")) == line, number

    def test_priorities_sort_over_their_whole_range(self, viewer):
        values = [2**31 - 1, 1000, 9, 0, -1, -(2**31)]

        assert self.line(
            viewer, *(asks(f"p{value}", 1, priority=value) for value in values[::-1])
        ) == [f"p{value}" for value in values]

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

    @pytest.mark.parametrize(
        ("weights", "line"), [({}, ["own", "other"]), ({"gpu": 10}, ["other", "own"])]
    )
    def test_usage_is_weighed_by_resource(self, viewer, weights, line):
        def local(name, **use):
            status = {"admissionFairSharingStatus": {"consumedResources": use}}
            return with_status(b.local_queue(name, "main", "cq"), fairSharing=status)

        scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
        load(
            *one_queue(b.quota(1), admissionScope=scope)[:2],
            *(local("ours", cpu="1", gpu="1"), local("theirs", cpu="8")),
            *(holds("running", 1), asks("own", 1), asks("other", 1, "theirs")),
            b.kueue_config_map(admissionFairSharing={"resourceWeights": weights}),
        )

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


class TestLongLines:
    """Two lines: a0 to a3 in cq, and b0 to b2 in other. a0 and b0 are at their fronts."""

    @pytest.fixture(autouse=True)
    def lines(self, db):
        load(
            *one_queue(b.quota(1)),
            b.cluster_queue("other", b.quota(1)),
            b.local_queue("ours", "second", "other"),
            holds("run-a", 1),
            *(asks(f"b{n}", 1, queue="second", at=n - 20) for n in (2, 0, 1)),
            *(asks(f"a{n}", 1, ["ours", "theirs"][n % 2], at=n - 20) for n in (3, 1, 0, 2)),
            holds("run-b", 1, queue="other"),
        )

    @pytest.mark.parametrize(
        ("query", "names"),
        [
            ({"ordering": "position"}, "b0 a0 b1 a1 b2 a2 a3 run-a run-b"),
            ({"ordering": "-position"}, "a3 b2 a2 b1 a1 b0 a0 run-a run-b"),
            ({"ordering": "position,job_name"}, "a0 b0 a1 b1 a2 b2 a3 run-a run-b"),
            ({"ordering": "-cluster_queue,position"}, "b0 b1 b2 run-b a0 a1 a2 a3 run-a"),
            ({"ordering": "admitted_at,-position"}, "run-a run-b a3 b2 a2 b1 a1 b0 a0"),
            ({"ordering": "state,namespace,-position"}, "run-a run-b b2 a2 b1 b0 a0 a3 a1"),
            ({"ordering": "position", "namespace": "ours"}, "b0 a0 b1 b2 a2 run-a run-b"),
        ],
    )
    def test_pages_by_place_miss_and_repeat_nothing(self, viewer, monkeypatch, query, names):
        monkeypatch.setattr("dashboard.views.workloads.PAGE_SIZE", 2)
        monkeypatch.setattr("dashboard.queries.workloads.pending_queues._MAX_NAMED", 2)
        pages = range(1, (len(names.split()) + 3) // 2)

        listed = rows(viewer, "workloads", page_size=1, **query)
        shown = [viewer.get("/workloads/", query | {"page": n}).context["page"] for n in pages]

        assert [row["job"]["name"] for row in listed] == names.split()
        assert [row.job_name for page in shown for row in page] == names.split()

    def test_a_crowded_queue_shows_the_front_of_its_line(self, member, monkeypatch):
        for name in (
            "first_workloads.LARGE_QUEUE",
            "cascade.LARGE_QUEUE",
            "first_workloads._MAX_WORKLOADS",
        ):
            monkeypatch.setattr(f"dashboard.queries.queues.{name}", 2)

        front = member.get("/cluster-queues/prod/kueue/cq/").context["waiting"]

        assert [(row.job_name, row.position) for row in front] == [("a0", 1), ("a2", 3)]
        assert " ".join(tree(member.get("/"))) == (
            "cq .ours/main ..a0 ..a2 ..run-a other .ours/second ..b0 ..b1 ..b2"
        )
