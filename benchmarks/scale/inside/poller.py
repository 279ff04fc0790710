"""For each line of input, polls as a worker does, and prints the fields of a `PollCost`.

The line `relist` makes it the poll that lists every kind again, as one does each hour."""

import os
import sys
import time
from datetime import timedelta
from typing import Any
from unittest.mock import patch

import django
from django.conf import settings
from django.db import close_old_connections, connection

from benchmarks.scale.processes import cpu_seconds
from dashboard.domain.queues import Level
from dashboard.heap import collect_seldom
from dashboard.kube import sync


def database_cpu() -> float:
    if connection.vendor != "postgresql":
        return 0
    connection.ensure_connection()
    return cpu_seconds(connection.connection.info.backend_pid)


def main() -> None:
    from dashboard.background.periodic import poll_if_due
    from dashboard.collect.assessing import queues
    from dashboard.collect.clusters import poll_targets

    reassessed: set[int] = set()
    assess = queues._assess

    def counting(scope: Any, affected: queues.AffectedQueues) -> Any:
        reassessed.update(row.pk for row in affected.queues if row.level == Level.CLUSTER_QUEUE)
        return assess(scope, affected)

    settings.POLL_SECONDS = 0  # Or a poll so soon after another would be skipped.
    (target,) = poll_targets()
    collect_seldom()
    for line in sys.stdin:
        close_old_connections()
        reassessed.clear()
        interval = timedelta() if line.strip() == "relist" else sync.RELIST_AFTER
        with (
            patch.object(queues, "_assess", counting),
            patch.object(sync, "RELIST_AFTER", interval),
        ):
            theirs, ours, began = database_cpu(), time.process_time(), time.perf_counter()
            poll_if_due(target)
            cpu, seconds = time.process_time() - ours, time.perf_counter() - began
        print(cpu, database_cpu() - theirs, seconds, len(reassessed), flush=True)


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    django.setup()
    main()
