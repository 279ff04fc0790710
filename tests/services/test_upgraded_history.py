"""The history that a release stored becomes runs. tests/releases/README.md describes it."""

import json
import sqlite3
from contextlib import closing

import pytest

from dashboard.domain.history.series import micros
from dashboard.models.spans import FOREVER
from tests.support.dumps import minute, stamp
from tests.support.processes import ROOT, Installation
from tests.support.releases import copy_to_postgresql, released_history, write_release

pytestmark = pytest.mark.services

DATABASE = "home/queuedeck.sqlite3"
KUEUE_CLUSTERS = "recent", "expired"
TABLES_THAT_SHRINK = "wait", "ending", "usageday"
RELEASED = released_history()
# This reads the reports after the upgrade, after a tidy, and after one more dump of each cluster.
STAGES = """
import json
from pathlib import Path
from django.test import Client
from dashboard.collect.history.retention import tidy
from tests.support.dumps import load, minute

given = json.loads(Path("given.json").read_text())
client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.create_superuser("reader"))
columns = "dimension__cluster__name", "job_name", "reserved_at", "until", "outcome", "flags"

def stage():
    reports = {path: client.get(path).json()["results"] for path in given["reports"]}
    return {"reports": reports, "runs": list(Run.objects.order_by("pk").values_list(*columns))}

stages = {"upgraded": stage()}
assert all([tidy(cluster) for cluster in Cluster.objects.all()])
stages["tidied"] = stage()
for name, objects in given["objects"].items():
    load(*objects, cluster=name, at=minute(30 * 24 * 60 + 61 if name == "expired" else 305))
stages["loaded"] = stage()
print(json.dumps(stages))
"""


def upgrade(folder, database_url=""):
    file = write_release(folder / DATABASE, name="0013-history")
    installed = Installation(folder, DATABASE_URL=database_url, PYTHONPATH=ROOT)
    if database_url:
        copy_to_postgresql(file, installed)
    installed.run("migrate")
    (folder / "given.json").write_text(json.dumps(RELEASED))
    return json.loads(installed.run("shell", "--verbosity=0", "--command", STAGES).stdout)


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    return upgrade(tmp_path_factory.mktemp("history"))


def rows(stage, report, cluster, end, grouping="group=cluster-queue"):
    query = f"cluster={cluster}&from={stamp(0)}&to={stamp(end)}&{grouping}"
    found = stage["reports"][f"/api/v1/reports/{report}/?{query}"]
    return [row for row in found if row.get("resource") != "pods"]


def assert_as_released(stage, *report, apart_from=()):
    old = rows(RELEASED, *report)
    fields = old[0].keys() - set(apart_from)
    new = [{field: row[field] for field in fields} for row in rows(stage, *report)]
    assert new == [{field: row[field] for field in fields} for row in old]


def gpu_hours(stage, cluster):
    found = rows(stage, "usage", cluster, 300)
    return {(row["group"], row["flavor"]): row["hours"] for row in found if row["hours"]}


@pytest.mark.parametrize("grouping", ["group=cluster-queue", "label=team"])
@pytest.mark.parametrize("cluster", [*KUEUE_CLUSTERS, "volcano"])
def test_an_hour_that_was_polled_throughout_reads_as_it_did(stages, cluster, grouping):
    assert_as_released(stages["upgraded"], "usage", cluster, 60, grouping)
    assert_as_released(stages["upgraded"], "waits", cluster, 60, grouping)
    if cluster != "volcano":  # No job has ended there yet.
        lost = "lost_to_preemption", "lost_to_evictions"
        assert_as_released(stages["upgraded"], "outcomes", cluster, 60, grouping, apart_from=lost)


