"""Keeps `benchmarks.scale` working, and asserts no time.

To stay cheap it leaves out PostgreSQL, the Celery workers, the demo, `--churn-minutes` and the
awkward shapes.
"""

import os
import subprocess
import sys
from unittest.mock import patch

import pytest

from benchmarks.running import move_to
from benchmarks.scale.options import USUAL
from benchmarks.scale.results import Row
from tests.support.processes import ROOT, is_running, program

pytestmark = pytest.mark.services

TINY = "--sizes 150 --databases sqlite --runs 1 --requests 1 --changes 8 --browsers 9 --seconds 4"


def test_a_tiny_run_fills_every_row_and_its_server_stays_until_it_is_stopped(tmp_path):
    for name in ("etcd", "kube-apiserver", "kubectl", "openssl"):
        program(name)
    command = [sys.executable, "-m", "benchmarks.scale", "--folder", tmp_path]
    try:
        done = subprocess.run(
            [*command, *TINY.split(), "--only", *USUAL], cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        servers = [int(pid_file.read_text()) for pid_file in tmp_path.glob("*/*.pid")]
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
