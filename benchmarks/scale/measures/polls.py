"""Measures the first sync beside a raw list, and the CPU of later polls in one process."""

import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean, median
from typing import NamedTuple

from benchmarks.scale.clusters.cluster import Churn, Cluster, HardwareChurn
from benchmarks.scale.installation import Installation
from benchmarks.scale.processes import Cost, Failure, memory
from benchmarks.scale.results import Row

# A kubelet posts its status every five minutes, and a poll runs every ten seconds.
_POLLS_PER_HEARTBEAT = 30
_Poll = Callable[..., "PollCost"]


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


class PollCost(NamedTuple):
    cpu: float
    database: float  # The CPU seconds of PostgreSQL's process for the connection.
    seconds: float
    queues: float  # How many cluster queues were assessed again.
    changes: int = 0


class PollCosts(NamedTuple):
    by_row: dict[Row, PollCost]
    relist: PollCost
    peak_bytes: int


def measure(cluster: Cluster, installation: Installation, runs: int, changes: int) -> PollCosts:
    with _poller(installation) as (poll, pid):
        for _ in range(2):  # The first imports and catches up, and the second confirms.
            poll()
        costs = {Row.QUIET: _typical([poll() for _ in range(3 * runs)])}
        if cluster.count("Node"):
            costs |= _hardware_polls(cluster, installation, poll, runs, changes)
        busy = []
        # The server's watch cache may drop events of the first burst, which then costs a list.
        for _ in range(1 + runs):
            churn = Churn(cluster)
            churn.make(changes)
            busy.append(poll())
            require_arrival(churn, installation)
        costs[Row.BUSY] = _typical(busy[1:], changes)
        cluster.touch()
        return PollCosts(costs, poll("relist"), memory(pid, "VmHWM"))


def _hardware_polls(
    cluster: Cluster, installation: Installation, poll: _Poll, runs: int, changes: int
) -> dict[Row, PollCost]:
    """Measure polls in which only nodes or pods have changed. Undoing a change is a sample too."""
    churn, samples = HardwareChurn(cluster), defaultdict(list)
    heartbeats, pods = -(-churn.nodes // _POLLS_PER_HEARTBEAT), installation.count("pod")
    sizes = {Row.HEARTBEATS: heartbeats, Row.ONE_POD: 1, Row.PODS: min(changes, cluster.teams)}
    for _ in range(runs):
        churn.send_heartbeats(heartbeats)
        samples[Row.HEARTBEATS].append(poll())
        for row in (Row.ONE_POD, Row.PODS):
            with churn.ended_pods(sizes[row]):
                samples[row].append(poll())
                if installation.count("pod") != pods - sizes[row]:
                    raise Failure("Pods that have ended are still in the database.")
            samples[row].append(poll())
        with churn.cordoned_node():
            samples[Row.CORDON].append(poll())
        samples[Row.CORDON].append(poll())
        poll()  # This confirms what the last one has found.
    return {row: _typical(costs, sizes.get(row, 1)) for row, costs in samples.items()}


def require_arrival(churn: Churn, installation: Installation) -> None:
    rows = installation.database.query("SELECT uid, state, deleted_at FROM dashboard_workload")
    stored = {(uid, "gone" if deleted_at else state) for uid, state, deleted_at in rows}
    if missing := churn.states.items() - stored:
        raise Failure(f"{len(missing)} changes are not in the database, such as {min(missing)}.")


def _typical(samples: list[PollCost], changes: int = 0) -> PollCost:
    """Another process's CPU is known in ticks of 10 ms, which only a mean evens out."""
    cpu, database, seconds, queues, _ = zip(*samples, strict=True)
    return PollCost(median(cpu), mean(database), median(seconds), max(queues), changes)


@contextmanager
def _poller(installation: Installation) -> Iterator[tuple[_Poll, int]]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.scale.inside.poller"],
        env=installation.environment,
        cwd=installation.home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def poll(line: str = "") -> PollCost:
            assert process.stdin
            assert process.stdout
            ended, failed = installation.polls()
            print(line, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            if installation.polls() != (ended + 1, failed):
                raise Failure("A poll has failed, or was skipped.")
            cpu, database, seconds, queues = map(float, answer.split())
            return PollCost(cpu, database, seconds, queues)

        yield poll, process.pid