@pytest.mark.parametrize("cluster", KUEUE_CLUSTERS)
def test_jobs_that_ran_in_an_outage_count_in_full_after_the_upgrade_alone(stages, cluster):
    """`timed-out` counts until a poll saw it without quota, and `vanished` until the outage."""
    on_default = 2 * 300 + 8 * 150 + 4 * 90 + 60 + 4 * 15 + (4 * 30 + 2 * 30) + 2 * 15 + 12
    on_spot = 2 * 18 + 18 + 30

    assert gpu_hours(RELEASED, cluster)["a", "default"] == 11.7
    assert gpu_hours(stages["upgraded"], cluster) == {
        ("a", "default"): on_default / 60,
        ("a", "spot"): on_spot / 60,
        ("b", "default"): 1,
    }
    marks = [row["incomplete"] for row in rows(stages["upgraded"], "usage", cluster, 300)]
    assert marks == [True, False, False, False]


def test_volcanos_jobs_count_through_the_outage_too(stages):
    assert gpu_hours(stages["upgraded"], "volcano") == {("q", None): (4 * 90 + 2 * 30) / 60}
    for report in "waits", "outcomes":
        assert_as_released(stages["upgraded"], report, "volcano", 300)


def test_waits_and_outcomes_around_the_outage_count_once(stages):
    assert_as_released(stages["upgraded"], "waits", "recent", 300)
    lost = "evictions", "lost_to_preemption", "lost_to_evictions"
    for cluster in KUEUE_CLUSTERS:
        assert_as_released(stages["upgraded"], "outcomes", cluster, 300, apart_from=lost)
        # `stopping` still has its quota, so its run has not ended yet.
        evictions = rows(stages["upgraded"], "outcomes", cluster, 300)[0]["evictions"]
        assert evictions == {"PodsReadyTimeout": 1, "Preempted": 2}


@pytest.mark.parametrize("cluster", KUEUE_CLUSTERS)
def test_what_preemption_lost_outlives_the_workload_and_its_revisions(stages, cluster):
    """In `expired`, `given-up` is gone. `preempted` was evicted in the same second."""
    (row,) = rows(stages["upgraded"], "outcomes", cluster, 60)

    lost = [(part["flavor"], part["hours"]) for part in row["lost_to_preemption"]]

    assert lost == [("spot", (2 * 18 + 18) / 60)]


def test_the_first_tidy_changes_no_report(stages):
    assert stages["tidied"] == stages["upgraded"]


def test_the_next_dump_continues_the_runs(stages):
    before, after = (set(map(tuple, stages[name]["runs"])) for name in ("tidied", "loaded"))

    def at(number):
        return micros(minute(number))

    assert len(stages["loaded"]["runs"]) == len(stages["tidied"]["runs"]) + 1
    assert after - before == {
        *((cluster, "timed-out", at(5), at(16.5), "evicted", 0) for cluster in KUEUE_CLUSTERS),
        ("recent", "stopping", at(270), at(303), "evicted", 0),
        ("recent", "stopping", None, FOREVER, "", 0),
    }
    assert gpu_hours(stages["loaded"], "volcano") == gpu_hours(stages["tidied"], "volcano")
    assert gpu_hours(stages["loaded"], "recent")["a", "default"] == pytest.approx(41.7 - 0.5 / 60)


def test_postgresql_gets_the_same_runs_and_reports(stages, tmp_path, database_url):
    on_postgresql = upgrade(tmp_path, database_url)

    for name, stage in stages.items():
        assert on_postgresql[name]["reports"] == stage["reports"]
        assert sorted(map(str, on_postgresql[name]["runs"])) == sorted(map(str, stage["runs"]))


def test_a_migration_that_fails_halfway_leaves_the_history_as_it_was(tmp_path):
    script = "UPDATE dashboard_workload SET timeline = 'damaged' WHERE scheduler = 'volcano'"
    file = write_release(tmp_path / DATABASE, script=script, name="0013-history")
    installed = Installation(tmp_path)

    def counts():
        with closing(sqlite3.connect(file)) as database:
            selects = (f"SELECT COUNT(*) FROM dashboard_{name}" for name in TABLES_THAT_SHRINK)
            return [database.execute(select).fetchone() for select in selects]

    before = counts()

    assert installed.run("migrate", check=False).returncode == 1
    assert (counts(), installed.query("SELECT * FROM dashboard_run")) == (before, [])
