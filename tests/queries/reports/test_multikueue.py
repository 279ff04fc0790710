"""Reports and metrics count a MultiKueue job once. In the recording, 8 GPUs are in use."""

import json
from collections import Counter

import pytest
from django.core.management import call_command
from prometheus_client.parser import text_string_to_metric_families

from dashboard.collect.history.retention import tidy
from dashboard.models import Cluster, UsageDay, Workload
from tests.support import builders as b
from tests.support.multikueue import (
    later,
    load_as,
    load_both,
    manager_of_two,
    of_kind,
    recorded,
    without,
)
from tests.support.people import signed_in

pytestmark = pytest.mark.also_on_postgresql


@pytest.fixture(autouse=True)
def _hourly_dumps(db, settings):
    settings.STALE_SECONDS = 2 * 3600


def report(client, name, hours=1, **query):
    period = {"from": later(0).isoformat(), "to": later(hours * 3600).isoformat()}
    return client.get(f"/api/v1/reports/{name}/", period | query)


def gpu_hours(client, hours=1, **query):
    totals = report(client, "usage", hours, **query).json()["totals"]
    return {row["cluster"]: row["hours"] for row in totals}


def test_use_counts_on_the_worker(admin):
    load_both()
    load_both(3600)

    assert gpu_hours(admin) == {"east": 8, "hub": 0}
    assert gpu_hours(admin, cluster="hub") == {"hub": 0}
    assert "hub,kueue,fed,default,nvidia.com/gpu,0," in report(admin, "usage", format="csv").text
    assert gpu_hours(signed_in("ada", "viewer", "hub")) == {"hub": 8}


def test_a_doubt_about_use_that_counts_on_the_manager_is_marked_there(admin):
    load_both()
    load_as("hub", recorded("manager"), 3600)

    totals = report(admin, "usage", 5, cluster="hub").json()["totals"]

    assert [(row["hours"], row["incomplete"]) for row in totals] == [(8, True)]


def test_use_counts_on_the_manager_while_the_worker_is_not_read(admin, settings):
    for hour in range(4):
        load_as("hub", recorded("manager"), hour * 3600)

    assert gpu_hours(admin, 3) == {"hub": 24}

    for hour in (1, 2):
        load_as("east", recorded("worker"), hour * 3600)

    # The worker's first dump tells since when its copy has run, but nothing of the third hour.
    assert gpu_hours(admin, 3) == {"east": 16, "hub": 8}

    for cluster in Cluster.objects.all():
        tidy(cluster)

    assert UsageDay.objects.exists()
    assert gpu_hours(admin, 3) == {"east": 16, "hub": 8}


def test_waits_and_outcomes_across_clusters_count_on_the_manager(admin):
    load_both()
    for cluster, name in (("hub", "manager"), ("east", "worker")):
        objects = recorded(name)
        finished = b.condition("Finished", True, "Succeeded")
        finished["lastTransitionTime"] = f"{later(60):%FT%TZ}"
        of_kind(objects, "Workload")[0]["status"]["conditions"].append(finished)
        load_as(cluster, objects, 3600)

    def totals(name, field, **query):
        found = report(admin, name, **{"from": later(-3600).isoformat()}, **query).json()["totals"]
        return {row["cluster"]: row[field] for row in found}

    assert totals("waits", "started") == {"hub": 1}
    assert totals("waits", "still_waiting") == {"hub": 2}
    assert totals("outcomes", "outcomes") == {"hub": {"succeeded": 1}}
    assert totals("waits", "still_waiting", cluster="east") == {"east": 2}
    assert totals("outcomes", "outcomes", cluster="east") == {"east": {"succeeded": 1}}


def test_a_sum_of_metrics_over_clusters_counts_each_waiting_job_once(client, settings):
    settings.METRICS_TOKEN = "for-prometheus"
    load_both()

    scraped = client.get("/metrics", headers={"Authorization": "Bearer for-prometheus"}).text

    sums = Counter()
    for family in text_string_to_metric_families(scraped):
        for name, labels, value, *_ in family.samples:
            sums[name.removeprefix("queuedeck_"), labels["cluster"], labels.get("blocked")] += value
    waiting = {key[1:]: total for key, total in sums.items() if key[0] == "waiting_workloads"}
    assert waiting == {("hub", "true"): 1, ("hub", "false"): 1}
    assert sums["queue_dispatches", "hub", None] == sums["worker_connected", "hub", None] == 1


def test_each_job_counts_once_after_its_workloads_have_expired(admin, settings):
    load_both()
    load_both(3600)
    for cluster, name in (("hub", "manager"), ("east", "worker")):
        load_as(cluster, without(recorded(name), "Workload"), 3601)
        load_as(cluster, without(recorded(name), "Workload"), 3 * 3600)
    settings.DETAIL_DAYS = 0
    for cluster in Cluster.objects.all():
        tidy(cluster)
    since_before = {"from": later(-3600).isoformat()}

    assert not Workload.objects.exists()
    assert gpu_hours(admin, 3)["hub"] == 0
    outcomes = report(admin, "outcomes", 3, **since_before).json()["totals"]
    assert [row["cluster"] for row in outcomes] == ["hub"]

    call_command("forget", "east")

    # The period is widened to its quarter of an hour, in which the job had already run for 49 s.
    assert gpu_hours(admin, 3)["hub"] == pytest.approx(8 * (49 + 3601) / 3600)


def test_a_worker_that_is_read_under_one_name_after_another_counts_once(admin):
    for hour in range(3):
        load_as("hub", recorded("manager"), hour * 3600)
    for name, hour in (("east", 0), ("east", 1), ("renamed", 1), ("renamed", 2)):
        load_as(name, recorded("worker"), hour * 3600)
    Cluster.objects.exclude(name="hub").update(uid="of-kube-system")

    assert gpu_hours(admin, 2) == {"east": 8, "renamed": 8, "hub": 0}
    totals = report(admin, "usage", 4).json()["totals"]
    assert not any(row["incomplete"] for row in totals)


def test_a_copy_that_lost_its_job_to_an_unread_worker_is_not_taken_for_that_worker(admin):
    """Both workers admit `runs`. The manager chooses the other one, and deletes this copy."""
    manager = json.dumps(manager_of_two())
    manager = json.loads(manager.replace('"clusterName": "worker1"', '"clusterName": "worker2"'))
    finished = b.condition("Finished", True, "Succeeded", at=f"{later(3600):%FT%TZ}")
    load_as("hub", manager)
    load_as("east", recorded("worker"))
    of_kind(manager, "Workload")[0]["status"]["conditions"].append(finished)
    load_as("hub", manager, 3600)
    for seconds in (1, 3600):
        load_as("east", without(recorded("worker"), "Workload"), seconds)

    assert gpu_hours(admin)["hub"] == 8


def test_a_worker_of_which_one_namespace_is_read_leaves_the_use_on_the_manager(admin):
    load_both()
    load_both(3600)
    Cluster.objects.filter(name="east").update(namespace="fed")

    assert gpu_hours(admin, cluster="hub") == {"hub": 8}


def test_a_job_that_ends_after_the_managers_last_dump_counts_on_the_worker(admin):
    load_both()
    worker = recorded("worker")
    finished = b.condition("Finished", True, "Succeeded", at=f"{later(60):%FT%TZ}")
    of_kind(worker, "Workload")[0]["status"]["conditions"].append(finished)
    load_as("east", worker, 3600)

    totals = report(admin, "outcomes").json()["totals"]

    assert {row["cluster"]: row["outcomes"] for row in totals} == {"east": {"succeeded": 1}}
