"""Tests what an explanation, an estimate and the attention list say, and to whom."""

import json
from datetime import datetime

import pytest

from tests.support import builders as b
from tests.support.crawl import crawl
from tests.support.dumps import START, load, minute, rows, stamp
from tests.support.pages import text
from tests.support.waiting import asks, column, created, detail, holds, one_queue, page, with_status


@pytest.fixture
def bottleneck(db):
    """Of 10 cores, ours holds 3 and the other team 6. One job of each is ahead of `w`."""
    preempted = b.condition(
        "Evicted",
        reason="Preempted",
        message="Preempted to accommodate a workload (UID: {uid}, JobUID: 7) due to prioritization "
        "in the ClusterQueue; preemptor path: /secret-path; preemptee path: /cq".format_map(
            holds("secret-big", 4, "theirs")["metadata"]
        ),
    )
    refusal = preempted | {"type": "QuotaReserved", "status": "False"}
    load(
        *one_queue(b.quota(10)),
        holds("own", 3),
        holds("secret-big", 4, "theirs"),
        holds("secret-small", 2, "theirs"),
        asks("secret-first", 5, "theirs", at=-30),
        asks("earlier", 2, at=-20),
        asks("w", 4, conditions=[preempted, refusal]),
    )


def summary(rivals):
    named = [(entry["workload"]["job"]["name"], entry["amount"]) for entry in rivals["named"]]
    return named, tuple(rivals["more"].values()), tuple(rivals["others"].values())


def test_an_admin_is_told_who_holds_the_quota_and_who_is_ahead(admin, bottleneck):
    found = detail(admin, "w")["explanation"]

    assert summary(found["holders"]) == (
        [("secret-big", 4), ("own", 3), ("secret-small", 2)],
        (0, 0),
        (0, 0),
    )
    assert summary(found["ahead"]) == ([("secret-first", 5), ("earlier", 2)], (0, 0), (0, 0))
    assert [(fit["needed"], fit["available"], fit["maximum"]) for fit in found["flavors"]] == [
        (4, 1, 10)
    ]
    assert [remedy["who"] for remedy in found["remedies"]] == ["user", "user", "admin"]
    assert "by theirs/secret-big" in text(page(admin, "w"))


def test_a_member_gets_other_teams_only_as_counts_and_amounts(member, bottleneck):
    found = detail(member, "w")
    hidden = ["secret", "theirs", holds("secret-big", 4, "theirs")["metadata"]["uid"]]

    assert summary(found["explanation"]["holders"]) == ([("own", 3)], (0, 0), (2, 6))
    assert summary(found["explanation"]["ahead"]) == ([("earlier", 2)], (0, 0), (1, 5))
    assert "Preempted by another team's workload" in text(page(member, "w"))
    shown = json.dumps(found) + "".join(response.text for response in crawl(member).values())
    assert [word for word in hidden if word in shown] == []


def test_the_text_for_a_chat_has_it_all_and_no_markup(member, bottleneck):
    found = detail(member, "w")

    assert found["plain_text"].splitlines() == [
        "Job ours/w on prod: Waiting for quota (2026-03-01 09:00 UTC)",
        "Needs 4 cores on default; your queue can get 1 now, so 3 more must free up.",
        "Place 3 of 3 in cq. By priority, then age. Place is not start order: a job that fits "
        "passes those that do not.",
        "No estimate: Too few jobs like it have been seen in this queue.",
        "- cpu on default: needed 4, available 1, maximum 10",
        "Held by: ours/own (3 cores) and 2 jobs of other teams (6 cores)",
        "Ahead: ours/earlier (2 cores) and 1 job of other teams (5 cores)",
        "Its owner can: Ask for no more than 1 core: there is quota for that now.",
        "Its owner can: Give it a higher priority class, if you may use one.",
        "An admin can: Raise the queue's quota by 3 cores on default.",
        found["url"].replace("/api/v1", ""),
    ]


def test_beyond_the_largest_holders_the_rest_are_summed(admin):
    load(*one_queue(b.quota(36)), *(holds(f"h{n}", n) for n in range(1, 9)), asks("w", 1))

    assert summary(detail(admin, "w")["explanation"]["holders"]) == (
        [(f"h{n}", n) for n in (8, 7, 6, 5, 4)],
        (3, 6),
        (0, 0),
    )


def test_a_misspelt_queue_gets_the_near_name(member):
    load(*one_queue(b.quota(1)), asks("w", 1, queue="mian"))

    assert "there is a queue “main”" in text(page(member, "w"))


@pytest.mark.parametrize(("cores", "badge"), [(11, "Blocks"), (10, "Delays")])
def test_a_second_obstacle_says_whether_it_blocks(admin, cores, badge):
    load(*one_queue(b.quota(10), stopPolicy="Hold"), holds("own", 3), asks("w", cores))

    assert f"Also in its way {badge}" in text(page(admin, "w"))


