"""Measures the first sync beside a raw list, and the CPU of later polls in one process."""

import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean, median
from typing import NamedTuple

from benchmarks.scale.clusters.cluster import Churn, Cluster
from benchmarks.scale.installation import Installation
from benchmarks.scale.processes import Cost, Failure, memory


class SyncCost(NamedTuple):
    cost: Cost
    from_etcd: int  # Objects that the API server did not take from its cache.


def floor(cluster: Cluster) -> SyncCost:
    cluster.touch()
    before = cluster.objects_read_from_etcd()
    began, cpu = time.perf_counter(), time.process_time()
    for kind in cluster.kinds:
        deque(cluster.raw_pages(kind), maxlen=0)
    cost = Cost(time.perf_counter() - began, time.process_time() - cpu, 0)
    return SyncCost(cost, cluster.objects_read_from_etcd() - before)


def first_sync(cluster: Cluster, installation: Installation) -> SyncCost:
    cluster.touch()
    before = cluster.objects_read_from_etcd()
    read = SyncCost(installation.run("poll"), cluster.objects_read_from_etcd() - before)
    installation.require_all_of(cluster)
    return read


class CpuSeconds(NamedTuple):
    ours: float
    database: float  # That of PostgreSQL's process for the connection.


class PollCosts(NamedTuple):
    quiet: CpuSeconds
    busy: CpuSeconds
    peak_bytes: int


def measure(cluster: Cluster, installation: Installation, runs: int, changes: int) -> PollCosts:
    with _poller(installation) as (poll, pid):
        for _ in range(2):  # The first imports and catches up, and the second confirms.
            poll()
        quiet = [poll() for _ in range(3 * runs)]
        busy = []
        for _ in range(runs):
            churn = Churn(cluster)
            churn.make(changes)
            busy.append(poll())
            require_arrival(churn, installation)
        return PollCosts(_typical(quiet), _typical(busy), memory(pid, "VmHWM"))


def require_arrival(churn: Churn, installation: Installation) -> None:
    rows = installation.database.query("SELECT uid, state, deleted_at FROM dashboard_workload")
    stored = {(uid, "gone" if deleted_at else state) for uid, state, deleted_at in rows}
    if missing := churn.states.items() - stored:
        raise Failure(f"{len(missing)} changes are not in the database, such as {min(missing)}.")


def _typical(samples: list[CpuSeconds]) -> CpuSeconds:
    """Another process's CPU is known in ticks of 10 ms, which only a mean evens out."""
    return CpuSeconds(
        median(sample.ours for sample in samples), mean(sample.database for sample in samples)
    )


@contextmanager
def _poller(installation: Installation) -> Iterator[tuple[Callable[[], CpuSeconds], int]]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.scale.inside.poller"],
        env=installation.environment,
        cwd=installation.home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def poll() -> CpuSeconds:
            assert process.stdin
            assert process.stdout
            ended, failed = installation.polls()
            print(file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if installation.polls() != (ended + 1, failed):
                raise Failure("A poll has failed, or was skipped.")
            return CpuSeconds(*map(float, answer.split()))

        yield poll, process.pid
