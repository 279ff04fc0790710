"""Checks what the API says of GPU use. `full_cohort` has the figures, and sums are done by hand."""

from datetime import timedelta
from decimal import Decimal

import pytest

from dashboard.models import Cluster, GpuCollection, GpuUse, Price, Workload
from tests.support import builders as b
from tests.support import multikueue, volcano_pods
from tests.support import volcano as v
from tests.support.dumps import load, minute, rows, stamp, workload
from tests.support.gpu_samples import samples
from tests.support.idle_gpus import (
    NOW,
    full_cohort,
    full_cohort_samples,
    job_samples,
    load_full_cohort,
    mark_idle,
    measure,
)

pytestmark = [pytest.mark.django_db, pytest.mark.also_on_postgresql]


def by_job(client, path, *fields, **query):
    listed = rows(client, path, **query)
    return {row["job"]["name"]: tuple(row[field] for field in fields) for row in listed}


def busy(client, path):
    return {
        row["name"]: (quota["allocated"], quota["measured"], quota["busy"])
        for row in rows(client, path)
        for quota in row["quotas"]
        if quota["resource"] == b.GPU
    }


def could_start(client, job_name=None):
    url = "/api/v1/idle-gpus/could-start/"
    if job_name:
        (url,) = by_job(client, "idle-gpus", "could_start_url")[job_name]
    answer = client.get(url).json()
    return {row["job"]["name"] for row in answer["named"]}, answer["others"]


def set_price(flavor, amount, since=-600):
    Price.objects.create(
        cluster=Cluster.objects.get(),
        flavor=flavor,
        resource=b.GPU,
        amount=Decimal(amount),
        currency="EUR",
        starts_at=minute(since),
        time_zone="UTC",
        entered_at=minute(0),
    )


def test_a_workload_has_its_utilization_and_is_idle_after_an_hour(admin):
    load_full_cohort()
    assert by_job(admin, "workloads", "gpu_utilization", "idle_since") == {
        "notebook": (0, stamp(0)),
        "train": (0.5, None),
        "secret-idle": (0, stamp(60)),
        "secret-resting": (0, None),
        "forgotten": (0, stamp(0)),
        **dict.fromkeys(["unmeasured", "next", "secret-next", "large"], (None, None)),
    }
    assert admin.get("/api/v1/jobs/ours/train/").json()["workload"]["gpu_utilization"] == 0.5


def test_queues_and_capacity_have_busy_and_measured_beside_allocated(admin, member):
    load_full_cohort()
    own = {"research": (8, 6, 2)}
    assert busy(admin, "cluster-queues") == own | {"secret-queue": (6, 6, 0), "small": (1, 1, 0)}
    assert busy(member, "cohorts") == {"root": (14, 12, 2)}
    assert busy(member, "local-queues") == {"main": (8, 6, 2)}
    found = {row["flavor"]: (row["measured"], row["busy"]) for row in rows(admin, "capacity")}
    assert found == {"a100": (12, 2), "t4": (1, 0)}


def test_a_queue_with_no_measured_gpu_has_unknown_busy(admin):
    load(*full_cohort(), at=minute(NOW))
    measure(job_samples("train", 4, 0.5))
    assert busy(admin, "cluster-queues")["secret-queue"] == (6, None, None)


@pytest.mark.parametrize("case", ["never collected", "dump", "polled"])
def test_without_a_recent_measurement_all_is_unknown(admin, case):
    load(*full_cohort(), at=minute(NOW))
    if case != "never collected":
        measure(full_cohort_samples())
        assert len(rows(admin, "idle-gpus")) == 3  # This also fills the caches.
    if case == "dump":
        for model in GpuCollection, GpuUse:
            model.objects.update(measured_at=minute(NOW) - timedelta(minutes=16))
    elif case == "polled":
        Cluster.objects.update(context="prod")  # Its measurement is then long past.
    assert set(by_job(admin, "workloads", "gpu_utilization", "idle_since").values()) == {
        (None, None)
    }
    assert busy(admin, "cohorts") == {"root": (14, None, None)}
    assert {row["busy"] for row in rows(admin, "capacity")} == {None}
    assert rows(admin, "workloads", attention="idle") == []
    answer = admin.get("/api/v1/idle-gpus/").json()
    assert (answer["results"], answer["unmeasured_clusters"]) == ([], ["prod"])


def test_a_past_moment_has_the_utilization_of_its_last_step(admin, settings):
    settings.STALE_SECONDS = 10**6
    load(*full_cohort(), at=minute(0))
    load_full_cohort()
    for at, utilization in (32, 0.75), (80, None), (100, 0.5):
        found = by_job(admin, "workloads", "gpu_utilization", at=stamp(at))
        assert found["train"] == (utilization,)
    assert {row["busy"] for row in rows(admin, "capacity", at=stamp(100))} == {None}


