"""Tests that the name of what made a workload's pods or Job finds that workload."""

from pathlib import Path

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, load_bytes, rows

DUMP = Path(__file__).parents[1] / "cases/kueue-job-kinds/dump.json"


def found(client, name):
    return [row["job"]["name"] for row in rows(client, "workloads", job_name=name)]


def test_a_deployments_or_pod_groups_name_finds_its_workloads(admin):
    load_bytes(DUMP.read_bytes())

    assert [len(found(admin, name)) for name in ("llm-serve", "big", "llm")] == [5, 1, 0]
    assert "llm-serve-59d4d58b46" in admin.get("/jobs/pods/llm-serve/", follow=True).text


def test_a_cron_jobs_name_finds_its_jobs_under_either_scheduler(admin):
    owner = "batch/v1", "Job", "nightly-29978460"
    load(b.workload("nightly-29977020"), v.queue("q"), v.pod_group("group", "q", owner=owner))

    assert sorted(found(admin, "nightly")) == ["nightly-29977020", "nightly-29978460"]
