"""Tests reports on workloads that are requeued, missed, moved or deleted with their queues."""

import pytest

from dashboard.domain.history.series import to_epoch
from dashboard.models import Cluster, Retention, usage_records
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, stamp
from tests.support.history import WAITS, by_group, job, queues, report, theirs, tidied
from tests.support.pod_lives import Life, pod_group_at, pods_at
from tests.support.prices import stored_price

pytestmark = pytest.mark.also_on_postgresql


@pytest.fixture(autouse=True)
def hourly_polls(settings):
    settings.STALE_SECONDS = 3600


def counted(workload, reason, count, *conditions):
    workload["status"]["schedulingStats"] = {"evictions": [{"reason": reason, "count": count}]}
    workload["status"]["conditions"] += conditions
    return workload


def waits(client, start, end, **query):
    return by_group(report(client, "waits", minute(start), minute(end), by="none", **query), *WAITS)


@pytest.mark.parametrize(("reason", "minutes"), [("ClusterQueueStopped", 51), ("Deactivated", 1)])
def test_a_wait_runs_from_the_eviction_unless_that_deactivated_it(viewer, reason, minutes):
    back = b.condition("Requeued", at=stamp(60))
    over = b.condition("Evicted", False, "QuotaReserved", at=stamp(61))
    load(*queues(), job("j", admitted=0), at=minute(0))
    load(*queues(), counted(job("j", evicted=(10, reason)), reason, 1), at=minute(10))
    load(*queues(), counted(job("j", evicted=(10, reason)), reason, 1, back), at=minute(60))
    load(*queues(), counted(job("j", admitted=61), reason, 1, back, over), at=minute(62))

    assert waits(viewer, 5, 70) == {"a": (1, 0, 0, *[minutes * 60] * 3)}


def test_work_that_vanished_in_an_outage_waited_until_that_began(viewer):
    for at in (0, 30):
        load(*queues(), job("j", 99), at=minute(at))
    load(*queues(), at=minute(3000))

    assert waits(viewer, 0, 4000) == {"a": (0, 1, 0, 1800, 1800, 1800)}


def test_a_loss_that_was_not_measured_is_unknown(viewer):
    load(*queues(), job("j", admitted=0), at=minute(0))
    load(*queues(), counted(job("j", evicted=(25, "Preempted")), "Preempted", 3), at=minute(30))

    answer = report(viewer, "outcomes", minute(0), minute(40))

    fields = "evictions", "lost_to_preemption", "unmeasured_preemptions", "incomplete"
    assert by_group(answer, *fields) == {"a": ({"Preempted": 3}, None, 3, True)}
    assert [answer["totals"][0][field] for field in fields[1:]] == [None, 3, True]
    assert "For 3 of the evictions" in answer["periods"][0]["notes"][-1]


def test_finished_work_that_only_a_later_dump_has_is_folded_in(viewer):
    for at in (0, 60, 120):
        load(*queues(), at=minute(at))
    tidied()
    load(*queues(), job("late", 6, admitted=0, ended=(60, "Succeeded")), at=minute(130))

    for _ in range(2):
        answer = report(viewer, "usage", minute(0), minute(120))
        assert by_group(answer, "hours", "borrowed_hours")["a"] == (6, 2)
        tidied()


@pytest.mark.parametrize("earlier", [[], [job("late", 6, admitted=0)]], ids=["new", "returns"])
def test_running_work_that_dumps_had_left_out_is_folded_in(viewer, earlier):
    load(*queues(), *earlier, at=minute(0))
    for at in (60, 120):
        load(*queues(), at=minute(at))
    tidied()
    load(*queues(), job("late", 6, admitted=0), at=minute(130))

    answer = report(viewer, "usage", minute(0), minute(120))

    assert by_group(answer, "hours", "borrowed_hours")["a"] == (12, 4)