def test_rows_and_queue_pages_say_why_in_a_few_words(admin):
    load(
        *one_queue(b.quota(4)),
        holds("running", 4),
        asks("a", 1, at=-3),
        asks("b", 2, at=-2),
        asks("huge", 5, at=-1),
    )

    queue_page = text(admin.get("/cluster-queues/prod/kueue/cq/"))

    assert "Why its work waits 2 Waiting for quota 1 Too big for the queue blocked" in queue_page
    assert "#3 · Blocked: Too big for the queue" in queue_page
    assert "Blocked: Too big for the queue" in text(admin.get("/workloads/"))


def finished(number, wait, cpu=4):
    """Jobs were submitted once an hour, and each ran for half an hour."""
    at = -60 * (number + 3)
    times = {"QuotaReserved": at + wait, "Admitted": at + wait, "Finished": at + wait + 30}
    conditions = [b.condition(kind, at=stamp(at)) for kind, at in times.items()]
    return created(holds(f"past{number}", cpu, conditions=conditions), at)


class TestEstimate:
    def line(self, history=40, waiting=1, cpu=4, more=(), **spec):
        started = [b.condition(kind, at=stamp(-10)) for kind in ("QuotaReserved", "Admitted")]
        load(
            *one_queue(b.quota(4), **spec),
            *(finished(n, 20) for n in range(history)),
            created(holds("running", 4, conditions=started), -30),
            *(asks(f"w{n}", cpu, at=(n - waiting) / 60) for n in range(waiting)),
            *more,
        )

    def minutes(self, client, job):
        estimate = detail(client, job)["estimate"]
        times = (datetime.fromisoformat(estimate[key]) for key in ("earliest", "likely", "latest"))
        return [(at - START).total_seconds() / 60 for at in times]

    def test_it_rests_on_the_queues_waits_and_run_times(self, member):
        self.line()

        earliest, likely, latest = self.minutes(member, "w0")

        # Every job has waited 20 minutes, and the one that runs has 20 of its 30 to go.
        assert 10 <= earliest <= 20 <= latest <= 60
        assert earliest <= likely <= latest
        assert " jobs in this queue" in text(page(member, "w0"))

    @pytest.mark.also_on_postgresql
    def test_the_back_of_a_long_line_starts_later(self, member):
        self.line(waiting=21)

        earliest, _, latest = self.minutes(member, "w20")

        # 20 jobs of 30 minutes are ahead, and they run one at a time.
        assert self.minutes(member, "w0")[1] < earliest <= 620 <= latest

    def test_in_a_strict_line_nobody_is_estimated_to_start_before_one_ahead(self, member):
        self.line(
            waiting=0,
            queueingStrategy="StrictFIFO",
            more=[asks(f"w{n}", cpu, at=n - 5) for n, cpu in enumerate((4, 1, 1))],
        )

        for own in zip(*(self.minutes(member, f"w{n}") for n in range(3)), strict=True):
            assert own[0] < own[1] <= own[2]

    @pytest.mark.parametrize(
        ("cluster", "reason"),
        [
            ({"history": 2}, "too-little-history"),
            ({"cpu": 5}, "blocked"),
            ({"stopPolicy": "Hold"}, "paused"),
        ],
    )
    def test_where_there_is_none_the_page_says_why(self, member, cluster, reason):
        self.line(**cluster)

        found = detail(member, "w0")

        assert (found["estimate"], found["no_estimate"]["reason"]) == (None, reason)
        assert found["no_estimate"]["text"] in text(page(member, "w0"))


class TestAttention:
    @pytest.fixture(autouse=True)
    def troubles(self, db):
        def unready(name, since):
            conditions = [
                b.condition("Admitted", at=stamp(since)),
                b.condition("QuotaReserved", at=stamp(since)),
                b.condition("PodsReady", False),
            ]
            return holds(name, 1, conditions=conditions)

        def evicted(name, times):
            return with_status(
                holds(name, 1),
                schedulingStats={"evictions": [{"reason": "Preempted", "count": times}]},
            )

        load(
            *one_queue(b.quota(5)),
            *(
                unready("stuck", -11),
                unready("starting", -9),
                evicted("tossed", 3),
                evicted("twice", 2),
            ),
            *(asks("long", 2, at=-361), asks("short", 2, at=-359), asks("forgotten", 1)),
            *(asks("huge", 9, at=-999), asks("secret-huge", 9, "theirs")),
            at=minute(0),
        )

    @pytest.mark.parametrize(
        ("concern", "job"),
        [("long-wait", "long"), ("not-ready", "stuck"), ("evicted-often", "tossed")],
    )
    def test_each_concern_lists_its_workloads(self, admin, concern, job):
        assert list(column(admin, "name", attention=concern)) == [job]

    @pytest.mark.also_on_postgresql
    def test_it_stands_above_the_cascade_and_counts_what_the_user_sees(self, admin, member):
        home = text(member.get("/"))

        assert "2 workloads cannot start as things stand: Too big for the queue (2)" in text(
            admin.get("/")
        )
        for words in (
            "cannot start as things stand",
            "would fit now",
            "has held quota",
            "has been evicted",
            "has waited for over 6 h",
        ):
            assert f"1 workload {words}" in home


def test_a_cause_that_does_not_exist_is_refused(admin):
    assert admin.get("/api/v1/workloads/?cause=nope").status_code == 400
    assert rows(admin, "workloads", cause="queue-closed") == []
