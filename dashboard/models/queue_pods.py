"""Sums the requests of pods by queue, namespace or workload, for a scheduler that counts pods."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import cache
from typing import Any

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from msgspec import json

from dashboard.domain.nodes import PODS
from dashboard.domain.quantity import add_into
from dashboard.domain.stats import QueuePods
from dashboard.domain.workloads import PodSet, WorkloadState
from dashboard.models.clusters import Installation
from dashboard.models.fields import as_text
from dashboard.models.nodes import Pod, knows_pods
from dashboard.models.workloads import Workload

Amounts = dict[str, Decimal]
_IS_BOUND = ~Q(node="")


def counts_pods(installation: Installation) -> bool:
    """Tell whether the scheduler's queues are charged for pods, and those pods are known."""
    return installation.adapter.follow_pods is not None and knows_pods(installation)


def read_queue_pods(
    installation: Installation, queues: Collection[str] | None = None
) -> dict[str, QueuePods]:
    """Return the sums of these queues or, with None, of all. One with no PodGroup is left out."""
    workloads = Workload.objects.filter(Workload.occupying(), **installation.columns)
    pods = _counted_pods(installation.cluster.pk)
    if queues is not None:
        workloads = workloads.filter(cluster_queue__in=queues)
        pods = pods.filter(workload_uid__in=workloads.values("uid"))
    sums: defaultdict[tuple[Any, ...], Amounts] = defaultdict(dict)
    pods = pods.annotate(queue=_queue_of_pod(installation), is_bound=_IS_BOUND)
    sums.update(_sum_requests(pods, "queue", "is_bound"))
    names = workloads.values_list("cluster_queue", flat=True).order_by().distinct()
    return {name: QueuePods(True, sums[name, True], sums[name, False]) for name in names}


def read_unbound_pods(installation: Installation) -> dict[int, list[tuple[PodSet, ...]]]:
    """Return the pods without a node of each reserved workload, listed under its scheduling hash.

    Equal pods form one pod set. A workload that has no such pod is left out."""
    reserved = Workload.objects.filter(
        Workload.occupying(), state=WorkloadState.RESERVED, **installation.columns
    )
    pods = _counted_pods(installation.cluster.pk).filter(
        node="", workload_uid__in=reserved.values("uid")
    )
    its_hash = Subquery(reserved.filter(uid=OuterRef("workload_uid")).values("scheduling_hash"))
    alike = pods.values_list(as_text("requests"), "workload_uid", its_hash).annotate(Count("pk"))
    decode = cache(json.Decoder(Amounts).decode)
    by_workload: defaultdict[tuple[str, int], list[PodSet]] = defaultdict(list)
    for requests, uid, scheduling_hash, size in sorted(alike):
        total = {name: amount * size for name, amount in decode(requests).items()}
        by_workload[uid, scheduling_hash].append(PodSet("", size, total))
    by_hash: dict[int, list[tuple[PodSet, ...]]] = {}
    for (_, scheduling_hash), pod_sets in by_workload.items():
        by_hash.setdefault(scheduling_hash, []).append(tuple(pod_sets))
    return by_hash


def allocated_by_namespace(
    installation: Installation, workloads: QuerySet[Workload]
) -> dict[tuple[str, str], Amounts]:
    """Return what these workloads' pods hold, by queue and namespace."""
    pods = _counted_pods(installation.cluster.pk).filter(_IS_BOUND)
    pods = pods.filter(workload_uid__in=workloads.values("uid"))
    sums = _sum_requests(pods.annotate(queue=_queue_of_pod(installation)), "queue", "namespace")
    return {(queue, namespace): amounts for (queue, namespace), amounts in sums}


def allocated_by_workload(cluster_id: int, uids: Collection[str]) -> dict[str, Amounts]:
    pods = _counted_pods(cluster_id).filter(_IS_BOUND, workload_uid__in=uids)
    return {uid: amounts for (uid,), amounts in _sum_requests(pods, "workload_uid")}


def _counted_pods(cluster_id: int) -> QuerySet[Pod]:
    """Select the pods that count against a queue. One that is being deleted no longer does."""
    pods = Pod.objects.filter(cluster_id=cluster_id, is_terminating=False)
    return pods.exclude(workload_uid="").exclude(phase="Unknown")


def _queue_of_pod(installation: Installation) -> Subquery:
    """Select a pod's queue. It is null if the pod is another scheduler's, or its PodGroup went."""
    own = Workload.objects.filter(cluster_id=OuterRef("cluster_id"), uid=OuterRef("workload_uid"))
    queued = own.filter(Workload.occupying(), scheduler=installation.adapter.name)
    return Subquery(queued.values("cluster_queue"))


def _sum_requests(pods: QuerySet[Any], *columns: str) -> Iterator[tuple[tuple[Any, ...], Amounts]]:
    """Yield the sum for each value of these columns. The database counts equal pods."""
    decode = cache(json.Decoder(Amounts).decode)
    sums: defaultdict[tuple[Any, ...], Amounts] = defaultdict(dict)
    alike = pods.values_list(as_text("requests"), *columns).annotate(size=Count("*"))
    for requests, *key, size in alike:
        amounts = {name: amount * size for name, amount in decode(requests).items()}
        add_into(sums[tuple(key)], amounts | {PODS: Decimal(size)})
    for group, total in sums.items():
        yield group, dict(sorted(total.items()))
