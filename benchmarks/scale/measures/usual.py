"""Measures the rows of the main table, for one size of cluster."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.scale import report
from benchmarks.scale.clusters.cluster import Churn, Cluster
from benchmarks.scale.installation import Installation, Installer, WebServer
from benchmarks.scale.measures import pages, polls
from benchmarks.scale.options import Options
from benchmarks.scale.processes import Failure
from benchmarks.scale.results import Column, Results, Row


@dataclass
class MainTable:
    installer: Installer
    cluster: Cluster
    workloads: int
    options: Options
    results: Results

    def measure(self) -> None:
        only = set(self.options.only)
        nodes, pods = self.cluster.count("Node"), self.cluster.count("Pod")
        report.heading(
            f"{self.workloads:,} workloads in {self.cluster.teams:,} queues, "
            f"and {pods:,} pods on {nodes:,} nodes"
        )
        with ExitStack() as stack:
            if only & {"sync", "polls", "pages", "browsers"}:
                for column, installation in self._sync(stack).items():
                    self._measure_synced(column, installation)
        if "load" in only:
            self._load()

    @property
    def _columns(self) -> list[Column]:
        return [Column(self.workloads, engine) for engine in self.options.databases]

    def _sync(self, stack: ExitStack) -> dict[Column, Installation]:
        """Return the last round's installations. All databases share each round's floor."""
        cluster, only = self.cluster, self.options.only
        floors, kubectls, synced = [], [], {}
        reads: dict[Column, list[polls.SyncCost]] = {column: [] for column in self._columns}
        for number in range(self.options.runs if "sync" in only else 1):
            report.progress(f"First sync, round {number + 1}")
            stack.close()
            if "sync" in only:
                floors.append(polls.floor(cluster))
            for column in self._columns:
                synced[column] = stack.enter_context(self.installer.new(column.engine, cluster))
                reads[column].append(polls.first_sync(cluster, synced[column]))
            if "sync" in only and "kubectl" in only:
                kubectls.append(cluster.kubectl("workloads").seconds)
        for column in self._columns if floors else ():
            self._add_sync(column, reads[column], floors, kubectls)
        return synced

    def _add_sync(
        self,
        column: Column,
        ours: list[polls.SyncCost],
        floors: list[polls.SyncCost],
        kubectls: list[float],
    ) -> None:
        add = self.results.add
        took, floor = (median(read.cost.seconds for read in reads) for reads in (ours, floors))
        cpu = median(read.cost.cpu_seconds for read in ours)
        add(column, Row.FLOOR, floor)
        add(column, Row.SYNC, took, f"{report.seconds(cpu)} of CPU")
        add(column, Row.SYNC_TO_FLOOR, took / floor)
        if kubectls:
            add(column, Row.KUBECTL, median(kubectls))
            add(column, Row.KUBECTL_TO_SYNC, median(kubectls) / took)
        add(column, Row.FROM_ETCD, max(read.from_etcd for read in floors + ours))
        add(column, Row.PEAK, max(read.cost.peak_bytes for read in ours))

    def _measure_synced(self, column: Column, installation: Installation) -> None:
        only = self.options.only
        installation.database.vacuum()
        if "polls" in only:
            self._polls(column, installation)
        if "pages" in only or "browsers" in only:
            with installation.serving() as server:
                installation.wait_for_polls(1)
                if "pages" in only:
                    self._pages(column, installation, server)
                if "browsers" in only:
                    self._browsers(column, installation, server)

    def _polls(self, column: Column, installation: Installation) -> None:
        costs = polls.measure(self.cluster, installation, self.options.runs, self.options.changes)
        add = self.results.add
        for row, cost in costs.by_row.items():
            notes = [f"for {cost.changes}"] if cost.changes > 1 else []
            if column.engine == "PostgreSQL":
                notes.append(f"{report.milliseconds(cost.database)} more in PostgreSQL")
            add(column, row, cost.cpu, "; ".join(notes))
        add(column, Row.ONE_POD_QUEUES, costs.by_row[Row.ONE_POD].queues)
        add(column, Row.RELIST, costs.relist.seconds, f"{report.seconds(costs.relist.cpu)} of CPU")
        add(column, Row.RELIST_PEAK, costs.peak_bytes)

    def _pages(self, column: Column, installation: Installation, server: WebServer) -> None:
        report.say(f"\nPages at {column}, each with its 95th percentile and its largest answer:\n")
        titles = "Time", "Size", "Refresh", "Its body", "First after a change"
        report.table_head("Page", "As", "Requests", *titles)
        timed = []
        for page in pages.measure(installation, server, self.options.requests):
            timed.append(page)
            cells = [*_cells(page.whole), *_cells(page.refresh), _cells(page.cold)[0]]
            report.table_row(page.name, page.role, str(page.whole.requests), *cells)
        report.say()
        add, capacity, largest = self.results.add, pages.capacity(timed), pages.largest(timed)
        slowest = pages.slowest([page for page in timed if page is not capacity])
        add(column, Row.CAPACITY, capacity.whole.seconds)
        if capacity.cold:
            add(column, Row.CAPACITY_COLD, capacity.cold.seconds)
        add(column, Row.PAGE, slowest.whole.seconds, str(slowest))
        add(column, Row.PAGE_SIZE, largest.whole.size, str(largest))
        refreshes = [page.refresh for page in timed if page.refresh]
        add(column, Row.REFRESH, max(refresh.seconds for refresh in refreshes))
        add(column, Row.REFRESH_SIZE, max(refresh.size for refresh in refreshes))
        self.results.add_pages(column, {str(page): page.whole.seconds for page in timed})

    def _browsers(self, column: Column, installation: Installation, server: WebServer) -> None:
        options, churn = self.options, Churn(self.cluster)
        with (
            pages.refreshing(installation, server, self.cluster.teams, options.browsers) as log,
            churn.steadily(options.churn_rate),
        ):
            before, failed_before = installation.polls()
            time.sleep(options.seconds)
            ended, failed = installation.polls()
        if not log.seconds:
            raise Failure("No browser has refreshed. Give more --seconds.")
        add, refreshes = self.results.add, len(log.seconds)
        errors = len(log.errors) + failed - failed_before
        conditions = f"{options.browsers} browsers, {churn.changes} changes, {ended - before} polls"
        add(column, Row.CROWD_ERRORS, errors, ", ".join([conditions, *log.errors[:1]]))
        add(column, Row.CROWD, report.percentile_95(log.seconds), f"of {refreshes:,}")
        add(column, Row.CROWD_UNCHANGED, log.statuses.count(304) / refreshes)

    def _load(self) -> None:
        dump = self._dump()
        size = dump.stat().st_size
        for column in self._columns:
            with self.installer.new(column.engine) as installation:
                cost = installation.run("load", str(dump), "--cluster", "dump")
                installation.require_all_of(self.cluster)
            self.results.add(column, Row.LOAD, cost.seconds)
            note = f"{report.megabytes(cost.peak_bytes)} for {report.megabytes(size)}"
            self.results.add(column, Row.LOAD_PEAK, cost.peak_bytes / size, note)

    def _dump(self) -> Path:
        """Return kubectl's dump, which is kept while the server has as many workloads."""
        dump = self.cluster.plane.folder / f"dump-{self.cluster.count('Workload')}.json"
        if not dump.exists():
            report.progress("Dumping with kubectl")
            draft = dump.with_name("draft.json")
            self.cluster.kubectl(",".join(kind.plural for kind in self.cluster.kinds), draft)
            draft.rename(dump)
        return dump


def _cells(timing: pages.Timing | None) -> tuple[str, str]:
    if timing is None:
        return "", ""
    return report.milliseconds(timing.seconds), report.kilobytes(timing.size)
