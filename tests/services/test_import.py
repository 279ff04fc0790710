"""`queuedeck import`, into a real PostgreSQL and into SQLite."""

import gzip
import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tests.support import builders as b
from tests.support.fake_cluster import FakeCluster
from tests.support.history import job, queues, theirs
from tests.support.processes import ROOT, Installation, migrated_database, until
from tests.support.releases import released_objects, write_release
from tests.support.three_queues import KueueQueues

pytestmark = pytest.mark.services

SECRET_KEY = "the key of the old installation"
SIGN_IN_AND_SILENCE = """
from django.contrib.auth.models import Group, User
from django.test import Client
from dashboard.models import Grant
user, browser = User.objects.get(username="ci"), Client(SERVER_NAME="localhost")
user.groups.add(group := Group.objects.create(name="vision"))
Grant.objects.create(group=group, role="member", namespaces=["ours"])
browser.force_login(user)
url = browser.get("/api/v1/findings/").json()["results"][0]["url"]
asked = {"action": "silence", "reason": "It is\\tknown \\\\N, é\\n\\\\."}
assert browser.post(f"{url}actions/", asked, "application/json").status_code == 200
print(browser.cookies["queuedeck"].value)
"""
ALL_ROWS = """
from django.apps import apps
for model in apps.get_models(include_auto_created=True):
    for row in model._base_manager.order_by("pk").values_list():
        print(model.__name__, [bytes(v) if isinstance(v, memoryview) else v for v in row])
"""


def installation(folder, **environment):
    folder.mkdir(exist_ok=True)
    defaults = {
        "KUBECONFIG": folder / "no-kubeconfig",
        "QUEUEDECK_SECRET_KEY": SECRET_KEY,
        "QUEUEDECK_STALE_SECONDS": 100_000,  # A day between two dumps is then no gap.
    }
    return Installation(folder, **defaults | environment)


def shell(installed, script):
    return installed.run("shell", "--no-imports", "--command", script).stdout


def edited_copy(source, path, script=""):
    shutil.copy(source, path)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def query(url, sql):
    with psycopg.connect(url) as database:
        return database.execute(sql).fetchall()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """Return an installation with the release's timed actions, three days of dumps, and users."""
    old = installation(tmp_path_factory.mktemp("old"), is_first_run=True)
    write_release(old.database)
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=3)
    old.moments = [f"{start + timedelta(days=day):%FT%TZ}" for day in range(3)]
    steps = [
        [*queues(), job("first", 3, admitted=1), job("second", 9)],
        [*queues(6), job("first", 3, admitted=1), job("second", 9), theirs("x", 2, admitted=2)],
        [*queues(6), job("first", 3, admitted=1, ended=(5, "Succeeded")), job("second", 9)],
    ]
    for moment, objects in zip(old.moments, steps, strict=True):
        odd = b.cluster_queue("odd", b.quota("1Gi", b.GPU))
        old.load([*objects, odd], "--cluster", "dumped", "--at", moment)
    old.run("tidy")
    old.token = old.run("token", "ci", "--role", "admin").stdout.strip()
    old.session = shell(old, SIGN_IN_AND_SILENCE).strip()
    old.now = datetime.now(UTC).isoformat()
    return old


@pytest.fixture(params=["postgresql", "sqlite"])
def new(request, tmp_path):
    """PostgreSQL is as it was created, and SQLite as `migrate` leaves it."""
    url = request.getfixturevalue("database_url") if request.param == "postgresql" else ""
    return installation(tmp_path / "new", DATABASE_URL=url)


def answers(installed, old):
    installed.environment |= {"TOKEN": old.token, "SESSION": old.session, "NOW": old.now}
    script = (ROOT / "tests/support/answers.py").read_text()
    return json.loads(shell(installed, f"{script}\nprint_answers({old.moments})"))


def test_every_row_and_every_answer_is_the_same_afterwards(old, new):
    before = files_in(old.database.parent)

    done = new.run("import", old.database)

    assert files_in(old.database.parent) == before
    assert done.stdout.startswith("Imported ")
    assert "100% " in done.stderr
    assert "secret key" not in done.stderr
    rows = shell(old, ALL_ROWS)
    assert shell(new, ALL_ROWS) == rows
    filled = {line.partition(" ")[0] for line in rows.splitlines()}
    assert filled >= {"QueueIntents", "WorkloadRevision", "ChartDay", "UsageDay", "User_groups"}
    expected = answers(old, old)
    assert answers(new, old) == expected
    then = expected[f"/api/v1/workloads/?page_size=1000&at={old.moments[1]}"]["results"]
    assert {row["name"] for row in then} >= {"job-first", "job-second", "job-x"}


