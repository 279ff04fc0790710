"""The actions that take nothing from anyone: enqueue, allocate and backfill."""

import heapq
from collections.abc import Iterator
from math import inf

from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.entities import Job, add, fits


class Bookings:
    """What the quota check counts: the minimum of each job, as far as it runs or is Inqueue."""

    def __init__(self, cluster: Cluster) -> None:
        scene = cluster.scene
        self._booked = {queue: scene.zeroes() for queue in cluster.queues.values()}
        self._overall = list(cluster.used)
        factor = float(scene.tuning["overcommit"] or inf)
        self._most = [each * factor if factor < inf else inf for each in scene.total]
        for queue in cluster.queues.values():
            own = scene.zeroes()
            for job in queue.jobs:
                if job.state == WorkloadState.RESERVED:
                    add(own, job.shape.minimum or ())
                    add(self._overall, job.shape.minimum or ())
                elif job.placed:
                    for resource, amount in job.shape.minimum or ():
                        own[resource] += min(amount, job.held[resource])
            for each in queue.path:
                add(self._booked[each], tuple(enumerate(own)))

    def admit(self, job: Job) -> bool:
        if (minimum := job.shape.minimum) is None:
            return True
        if not (job.queue.is_open and fits(minimum, self._overall, self._most)):
            return False
        return all(fits(minimum, self._booked[each], each.cap) for each in job.queue.path)

    def book(self, job: Job) -> None:
        for total in (self._overall, *(self._booked[each] for each in job.queue.path)):
            add(total, job.shape.minimum or ())


def enqueue(cluster: Cluster, is_checked: bool = True) -> Iterator[Job]:
    bookings = Bookings(cluster)
    for queue in sorted(cluster.queues.values(), key=cluster.queue_order):
        passing = [
            job
            for job in queue.jobs
            if job.state == WorkloadState.PENDING
            and job.may_enqueue
            and (not is_checked or bookings.admit(job))
        ]
        for job in sorted(passing, key=cluster.job_order):
            if not is_checked or bookings.admit(job):
                bookings.book(job)
                job.state = WorkloadState.RESERVED
                yield job


def wants_nodes(job: Job) -> bool:
    is_short = len(job.placed) < len(job.shape.pods)
    return is_short and job.has_pods and job.state != WorkloadState.PENDING


def allocate(cluster: Cluster) -> Iterator[Job]:
    """The queue with the lowest share goes next. A job gets its gang, and then a pod a turn."""
    lines = {
        queue: sorted(
            (cluster.job_order(job), number, job)
            for number, job in enumerate(queue.jobs)
            if job.may_place and wants_nodes(job)
        )
        for queue in cluster.queues.values()
    }
    turns = sorted((cluster.queue_order(queue), queue) for queue, line in lines.items() if line)
    refused = set()
    while turns:
        _, queue = heapq.heappop(turns)
        line = lines[queue]
        while line:
            _, number, job = heapq.heappop(line)
            kind = queue, id(job.shape), len(job.placed)
            if kind in refused:
                continue
            if not place_gang(cluster, job):
                refused.add(kind)
                continue
            yield job
            if wants_nodes(job):
                heapq.heappush(line, (cluster.job_order(job), number, job))
            cluster.update_share(queue)
            heapq.heappush(turns, (cluster.queue_order(queue), queue))
            break


def place_gang(cluster: Cluster, job: Job) -> list[int]:
    """The pods that it has placed: enough to make the job ready, or none."""
    placed, refused = [], set()
    for index, pod in enumerate(job.shape.pods):
        if index in job.placed or pod in refused:
            continue
        node = cluster.node_for(pod) if cluster.allows(job, pod) else None
        if node is None:
            refused.add(pod)
            continue
        cluster.place(job, index, node)
        placed.append(index)
        if job.is_ready:
            return placed
    for index in placed:
        cluster.remove(job, index)
    return []


def backfill(cluster: Cluster) -> Iterator[Job]:
    """No queue is asked about pods that request nothing."""
    for job in cluster.jobs:
        is_free = job.has_pods and job.may_place and not job.shape.needed
        if is_free and job.state == WorkloadState.RESERVED:
            yield job
