"""Tests the demo's submitters, prices and GPU use, on a short history with few polls."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import urllib3
from django.utils import timezone

from dashboard.collect.gpu_use.collecting import collect_gpu_use
from dashboard.demo.launch import simulated_clusters
from dashboard.demo.past import poll_times
from dashboard.doctor.gpu_use import check_prometheus
from dashboard.models import Cluster, GpuChartDay, GpuCollection, GpuUse, Workload
from tests.support.builders import GPU
from tests.support.dumps import rows

CLUSTERS = "demo", "demo-volcano"


@pytest.fixture
def demo(db, settings, tmp_path, monkeypatch):
    for module in ("past", "launch"):
        monkeypatch.setattr(f"dashboard.demo.{module}.HISTORY", timedelta(hours=36))
    monkeypatch.setattr("dashboard.demo.past._STEPS", [(timedelta.max, timedelta(hours=12))])
    settings.DEMO, settings.KUBECONFIG = True, str(tmp_path / "kubeconfig")
    settings.DEMO_PROMETHEUS_FILE, settings.PROMETHEUS_URL = tmp_path / "prometheus.json", {}
    with simulated_clusters():
        yield


def sign_in(client, role):
    assert client.post("/demo/sign-in/", {"role": role}).status_code == 302


def test_the_history_reaches_back_over_the_longest_last_week():
    berlin = ZoneInfo("Europe/Berlin")  # Its clocks went back on 25 October 2026.
    sunday_night = datetime(2026, 10, 25, 23, 59, 59, tzinfo=berlin).astimezone(UTC)

    assert next(poll_times(sunday_night)) <= datetime(2026, 10, 12, tzinfo=berlin)


def test_the_demo_opens_on_own_jobs_idle_jobs_and_exact_costs(demo, client):
    for role in ("member", "admin"):
        sign_in(client, role)
        mine = rows(client, "workloads", mine="true")
        assert {(job["cluster"], job["submitter"]) for job in mine} == {
            (cluster, f"demo-{role}") for cluster in CLUSTERS
        }

    idle = {job["job"]["name"]: job for job in rows(client, "workloads", attention="idle")}
    assert set(idle) == {"jupyter-lab", "forecast-tuning"}
    notebook = {"cluster": "demo", "workload": idle["jupyter-lab"]["uid"]}
    could_start = client.get("/api/v1/idle-gpus/could-start/", notebook).content.decode()
    assert "render-scenes" in could_start
    assert "depth-finetune" in could_start

    start = (timezone.now() - timedelta(hours=30)).isoformat()
    report = client.get("/api/v1/reports/usage/", {"from": start, "resource": GPU}).json()
    for row in (row for row in report["results"] if row["hours"]):
        assert (row["incomplete"], row["estimated"], row["unpriced_hours"]) == (False, False, 0)
    costs = client.get("/api/v1/reports/usage/", {"from": start}).json()["total_costs"]
    assert [total["unpriced_resources"] for total in costs] == [[], []]
    by_name = {(row["group"], row["flavor"]): row for row in report["results"]}
    # The notebook has had 4 GPUs for 10 hours, at 1.40 each, and used them lightly for 3.
    notebook = by_name["vision", "l40s"]
    assert notebook["hours"] == pytest.approx(40, abs=2)
    assert float(notebook["cost"]) == pytest.approx(1.4 * notebook["hours"], abs=0.01)
    assert 0 < notebook["busy_hours"] < 4 * 3 / 2
    # The pod of pose-estimator has no node.
    assert by_name["vision", "l4"]["running_hours"] == 0 < by_name["vision", "l4"]["hours"]


def test_the_collector_goes_on_from_the_stored_past(demo, settings):
    def latest_use():
        columns = "workload__job_name", "utilization", "is_idle"
        return {name: rest for name, *rest in GpuUse.current().values_list(*columns)}

    def chart(name):
        days = GpuChartDay.objects.filter(workload=Workload.objects.get(job_name=name))
        return dict(point for day in days for point in day.points())

    stored = chart("value-model")
    GpuChartDay.objects.filter(workload__job_name="value-model").delete()
    GpuUse.objects.all().delete()
    for collection in GpuCollection.objects.all():
        collection.collected_until, collection.measured_at = collection.collected_until - 3600, None
        collection.save()

    for cluster in Cluster.objects.all():
        collect_gpu_use(cluster)
        assert [check.text for check in check_prometheus(cluster) if "unknown" in check.text] == []

    assert set(GpuCollection.objects.values_list("error", flat=True)) == {""}
    assert len(chart("value-model")) >= 11
    assert chart("value-model").items() <= stored.items()
    assert 0.2 < latest_use()["value-model"][0] < 0.4
    assert latest_use()["jupyter-lab"] == [0, True]
    assert "click-replay" not in latest_use()  # Its pods have no node.
    url = f"{settings.PROMETHEUS_URL['demo']}/api/v1"
    for path in "query?query=up&time=1", "query", "query_range?start=0&end=999999&step=1":
        assert urllib3.request("GET", f"{url}/{path}").status == 400
