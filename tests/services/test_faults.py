"""Tests the faults of docs/faults.md on real processes, while a real cluster goes on changing."""

import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import builders as b
from tests.support.faults import SETTINGS, Observer, Team, from_now, messages
from tests.support.fleet import MID_ACTION, MID_COMMIT, Fleet
from tests.support.processes import Installation, descendants, is_running, until

pytestmark = pytest.mark.services

# As on a machine that is lost: its connection stays open.
FALL_SILENT = """
import datetime, time
from django.db import transaction
from dashboard.collect import lease
from dashboard.models import Cluster
lease.MAX_IDLE_SECONDS = 1
ours = lease.Lease(Cluster.objects.all())
assert ours.acquire(datetime.timedelta(seconds=100))
with transaction.atomic():
    ours.renew()
    print("locked", flush=True)
    time.sleep(600)
"""


@pytest.fixture(scope="class")
def shared_fleet(tmp_path_factory, plane):
    with Fleet() as fleet:
        fleet.start(tmp_path_factory.mktemp("fleet"), plane)
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    for name in shared_fleet.processes:
        shared_fleet.said(name)


def recovers(fleet):
    fleet.observer.sees_all_made_good()
    assert {process.poll() for process in fleet.processes.values()} == {None}


def bring_forward(fleet, column):
    """Set a time of the last action to now. A near time in its request might pass too soon."""
    last = "(SELECT max(id) FROM dashboard_auditentry)"
    fleet.query(f"UPDATE dashboard_auditentry SET {column} = now() WHERE id = {last}")


def end_leases(fleet):
    """The tests that kill a worker show that they run out, at 20 s a time."""
    for table in ("actionlease", "cluster"):
        fleet.query(f"UPDATE dashboard_{table} SET lease_ends_at = now()")