def test_a_released_file_is_migrated_and_then_polls_and_actions_go_on(tmp_path, new):
    objects = released_objects()
    with FakeCluster([], ["kueue", "volcano"]) as fake:
        fake.store.version = 1000  # Its resourceVersions go on from those that were stored.
        fake.put(*objects, b.workload("newcomer"))
        file = write_release(tmp_path / "media/a b?#%41.db", server=fake.url)
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE dashboard_actionlease SET lease_ends_at = NULL")
            database.execute("DELETE FROM sqlite_sequence WHERE name = 'dashboard_workload'")
            database.execute("INSERT INTO sqlite_sequence VALUES ('dashboard_workload', 500)")
        file.chmod(0o400)
        before = files_in(file.parent)

        new.run("import", file)

        assert files_in(file.parent) == before
        new.environment["KUBECONFIG"] = str(fake.write_kubeconfig(tmp_path))
        new.run("poll")
        with new.serving("--allow-actions") as site:
            site.token = new.run("token", "new", "--role", "admin").stdout.strip()
            (untimed,) = site.rows("audit/?name=untimed")
            undone = site.request(f"{untimed['url']}actions/", action="undo", reason="x")
        assert (undone.status, KueueQueues(fake, None).quota("untimed")) == (200, 100)
    newcomer = "from dashboard.models import Workload as W; print(W.objects.latest('pk').pk)"
    assert int(shell(new, newcomer)) > 500


@pytest.mark.parametrize("is_open", [True, False], ids=["in use", "copied with its log"])
def test_what_is_committed_to_the_log_is_imported_and_no_more(old, tmp_path, is_open):
    new = installation(tmp_path / "new")
    for name in "live", "copied":
        (tmp_path / name).mkdir()
    file = edited_copy(old.database, tmp_path / "live/db")
    with closing(sqlite3.connect(file, isolation_level=None)) as writer:
        writer.execute("UPDATE dashboard_workload SET priority = 77")
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("UPDATE dashboard_workload SET priority = 88")
        # Another process copies them: to close a file here would end this one's locks on it.
        subprocess.run(["cp", file, f"{file}-wal", tmp_path / "copied"], check=True)
        before = files_in(tmp_path / "copied")
        (tmp_path / "link").symlink_to(file if is_open else tmp_path / "copied/db")

        new.run("import", tmp_path / "link")

        assert files_in(tmp_path / "copied") == before
        assert files_in(tmp_path / "live").items() >= before.items()
    assert new.query("SELECT DISTINCT priority FROM dashboard_workload") == [(77,)]
    assert new.query("SELECT 1 FROM sqlite_stat1 WHERE tbl = 'dashboard_queuesnapshot'")


def overwrite_a_page(content):
    middle = len(content) // 8192 * 4096
    return content[:middle] + b"\xff" * 4096 + content[middle + 4096 :]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda content: b"", "is not a SQLite database"),
        (gzip.compress, "is not a SQLite database"),
        (lambda content: content[: len(content) // 2], "is damaged or cut short"),
        (overwrite_a_page, "is damaged or cut short"),
        ("DELETE FROM dashboard_cluster", "refers to a row that dashboard_cluster lacks"),
        ("DROP TABLE dashboard_gap", "no such table: dashboard_gap"),
        ("ALTER TABLE dashboard_actionstep DROP COLUMN message", "no such column"),
        ("UPDATE dashboard_workload SET resources = '{'", "resources of rowid 1 is damaged"),
        ("DROP TABLE dashboard_workload", "not one of Queuedeck"),
        (
            "INSERT INTO django_migrations VALUES (999, 'dashboard', '9999_x', '2030-01-01')",
            "A later release has migrated",
        ),
        (
            "INSERT INTO django_migrations VALUES (999, 'auth', '9999_x', '2030-01-01')",
            "to auth.9999_x. Import it with that release",
        ),
    ],
)
def test_a_file_that_cannot_be_imported_is_refused(old, tmp_path, change, words):
    new, file = installation(tmp_path / "new", TMPDIR=tmp_path / "temp"), tmp_path / "file"
    (tmp_path / "temp").mkdir()
    if callable(change):
        file.write_bytes(change(old.database.read_bytes()))
    else:
        edited_copy(old.database, file, change)

    done = new.run("import", file, check=False)

    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert new.query("SELECT * FROM dashboard_cluster") == []
    assert files_in(tmp_path / "temp") == {}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing", "No such file"),
        ("home", "is not a file"),
        ("home/queuedeck.sqlite3", "the configured database itself"),
    ],
)
def test_a_wrong_path_is_named(tmp_path, name, words):
    done = installation(tmp_path).run("import", name, check=False)

    assert (done.returncode, words in done.stderr) == (1, True)


