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

ON_POSTGRESQL = (
    "accounts",
    "actions",
    "api",
    "collect",
    "queries",
    "schedulers",
    "serving",
    "views",
)
# Slow tests that only repeat the others' SQL with other numbers, as terms for pytest's -k.
ON_SQLITE_ALONE = (
    "test_increments.py and not neighbours",
    "test_pools.py",
    "collect and test_sign_in.py",
    "test_recorded_figures.py and not stale-events",
    "test_every_link_leads_somewhere and not 09-cohort-cycle",
    "test_crashes.py and not test_a_move",
    "test_recorded_requests.py",
    "test_routes.py or test_a_providers_fault or test_each_alert",
    "test_schema.py and not negative",
    "test_volcano_pages.py or (test_visibility.py and (no_name or gives_404))",
    "test_resource_hours_equal_a_sum and not 0]",
    "test_each_step_of_a_kueue_scenario_comes_back and not 09-deletion",
    "test_one_namespace.py and not positions",
    "test_sso.py and not groups",
    "test_timed_actions.py and not outlive",
    "actions and (test_pages.py or test_workloads.py) and not (member or priority)",
    "test_recorded_waiting.py",
    "test_a_bad_grant",
    "test_the_number_of_queries_is_pinned",
    "test_timers.py and not (cancelled or left_alone or for_good or delayed or passing_refusal)",
    "test_longer_actions.py and not (cancelling or lost or refused_edit or early or late)",
    "actions and test_pausing.py and not (dry_run or show_at_once)",
    "test_volcano_pausing.py or test_kueue_closing.py or test_previews.py",
    "test_volcano_closing.py and not long_after",
    "test_a_fault_changes_nothing_and_the_next_good_poll_catches_up and not 410",
    "test_causes.py",
    "test_a_bad_manifest_gets_a_message_at_its_field",
    "test_rules.py or test_recorded_findings.py",
    "test_forecasts.py or test_recorded_forecasts.py or lookups or test_jobs.py",
)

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


def test_the_tests_that_use_a_database_pass_on_postgresql_too(database_url):
    tests = [f"tests/{folder}" for folder in ON_POSTGRESQL]
    tests += ["-k", " and ".join(f"not ({term})" for term in ON_SQLITE_ALONE)]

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