class TestWithCelery:
    def test_two_beats_and_two_workers_do_everything_once(self, fleet):
        with fleet.holding(MID_COMMIT):
            fleet.team.play_round()
            ((_, polling),) = until(fleet.held)
            fleet.until_each_says(fleet.named("beat"), "Sent the task poll")
            fleet.until_each_says(set(fleet.named("worker")) - {polling}, "succeeded")
            assert len(fleet.held()) == 1
        assert fleet.observer.act("pause", until=from_now(3600)).status == 200
        bring_forward(fleet, "until")
        fleet.team.expect("pause")
        fleet.team.expect("undo")

        recovers(fleet)

    def test_a_worker_killed_in_mid_poll_leaves_only_a_gap(self, fleet):
        before, gaps = fleet.observer.stored(), len(fleet.observer.gaps())
        with fleet.holding(MID_COMMIT):
            fleet.team.play_round()
            fleet.kill_held_worker()
            fleet.observer.sees_stale_data()
            assert fleet.observer.stored() == before

        recovers(fleet)
        assert len(fleet.observer.gaps()) > gaps

    def test_an_action_whose_worker_is_killed_is_settled_and_can_be_undone(self, fleet):
        answer = fleet.observer.act("maintenance", starts_at=from_now(3600), until=from_now(7200))
        assert answer.status == 202
        web = fleet.observer.site.process
        with fleet.holding(MID_ACTION):
            web.send_signal(signal.SIGSTOP)  # Or it might be the first to find it due.
            try:
                bring_forward(fleet, "starts_at")
                fleet.kill_held_worker()
            finally:
                web.send_signal(signal.SIGCONT)
            assert fleet.team.spec["stopPolicy"] == "Hold"
            assert fleet.observer.audit()[-1] == ("maintenance", "unknown")
        fleet.team.play_round()
        fleet.team.expect("maintenance")

        recovers(fleet)
        entry = fleet.observer.site.rows("audit/?what=maintenance")[0]["url"]
        assert (
            fleet.observer.site.request(f"{entry}actions/", action="undo", reason="x").status == 200
        )
        fleet.team.expect("undo")
        assert fleet.team.spec["stopPolicy"] == "None"

    def test_polls_go_on_after_redis_restarts_empty(self, fleet):
        with fleet.redis.down():
            fleet.observer.sees_stale_data()
            until(lambda: fleet.query("SELECT lease_holder FROM dashboard_cluster") == [("",)])
            fleet.team.play_round()
            assert fleet.observer.get("/readyz").status == 200
            assert fleet.observer.stored() != fleet.observer.listed()

        recovers(fleet)
        fleet.until_each_says(fleet.named("worker"), "succeeded")

    def test_a_crash_of_postgresql_loses_neither_a_poll_nor_an_action(self, fleet):
        observer = fleet.observer
        with ThreadPoolExecutor() as pool, fleet.holding(MID_COMMIT), fleet.holding(MID_ACTION):
            fleet.team.play_round()
            until(fleet.held)
            pausing = pool.submit(observer.act, "pause")
            until(lambda: len(fleet.held()) == 2)

            with fleet.postgres.down(signal.SIGQUIT):
                cut_off = pausing.result()
                assert (cut_off.status, cut_off.json()["code"]) == (502, "outcome-unknown")
                assert [observer.get(path).status for path in ("/healthz", "/readyz")] == [200, 503]
                for answer in (
                    observer.page(),
                    observer.site.request("/api/v1/workloads/"),
                    observer.act("resume"),
                ):
                    assert (answer.status, b"The database is down" in answer.data) == (503, True)
                fleet.until_each_says(fleet.named("worker"), "cannot use the database")
        end_leases(fleet)
        fleet.team.expect("pause")

        recovers(fleet)
        assert observer.get("/readyz").status == 200
        assert observer.act("resume").status == 200
        fleet.team.expect("resume")

    def test_workers_give_up_on_a_frozen_postgresql_even_in_mid_commit(self, fleet):
        with fleet.holding(MID_COMMIT):
            fleet.team.play_round()
            until(fleet.held)
            with fleet.postgres.frozen():
                fleet.until_each_says(fleet.named("worker"), "PostgreSQL does not answer")
        end_leases(fleet)

        recovers(fleet)

    def test_what_changed_while_the_api_server_was_down_is_caught_up(self, fleet, plane):
        observer, gaps = fleet.observer, len(fleet.observer.gaps())
        with fleet.holding(MID_COMMIT):
            fleet.team.play_round()
            until(fleet.held)
            plane.create(b.workload("missed"))  # The restarted server has no watch event of it.
            plane.apiserver.process.kill()

        with plane.apiserver.down():
            observer.sees_stale_data()
            until(lambda: b"Cannot reach" in observer.page().data)
            refused = observer.act("pause")
            assert (refused.status, refused.json()["code"]) == (502, "unavailable")
        fleet.team.expect("pause", "failed")

        recovers(fleet)
        assert len(observer.gaps()) > gaps

    def test_a_process_that_falls_silent_in_mid_commit_does_not_keep_its_cluster(self, fleet):
        silent = ("queuedeck", "shell", "--no-imports", "--command", FALL_SILENT)
        with fleet.installation.start(*silent, log="silent.log") as process:
            until(lambda: "locked" in (fleet.installation.folder / "silent.log").read_text())
            fleet.team.play_round()
            try:
                until(lambda: fleet.query("SELECT 1 FROM dashboard_cluster FOR UPDATE SKIP LOCKED"))
                assert process.poll() is None
            finally:
                process.kill()
        end_leases(fleet)

        recovers(fleet)

    def test_sigterm_ends_them_all(self, fleet):
        everyone = [pid for process in fleet.processes.values() for pid in family(process)]
        for process in fleet.processes.values():
            process.terminate()

        assert {process.wait(60) for process in fleet.processes.values()} == {0}
        assert not any(map(is_running, everyone))


def family(process):
    return [process.pid, *descendants(process.pid)]


def test_a_full_sqlite_refuses_actions_and_recovers_once_it_has_room(tmp_path, plane):
    installed = Installation(tmp_path, KUBECONFIG=plane.kubeconfig(), **SETTINGS)
    team, query = Team(plane, "on-sqlite"), installed.query

    def limit_files_to(size):
        resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with installed.serving() as site:
        observer = Observer(installed, site, team, query)
        for _ in range(2):
            observer.sees_all_made_good()
            team.play_round()
        observer.sees_all_made_good()
        before = observer.stored()

        # The write-ahead log is emptied, and has room for a few more polls that find nothing.
        until(lambda: query("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)])
        limit_files_to(32 << 10)
        team.play_round()
        until(lambda: "cannot use the database" in site.log.read_text())

        observer.sees_stale_data()
        assert b"its disk may be full" in observer.page().data
        assert "its disk may be full" in site.rows("clusters")[0]["error"]
        assert observer.stored() == before
        assert observer.get("/readyz").status == 200
        refused = observer.act("pause")
        assert (refused.status, b"full" in refused.data) == (503, True)
        assert team.patches_received == 0

        limit_files_to(resource.RLIM_INFINITY)
        observer.sees_all_made_good()
        assert observer.gaps()

    assert site.process.returncode == 0
    assert query("PRAGMA integrity_check") == [("ok",)]
    messages(site.log, *observer.secrets)