def test_a_database_with_data_is_refused_and_not_even_migrated(old, tmp_path):
    new = installation(tmp_path, is_first_run=True)
    write_release(new.database)
    migrations = new.query("SELECT * FROM django_migrations")

    done = new.run("import", old.database, check=False)

    assert (done.returncode, "is not empty: it has rows in" in done.stderr) == (1, True)
    assert new.query("SELECT * FROM django_migrations") == migrations


def test_what_postgresql_cannot_hold_is_named_and_only_nul_is_left_out(old, tmp_path, database_url):
    new = installation(tmp_path, DATABASE_URL=database_url, QUEUEDECK_SECRET_KEY="another")
    for script, words in [
        ("UPDATE dashboard_workload SET priority = 2147483648", "priority of rowid 1 is not a"),
        ("UPDATE auth_user SET first_name = hex(zeroblob(76))", "152 characters"),
        ("UPDATE auth_user SET date_joined = 'soon'", "Cannot copy auth_user"),
        ("UPDATE auth_user SET first_name = CAST(x'ff' AS TEXT)", "is damaged"),
    ]:
        done = new.run("import", edited_copy(old.database, tmp_path / "bad", script), check=False)
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr
    with_nul = r"""
        UPDATE dashboard_auditentry SET why = 'a' || char(0) || 'b' WHERE id = 1;
        INSERT INTO socialaccount_socialaccount
            (provider, uid, last_login, date_joined, user_id, extra_data)
        SELECT 'oidc', 'x', date_joined, date_joined, id, '["c\u0000d", "\\u0000"]'
        FROM auth_user LIMIT 1;
    """

    done = new.run("import", edited_copy(old.database, tmp_path / "good", with_nul))

    assert "left out of 2 rows" in done.stderr
    assert "signed with another secret key" in done.stderr
    assert query(database_url, "SELECT why FROM dashboard_auditentry WHERE id = 1") == [("ab",)]
    assert query(database_url, "SELECT extra_data FROM socialaccount_socialaccount") == [
        (["cd", r"\u0000"],)
    ]
    assert query(database_url, "SELECT 1 FROM pg_stats WHERE tablename = 'dashboard_queuesnapshot'")
    assert "is not empty" in new.run("import", migrated_database(), check=False).stderr


def test_an_import_that_is_stopped_half_way_leaves_the_database_empty(old, tmp_path, database_url):
    new = installation(tmp_path, DATABASE_URL=database_url, TMPDIR=tmp_path)
    new.run("migrate")
    waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    with psycopg.connect(database_url, autocommit=True) as holder:
        # Sessions are copied after our own tables. This holds the import up there.
        holder.execute("""
            CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
            CREATE TRIGGER hold BEFORE INSERT ON django_session FOR EACH ROW EXECUTE FUNCTION hold()
        """)
        for stop in signal.SIGTERM, signal.SIGKILL:
            holder.execute("SELECT pg_advisory_lock(1)")
            with new.start("queuedeck", "import", old.database, log=f"{stop}.log") as process:
                until(lambda: holder.execute(waiting).fetchone())
                process.send_signal(stop)
                assert process.wait(60) != 0
            holder.execute("SELECT pg_advisory_unlock(1)")

            assert "dashboard_workload: " in (tmp_path / f"{stop}.log").read_text()
            assert query(database_url, "SELECT * FROM dashboard_workload") == []
            if stop == signal.SIGTERM:
                assert list(tmp_path.glob("queuedeck-import-*")) == []

    new.run("import", old.database)
    count = "SELECT COUNT(*) FROM dashboard_workload"
    assert query(database_url, count) == old.query(count)
