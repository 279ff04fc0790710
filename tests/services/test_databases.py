import gzip
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from tests.support import builders as b
from tests.support.dumps import as_list
from tests.support.processes import ROOT, Installation

pytestmark = pytest.mark.services


FROM_0007 = (
    "auth_user",
    "knox_authtoken",
    "dashboard_cluster",
    "dashboard_queue",
    "dashboard_auditentry",
)
KNOX_TABLE = """
CREATE TABLE knox_authtoken (
    digest text PRIMARY KEY, token_key text, created timestamptz, expiry timestamptz,
    user_id integer REFERENCES auth_user DEFERRABLE INITIALLY DEFERRED
)
"""
OWNERS = """
from dashboard.accounts import tokens
from dashboard.models import AuditEntry
print(tokens.use("0123456789abcdef" * 4).user, AuditEntry.objects.get().user)
"""
READ_ACROSS_A_LOAD = """
import subprocess
from dashboard.models import Workload
from dashboard.queries.consistency import one_moment
with one_moment():
    counts = [Workload.objects.count()]
    subprocess.check_output("queuedeck load dump.json --cluster a".split())
    counts.append(Workload.objects.count())
print(*counts, Workload.objects.count())
"""


def test_the_tests_that_are_marked_for_it_pass_on_postgresql_too(database_url):
    tests = ["-m", "also_on_postgresql", "--ignore", "tests/services"]

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *tests],
        env=os.environ | {"TEST_DATABASE_URL": database_url},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_reader_sees_one_moment_and_holds_up_no_writer(tmp_path, request, database):
    url = request.getfixturevalue("database_url") if database == "postgresql" else ""
    installed = Installation(tmp_path, DATABASE_URL=url)
    (tmp_path / "dump.json").write_text(json.dumps(as_list(b.two_teams())))
    installed.run("migrate")

    assert (
        installed.run("shell", "--no-imports", "--command", READ_ACROSS_A_LOAD).stdout == "0 0 5\n"
    )


def test_tokens_and_owners_from_before_single_sign_on_hold_on_postgresql(tmp_path, database_url):
    installed = Installation(tmp_path, DATABASE_URL=database_url)
    installed.run("migrate", "auth")
    installed.run("migrate", "dashboard", "0007")
    with psycopg.connect(database_url) as database, closing(sqlite3.connect(":memory:")) as old:
        old.executescript(
            gzip.decompress((ROOT / "tests/releases/0007.sql.gz").read_bytes()).decode()
        )
        database.execute(KNOX_TABLE)
        for table in FROM_0007:
            rows = old.execute(f"SELECT * FROM {table}")
            columns = ", ".join(f'"{each[0]}"' for each in rows.description)
            with database.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    installed.run("migrate")

    assert installed.run("shell", "--no-imports", "--command", OWNERS).stdout == "team ci\n"
