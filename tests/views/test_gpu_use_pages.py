"""Checks the pages that show GPU use. `full_cohort` has the figures."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.models import Cluster, GpuCollection
from dashboard.views import idle_gpus
from tests.support.dumps import load, minute, workload
from tests.support.gpu_samples import second
from tests.support.idle_gpus import (
    NOW,
    full_cohort,
    job_samples,
    load_full_cohort,
    measure,
    running,
)
from tests.support.pages import text

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _without_a_deadline(monkeypatch):
    monkeypatch.setattr(idle_gpus, "_MAX_SECONDS_AT_ONCE", 3600)


def page_of(job_name):
    return f"/workloads/prod/{workload(job_name).uid}/"


def test_a_member_sees_their_idle_job_and_only_counts_of_other_teams(member):
    load_full_cohort()
    answer = member.get("/idle-gpus/")
    assert "notebook Job" in text(answer)
    assert "2 GPUs a100 3 h 6.0 next, and 1 job of other teams" in text(answer)
    assert "secret" not in answer.text
    assert "secret" not in member.get("/idle-gpus/could-start/").text


def test_only_those_who_may_deactivate_get_the_link(member, viewer):
    load_full_cohort()
    link = f"{page_of('notebook')}actions/?action=deactivate"
    assert link in member.get("/idle-gpus/").text
    assert link not in viewer.get("/idle-gpus/").text


def test_the_page_of_a_large_cluster_simulates_nothing_itself(admin, monkeypatch):
    load_full_cohort()
    monkeypatch.setattr(idle_gpus, "_MAX_WORKLOADS_AT_ONCE", 5)
    rows = admin.get("/idle-gpus/").context["rows"]
    assert [row.could_start for row in rows] == [None] * 3
    assert "2 jobs could start" in text(admin.get(rows[1].could_start_url))


def test_the_number_of_queries_does_not_grow_with_the_idle_jobs(admin):
    counts = []
    for size in 2, 9:
        names = [f"idle{size}x{number}" for number in range(size)]
        load(*full_cohort(), *(running(name, 1) for name in names), at=minute(NOW))
        GpuCollection.objects.all().delete()
        measure([sample for name in names for sample in job_samples(name, 1, 0)])
        with CaptureQueriesContext(connection) as queries:
            assert len(admin.get("/idle-gpus/").context["rows"]) == size
            for url in "/", "/workloads/", "/api/v1/workloads/", "/api/v1/idle-gpus/":
                admin.get(url)
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_needs_attention_counts_the_idle_jobs_that_the_user_sees(admin, member):
    load_full_cohort()
    assert "3 workloads have held 7 GPUs at zero utilization" in text(admin.get("/"))
    assert "1 workload has held 2 GPUs at zero utilization" in text(member.get("/"))


def test_pages_say_at_least_where_only_some_gpus_are_measured(admin):
    load_full_cohort()
    assert "at least 2 busy" in text(admin.get("/"))
    queue_page = text(admin.get("/cluster-queues/prod/kueue/research/"))
    assert "at least 2" in queue_page
    assert "Of the allocated 8 GPUs on a100, utilization is measured for 6." in queue_page
    capacity_page = text(admin.get("/capacity/"))
    assert "Busy at least 2 measured for 12 of the 14 allocated" in capacity_page


def test_a_jobs_page_says_that_it_is_idle_or_why_that_is_unknown(member):
    load_full_cohort()
    assert "All of them have been at zero for 3 h" in text(member.get(page_of("notebook")))
    assert "are idle" not in text(member.get(page_of("train")))
    unmeasured = member.get(page_of("unmeasured"))
    assert "does not have a series for each of its GPUs" in text(unmeasured)
    assert 'data-chart="gpu"' not in unmeasured.text


def test_only_viewers_and_admins_see_prometheus_error(viewer, member):
    load(*full_cohort(), at=minute(NOW))
    GpuCollection.objects.create(cluster=Cluster.objects.get(), error="secret-host refused.")
    for url in "/idle-gpus/", "/capacity/", page_of("train"):
        assert "secret-host refused." in text(viewer.get(url))
        shown = text(member.get(url))
        assert "has not given a measurement yet" in shown
        assert "secret-host" not in shown


def test_a_warning_beside_fresh_figures_explains_an_unmeasured_job(viewer):
    load_full_cohort()
    GpuCollection.objects.update(error="It has series of several clusters.")
    assert "series of several clusters" in text(viewer.get(page_of("unmeasured")))
    assert "series of several clusters" not in text(viewer.get(page_of("train")))


def test_the_chart_breaks_where_use_is_unknown_and_outlives_the_job(member):
    load_full_cohort()
    url = page_of("train")
    load(*(item for item in full_cohort() if "train" not in str(item)), at=minute(NOW + 5))
    assert 'data-chart="gpu"' in member.get(url).text
    figure = member.get(f"{url}charts/").json()["gpu"]
    assert figure["data"][1]["y"] == [75] * 13 + [None] + [50] * 19 + [None]
    gaps = [(shape["x0"], shape["x1"]) for shape in figure["layout"]["shapes"]]
    assert gaps == [(1000 * second(60), 1000 * second(90))]


def test_without_prometheus_there_is_only_one_hint_for_admins(admin, viewer):
    load(*full_cohort(), at=minute(NOW))
    Cluster.objects.update(context="prod")
    for url in "/", "/capacity/", "/cluster-queues/prod/kueue/research/", page_of("train"):
        shown = text(viewer.get(url))
        assert not any(word in shown for word in ("Busy", "Idle GPUs", "utilization", "PROMETHEUS"))
    assert "QUEUEDECK_PROMETHEUS_URL" in text(admin.get("/capacity/"))
