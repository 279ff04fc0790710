"""Keeps `benchmarks.scale` working, and asserts no time.

To stay cheap it leaves out PostgreSQL, the Celery workers, the demo and `--churn-minutes`, and it
gives the awkward shapes to the parsers and not to a server.
"""

import os
import subprocess
import sys
from unittest.mock import patch

import pytest

from benchmarks.running import move_to
from benchmarks.scale.clusters import shapes
from benchmarks.scale.clusters.kueue import Kueue
from benchmarks.scale.clusters.manifests import all_objects
from benchmarks.scale.clusters.pods import slim_template
from benchmarks.scale.clusters.teams import busy_team, team_with_line
from benchmarks.scale.clusters.volcano import Volcano
from benchmarks.scale.options import USUAL
from benchmarks.scale.results import Row
from dashboard.models import UnreadableObject, Workload
from tests.support.dumps import cohort, gpus, load, queue
from tests.support.processes import ROOT, is_running, program

TINY = "--sizes 150 --databases sqlite --runs 1 --requests 1 --changes 8 --browsers 9 --seconds 4"


@pytest.mark.services
def test_a_tiny_run_fills_every_row_and_its_server_stays_until_it_is_stopped(tmp_path):
    for name in ("etcd", "kube-apiserver", "kubectl", "openssl"):
        program(name)
    command = [sys.executable, "-m", "benchmarks.scale", "--folder", tmp_path]
    try:
        done = subprocess.run(
            [*command, *TINY.split(), "--only", *USUAL], cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        servers = [int(each.read_text()) for each in tmp_path.glob("*/*.pid")]
        assert list(map(is_running, servers)) == [True, True]
    finally:
        subprocess.run([*command, "--stop"], cwd=ROOT, check=True)
    assert not any(map(is_running, servers))
    for row in Row:
        assert f"| {row.title} | {row.target} | " in done.stdout
    for page in ("Workload, last in line | member", "API workloads, last page | admin"):
        assert f"| {page} |" in done.stdout


def test_a_benchmark_is_led_to_no_database_or_cluster_of_its_user(tmp_path):
    theirs = ("KUBECONFIG", "DATABASE_URL", "DATABASE_URL_FILE", "QUEUEDECK_KUBECONFIGS")
    with patch.dict(os.environ, dict.fromkeys(("PATH", *theirs), "theirs"), clear=True):
        move_to(tmp_path)

        assert dict(os.environ) == {
            "PATH": "theirs",
            "QUEUEDECK_HOME": str(tmp_path),
            "KUBECONFIG": os.devnull,
        }


def load_shape(manifests, teams):
    load(*all_objects(manifests, teams))
    assert not UnreadableObject.objects.exists()


def test_one_cohort_has_every_queue(db):
    load_shape(shapes.ONE_COHORT, [busy_team(0), busy_team(1)])
    assert queue("cq-0000").parent == queue("cq-0001").parent


def test_a_queue_has_49_resources(db):
    load_shape(shapes.MANY_RESOURCES, [busy_team(0)])
    assert len(queue("cq-0000").quotas) == 49


def test_one_queue_has_the_whole_line(db):
    load_shape(Kueue(slim_template), [team_with_line(30)])
    assert queue("cq-0000").pending == 30


def test_volcano_has_a_workload_for_each_job_and_knows_its_quota(db):
    team = busy_team(0)
    load_shape(Volcano(nodes=5), [team])
    stored = Workload.objects.values_list("uid", "state")
    assert set(stored) == {(job.uid, job.state) for job in team.jobs}
    assert Workload.objects.filter(job_group="batch.volcano.sh").exists()
    assert gpus(cohort("cohort-0"), "nominal", "maximum") == (20, 20)