def test_the_series_leaves_out_unknown_steps(member):
    load_full_cohort()
    url = f"/api/v1/workloads/prod/{workload('train').uid}/gpu-utilization/"
    assert member.get(url, {"from": stamp(55), "to": stamp(95)}).json() == {
        "step_seconds": 300,
        "results": [{"at": stamp(55), "utilization": 0.75}, {"at": stamp(90), "utilization": 0.5}],
    }


def test_idle_jobs_are_ranked_by_gpu_hours_and_members_see_their_own(admin, member):
    load_full_cohort()
    found = by_job(admin, "idle-gpus", "gpus", "idle_seconds", "gpu_hours", "cost", page_size=2)
    assert list(found.items()) == [
        ("secret-idle", (4, 7200, 8, None)),
        ("notebook", (2, 10800, 6, None)),
        ("forgotten", (1, 10800, 3, None)),
    ]
    assert by_job(admin, "workloads", attention="idle").keys() == found.keys()
    assert list(by_job(member, "idle-gpus")) == ["notebook"]
    assert list(by_job(member, "workloads", attention="idle")) == ["notebook"]


def test_prices_decide_the_order_and_each_hour_has_its_own(admin):
    load_full_cohort()
    set_price("a100", 3)
    set_price("a100", 1, since=60)
    set_price("t4", 5)
    assert list(by_job(admin, "idle-gpus", "cost", "currency").items()) == [
        ("forgotten", (3 * 5, "EUR")),
        ("notebook", (2 * 3 + 4 * 1, "EUR")),
        ("secret-idle", (8 * 1, "EUR")),
    ]


def test_a_job_with_no_price_is_not_ranked_as_free(admin):
    load_full_cohort()
    set_price("t4", 2, since=120)
    assert list(by_job(admin, "idle-gpus", "cost", "cost_is_lower_bound").items()) == [
        ("secret-idle", (None, False)),
        ("notebook", (None, False)),
        ("forgotten", (2, True)),
    ]


def test_kueues_model_says_who_could_start(admin, member):
    load_full_cohort()
    assert could_start(admin, "notebook") == ({"next", "secret-next"}, 0)
    assert could_start(admin, "forgotten") == (set(), 0)
    assert could_start(admin) == ({"next", "secret-next", "large"}, 0)
    assert could_start(member, "notebook") == could_start(member) == ({"next"}, 1)
    theirs = {"workload": workload("secret-idle").uid}
    assert member.get("/api/v1/idle-gpus/could-start/", theirs).status_code == 404


@pytest.mark.parametrize(
    ("idle_pods", "starts"),
    [(["train-0", "train-1", "train-2"], {"large"}), (["tune-0"], set())],
)
def test_volcanos_model_says_who_could_start(admin, idle_pods, starts):
    """`large` needs 6 GPUs on one node. `train` has 6 of the full node east, and `tune` has 2."""
    objects = [item for item in volcano_pods.contended() if item["metadata"]["name"] != "sweep-1"]
    load(*objects, at=minute(0))
    load(*objects, at=minute(NOW))
    measure(
        [
            sample
            for pod in idle_pods
            for gpu in "ab"
            for sample in samples(pod, 0, 60, NOW, device=pod + gpu)
        ]
    )
    assert could_start(admin, idle_pods[0][:-2]) == (starts, 0)
    assert busy(admin, "cluster-queues")["light"] == (10, 2 * len(idle_pods), 0)


def test_a_managers_workload_is_idle_if_its_copy_is_and_is_listed_once(admin):
    multikueue.load_both()
    copy = Workload.objects.get(cluster__name="east", state="admitted", origin__gt="")
    mark_idle(copy, multikueue.later(0))
    for asked, listed_on in ("", "hub"), ("hub", "hub"), ("east", "east"):
        idle = rows(admin, "workloads", attention="idle", cluster=asked)
        assert [(row["cluster"], row["gpu_utilization"]) for row in idle] == [(listed_on, 0)]
        assert [row["cluster"] for row in rows(admin, "idle-gpus", cluster=asked)] == [listed_on]


def test_a_job_that_both_schedulers_queue_is_listed_once(admin):
    group = v.pod_group("group", "default", owner=("batch/v1", "Job", "notebook"))
    load(*full_cohort(), v.config_map(), v.queue("default"), group, at=minute(NOW))
    for row in Workload.objects.filter(job_name="notebook"):
        mark_idle(row, minute(NOW))
    assert [row["scheduler"] for row in rows(admin, "idle-gpus")] == ["kueue"]
    asked = {"workload": Workload.objects.get(name="group").uid}
    assert admin.get("/api/v1/idle-gpus/could-start/", asked).status_code == 200


def test_metrics_have_busy_measured_and_idle_gpus(admin, settings):
    load_full_cohort()
    settings.METRICS_TOKEN = "token"
    text = admin.get("/metrics", headers={"Authorization": "Bearer token"}).text
    lines = [line for line in text.splitlines() if "_gpus_" in line and 'queue="root"' in line]
    assert {line.partition("{")[0]: float(line.split()[-1]) for line in lines} == {
        "queuedeck_gpus_busy": 2,
        "queuedeck_gpus_measured": 12,
        "queuedeck_gpus_idle": 6,
    }
