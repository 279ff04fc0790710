"""Tests `queuedeck backup`."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support import builders as b
from tests.support.processes import Installation

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    installed = Installation(tmp_path_factory.mktemp("backup"))
    installed.load(b.two_teams(), "--cluster", "prod")
    return installed


def test_a_copy_has_what_is_committed_and_no_more_and_can_be_restored(installed, tmp_path):
    copy = tmp_path / "copy.sqlite3"
    with closing(sqlite3.connect(installed.database, isolation_level=None)) as writer:
        writer.execute("UPDATE dashboard_workload SET priority = 77")  # It stays in the log.
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("DELETE FROM dashboard_workload")
        installed.run("backup", copy)

    restored = Installation(tmp_path)
    shutil.copy(copy, restored.database)
    with restored.serving() as site:
        site.token = restored.run("token", "ci").stdout.strip()
        assert [row["priority"] for row in site.rows("workloads")] == [77] * 5
    assert copy.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("dump.json", "--force"),
        ("home/queuedeck.sqlite3", "the database itself"),
        ("home", "not a file"),
        ("nowhere/copy", "No such file or directory"),
    ],
)
def test_a_bad_target_is_named_and_nothing_is_lost(installed, target, words):
    done = installed.run("backup", target, check=False)

    assert (done.returncode, words in done.stderr) == (1, True)
    assert json.loads((installed.folder / "dump.json").read_text())["items"]
    assert installed.query("SELECT COUNT(*) FROM dashboard_workload") == [(5,)]