def test_what_a_run_borrowed_goes_with_it_to_its_new_submitter(viewer):
    work = job("j", 6, admitted=0)
    for at in (0, 60):
        load(*queues(), work, at=minute(at))
    tidied()
    work["metadata"]["labels"] = {"submitter": "ada"}
    load(*queues(), work, at=minute(70))

    answer = report(viewer, "usage", minute(0), minute(60), group="submitter")

    assert by_group(answer, "hours", "borrowed_hours") == {"ada": (6, 2), None: (0, 0)}


def test_use_that_only_the_queue_told_counts_once_when_pods_tell_it_too(viewer):
    lives = Life(0, 0), Life(0, 0)
    group = pod_group_at(0, lives, gang=1)
    cluster = v.config_map(), v.queue("root"), v.queue("team", allocated={b.GPU: "4"}), group
    for at in (0, 60):
        load(*cluster, at=minute(at))
    tidied()
    load(*cluster, *pods_at(70, group, lives), at=minute(70))

    answer = report(viewer, "usage", minute(0), minute(60), resource=b.GPU)

    assert by_group(answer, "hours") == {"team": (4,)}


def test_a_spark_driver_alone_holds_what_its_queue_has_allocated(viewer):
    minimum, status = {"cpu": "9"}, {"running": 1}
    driver = v.pod_group("spark-pi-podgroup", "q", minResources=minimum, status=status)
    cluster = v.config_map(), v.queue("root"), v.queue("q", allocated={"cpu": "1"})
    for at in (0, 60):
        load(*cluster, driver, at=minute(at))

    answer = report(viewer, "usage", minute(0), minute(60), resource="cpu", group="namespace")

    assert by_group(answer, "hours", "estimated")["ours"] == (1, False)


def test_use_is_at_least_what_queues_report_while_no_workload_was_ever_read(viewer):
    cluster = queues()
    for at, cores in (0, "2"), (30, "4"), (60, "4"):
        reserved = [{"name": "default", "resources": [{"name": "cpu", "total": cores}]}]
        cluster[3].setdefault("status", {})["flavorsReservation"] = reserved
        load(*cluster, at=minute(at), kinds=["clusterqueues"])

    by_queue = report(viewer, "usage", minute(0), minute(60))
    by_namespace = report(viewer, "usage", minute(0), minute(60), group="namespace")

    assert by_group(by_queue, "hours", "incomplete")["a"] == (3, True)
    assert by_group(by_namespace, "hours", "incomplete")["ours"] == (None, True)


def test_a_namespace_that_is_made_again_in_an_outage_has_its_labels_from_its_creation(viewer):
    load(*queues(), at=minute(0))
    cluster = queues()
    cluster[1] = b.namespace("ours", team="speech")
    cluster[1]["metadata"] |= {"uid": "second", "creationTimestamp": stamp(100)}
    load(*cluster, job("j", 2, submitted=120, admitted=120), at=minute(300))

    answer = report(viewer, "usage", minute(0), minute(300), label="team")

    assert by_group(answer, "hours")["speech"] == (6,)


@pytest.mark.parametrize(("start", "end", "hours"), [(0, 300, 2), (200, 300, None)])
def test_a_run_may_have_gone_on_after_the_last_poll(viewer, start, end, hours):
    for at in (0, 60):
        load(*queues(), job("j", 2, admitted=0), at=minute(at))

    answer = report(viewer, "usage", minute(start), minute(end))

    assert by_group(answer, "hours", "incomplete")["a"] == (hours, True)
    assert answer["totals"][0]["incomplete"]
    assert "The last poll was at 2026-03-01 10:00 UTC" in answer["periods"][0]["notes"][-1]


def test_a_run_that_may_belong_to_an_earlier_period_marks_that_too(viewer):
    load(*queues(), job("j"), at=minute(0))
    preempted = counted(job("j", evicted=(590, "Preempted")), "Preempted", 2)
    preempted["status"]["accumulatedPastExecutionTimeSeconds"] = 3600
    load(*queues(), preempted, at=minute(600))

    answer = report(viewer, "usage", minute(0), minute(300))

    assert by_group(answer, "hours", "estimated")["a"] == (0, True)


