"""Data that a release stored opens whole."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support.fake_cluster import FakeCluster
from tests.support.processes import Installation
from tests.support.releases import copy_to_postgresql, released_objects, write_release
from tests.support.three_queues import KueueQueues, VolcanoQueues

pytestmark = pytest.mark.services

DATABASE = "home/queuedeck.sqlite3"
FIRST_SECOND = "2026-12-31T16:10:30Z"  # No action had been taken yet.
# In that second, the one workload is on its way out of another flavor, and another is blocked.
EARLIER_WORKLOADS = """
CREATE TEMP TABLE earlier AS SELECT * FROM dashboard_workload;
UPDATE earlier SET claim = replace(claim, '"default"', '"spot"'),
    progress = '{"detail":"stopping"}';
UPDATE dashboard_workload SET unchanged_since = 1798733430500000;
INSERT INTO dashboard_workloadrevision (since, until, cell, row_id, COLUMNS)
    SELECT unchanged_since, 1798733430500000, CELL, id, COLUMNS FROM earlier;
INSERT INTO dashboard_linerevision
    (since, until, cell, cluster_id, scheduler, kind, namespace, name, record, tallies)
    VALUES (1798733429952515, 1798733430500000, CELL, 1, 'kueue', '', '', 'shrinking', '{}',
        '[["ours","busy","exceeds-maximum",true,1]]');
INSERT INTO dashboard_line
    (cluster_id, scheduler, kind, namespace, name, record, tallies, is_unsettled, asks)
    VALUES (1, 'kueue', '', '', 'half', '{}', '[["ours","x","quota-exhausted",false,1]]', 0, NULL);
""".replace("CELL", str(1 << 40 | 8 << 32 | 1798733429 >> 8)).replace(
    "COLUMNS",
    "cluster_id, scheduler, kind, namespace, name, uid, job_group, job_kind, job_name, "
    "local_queue, cluster_queue, state, priority, priority_class, created_at, reserved_at, "
    "admitted_at, claim, progress, occupies_queue, standing, shape, line_key, timeline, "
    "other_names, eviction_count, digest, changed_at",
)
EARLIER_NODE = f"""
INSERT INTO dashboard_objectrevision
    (since, until, cell, cluster_id, scheduler, kind, namespace, name, record)
    SELECT since, 1798733430500000, {1 << 40 | 8 << 32 | 1798733429 >> 8}, cluster_id, scheduler,
        kind, namespace, name, replace(record, '"1000"', '"600"')
    FROM dashboard_objectrevision WHERE kind = 'Node';
UPDATE dashboard_objectrevision SET since = 1798733430500000
    WHERE kind = 'Node' AND until > 1798733430500000;
"""
ALL_ROWS = """
from django.apps import apps
for model in apps.get_app_config("dashboard").get_models():
    print(model.__name__, list(model.objects.order_by("pk").values_list()))
