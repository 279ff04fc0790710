"""Many clusters on two Celery workers, with beat, Redis and PostgreSQL."""

import sys
import time
from contextlib import ExitStack
from datetime import UTC, datetime

from benchmarks.scale import report
from benchmarks.scale.clusters.churn import Churn
from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.installation import Installation, Installer
from benchmarks.scale.options import Options
from benchmarks.scale.processes import memory_with_children, running
from benchmarks.servers.programs import free_port
from benchmarks.servers.stores import redis_launch

_CELERY = [sys.executable, "-m", "celery", "--app", "dashboard", "--quiet"]
_MOST_SYNC_SECONDS = 240


def measure(installer: Installer, cluster: Cluster, options: Options) -> None:
    """Every context leads to the same server, so each change is one to all clusters."""
    names = [f"cluster-{number:02}" for number in range(options.clusters)]
    report.heading(
        f"{len(names)} clusters of {cluster.count('Workload'):,} workloads on two workers, "
        f"each with `--concurrency {options.concurrency}`"
    )
    with installer.new("PostgreSQL") as installation, ExitStack() as stack:
        home, port = installation.home, free_port()
        stack.enter_context(running(redis_launch(home, port), home / "redis.log"))
        installation.settings |= {
            "REDIS_URL": f"redis://127.0.0.1:{port}",
            "KUBECONFIG": str(cluster.plane.kubeconfig(contexts=names)),
            "QUEUEDECK_CONTEXTS": ",".join(names),
        }
        worker = [*_CELERY, "worker", "--loglevel=INFO", f"--concurrency={options.concurrency}"]
        workers = [
            stack.enter_context(installation.start(name, [*worker, f"--hostname={name}"], "ready."))
            for name in ("worker-1", "worker-2")
        ]
        cluster.touch()
        beat = [*_CELERY, "beat", "--loglevel=INFO"]
        stack.enter_context(installation.start("beat", beat, "Sent the task"))
        watch = _Watch(installation, workers)

        began = time.monotonic()
        while len(watch.ages()) < len(names) and time.monotonic() < began + _MOST_SYNC_SECONDS:
            time.sleep(0.5)
        took, synced = report.seconds(time.monotonic() - began), len(watch.ages())
        if synced == len(names):
            installation.require_all_of(cluster, synced)
        report.table_head("", "Measured")
        report.table_row("From the first task, clusters synced", f"{synced} in {took}")

        churn, stalest = Churn(cluster), 0.0
        with churn.steadily(options.churn_rate):
            # The wait during the others' first syncs is no measure.
            time.sleep(options.seconds / 2)
            end = time.monotonic() + options.seconds
            while time.monotonic() < end:
                stalest = max([stalest, *watch.ages()])
                time.sleep(0.5)
        title = f"Age of the stalest, at {options.churn_rate:g} changes a second in each"
        report.table_row(title, report.seconds(stalest))
        report.table_row("Polls, and those that failed", "{:,}; {:,}".format(*installation.polls()))
        title = "Most memory of a worker with its children (PSS, twice a second)"
        report.table_row(title, report.megabytes(watch.most_memory))


class _Watch:
    def __init__(self, installation: Installation, workers: list[int]) -> None:
        self._database, self._workers = installation.database, workers
        self.most_memory = 0

    def ages(self) -> list[float]:
        """Of the data of each cluster that has any."""
        self.most_memory = max(self.most_memory, *map(memory_with_children, self._workers))
        sql = "SELECT polled_at FROM dashboard_cluster WHERE polled_at IS NOT NULL"
        return [(datetime.now(UTC) - at).total_seconds() for (at,) in self._database.query(sql)]
