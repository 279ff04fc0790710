"""The history that a release stored becomes runs. tests/releases/README.md describes it."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.dumps import as_list, stamp
from tests.support.processes import Installation
from tests.support.releases import copy_to_postgresql, released_history, write_release

pytestmark = pytest.mark.services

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


def path_of(report, cluster, end, grouping="group=cluster-queue"):
    return f"/api/v1/reports/{report}/?cluster={cluster}&from={stamp(0)}&to={stamp(end)}&{grouping}"
