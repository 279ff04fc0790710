"""Puts a lack of quota into words and numbers, and says what would help."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from dashboard.domain.explanations import Bottleneck, FitDetails, Obstacle, Remedy, ResourceFit, Who
from dashboard.domain.quantity import (
    ZERO,
    devices_first,
    format_amount,
    format_number,
    join_all,
    pluralize,
)
from dashboard.domain.queues import FlavorResource
from dashboard.schedulers.kueue import causes
from dashboard.schedulers.kueue.admission import Attempts, try_admit
from dashboard.schedulers.kueue.flavors import FlavorRequest
from dashboard.schedulers.kueue.limits import Capacity, LimitKind, QuotaLimit, could_fit
from dashboard.schedulers.kueue.node_outlook import NodeOutlook
from dashboard.schedulers.kueue.snapshot import ClusterQueueSnapshot, IncomingWorkload

_MAX_SHORTAGES = 3
_CAUSES = {
    LimitKind.QUOTA: causes.QUOTA,
    LimitKind.LENT: causes.LENT,
    LimitKind.LENDING_LIMIT: causes.LENDING_LIMIT,
    LimitKind.FLAVOR_ORDER: causes.FLAVOR_ORDER,
}
_RECLAIM = "Set `preemption.reclaimWithinCohort`, so that the queue takes back what it lent."
_RECLAIMING = {
    "Never": "it does not reclaim {}",
    "LowerPriority": "it reclaims {} only from jobs of lower priority, and not from a paused queue",
    "Any": "it reclaims {} for a job that fits in its own quota, except from a paused queue",
}


class QuotaShortage:
    """Describes what a workload's requests lack in one cluster queue."""

    def __init__(self, queue: ClusterQueueSnapshot, requests: Sequence[FlavorRequest]) -> None:
        self._queue, self._requests, self._limits = queue, requests, queue.limits

    def obstacles(self, limit: QuotaLimit) -> list[Obstacle]:
        """Word the limit at which `try_admit` has failed."""
        if limit.kind is LimitKind.MAXIMUM:
            (flavor, resource), needed, excess = self._lacking(self._limits.maximum)[0]
            most, over = format_number(resource, needed - excess), format_number(resource, excess)
            amounts = {"needed": format_amount(resource, needed), "maximum": most, "excess": over}
            return [causes.TOO_BIG(is_sure=True, flavor=flavor, resource=resource, **amounts)]
        if limit.queue is None:
            return [_CAUSES[limit.kind](shortage=self)]
        name = limit.queue.name
        cause = causes.BORROWING_LIMIT if limit.queue == self._limits.key else causes.COHORT_LIMIT
        if limit.kind is LimitKind.BORROWING_LIMIT:
            return [cause(shortage=self, cohort=name, own="", proviso="")]
        # The cohort is short too, but no job that ends outside this limit could help.
        (_, resource), _, excess = self._lacking(self._limits.under_limit_alone[limit.queue])[0]
        own = f" So jobs in {name} must give up {format_amount(resource, excess)}."
        proviso = ", which helps once others have freed some too"
        return [cause(shortage=self, cohort=name, own=own, proviso=proviso), causes.SHORT_TOO()]

    def __format__(self, _: str) -> str:
        """Write the sentences only when someone reads them, as a poll needs just the label."""
        return " ".join(self._sentences())

    def fit_details(self, nodes: NodeOutlook) -> FitDetails:
        requests, limits = self._requests, self._limits
        has_several_pod_sets = len({request.pod_set for request in requests}) > 1
        fits = [
            ResourceFit(
                request.pod_set if has_several_pod_sets else None,
                flavor,
                resource,
                request.amounts[resource],
                max(ZERO, limits.available((flavor, resource))),
                limits.maximum((flavor, resource)),
                str(mismatch or ""),
            )
            for request in sorted(requests, key=_scarcest_resource)
            for flavor, mismatch in request.flavors.items()
            for resource in sorted(request.amounts, key=devices_first)
        ]
        bottleneck = self._bottleneck()
        scarce = bottleneck.flavor_resources if bottleneck else ()
        for index, fit in enumerate(fits):
            key = fit.flavor, fit.resource
            if key in scarce and fit.available:
                fits[index] = fit._replace(on_nodes=nodes.most_on(key, fit.available))
        return FitDetails(fits, bottleneck, list(self._remedies(nodes)))

    def _lacking(self, capacity: Capacity) -> list[tuple[FlavorResource, Decimal, Decimal]]:
        """Return (flavor and resource, amount, excess) for all over capacity, scarcest first."""
        usage = self._limits.nearest_fit(self._requests, capacity)
        keys = sorted(usage, key=lambda flavor_resource: devices_first(flavor_resource[1]))
        lacking = (key for key in keys if usage[key] > max(ZERO, capacity(key)))
        return [(key, usage[key], usage[key] - capacity(key)) for key in lacking]

    def _sentences(self) -> Iterator[str]:
        lacking = self._lacking(self._limits.available)
        for index, (key, needed, excess) in enumerate(lacking[:_MAX_SHORTAGES]):
            (flavor, resource), available = key, self._limits.available(key)
            can_get = format_number(resource, available) if available > 0 else "none"
            can_get += " now (more than its quota is in use)" if available < 0 else " now"
            needs = f"{'It also needs' if index else 'Needs'} {format_amount(resource, needed)}"
            gap = f"{format_number(resource, excess)}{' more' if available > 0 else ''}"
            yield f"{needs} on {flavor}; your queue can get {can_get}, so {gap} must free up."
            if lent := max(ZERO, self._limits.if_reclaimed(key)) - max(ZERO, available):
                nominal = format_number(resource, self._queue.nodes[key].subtree_quota)
                reclaiming = _RECLAIMING.get(self._queue.reclaim_policy, _RECLAIMING["Never"])
                verb, pronoun = ("is", "it") if lent == 1 else ("are", "them")
                part = f"{format_number(resource, lent)} of its own {nominal}"
                yield f"{part} {verb} lent to the cohort, and {reclaiming.format(pronoun)}."
        if rest := lacking[_MAX_SHORTAGES:]:
            yield f"It is short of {pluralize(len(rest), 'more resource')}."

    def _bottleneck(self) -> Bottleneck | None:
        """Return the scarcest resource that the workload lacks, or else that it requests."""
        requests, limits = self._requests, self._limits
        usage = limits.nearest_fit(requests, limits.available)
        keys = [key for key, _, _ in self._lacking(limits.available)] or usage
        resources = [key[1] for key in keys if usage[key] and limits.maximum(key)]
        if not resources:
            return None
        resource = min(resources, key=devices_first)
        requesting = (request for request in requests if request.amounts.get(resource))
        flavors = tuple(dict.fromkeys(name for request in requesting for name in request.options))
        # If only its own borrowing limit stops it, it competes with no other queue.
        unlimited = limits.without_limit.get(limits.key)
        is_alone = unlimited and could_fit(requests, unlimited)
        competing = [limits.key] if is_alone else self._queue.snapshot.queue_keys
        available = sum((max(ZERO, limits.available((name, resource))) for name in flavors), ZERO)
        most = sum((limits.maximum((name, resource)) for name in flavors), ZERO)
        return Bottleneck(resource, flavors, available, most, tuple(key.name for key in competing))

    def _remedies(self, nodes: NodeOutlook) -> Iterator[Remedy]:
        """Yield what would give the workload its quota, where its pods would then find nodes."""
        requests, limits = self._requests, self._limits
        lacking = self._lacking(limits.available)
        if not lacking or not could_fit(requests, limits.maximum) or self._fits_now(requests):
            return
        # The size of a job says too little about whether it finds domains in a topology.
        flavors = (flavor or "" for (flavor, _), _, _ in lacking)
        on_topology = filter(self._queue.resource_groups.has_topology, flavors)
        is_partly_free = all(excess < needed for _, needed, excess in lacking)
        if is_partly_free and all(map(nodes.has_room_on, on_topology)):
            amounts = {key: nodes.most_on(key, limits.available(key)) for key, _, _ in lacking}
            if all(amounts.values()):
                most = join_all(format_amount(key[1], amount) for key, amount in amounts.items())
                yield Remedy(Who.USER, f"Ask for no more than {most}: there is quota for that now.")
        for flavor in dict.fromkeys(name for request in requests for name in request.flavors):
            mismatches = (request.flavors.get(flavor) for request in requests)
            mismatch = next(filter(None, mismatches), None)
            matching = [request.matching(flavor) for request in requests]
            if mismatch and self._fits_now(matching) and nodes.has_room_on(flavor):
                yield Remedy(Who.USER, f"Let it run on {flavor}, which has room. Now {mismatch}.")
        if self._queue.reclaim_policy == "Never" and could_fit(requests, limits.if_reclaimed):
            yield Remedy(Who.ADMIN, _RECLAIM)
        if not all(nodes.has_room_on(flavor or "") for (flavor, _), _, _ in lacking):
            with_nodes = [request.only_on(nodes.has_room_on) for request in requests]
            if not all(request.options for request in with_nodes):
                return
            lacking = QuotaShortage(self._queue, with_nodes)._lacking(limits.available)
        more = (f"{format_amount(key[1], excess)} on {key[0]}" for key, _, excess in lacking)
        yield Remedy(Who.ADMIN, f"Raise the queue's quota by {join_all(more)}.")

    def _fits_now(self, requests: Sequence[FlavorRequest]) -> bool:
        workload = IncomingWorkload(self._queue, requests)
        return try_admit(workload, Attempts.WITHOUT_PREEMPTION).is_admissible


def _scarcest_resource(request: FlavorRequest) -> tuple[bool, str]:
    return min(map(devices_first, request.amounts))
