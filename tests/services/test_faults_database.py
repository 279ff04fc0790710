"""Tests a database that freezes, fills up or is migrated past us, as docs/faults.md describes."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
import urllib3

from tests.support import builders as b
from tests.support import servers
from tests.support.fake_cluster import FakeCluster
from tests.support.faults import METRICS_TOKEN, SETTINGS, Observer, Team, messages
from tests.support.processes import BIN, ROOT, Installation, program, running, until

pytestmark = pytest.mark.services

CLUSTERS = "/api/v1/clusters/"
LATER = "INSERT INTO django_migrations (app, name, applied) VALUES ('dashboard', '9999_x', now())"
# A later release: this one, with a migration whose transaction lasts until a file appears.
NEXT_MIGRATION = """
import pathlib, time
from django.db import migrations

def wait(*_):
    pathlib.Path("migrating").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)

class Migration(migrations.Migration):
    atomic = False
    dependencies = [{last!r}]
    operations = [migrations.RunPython(wait)]
"""
MIGRATE_AS_NEXT_RELEASE = """
import sys
import dashboard.settings
dashboard.settings.MIGRATION_MODULES = {"dashboard": "next_release"}
from dashboard.management.main import main
sys.argv[1:] = ["migrate"]
main()
"""
SLOW_WRITE = """
import pathlib, time
from django.contrib.auth.models import User
from django.db import transaction
with transaction.atomic():
    User.objects.create(username="slow")
    pathlib.Path("writing").touch()
    while not pathlib.Path("commit").exists():
        time.sleep(0.05)
"""
# The last connection is made while the server is frozen, by a child such as Celery's.
SLOW_THEN_FROZEN = """
import os, pathlib, time
from django.db import OperationalError, connection
connection.cursor().execute("SELECT pg_sleep(5)")
connection.close()
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
connection.cursor().execute("SELECT pg_sleep(1)")
connection.close()
pathlib.Path("connected").touch()
while not pathlib.Path("frozen").exists():
    time.sleep(0.05)
try:
    connection.ensure_connection()
except OperationalError as error:
    print(error)
