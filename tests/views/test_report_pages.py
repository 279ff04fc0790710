"""Reads the report pages as a person does: cell by cell, and by following their links."""

import csv
import re
from html import unescape
from types import SimpleNamespace

import pytest

from dashboard.collect.gpu_use.storing import store_gpu_use
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.dumps import load, minute, stamp
from tests.support.gpu_samples import gpu_job, gpu_queues, samples, second
from tests.support.history import job, queues
from tests.support.multikueue import later, load_both
from tests.support.pages import text
from tests.support.prices import stored_price
from tests.support.report_cases import HOUR, load_an_hour, submitted_by

ALL_CLUSTERS = HOUR | {"clusters": "together"}


@pytest.fixture(autouse=True)
def _hourly_dumps(db, settings):
    settings.STALE_SECONDS = 3600


def words(html):
    return text(SimpleNamespace(text=html))


def row_html(page, title):
    rows = re.findall(r'<th scope="row">(.*?)</th>(.*?)</tr>', page.text, re.DOTALL)
    return next(heading + rest for heading, rest in rows if words(heading) == title)


def cells(page, title):
    """Return the cells of the first row that has this title, by their column."""
    found = re.findall(r'data-label="([^"]+)"[^>]*>(.*?)</td>', row_html(page, title), re.DOTALL)
    return {column: words(content) for column, content in found}


def bar(page, title):
    return dict(re.findall(r'<i class="([\w-]+)" style="width:([\d.]+)%', row_html(page, title)))


def jobs_behind(client, html):
    link = unescape(re.search(r'href="([^"]+)"', html)[1])
    return [run.job_name for run in client.get(link).context["runs"]]


def with_pods_ready(workload, is_ready):
    workload["status"]["conditions"].append(b.condition("PodsReady", is_ready, at=stamp(0)))
    return workload


def test_quota_that_is_held_with_no_pods_shows_in_the_row_and_its_bar(viewer):
    work = [
        with_pods_ready(gpu_job("train", 48), True),
        with_pods_ready(gpu_job("stuck", 49), False),
    ]
    for at in (0, 60):
        load(*gpu_queues(), *work, at=minute(at))

    page = viewer.get("/reports/usage/", HOUR)

    row = cells(page, "a")
    assert (row["Held"], row["Admitted"], row["Pods running"]) == (
        "97.0",
        "97.0",
        "48.0 49% of held",
    )
    assert (row["Of quota"], row["Peak use"]) == ("97% 51% of it ran no pods", "97 p95 97")
    assert bar(page, "a") == {"own": "48.0", "podless": "49.0"}


def test_busy_is_a_lower_bound_while_some_gpus_are_not_measured(viewer):
    for at in (0, 60):
        load(*gpu_queues(), gpu_job("train"), gpu_job("unmeasured"), at=minute(at))
    store_gpu_use(Cluster.objects.get(), samples("train-bcdfg", 0.2, 0, 60), second(60))

    page = viewer.get("/reports/usage/", HOUR)

    assert cells(page, "a")["Busy"] == "≥0.2 20% of measured"
    assert bar(page, "a") == {"own": "0.2", "not-busy": "0.8", "unread": "1.0"}


def test_columns_that_no_row_knows_give_way_to_one_hint_each(viewer):
    queue = b.cluster_queue("a", b.quota(4), b.quota(4, b.GPU))
    work = job("j", admitted=0, requests={"cpu": "1", b.GPU: "1"})
    for at in (0, 60):
        load(b.flavor(), queue, b.local_queue("ours", "main", "a"), work, at=minute(at))

    page = viewer.get("/reports/usage/", HOUR)

    assert list(cells(page, "a")) == [
        *("Held", "Admitted", "Quota", "Of quota", "Idle while others waited"),
        *("Peak use", "Peak demand"),
    ]
    hints = "waitForPodsReady", "QUEUEDECK_PROMETHEUS_URL", "An admin sets prices"
    assert [text(page).count(hint) for hint in hints] == [1, 1, 1]


def test_a_gap_is_marked_in_the_row_and_in_the_total(viewer):
    """A job of 2 cores vanishes in a gap of 2 hours, after 1 hour. Prices are for 0.50."""
    for at in (0, 60):
        load(*queues(), job("j", 2, admitted=0), at=minute(at))
    load(*queues(), at=minute(180))
    stored_price("cpu", "0.5")

    page = viewer.get("/reports/usage/", {"from": stamp(0), "to": stamp(180)})

    for title, quota in (("a", "12.0 8.0 carried"), ("Total", "42.0 28.0 carried")):
        row = cells(page, title)
        assert (row["Held"], row["Cost in USD"]) == ("at least 2.0", "at least 1.00")
        assert row["Quota"] == quota
    assert cells(page, "secret-queue")["Held"] == "0"
    assert "quota is carried from the nearest poll" in text(page)


def test_hours_with_no_price_are_named_beside_the_cost(viewer):
    """The price begins at midnight, after 15 of the 16 hours."""
    for at in (0, 16 * 60):
        load(*queues(), job("j", 2, admitted=0), at=minute(at))
    stored_price("cpu", "0.5", start="2026-03-02")

    page = viewer.get("/reports/usage/", {"from": stamp(0), "to": stamp(16 * 60)})

    assert cells(page, "a")["Cost in USD"] == "at least 1.00 30.0 with no price"
    assert "at least 1.00Some hours of cpu have no price." in text(page)