def test_a_period_before_the_first_poll_may_be_past_retention_too(viewer):
    load(*queues(), job("j", admitted=0, ended=(60, "Succeeded")), at=minute(0))
    Retention.objects.create(cluster=Cluster.objects.get(), hours_from=to_epoch(minute(-1440)))

    answer = report(viewer, "usage", minute(-3000), minute(-2000))

    assert answer["periods"][0]["notes"] == [
        "What came before 2026-02-28 09:00 UTC is past retention."
    ]


def test_work_that_comes_back_was_never_deleted(viewer):
    load(*queues(), job("j"), at=minute(0))
    load(*queues(), at=minute(1))
    load(*queues(), job("j", admitted=2, ended=(3, "Succeeded")), at=minute(3))

    answer = report(viewer, "outcomes", minute(0), minute(10))

    assert by_group(answer, "outcomes") == {"a": ({"succeeded": 1},)}
    assert waits(viewer, 0, 10) == {"a": (1, 0, 0, 120, 120, 120)}


@pytest.mark.parametrize(("group", "name"), [("label", "vision"), ("cohort", "c")])
def test_work_that_goes_with_its_namespace_is_still_its_teams(viewer, group, name):
    load(*queues(), job("waits", 99), job("runs", admitted=0), at=minute(0))
    load(
        *(manifest for manifest in queues() if "ours" not in manifest["metadata"].values()),
        at=minute(30),
    )

    answer = report(viewer, "outcomes", minute(0), minute(40), group=group, label="team")

    assert by_group(answer, "outcomes") == {name: ({"deleted": 2},)}


def test_unused_quota_is_of_those_who_could_have_used_it_then(viewer):
    for at in (0, 60):
        load(*queues(), at=minute(at))
    load(*queues()[:5], b.local_queue("ours", "main", "secret-queue"), at=minute(90))

    answer = report(viewer, "usage", minute(0), minute(60), group="namespace")

    assert by_group(answer, "quota_hours") == {"ours": (4,), "secret-space": (10,)}


def test_use_of_a_shared_queue_is_not_set_against_ones_own_quota(viewer, member):
    work = job("own", 2, admitted=0), job("guest", 8, admitted=0, into="secret-queue", queue="more")
    more = b.local_queue("ours", "more", "secret-queue")
    for at in (0, 60):
        load(*queues(), more, *work, theirs("host", 1, admitted=0), at=minute(at))

    for client, group, name in (viewer, "namespace", "ours"), (member, "cohort", "c"):
        answer = report(client, "usage", minute(0), minute(60), group=group)
        assert by_group(answer, "hours", "quota_hours", "of_quota")[name] == (10, 4, None)
    shared = report(viewer, "usage", minute(0), minute(60), group="namespace")
    assert by_group(shared, "hours", "quota_hours", "of_quota")[None] == (0, 10, None)


def test_a_poll_in_the_middle_of_a_fold_changes_nobodys_share(viewer, monkeypatch):
    other = job("other", 6, admitted=0, namespace="secret-space", queue="more")
    rest = [*queues(a=6), b.local_queue("secret-space", "more", "a"), other]
    for at in (0, 60):
        load(*rest, job("ends", 2, admitted=0), at=minute(at))
    amounts = usage_records.held_thousandths

    def interrupted(*arguments):
        monkeypatch.setattr(usage_records, "held_thousandths", amounts)
        load(*rest, at=minute(61))
        return amounts(*arguments)

    monkeypatch.setattr(usage_records, "held_thousandths", interrupted)
    tidied()

    answer = report(viewer, "usage", minute(0), minute(60), group="namespace")
    assert usage_records.held_thousandths is amounts
    assert by_group(answer, "hours", "borrowed_hours") == {
        "ours": (2, 0.5),
        "secret-space": (6, 1.5),
        None: (0, 0),
    }


