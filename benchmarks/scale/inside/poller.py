"""For each line of input, polls as a worker does, and prints its CPU seconds and PostgreSQL's."""

import os
import sys
import time

import django
from django.conf import settings
from django.db import close_old_connections, connection

from benchmarks.scale.processes import cpu_seconds
from dashboard.heap import collect_seldom


def database_cpu() -> float:
    if connection.vendor != "postgresql":
        return 0
    connection.ensure_connection()
    return cpu_seconds(connection.connection.info.backend_pid)


def main() -> None:
    from dashboard.background.periodic import poll_if_due
    from dashboard.collect.clusters import poll_targets

    settings.POLL_SECONDS = 0  # Or a poll so soon after another would be skipped.
    (target,) = poll_targets()
    collect_seldom()
    for _ in sys.stdin:
        close_old_connections()
        theirs, ours = database_cpu(), time.process_time()
        poll_if_due(target)
        print(time.process_time() - ours, database_cpu() - theirs, flush=True)


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    main()
