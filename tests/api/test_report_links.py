"""Follows each row of a report to its runs, and reads the totals and costs that a bill needs."""

import csv
from collections import Counter

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute
from tests.support.gpu_samples import gpu_job, gpu_queues
from tests.support.history import by_group, job, queues, report
from tests.support.multikueue import later, load_as, load_both, recorded
from tests.support.people import signed_in
from tests.support.prices import stored_price
from tests.support.report_cases import GROUPINGS, HOUR, load_an_hour


@pytest.fixture(autouse=True)
def _hourly_dumps(db, settings):
    settings.STALE_SECONDS = 2 * 3600


def runs_of(client, row):
    answer = client.get(row["runs"])
    assert answer.status_code == 200, answer.content
    return answer.json()["results"]


def names(client, row):
    return [run["job"]["name"] for run in runs_of(client, row)]


def listed_hours(client, row):
    held = (part for run in runs_of(client, row) for part in run["resource_hours"])
    return sum(part["hours"] for part in held if part["resource"] == row["resource"])


def as_csv(client, name, **query):
    answer = client.get(f"/api/v1/reports/{name}/", HOUR | query | {"format": "csv"})
    return list(csv.DictReader(answer.text.splitlines()))


def test_each_link_lists_what_its_row_counted_in_every_grouping(viewer):
    load_an_hour()

    for grouping in GROUPINGS:
        usage = report(viewer, "usage", **HOUR, **grouping)
        assert [row["hours"] for row in usage["totals"]] == [4.25]
        for row in usage["results"] + usage["totals"]:
            assert listed_hours(viewer, row) == row["hours"], row
        waits = report(viewer, "waits", **HOUR, **grouping)
        for row in waits["results"] + waits["totals"] + waits["by_priority"] + waits["by_size"]:
            runs = runs_of(viewer, row)
            counted = {"started": row["started"], "still-waiting": row["still_waiting"]}
            assert Counter(run["wait"] for run in runs) == Counter(counted), row
            assert runs[0]["wait_seconds"] == row["longest_seconds"], row
        outcomes = report(viewer, "outcomes", **HOUR, **grouping)
        for row in outcomes["results"] + outcomes["totals"]:
            counted = row["outcomes"] | {"preempted": row["evictions"].get("Preempted", 0)}
            assert Counter(run["outcome"] for run in runs_of(viewer, row)) == Counter(counted), row


@pytest.mark.parametrize(
    ("grouping", "jobs"),
    [
        ({"group": "cohort"}, {"loner"}),
        ({"label": "team"}, {"loner"}),
        ({"group": "submitter"}, {"loner", "broke"}),
    ],
)
def test_the_row_with_no_group_leads_to_the_runs_that_have_none(viewer, grouping, jobs):
    load_an_hour()

    *_, last = report(viewer, "usage", **HOUR, **grouping)["results"]

    assert (last["group"], set(names(viewer, last))) == (None, jobs)


def test_who_waited_longest_ends_at_a_job(viewer):
    load_an_hour()

    (total,) = report(viewer, "waits", **HOUR)["totals"]

    assert names(viewer, total)[:3] == ["patient", "victim", "done"]


def test_a_volcano_row_leads_to_its_runs_though_it_has_no_local_queue_or_flavor(viewer):
    for at in (0, 60):
        load(*v.two_teams(), at=minute(at))

    rows = report(viewer, "usage", **HOUR, group="local-queue", resource=b.GPU)["results"]

    assert [names(viewer, row) for row in rows if row["group"] == "ours"] == [["train"]]


def test_over_all_clusters_the_row_with_no_flavor_has_only_volcanos_runs(viewer):
    for at in (0, 60):
        load(*v.two_teams(), cluster="lab", at=minute(at))
        load(*gpu_queues(), gpu_job("flavored"), at=minute(at))

    answer = report(viewer, "usage", **HOUR, group="namespace", clusters="together", resource=b.GPU)

    ours = {
        row["flavor"]: names(viewer, row) for row in answer["results"] if row["group"] == "ours"
    }
    assert ours == {None: ["train"], "default": ["flavored"]}