def test_work_in_a_volcano_queue_that_gains_a_child_still_counts(viewer):
    held = {b.GPU: "4"}
    cluster = [
        *(v.config_map(), v.node(), v.queue("root", allocated=held)),
        v.queue("q", deserved={b.GPU: "6"}, allocated=held),
        *v.with_group(v.vcjob("one", "q", requests=held)),
    ]
    load(*cluster, at=minute(0))
    for at in (60, 120):
        load(*cluster, v.queue("child", "q"), at=minute(at))

    answer = report(viewer, "usage", minute(0), minute(120), resource=b.GPU)

    # A parent has no quota of its own, so only the first hour is set against one.
    assert by_group(answer, "hours", "of_quota", "incomplete")["q"] == (8, 0.666667, True)


def test_the_page_adds_up_each_teams_gpus_over_their_flavors(viewer):
    queue = b.cluster_queue("a", b.quota(8, b.GPU, flavor="old"))
    (group,) = queue["spec"]["resourceGroups"]
    group["flavors"].append(group["flavors"][0] | {"name": "new"})
    gpus = {"old": "2", "new": "5"}
    work = [job(on, admitted=0, on=on, requests={b.GPU: gpus[on]}) for on in gpus]
    for at in (0, 60):
        load(*map(b.flavor, gpus), queue, b.local_queue("ours", "main", "a"), *work, at=minute(at))

    page = viewer.get("/reports/usage/", {"from": stamp(0), "to": stamp(60), "group": "namespace"})

    lines = (table.lines for table in page.context["tables"])
    shown = [(row.flavor, row.hours, row.quota_hours) for ((row, *_),) in lines]
    assert shown == [("all flavors", 7, 16), ("new", 5, 8), ("old", 2, 8)]


def test_a_job_that_is_admitted_twice_in_one_second_holds_its_quota(viewer):
    over = b.condition("Evicted", False, "QuotaReserved", at=stamp(0))
    back = b.condition("Requeued", at=stamp(0))
    load(*queues(), job("j", 2, admitted=0), at=minute(0))
    for at, ended in (30, None), (60, (60, "Succeeded")):
        again = counted(job("j", 2, admitted=0, ended=ended), "Preempted", 1, over, back)
        load(*queues(), again, at=minute(at))

        answer = report(viewer, "usage", minute(0), minute(at))
        assert by_group(answer, "hours")["a"] == (2 * at / 60,)


def test_the_cost_of_a_run_whose_flavor_is_unknown_is_an_estimate(viewer):
    queue = b.cluster_queue("a", b.quota(8, flavor="old"))
    (group,) = queue["spec"]["resourceGroups"]
    group["flavors"].append(group["flavors"][0] | {"name": "new"})
    unseen = counted(job("j", 2, evicted=(60, "Preempted")), "Preempted", 1)
    unseen["status"]["accumulatedPastExecutionTimeSeconds"] = 3600
    load(b.flavor("old"), b.flavor("new"), queue, *queues()[5:6], unseen, at=minute(90))
    stored_price("cpu", "3")

    def cost():
        (total,) = report(viewer, "usage", minute(-60), minute(90))["total_costs"]
        return total["cost"], total["estimated"]

    assert cost() == (6, False)
    stored_price("cpu", "1", flavor="old")
    assert cost() == (6, True)
    notes = report(viewer, "usage", minute(-60), minute(90))["periods"][0]["notes"]
    assert "count from 2026-03-01 09:00 UTC." in notes[-1]


def test_volcanos_pods_need_no_price(viewer):
    held = {b.GPU: "4"}
    cluster = [v.config_map(), v.node(), v.queue("root"), v.queue("q", allocated=held)]
    for at in (0, 60):
        load(*cluster, *v.with_group(v.vcjob("one", "q", requests=held)), at=minute(at))
    stored_price(b.GPU, "2")

    (total,) = report(viewer, "usage", minute(0), minute(60))["total_costs"]

    assert (total["cost"], total["unpriced_resources"]) == (8, [])
