import json
import os
import subprocess
import sys

import pytest

from tests.support import builders as b
from tests.support.dumps import as_list
from tests.support.processes import ROOT, Installation

pytestmark = pytest.mark.services


READ_ACROSS_A_LOAD = """
import subprocess
from dashboard.models import Workload
from dashboard.queries.consistency import read_transaction
with read_transaction():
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
