"""The first sync, beside the floor and kubectl."""

import time
from collections import deque
from typing import NamedTuple

from benchmarks.scale.clusters.cluster import Cluster
from benchmarks.scale.installation import Installation
from benchmarks.scale.processes import Cost


class Read(NamedTuple):
    cost: Cost
    from_etcd: int  # Objects that the API server did not take from its cache.


def floor(cluster: Cluster) -> Read:
    cluster.touch()
    before = cluster.objects_read_from_etcd()
    began, cpu = time.perf_counter(), time.process_time()
    for kind in cluster.kinds:
        deque(cluster.raw_pages(kind), maxlen=0)
    cost = Cost(time.perf_counter() - began, time.process_time() - cpu, 0)
    return Read(cost, cluster.objects_read_from_etcd() - before)


def first_sync(cluster: Cluster, installation: Installation) -> Read:
    cluster.touch()
    before = cluster.objects_read_from_etcd()
    read = Read(installation.run("poll"), cluster.objects_read_from_etcd() - before)
    installation.require_all_of(cluster)
    return read