"""


class OnPostgres:
    """Runs `serve` on PostgreSQL, where it polls by itself."""

    def __init__(self, postgres, installed, url):
        self.postgres, self.installed, self.url = postgres, installed, url

    def query(self, sql):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def everything(self):
        tables = self.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return {name: sorted(self.query(f"SELECT t::text FROM {name} t")) for (name,) in tables}


@pytest.fixture(scope="class")
def served(tmp_path_factory, plane):
    folder = tmp_path_factory.mktemp("served")
    with servers.postgres_service(folder) as postgres:
        url = f"postgres://queuedeck@127.0.0.1:{postgres.port}/postgres"
        installed = Installation(
            folder, DATABASE_URL=url, KUBECONFIG=plane.kubeconfig(), **SETTINGS
        )
        installed.run("migrate")
        served = OnPostgres(postgres, installed, url)
        with installed.serving() as site:
            served.observer = Observer(installed, site, Team(plane, "served"), served.query)
            served.observer.sees_all_made_good()
            yield served
        messages(site.log, *served.observer.secrets)


class TestOnPostgresql:
    def test_while_it_is_frozen_all_but_liveness_gives_503(self, served):
        observer = served.observer
        requests = [
            observer.page,
            lambda: observer.site.request(CLUSTERS),
            lambda: observer.get("/metrics", Authorization=f"Bearer {METRICS_TOKEN}"),
            lambda: observer.get("/readyz"),
        ] * 10
        with ThreadPoolExecutor(len(requests)) as pool, served.postgres.frozen():
            waiting = [pool.submit(request) for request in requests]
            observer.team.play_round()

            assert {answer.result(30).status for answer in waiting} == {503}
            assert observer.page("/healthz").status == 200
            until(lambda: "PostgreSQL does not answer" in observer.site.log.read_text())
            assert "The database failed" in served.installed.run("poll", check=False).stderr

        observer.sees_all_made_good()
        assert observer.get("/readyz").status == 200

    def test_a_long_wait_for_a_lock_is_not_cut_off_and_holds_up_no_liveness_probe(self, served):
        observer = served.observer
        blocked = (
            "SELECT 1 FROM pg_stat_activity "
            "WHERE wait_event_type = 'Lock' AND query_start < now() - interval '6 s'"
        )
        with ThreadPoolExecutor(20) as pool, psycopg.connect(served.url) as holder:
            holder.execute("LOCK TABLE dashboard_apitoken")
            waiting = [pool.submit(observer.site.request, CLUSTERS) for _ in range(20)]
            until(lambda: len(served.query(blocked)) == 8, 30)  # That is every thread.

            assert urllib3.request("GET", f"{observer.site.url}/healthz", timeout=10).status == 200

        assert {answer.result().status for answer in waiting} == {200}

    def test_nothing_is_written_or_sent_once_a_later_release_has_migrated(self, served):
        observer, site = served.observer, served.observer.site
        link = served.installed.run("link", "ci").stdout.partition("/sign-in/")[2].split()[0]
        served.query(LATER)
        until(lambda: "A later release" in site.log.read_text())
        before = served.everything()
        observer.team.play_round()

        for refused in (
            observer.act("pause"),
            site.request("/sign-in/", username="ci"),
            site.request(f"/sign-in/{link}", confirmed=True),
        ):
            assert (refused.status, b"dashboard.9999_x" in refused.data) == (503, True)
        for command in (["poll"], ["tidy"], ["token", "late"], ["migrate"], ["doctor"]):
            done = served.installed.run(*command, check=False)
            assert (done.returncode, "A later release" in done.stdout + done.stderr) == (1, True)
        observer.sees_stale_data()
        until(lambda: "A later release" in (site.rows("clusters")[0]["error"] or ""))
        ready = observer.get("/readyz")
        assert (ready.status, b"read-only" in ready.data) == (200, True)
        assert (served.everything(), observer.team.patches_received) == (before, 0)

        served.query("ALTER TABLE dashboard_cluster RENAME error TO fault")
        unreadable = site.request(CLUSTERS)
        assert (unreadable.status, b"A later release" in unreadable.data) == (503, True)
        site.process.terminate()
        site.process.wait(60)
        site.log.write_text("")  # A missing column is logged with its traceback.


def test_a_postgresql_that_is_slow_to_connect_to_is_not_taken_for_frozen(tmp_path):
    with servers.postgres_service(tmp_path) as postgres:
        url = f"postgres://queuedeck@127.0.0.1:{postgres.port}/postgres"
        shell = ("queuedeck", "shell", "--no-imports", "--command", SLOW_THEN_FROZEN)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET pre_auth_delay = 4")
            connection.execute("SELECT pg_reload_conf()")
        with Installation(tmp_path, DATABASE_URL=url).start(*shell, log="shell.log") as process:
            until(lambda: (tmp_path / "connected").exists() or process.poll() is not None, 60)
            with postgres.frozen():
                (tmp_path / "frozen").touch()
                assert process.wait(60) == 0

    # A connection that had waited for its own timeout would say "timeout expired".
    assert "PostgreSQL does not answer" in (tmp_path / "shell.log").read_text()


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_a_migration_waits_for_a_write_and_then_lets_none_through(tmp_path, request, engine):
    url = request.getfixturevalue("database_url") if engine == "postgresql" else ""
    installed = Installation(tmp_path, DATABASE_URL=url)
    installed.run("migrate")
    last = max(ROOT.glob("dashboard/migrations/0*.py")).stem
    shutil.copytree(ROOT / "dashboard/migrations", tmp_path / "next_release")
    (tmp_path / "next_release/9999_next.py").write_text(
        NEXT_MIGRATION.format(last=("dashboard", last))
    )
    shell = ("queuedeck", "shell", "--no-imports", "--command", SLOW_WRITE)

    def make_token():
        return installed.run("token", "late", check=False).stderr

    with installed.start(*shell, log="writer.log") as writer:
        until((tmp_path / "writing").exists)
        migrate = (sys.executable, "-c", MIGRATE_AS_NEXT_RELEASE)
        with installed.start(*migrate, log="migrate.log") as migration:
            if url:  # On SQLite, any statement of a migration that writes waits by itself.
                with psycopg.connect(url, autocommit=True) as connection:
                    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory'"
                    until(lambda: connection.execute(waiting).fetchall(), 60)
                assert not (tmp_path / "migrating").exists()
            (tmp_path / "commit").touch()
            assert writer.wait(60) == 0
            until((tmp_path / "migrating").exists)
            assert "is being migrated" in make_token()
            (tmp_path / "go").touch()
            assert migration.wait(60) == 0

    assert "A later release has migrated this database, to dashboard.9999_next" in make_token()


def test_with_celery_the_web_process_finds_out_why_workers_store_nothing(
    tmp_path, database_url, redis_url
):
    """No file is shared, as between pods. Managed servers turn read-only when their disk fills."""
    with FakeCluster(b.two_teams()) as fake:
        settings = SETTINGS | {"KUBECONFIG": fake.write_kubeconfig(tmp_path)}
        web = Installation(tmp_path, DATABASE_URL=database_url, REDIS_URL=redis_url, **settings)
        web.run("migrate")
        web.run("poll")
        token = web.run("token", "ci").stdout.strip()
        with psycopg.connect(database_url, autocommit=True) as connection:
            name = connection.info.dbname
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")

        with web.serving() as site:
            site.token = token
            until(lambda: "has room" in (site.rows("clusters")[0]["error"] or ""), 60)


@contextmanager
def small_disk(folder):
    """Give a folder of commands that see 8 MiB at `home`, and the path at which the test does."""
    home, commands = folder / "disk", folder / "bin"
    for new in (home, commands):
        new.mkdir()
    isolated = [program("unshare"), "--user", "--map-root-user", "--mount"]
    mount = f"mount -t tmpfs -o size=8m tmpfs {home}"
    if subprocess.run([*isolated, "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("This machine lets no user mount a file system in a namespace.")
    log = folder / "mount.log"
    with running([*isolated, "sh", "-c", f"{mount} && echo ok && exec sleep 900"], log) as holder:
        until(lambda: "ok" in log.read_text())
        enter = f"nsenter --target {holder.pid} --user --mount --preserve-credentials"
        (commands / "queuedeck").write_text(f'#!/bin/sh\nexec {enter} {BIN}/queuedeck "$@"\n')
        (commands / "queuedeck").chmod(0o755)
        yield commands, home, Path(f"/proc/{holder.pid}/root{home}")


def test_a_full_disk_is_the_clusters_error_also_when_another_process_polls(tmp_path):
    with small_disk(tmp_path) as (commands, home, seen), FakeCluster(b.two_teams()) as fake:
        web = Installation(tmp_path, commands, QUEUEDECK_HOME=home, **SETTINGS)
        poller = Installation(tmp_path, commands, QUEUEDECK_HOME=home)
        poller.environment["KUBECONFIG"] = str(fake.write_kubeconfig(tmp_path))
        poller.run("poll")

        def error():
            return site.rows("clusters")[0]["error"]

        with web.serving() as site:
            site.token = web.run("token", "ci").stdout.strip()
            assert error() is None
            with pytest.raises(OSError, match="No space left"):
                (seen / "filler").write_bytes(bytes(8 << 20))

            until(lambda: poller.run("poll", check=False).returncode)

            assert "its disk may be full" in error()
            assert b'poll_failing{cluster="prod"} 1.0' in site.request("/metrics").data
            assert "disk is full" in poller.run("doctor", check=False).stdout

            (seen / "filler").unlink()
            poller.run("poll")
            assert error() is None
            assert not list(seen.glob("poll-not-stored-*"))
