"""Makes the measurements that are printed apart from the main table."""

import re
import sys
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime

from benchmarks.scale import report
from benchmarks.scale.browser import Browser
from benchmarks.scale.clusters import shapes
from benchmarks.scale.clusters.cluster import Churn, Cluster
from benchmarks.scale.installation import Installation, Installer, WebServer
from benchmarks.scale.measures import pages, polls
from benchmarks.scale.options import Options
from benchmarks.scale.processes import memory, memory_with_children, running
from benchmarks.scale.results import Row
from benchmarks.servers.programs import free_port, redis_launch

_MAX_REQUESTS = 5
_CELERY = [sys.executable, "-m", "celery", "--app", "dashboard", "--quiet"]
_MAX_SYNC_SECONDS = 240
_BUSY_STRETCHES, _IDLE_STRETCHES = 6, 2
_BROWSERS = 9
_POLLS = {
    Row.QUIET: "No change",
    Row.ONE_POD: "One pod",
    Row.PODS: "Many pods",
    Row.CORDON: "A cordon",
    Row.BUSY: "Many workloads",
}


def measure_awkward_shapes(installer: Installer, usual: Cluster, options: Options) -> None:
    engine = options.databases[0]
    report.heading(f"Awkward shapes, on {engine}")
    report.say(f"One run each, and the slowest of up to {_MAX_REQUESTS} requests for a page.\n")
    report.say(f"Polls are in CPU time, and many changes are up to {options.changes}.\n")
    titles = (*_POLLS.values(), "Queues reassessed for one pod", "Slowest page", "Largest page")
    report.table_head("Shape", "First sync", "Peak memory", *titles)
    for name in options.shapes:
        title, shaped = shapes.AWKWARD[name](options.folder, usual)
        with shaped as cluster, installer.new(engine, cluster) as installation:
            report.table_row(title, *_cells(cluster, installation, options))


def _cells(cluster: Cluster, installation: Installation, options: Options) -> list[str]:
    first = polls.first_sync(cluster, installation).cost
    installation.database.vacuum()
    later = polls.measure(cluster, installation, 1, options.changes)
    with installation.serving() as server:
        requests = min(options.requests, _MAX_REQUESTS)
        timed = list(pages.measure(installation, server, requests, is_brief=True))
    slowest, largest = pages.slowest(timed), pages.largest(timed)
    costs = later.by_row
    return [
        report.seconds(first.seconds),
        report.megabytes(max(first.peak_bytes, later.peak_bytes)),
        *(report.milliseconds(costs[row].cpu) if row in costs else "" for row in _POLLS),
        f"{costs[Row.ONE_POD].queues:,.0f}" if Row.ONE_POD in costs else "",
        f"{report.milliseconds(slowest.whole.seconds)} ({slowest})",
        f"{report.kilobytes(largest.whole.size)} ({largest})",
    ]


def measure_many_clusters(installer: Installer, cluster: Cluster, options: Options) -> None:
    """Poll many clusters on two Celery workers. They are all one server, so they change alike."""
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
        while len(watch.ages()) < len(names) and time.monotonic() < began + _MAX_SYNC_SECONDS:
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
        """Return the age of each polled cluster's data, and note the workers' memory."""
        self.most_memory = max(self.most_memory, *map(memory_with_children, self._workers))
        sql = "SELECT polled_at FROM dashboard_cluster WHERE polled_at IS NOT NULL"
        return [(datetime.now(UTC) - at).total_seconds() for (at,) in self._database.query(sql)]


def measure_steady_churn(installer: Installer, cluster: Cluster, options: Options) -> None:
    """Watch the memory and database of a `serve` for each engine, with churn and then without."""
    stretch = 60 * options.churn_minutes / _BUSY_STRETCHES
    with ExitStack() as stack:
        served, tallies = {}, []
        for engine in options.databases:
            installation = stack.enter_context(installer.new(engine, cluster))
            polls.first_sync(cluster, installation)
            server = stack.enter_context(installation.serving())
            served[engine] = installation, server
            browsers = pages.refreshing(installation, server, cluster.teams, _BROWSERS)
            tallies.append(stack.enter_context(browsers))
        churn, began = Churn(cluster), time.monotonic()

        def sample(phase: str) -> None:
            minute = f"{(time.monotonic() - began) / 60:.1f}"
            for engine, (installation, server) in served.items():
                state = _state(installation, server)
                report.table_row(minute, phase, f"{churn.changes:,}", engine, *state)

        report.heading(f"Churn on {cluster.count('Workload'):,} workloads, {_BROWSERS} browsers")
        titles = ("Live workloads", "Memory", "Its peak", "Database size", "Rows", "Polls")
        report.table_head("Minute", "After", "Changes", "Database", *titles)
        sample("first sync")
        with churn.steadily(options.churn_rate):
            for _ in range(_BUSY_STRETCHES):
                time.sleep(stretch)
                sample("churn")
        for installation, _ in served.values():
            # One may be under way, the next has the last changes, and a third confirms them.
            installation.wait_for_polls(3)
            polls.require_arrival(churn, installation)
        sample("catching up")
        for _ in range(_IDLE_STRETCHES):
            time.sleep(stretch / 2)
            sample("no change")
        failed = sum(installation.polls()[1] for installation, _ in served.values())
        errors = sum(len(tally.errors) for tally in tallies)
        report.say(f"\nEvery change arrived. {failed} polls and {errors} refreshes failed.")


def _state(installation: Installation, server: WebServer) -> list[str]:
    database = installation.database
    ((live,),) = database.query("SELECT COUNT(*) FROM dashboard_workload WHERE deleted_at IS NULL")
    rows = sum(database.query(f"SELECT COUNT(*) FROM {name}")[0][0] for name in database.tables())
    sizes = memory(server.pid, "VmRSS"), memory(server.pid, "VmHWM"), database.size()
    return [f"{live:,}", *map(report.megabytes, sizes), f"{rows:,}", f"{installation.polls()[0]:,}"]


def measure_demo_start(installer: Installer) -> None:
    with installer.new("SQLite") as installation:  # The demo makes a database of its own.
        began = time.perf_counter()
        with installation.serving("--demo") as server:
            link = re.findall(r"/sign-in/\S+", (installation.home / "serve.log").read_text())[0]
            with closing(Browser(server.port, link)) as browser:
                browser.get("/")
            took = report.seconds(time.perf_counter() - began)
    report.heading("The demo")
    report.say(f"From `serve --demo` in a new home to its first page: {took}.")
