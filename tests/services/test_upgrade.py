"""Data that a release stored opens whole."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import START, as_list, minute, stamp
from tests.support.fake_cluster import FakeCluster
from tests.support.history import job
from tests.support.processes import ROOT, Installation
from tests.support.three_queues import KueueQueues, VolcanoQueues

pytestmark = pytest.mark.services

TIMES = ("starts_at", "until")
WITH_QUOTA = ("lender", "borrower", "third", "valued", "edited", "owing", "half", "other-half")
WITH_HOLDS = ("windows", "shrinking", "later", "overdue")


def restore(release, folder, server=""):
    (folder / "home").mkdir()
    with closing(sqlite3.connect(folder / "home" / "queuedeck.sqlite3")) as database:
        script = gzip.decompress((ROOT / f"tests/releases/{release}.sql.gz").read_bytes())
        database.executescript(script.decode().replace("http://127.0.0.1:1", server))


def test_a_database_from_before_causes_gets_them_though_nothing_has_changed(tmp_path):
    with FakeCluster(b.two_teams()) as fake:
        restore("0002", tmp_path, f"http://127.0.0.1:{fake.server_port}")
        Installation(tmp_path, KUBECONFIG=fake.write_kubeconfig(tmp_path)).run("poll")
    installed = Installation(tmp_path)

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        polled, dumped = (
            site.request(site.rows(f"workloads/?job_name={name}")[0]["url"]).json()
            for name in ("waiting", "tune")
        )

    assert (polled["cause"], polled["position"]) == ("quota-exhausted", 1)
    assert "earlier release" in dumped["explanation"]["text"]
    for each in (polled, dumped):
        assert [(step["event"], step["at"]) for step in each["timeline"]] == [
            ("submitted", b.CREATED)
        ]


def test_a_vcjob_that_was_stored_without_its_limits_gets_its_right_cause(tmp_path):
    with FakeCluster(v.over_the_cap_by_a_limit(), ["volcano"]) as fake:
        restore("0012", tmp_path, f"http://127.0.0.1:{fake.server_port}")
        installed = Installation(tmp_path, KUBECONFIG=fake.write_kubeconfig(tmp_path))
        installed.run("poll")

    with closing(sqlite3.connect(tmp_path / "home" / "queuedeck.sqlite3")) as database:
        (causes,) = database.execute("SELECT stats FROM dashboard_queue WHERE name = 'q'")
    assert "exceeds-capability" in causes[0]


def test_a_database_from_before_volcano_opens_and_takes_volcano(tmp_path):
    restore("0001", tmp_path)
    installed = Installation(tmp_path)

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        (research,) = site.rows("cluster-queues/?name=research")
        span = f"from={START:%FT%TZ}&to={minute(1):%FT%TZ}"
        history = site.request(f"{research['url']}history/?{span}").json()

        (cpu,) = research["quotas"]
        assert [cpu[name] for name in ("nominal", "allocated", "available")] == [2, 3, 2]
        assert [point["pending"] for point in history["results"]][:2] == [2, 1]
        assert [row["state"] for row in site.rows("workloads/?namespace=ours&ordering=name")] == [
            "admitted",
            "deleted",
        ]
        assert [row["why"] for row in site.rows("audit")] == ["upgrade"]

        (tmp_path / "dump.json").write_text(json.dumps(as_list(b.two_teams() + v.two_teams())))
        installed.run("load", "dump.json", "--cluster", "prod")
        assert len(site.rows("workloads")) == 9


def test_a_pause_from_before_steps_is_still_told_and_a_dump_can_be_previewed(tmp_path):
    restore("0003", tmp_path)
    installed = Installation(tmp_path)

    with installed.serving() as site:
        site.token = installed.run("token", "ci", "--role", "admin").stdout.strip()
        (entry,) = site.rows("audit")
        kueue, volcano = (
            site.rows(f"cluster-queues/?cluster=dumped&name={name}")[0]["url"] + "actions/"
            for name in ("secret-queue", "models")
        )
        asked = {"action": "set-quota", "resource": b.GPU, "nominal": "3", "dry_run": True}
        (raising,) = site.request(kueue, **asked).json()["preview"]["kubectl"]
        (pausing,) = site.request(volcano, action="pause", dry_run=True).json()["preview"][
            "kubectl"
        ]
        undo = site.request(f"{entry['url']}actions/", action="undo", dry_run=True)

    (step,) = entry["steps"]
    assert (entry["cluster"], entry["name"], entry["why"]) == ("prod", "research", "upgrade")
    assert (step["action"], step["before"], step["after"], step["outcome"]) == (
        "pause",
        "None",
        "Hold",
        "succeeded",
    )
    assert undo.json()["after"] == "None"
    assert "/spec/resourceGroups/1/flavors/0/resources/0/nominalQuota" in raising
    assert r"\"deserved\": {\"nvidia.com/gpu\": \"4\"}" in pausing


def test_a_database_from_before_findings_gets_them_though_nothing_has_changed(tmp_path):
    with FakeCluster([*b.two_teams(), b.cluster_queue("odd", b.quota("1Gi", b.GPU))]) as fake:
        restore("0004", tmp_path, f"http://127.0.0.1:{fake.server_port}")
        Installation(tmp_path, KUBECONFIG=fake.write_kubeconfig(tmp_path)).run("poll")

    with closing(sqlite3.connect(tmp_path / "home" / "queuedeck.sqlite3")) as database:
        found = database.execute("SELECT name FROM dashboard_finding WHERE severity = 'error'")
        reviewed = database.execute("SELECT name, reviewed FROM dashboard_cluster")

        assert found.fetchall() == [("odd",)]
        assert dict(reviewed) == {"prod": '["kueue"]', "dumped": "[]"}


def test_snapshots_from_before_history_give_moments_and_hours_and_then_it_goes_on(tmp_path):
    restore("0005", tmp_path)
    installed = Installation(tmp_path, QUEUEDECK_DETAIL_DAYS=9999, QUEUEDECK_HOURLY_MONTHS=999)
    started = job("second", 9, submitted=1, admitted=3)
    base = b.flavor(), b.cluster_queue("a", b.quota(9)), b.local_queue("ours", "main", "a")
    (tmp_path / "dump.json").write_text(json.dumps(as_list([*base, started])))
    for at in 3, 4:
        installed.run("load", "dump.json", "--cluster", "prod", "--at", stamp(at))

    with installed.serving() as site:
        site.token = installed.run("token", "ci").stdout.strip()
        before = site.request(f"/api/v1/cluster-queues/?at={stamp(1)}").json()
        states = [site.rows(f"workloads/?at={stamp(at)}")[0]["state"] for at in (2.5, 3)]
        (use,), (waits,) = (
            site.request(f"/api/v1/reports/{name}/?from={stamp(0)}&to={stamp(4)}").json()["totals"]
            for name in ("usage", "waits")
        )

    (queue,) = before["results"]
    assert (queue["pending"], queue["admitted"], queue["quotas"][0]["borrowed"]) == (1, 1, 4)
    assert before["moment"]["clusters"][0]["coverage"] == "queues-only"
    assert states == ["pending", "admitted"]
    assert use["hours"] == (6 * 2 + 9) / 60
    assert (waits["started"], waits["longest_seconds"]) == (1, 120)


def test_tokens_grants_and_timed_actions_from_before_single_sign_on_hold(tmp_path):
    restore("0007", tmp_path)
    installed = Installation(tmp_path)

    with installed.serving() as site:
        site.token = "0123456789abcdef" * 4
        own = [row["name"] for row in site.rows("local-queues")]
        (pause,) = site.rows("audit")

    assert (own, pause["who"], pause["upcoming"]) == (["main"], "ci", True)
    with closing(sqlite3.connect(tmp_path / "home" / "queuedeck.sqlite3")) as database:
        owners = "SELECT username FROM auth_user u JOIN dashboard_auditentry ON user_id = u.id"
        assert database.execute(owners).fetchall() == [("ci",)]


def test_timed_actions_from_before_intents_all_come_back(tmp_path):
    """tests/releases/README.md says what is in force."""
    objects = json.loads(gzip.decompress((ROOT / "tests/releases/0013.json.gz").read_bytes()))
    with FakeCluster([], ["kueue", "volcano"]) as fake:
        fake.store._version = 1000  # Its resourceVersions go on from those that were stored.
        fake.put(*objects)
        restore("0013", tmp_path, f"http://127.0.0.1:{fake.server_port}")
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


def test_a_later_releases_database_is_refused(tmp_path):
    restore("0007", tmp_path)
    with closing(sqlite3.connect(tmp_path / "home" / "queuedeck.sqlite3")) as database, database:
        database.execute(
            "INSERT INTO django_migrations VALUES (999, 'dashboard', '9999_x', '2030-01-01')"
        )

    assert "A later release" in Installation(tmp_path).run("serve", check=False).stderr
