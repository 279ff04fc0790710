"""Adds up how many of the GPUs that queues and flavors have allocated are busy."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Q, Sum
from msgspec.structs import replace

from dashboard.domain.gpu_use import is_measurable
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource, Level, QueueKey
from dashboard.models import Capacity, GpuUse, Installation, Queue
from dashboard.queries.consistency import per_data_version
from dashboard.queries.gpu_use.collection import has_current_use
from dashboard.queries.queue_index import hierarchy_above

_ALL_QUEUES = None


class GpuSums(NamedTuple):
    """Counts GPUs. The idle ones are those of the workloads that are listed as idle."""

    busy: float = 0
    measured: float = 0
    idle: float = 0


@per_data_version
def sums_by_queue(
    installation: Installation,
) -> Mapping[tuple[QueueKey | None, FlavorResource], GpuSums]:
    """Add up the measured GPUs of each queue with those below it. Ask `has_current_use` first."""
    rows = GpuUse.current().filter(
        cluster=installation.cluster, workload__scheduler=installation.adapter.name
    )
    names = "workload__cluster_queue", "workload__namespace", "workload__local_queue"
    groups = rows.values_list(*names, "flavor", "resource").annotate(
        Sum("busy"), Sum("measured"), idle=Sum("measured", filter=Q(is_idle=True), default=0.0)
    )
    # A Volcano job may name a queue that has children, and so is a cohort.
    levels = {Level.CLUSTER_QUEUE, *installation.adapter.named_levels} - {Level.LOCAL_QUEUE}
    named = [QueueKey(level, name) for name in {group[0] for group in groups} for level in levels]
    hierarchy = hierarchy_above(installation, named)
    parts: defaultdict[tuple[QueueKey | None, FlavorResource], list[list[float]]]
    parts = defaultdict(list)
    for cluster_queue, namespace, local_queue, flavor, resource, *amounts in groups:
        shared = {key for level in levels for key in hierarchy.path(QueueKey(level, cluster_queue))}
        for key in (_ALL_QUEUES, QueueKey(Level.LOCAL_QUEUE, local_queue, namespace), *shared):
            parts[key, (flavor, resource)].append(amounts)
    return {key: GpuSums(*map(sum, zip(*added, strict=True))) for key, added in parts.items()}


def attach_busy_to_quotas(installation: Installation, queues: Iterable[Queue]) -> None:
    """Fill in `busy` and `measured` in the `quotas` of these queues of one installation."""
    if not has_current_use(installation.cluster):
        return
    sums = sums_by_queue(installation)
    for queue in queues:
        quotas = []
        for row in queue.quotas:
            found = sums.get((queue.key, row.flavor_resource))
            busy, measured = _busy_and_measured(row.resource, row.allocated, found)
            quotas.append(replace(row, busy=busy, measured=measured))
        queue.quotas = quotas


def attach_busy_to_capacity(rows: Iterable[Capacity]) -> None:
    for row in rows:
        if has_current_use(row.cluster):
            key = _ALL_QUEUES, (row.flavor or None, row.resource)
            found = sums_by_queue(row.installation).get(key)
            row.busy, row.measured = _busy_and_measured(row.resource, row.record.allocated, found)


def _busy_and_measured(
    resource: str, allocated: Decimal | None, sums: GpuSums | None
) -> tuple[Decimal | None, Decimal | None]:
    """Return how many of the allocated GPUs are busy and are measured, or None if unknown."""
    if allocated == 0 and is_measurable(resource):
        return ZERO, ZERO
    if sums is None:
        return None, None
    busy, measured = Decimal(f"{sums.busy:.2f}"), Decimal(f"{sums.measured:.2f}")
    if allocated is None:
        return busy, measured
    # A job may have given some back since it was measured.
    return min(busy, allocated), min(measured, allocated)
