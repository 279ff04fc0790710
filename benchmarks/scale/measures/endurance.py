"""`serve` under steady churn, and then with none: its memory, and the size of its database."""

import time
from contextlib import ExitStack

from benchmarks.scale import report
from benchmarks.scale.clusters.churn import Churn
from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.installation import Installation, Installer, Site
from benchmarks.scale.measures import crowd, polls, sync
from benchmarks.scale.options import Options
from benchmarks.scale.processes import memory

_BUSY_STRETCHES, _IDLE_STRETCHES = 6, 2
_BROWSERS = 9


def measure(installer: Installer, cluster: Cluster, options: Options) -> None:
    """One `serve` for each database, all at once."""
    stretch = 60 * options.churn_minutes / _BUSY_STRETCHES
    with ExitStack() as stack:
        served, tallies = {}, []
        for engine in options.databases:
            installation = stack.enter_context(installer.new(engine, cluster))
            sync.first_sync(cluster, installation)
            site = stack.enter_context(installation.serving())
            served[engine] = installation, site
            browsers = crowd.refreshing(installation, site, cluster.teams, _BROWSERS)
            tallies.append(stack.enter_context(browsers))
        churn, began = Churn(cluster), time.monotonic()

        def sample(phase: str) -> None:
            minute = f"{(time.monotonic() - began) / 60:.1f}"
            for engine, (installation, site) in served.items():
                state = _state(installation, site)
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


def _state(installation: Installation, site: Site) -> list[str]:
    database = installation.database
    ((live,),) = database.query("SELECT COUNT(*) FROM dashboard_workload WHERE deleted_at IS NULL")
    rows = sum(database.query(f"SELECT COUNT(*) FROM {name}")[0][0] for name in database.tables())
    sizes = memory(site.pid, "VmRSS"), memory(site.pid, "VmHWM"), database.size()
    return [f"{live:,}", *map(report.megabytes, sizes), f"{rows:,}", f"{installation.polls()[0]:,}"]