"""
TIDY = """
from dashboard.collect.history.retention import tidy
tidy(Cluster.objects.get())
"""
TIMES = ("starts_at", "until")
WITH_QUOTA = ("lender", "borrower", "third", "valued", "edited", "owing", "half", "other-half")
WITH_HOLDS = ("windows", "shrinking", "later", "overdue")


def test_timed_actions_from_before_intents_all_come_back(tmp_path):
    """tests/releases/README.md says what is in force."""
    objects = released_objects()
    with FakeCluster([], ["kueue", "volcano"]) as fake:
        fake.store.version = 1000  # Its resourceVersions go on from those that were stored.
        fake.put(*objects)
        write_release(tmp_path / DATABASE, fake.url)
        kubeconfig = fake.write_kubeconfig(tmp_path)
        installed = Installation(tmp_path, KUBECONFIG=kubeconfig, QUEUEDECK_ALLOW_ACTIONS="true")
        kueue, volcano = KueueQueues(fake, None), VolcanoQueues(fake, None)

        def pass_seconds(seconds):
            shifts = (f"{name} = datetime({name}, '{-seconds} seconds')" for name in TIMES)
            installed.query(f"UPDATE dashboard_auditentry SET {', '.join(shifts)}")
            installed.run("poll")

        def state():
            quotas = {name: kueue.quota(name) for name in WITH_QUOTA}
            paused = {name for name in WITH_HOLDS if kueue.is_paused(name)}
            return quotas, paused, kueue.is_closed("main"), volcano.quota("giver")

        installed.query("UPDATE dashboard_actionlease SET lease_ends_at = NULL")
        ((stored_at,),) = installed.query('SELECT max("when") FROM dashboard_auditentry')
        pass_seconds(
            int((datetime.fromisoformat(f"{stored_at}Z") - datetime.now(UTC)).total_seconds())
        )
        at_first = dict(zip(WITH_QUOTA, (85, 110, 105, 150, 70, 110, 95, 105), strict=True))
        assert state() == (at_first, {"windows", "shrinking"}, True, 90)

        pass_seconds(3660)
        after_an_hour = at_first | {"lender": 90, "third": 100, "valued": 120}
        assert state() == (after_an_hour, {"windows", "shrinking", "later"}, False, 100)
        assert volcano.is_paused("giver")

        fake.store.delete(fake.store.get("Workload", "ours", "job-running"))
        pass_seconds(3600)
        at_last = dict.fromkeys(WITH_QUOTA, 100) | {"edited": 70, "owing": 110}
        assert (state(), volcano.is_paused("giver")) == ((at_last, set(), False, 100), False)
        assert not fake.store.get("Queue", "", "taker")["spec"].get("deserved")
        assert "borrowingLimit" not in json.dumps(fake.store.get("ClusterQueue", "", "valued"))

        with installed.serving() as site:
            site.token = installed.run("token", "ci", "--role", "admin").stdout.strip()
            skipped, loan = site.rows("audit/?name=owing")
            (untimed,) = site.rows("audit/?name=untimed")
            undone = site.request(f"{untimed['url']}actions/", action="undo", reason="x")

            assert site.rows("audit/?upcoming=true") == []
        assert (undone.status, kueue.quota("untimed")) == (200, 100)
        assert (loan["name"], loan["to"], skipped["outcome"]) == ("edited", "owing", "skipped")
        assert skipped["message"].endswith("edited meanwhile. owing still owes edited 10 GPUs.")


def test_history_opens_whole_and_the_new_columns_are_filled_for_it_too(tmp_path):
    write_release(tmp_path / DATABASE, script=EARLIER_WORKLOADS)
    installed = Installation(tmp_path, KUBECONFIG=tmp_path / "none", QUEUEDECK_DETAIL_DAYS=9999)
    installed.run("migrate")

    def column(table, name):
        return [value for (value,) in installed.query(f"SELECT {name} FROM dashboard_{table}")]

    assert (column("workload", "is_stopping"), column("workloadrevision", "is_stopping")) == (
        [0],
        [1],
    )
    assert column("pendingqueuerevision", "needs_attention") == [1]
    assert column("pendingqueue", "needs_attention || request_ranges || has_unconfirmed") == [
        "0[]1"
    ]
    assert column("usagedimension", "namespace") == ["ours"]
    assert column("queuerevision WHERE name = 'valued'", "flavors") == [" default "] * 3
    for table in ("queue", "queuerevision"):
        assert set(column(f"{table} WHERE name = 'valued'", "reports_fair_sharing")) == {0}
        assert set(column(f"{table} WHERE name = 'all'", "reports_fair_sharing")) == {None}

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        holders = {
            (flavor, bool(at)): len(site.rows(f"workloads/?flavor={flavor}{at}"))
            for flavor in ("default", "spot")
            for at in ("", f"&at={FIRST_SECOND}")
        }
        nominal = [
            site.rows(f"cluster-queues/?name=valued&at={at}")[0]["quotas"][0]["nominal"]
            for at in (FIRST_SECOND, "2026-12-31T16:10:31Z", "2026-12-31T16:10:32Z")
        ]

    assert {key for key, count in holders.items() if count} == {("default", False), ("spot", True)}
    assert nominal == [100, 120, 150]
    assert [len(column(table, "id")) for table in ("queuechange", "queuesnapshot")] == [24, 41]


def test_volcanos_nodes_open_whole_with_their_past(tmp_path):
    """The release has a node of 1000 GPUs. Here it had 600 in the first second."""
    write_release(tmp_path / DATABASE, script=EARLIER_NODE)
    installed = Installation(tmp_path, KUBECONFIG=tmp_path / "none", QUEUEDECK_DETAIL_DAYS=9999)
    installed.run("migrate")

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        now, earlier = (site.rows(f"nodes/?cluster=prod{at}") for at in ("", f"&at={FIRST_SECOND}"))

    size = {"cpu": 100, "memory": 100 * 2**30, "nvidia.com/gpu": 1000}
    assert [(node["name"], node["allocatable"], node["free"]) for node in now] == [
        ("node", size, None)
    ]
    assert [node["allocatable"] for node in earlier] == [size | {"nvidia.com/gpu": 600}]
    assert not installed.query("SELECT id FROM dashboard_supportobject WHERE kind = 'Node'")


def test_postgresql_is_upgraded_to_the_same_rows_as_sqlite(tmp_path, database_url):
    script = EARLIER_WORKLOADS + retention_with_workloads_from(1798733429)
    file = write_release(tmp_path / DATABASE, script=script)
    on_sqlite, on_postgresql = (
        Installation(tmp_path, DATABASE_URL=url) for url in ("", database_url)
    )
    copy_to_postgresql(file, on_postgresql)

    def upgraded_rows(installed):
        installed.run("migrate")
        return installed.run("shell", "--no-imports", "--command", ALL_ROWS).stdout

    expected = upgraded_rows(on_sqlite)
    assert "IntendedSetting" in expected
    assert upgraded_rows(on_postgresql) == expected


def test_the_first_poll_lists_everything_once_and_stores_only_what_differs(tmp_path):
    with FakeCluster([], ["kueue", "volcano"]) as fake:
        fake.store.version = 1000
        fake.put(*released_objects())
        # The cursors are fresh, so that only the parser version can call for a list.
        script = """
            UPDATE dashboard_cluster
                SET kinds = replace(kinds, '"listed_at":"20', '"listed_at":"21');
            UPDATE dashboard_auditentry SET awaits_undo = 0, outcome = 'succeeded';
            UPDATE dashboard_step SET outcome = 'skipped' WHERE outcome != 'succeeded';
        """
        write_release(tmp_path / DATABASE, fake.url, script)
        installed = Installation(tmp_path, KUBECONFIG=fake.write_kubeconfig(tmp_path))

        lists = []
        for _ in range(2):
            fake.requests.clear()
            installed.run("poll")
            lists.append(len(fake.asked("/workloads?limit=500")))

    assert lists == [1, 0]
    # The release did not read why a queue is closed, and was killed before it polled `half`.
    revised = installed.query("SELECT name FROM dashboard_queuerevision WHERE id > 38 ORDER BY 1")
    assert revised == [("closed",), ("half",), ("main",)]
    assert installed.query("SELECT name FROM dashboard_queuechange WHERE id > 24") == [("half",)]
    assert installed.query("SELECT * FROM dashboard_workloadrevision") == []
    assert installed.query("SELECT COUNT(*) FROM dashboard_run") == [(1,)]


def retention_with_workloads_from(second):
    return f"""
        INSERT INTO dashboard_retention
            (cluster_id, folded_until, detail_from, hours_from, work_from, is_swept, lease_holder)
        VALUES (1, 0, 0, 0, {second}, 1, '');
    """


def test_a_time_of_which_an_early_build_kept_no_workloads_is_past_retention(tmp_path):
    write_release(tmp_path / DATABASE, script=retention_with_workloads_from(1798733431))
    installed = Installation(tmp_path, KUBECONFIG=tmp_path / "none")

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        then = site.request(f"/api/v1/workloads/?at={FIRST_SECOND}").json()
        waits = site.request(f"/api/v1/reports/waits/?from={FIRST_SECOND}")

    assert (then["results"], then["moment"]["clusters"][0]["coverage"]) == ([], "past-retention")
    assert "is past retention" in json.dumps(waits.json())


def test_the_upgrade_deletes_nothing_of_that_time(tmp_path):
    file = write_release(tmp_path / DATABASE, script=retention_with_workloads_from(1798733431))
    with closing(sqlite3.connect(file)) as database:
        changes = database.execute("SELECT id FROM dashboard_queuechange").fetchall()
        snapshots = database.execute("SELECT id FROM dashboard_snapshot").fetchall()
    installed = Installation(tmp_path, QUEUEDECK_DETAIL_DAYS=9999)
    installed.run("migrate")
    installed.query("UPDATE dashboard_retention SET is_swept = 0")

    installed.run("shell", "-c", TIDY)

    assert installed.query("SELECT is_swept FROM dashboard_retention") == [(1,)]
    assert set(installed.query("SELECT id FROM dashboard_queuechange")) == set(changes)
    assert set(installed.query("SELECT id FROM dashboard_queuesnapshot")) == set(snapshots)


@pytest.mark.parametrize(
    "command", [["migrate"], ["migrate", "dashboard"], ["serve"], ["doctor"], ["import"]]
)
def test_a_database_from_before_the_release_is_refused_and_left_alone(tmp_path, command):
    script = "DELETE FROM django_migrations WHERE app = 'dashboard' AND name > '0008'"
    is_import = command == ["import"]
    file = write_release(tmp_path / ("old.db" if is_import else DATABASE), script=script)

    def contents():
        with closing(sqlite3.connect(file)) as database:
            return list(database.iterdump())

    before = contents()

    installed = Installation(tmp_path, KUBECONFIG=tmp_path / "none")
    done = installed.run(*command, *([file] if is_import else []), check=False)

    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "is from before the first release" in done.stdout + done.stderr
    assert contents() == before


def test_a_later_releases_database_is_refused(tmp_path):
    script = "INSERT INTO django_migrations VALUES (999, 'dashboard', '9999_x', '2030-01-01')"
    write_release(tmp_path / DATABASE, script=script)

    assert "A later release" in Installation(tmp_path).run("serve", check=False).stderr
