"""Only a report loads numpy, which then starts no threads."""

import subprocess
import sys

PROGRAM = """
import os, sys
import django

django.setup()
import dashboard.collect.commit, dashboard.collect.history.retention, dashboard.urls
assert "numpy" not in sys.modules, "numpy was loaded without a report"

import dashboard.queries.reports.run_usage
assert "numpy" in sys.modules
assert len(os.listdir("/proc/self/task")) == 1, "numpy started threads"
"""


def test_only_a_report_loads_numpy_and_that_starts_no_thread(tmp_path):
    environment = {"DJANGO_SETTINGS_MODULE": "dashboard.settings", "QUEUEDECK_HOME": str(tmp_path)}

    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
