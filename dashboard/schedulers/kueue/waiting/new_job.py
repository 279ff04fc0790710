"""How Kueue would take in a new workload: on which flavors, and at whose cost."""

from collections.abc import Iterator, Sequence
from math import inf

from dashboard.domain.explanations import AdmissionResult
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.quantity import say_all
from dashboard.domain.queues import AdmissionPolicy, held_by_flavor_resource
from dashboard.domain.workloads import WorkloadResources
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.quota.flavor_fit import Offer
from dashboard.schedulers.kueue.simulation.assignment import Progress, Request, nominate
from dashboard.schedulers.kueue.simulation.ledger import Bid, Ledger, Tenant
from dashboard.schedulers.kueue.waiting.shortage import Budget


def admission_result(
    resources: WorkloadResources,
    priority: int,
    offer: Offer,
    budget: Budget,
    holders: Sequence[WorkloadInfo],
    cluster_state: ClusterState,
) -> AdmissionResult | None:
    queue, pool = budget.queue, budget.pool
    ledger = Ledger(pool.hierarchy.path(queue.key)[-1], pool.hierarchy, pool.trees, cluster_state)
    for each in holders:
        if member := ledger.queues.get(each.group.cluster_queue):
            held = held_by_flavor_resource(each.group.resources.held)
            since = each.reserved_at.timestamp() if each.reserved_at else inf
            member.seat(Tenant(each.uid, member, each.priority, 0, since, held, each.is_stopping))
    # Nothing is newer than a new workload.
    bid, request = Bid(ledger.queues[queue.name], priority, inf), Request(resources, offer)
    tried: set[Progress] = set()
    progress: Progress = ()
    while progress not in tried:
        tried.add(progress)
        found = nominate(bid, request, progress)
        if found.can_go:
            flavors = list(dict.fromkeys(flavor or "" for flavor, _ in found.taken))
            has_topology = any(map(offer.topology, flavors))
            notes = _notes(queue.admission or AdmissionPolicy(), found.is_partial, has_topology)
            victims = [each.uid for each in found.victims]
            return AdmissionResult(flavors, bool(victims), victims, list(notes))
        progress = found.progress
    return None


def _notes(admission: AdmissionPolicy, is_partial: bool, has_topology: bool) -> Iterator[str]:
    if is_partial:
        yield "It would start with fewer pods than it asks for."
    if admission.checks:
        yield f"It would get its quota, and start once it has passed {say_all(admission.checks)}."
    if has_topology:
        yield "It also needs free nodes that are close enough together, which only Kueue knows."