def test_a_dispatched_job_is_listed_where_its_row_counts_it(admin):
    load_both()
    load_both(3600)
    hour = later(0), later(3600)

    def clusters(client, name, **query):
        totals = report(client, name, *hour, **query)["totals"]
        return {row["cluster"]: {run["cluster"] for run in runs_of(client, row)} for row in totals}

    assert clusters(admin, "usage") == {"east": {"east"}, "hub": set()}
    assert clusters(admin, "usage", clusters="together") == {None: {"east"}}
    assert clusters(signed_in("ada", "viewer", "hub"), "usage") == {"hub": {"hub"}}
    assert clusters(admin, "waits", clusters="together") == {None: {"hub"}}
    assert clusters(admin, "waits", cluster="east") == {"east": {"east"}}


def test_a_managers_run_is_listed_for_the_time_that_its_worker_was_not_read(admin):
    load_both()
    load_as("hub", recorded("manager"), 3600)

    (total,) = report(admin, "usage", later(0), later(3600), cluster="hub")["totals"]

    assert total["hours"] > 0
    assert {run["cluster"] for run in runs_of(admin, total)} == {"hub"}


@pytest.fixture
def billed():
    """A job holds 2 cores at 0.50, 1 GPU at 3 and 1 GiB with no price, for an hour."""
    quotas = b.quota(4), b.quota(4, b.GPU), b.quota("8Gi", "memory")
    work = job("j", admitted=0, requests={"cpu": "2", b.GPU: "1", "memory": "1Gi"})
    others = [item for item in queues() if item["metadata"]["name"] != "a"]
    for at in (0, 60):
        load(*others, b.cluster_queue("a", *quotas), work, at=minute(at))
    stored_price("cpu", "0.5")
    stored_price(b.GPU, "3")


def test_a_groups_cost_adds_up_all_resources_and_names_those_with_no_price(viewer, billed):
    fields = "cost", "currency", "cost_incomplete", "unpriced_resources"

    def costs():
        answer = report(viewer, "usage", **HOUR, label="team")
        return [by_group({"results": answer[name]}, *fields) for name in ("costs", "total_costs")]

    partial, whole = (4, "USD", True, ["memory"]), (4.25, "USD", False, [])
    assert costs() == [{"vision": partial}, {None: partial}]
    stored_price("memory", "0.25")
    assert costs() == [{"vision": whole}, {None: whole}]


def test_a_csv_has_marked_totals_only_if_they_are_asked_for(viewer, billed):
    plain = as_csv(viewer, "usage", resource="cpu")
    rows = as_csv(viewer, "usage", resource="cpu", totals="true")

    assert list(plain[0])[:14] == [
        *("cluster", "scheduler", "group", "flavor", "resource", "hours", "borrowed_hours"),
        *("quota_hours", "of_quota", "idle_hours", "incomplete", "start", "end", "observed"),
    ]
    assert rows[:2] == [row | {"total": "false"} for row in plain]
    assert [(row["group"], row["resource"], row["cost"], row["total"]) for row in rows[2:]] == [
        ("(total)", "cpu", "1", "true"),
        ("a", "(total)", "1", "true"),
        ("(total)", "(total)", "1", "true"),
    ]


def test_volcanos_csv_says_that_its_loss_to_preemption_is_unknown(viewer):
    for at, phase in ((0, "Running"), (30, "Completed")):
        work = v.with_group(v.vcjob("j", "q", phase), phase)
        work[0]["status"]["state"]["lastTransitionTime"] = f"{minute(at):%FT%TZ}"
        load(v.queue("root"), v.queue("q"), *work, at=minute(at))

    rows = as_csv(viewer, "outcomes", totals="true")

    lost = [row for row in rows if row["measure"] == "lost_to_preemption"]
    marks = [(row["group"], row["hours"], row["incomplete"]) for row in lost]
    assert marks == [("q", "", "true"), ("(total)", "", "true")]