def test_runs_of_an_unknown_flavor_have_a_table_that_says_so(viewer):
    queue = b.cluster_queue("a", b.quota(8, b.GPU, flavor="old"))
    (group,) = queue["spec"]["resourceGroups"]
    group["flavors"].append(group["flavors"][0] | {"name": "new"})
    shared = b.flavor("old"), b.flavor("new"), queue, b.local_queue("ours", "main", "a")
    over = gpu_job("over", 2, evicted=(30, "Preempted"))
    over["status"]["conditions"].append(b.condition("PodsReady", at=stamp(10)))
    load(*shared, at=minute(-1))
    load(*shared, over, at=minute(60))

    page = viewer.get("/reports/usage/", HOUR)

    assert "GPU-hours with no known flavor" in text(page)


def test_a_loss_or_a_wait_that_was_not_measured_is_never_nothing(viewer):
    def preempted(name, times, **options):
        workload = job(name, evicted=(30, "Preempted"), **options)
        workload["status"]["schedulingStats"] = {
            "evictions": [{"reason": "Preempted", "count": times}]
        }
        return workload

    theirs = {"namespace": "secret-space", "into": "secret-queue"}
    load(*queues(), job("unseen"), job("seen", 4, admitted=0, **theirs), at=minute(0))
    load(*queues(), preempted("unseen", 1), preempted("seen", 1, **theirs), at=minute(60))

    outcomes, waits = (viewer.get(f"/reports/{name}/", HOUR) for name in ("outcomes", "waits"))

    lost = [
        cells(outcomes, title)["Lost to preemption"] for title in ("a", "secret-queue", "Total")
    ]
    assert lost == [
        "unknown 1 not fully measured",
        "2.0 core-hours on default",
        "at least 2.0 core-hours on default 1 not fully measured",
    ]
    assert [cells(waits, title)["Unmeasured"] for title in ("a", "All")] == ["1", "1"]
    assert cells(waits, "All")["Median"].startswith("≈")


@pytest.mark.parametrize("nameless_jobs", [[], [gpu_job("nameless")]])
def test_quota_that_no_submitter_has_does_not_shrink_their_bars(viewer, nameless_jobs):
    work = submitted_by("ada", gpu_job("large", 4)), submitted_by("bob", gpu_job("small", 2))
    for at in (0, 60):
        load(*gpu_queues(), *work, *nameless_jobs, at=minute(at))

    page = viewer.get("/reports/usage/", HOUR | {"group": "submitter"})

    assert (bar(page, "ada"), bar(page, "bob")) == ({"unread": "100.0"}, {"unread": "50.0"})
    assert "<b " not in row_html(page, "Unknown, and all quota")


def test_rows_and_counts_lead_to_their_runs(viewer):
    load_an_hour()
    usage, waits, outcomes = (
        viewer.get(f"/reports/{name}/", HOUR | {"group": "submitter"})
        for name in ("usage", "waits", "outcomes")
    )

    def behind(page, title, column):
        return jobs_behind(viewer, row_html(page, title).partition(f'data-label="{column}"')[2])

    assert jobs_behind(viewer, row_html(usage, "ada & co")) == ["done"]
    assert behind(waits, "ada & co", "Longest") == ["patient", "done"]
    assert behind(waits, "All", "Still waiting") == ["patient", "victim"]
    assert behind(outcomes, "Unknown", "Failed") == ["broke"]
    assert behind(outcomes, "Total", "Succeeded") == ["done"]
    assert behind(outcomes, "Total", "Evictions") == ["victim"]


def test_one_page_adds_up_all_clusters_and_its_csv_does_too(viewer, member):
    load_an_hour()
    load_an_hour("lab")

    one = viewer.get("/reports/usage/", HOUR | {"cluster": "lab"})
    page = viewer.get(one.context["all_clusters_link"])

    assert (cells(one, "Total")["Peak use"][0], cells(page, "Total")["Peak use"][:2]) == ("8", "16")
    assert cells(page, "Total")["Held"] == "8.5"
    assert "lab: 100% was observed." in text(page)
    assert jobs_behind(viewer, row_html(page, "lone")) == ["loner", "loner"]
    rows = csv.DictReader(viewer.get(page.context["csv_link"]).text.splitlines())
    assert {row["group"]: row["hours"] for row in rows} == {
        "secret-queue": "4",
        "a": "2.5",
        "lone": "2",
    }
    for name in ("usage", "waits", "outcomes"):
        own = member.get(f"/reports/{name}/", ALL_CLUSTERS)
        assert "All clusters, your namespaces" in text(own)
        assert not re.search("secret|lone", own.text)


def test_a_page_of_all_clusters_counts_a_dispatched_job_once(admin):
    load_both()
    load_both(3600)
    hour = {"from": later(0).isoformat(), "to": later(3600).isoformat()}

    page = admin.get("/reports/usage/", ALL_CLUSTERS | hour)

    assert cells(page, "fed")["Held"] == "8.0"


def test_a_page_of_all_clusters_is_refreshed_when_any_of_them_changes(viewer):
    for cluster in ("prod", "lab"):
        load(*queues(), cluster=cluster, at=minute(60))
    headers = {"HX-Request": "true", "If-None-Match": viewer.get("/reports/", ALL_CLUSTERS)["ETag"]}
    assert viewer.get("/reports/", ALL_CLUSTERS, headers=headers).status_code == 304

    load(*queues(), job("j", admitted=0), cluster="prod", at=minute(61))

    assert cells(viewer.get("/reports/", ALL_CLUSTERS, headers=headers), "a")["Held"] == "1.0"
