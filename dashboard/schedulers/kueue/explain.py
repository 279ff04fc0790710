from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from math import inf

from dashboard.domain.explanations import (
    AdmissionResult,
    Bottleneck,
    Cause,
    FitDetails,
    Obstacle,
)
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import QueueOrder, RequestRange
from dashboard.domain.quantity import ZERO, say_all
from dashboard.domain.queues import (
    AdmissionPolicy,
    FlavorResource,
    Hierarchy,
    Level,
    QueueKey,
    QueueRecord,
    held_by_flavor_resource,
)
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import (
    WAITING_STATES,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes, eligibility
from dashboard.schedulers.kueue.admission import Progress, Request, nominate
from dashboard.schedulers.kueue.eligibility import QueueRules
from dashboard.schedulers.kueue.flavors import Need, Offer, first_fit
from dashboard.schedulers.kueue.limits import Pool, invalidated
from dashboard.schedulers.kueue.parsing.conditions import MessageHint, PendingReason
from dashboard.schedulers.kueue.shortage import Budget
from dashboard.schedulers.kueue.snapshot import Bid, Ledger, Tenant

_PRECEDENCE = {label: place for place, label in enumerate(causes.TITLES)}
_MOST_LINES_KEPT = 200  # A poll goes through thousands, one after another.


def own_faults(group: WorkloadGroup, cluster_state: ClusterState) -> list[Obstacle]:
    return [
        *eligibility.of_workload(group.scheduling_status),
        *eligibility.of_route(group, cluster_state),
    ]


class Line(QueueRules):
    def __init__(
        self,
        queue: QueueRecord,
        groups: Sequence[WorkloadGroup],
        pool: Pool,
        cluster_state: ClusterState,
        offer: Offer,
    ) -> None:
        super().__init__(queue, groups, cluster_state, offer)
        self.budget = Budget(queue, pool) if pool.is_known else None
        self._faults = list(
            eligibility.of_queue(queue, cluster_state, queue.key in pool.hierarchy.under_cycle)
        )
        self._awaits_pods = any(
            each.scheduling_status.hint == MessageHint.UNREADY_PODS for each in groups
        )

    def needs(self, group: WorkloadGroup) -> list[Need]:
        return self.offer.least_needs(self.resources_of(group))

    def asks(self) -> tuple[RequestRange, ...]:
        waiting = (each for each in self._groups if each.state in WAITING_STATES)
        return tuple(sorted({ask for each in waiting for ask in _asks(self.needs(each))}))

    @cached_property
    def order(self) -> QueueOrder:
        turns = self.turns()
        rule = ("strict" if self.is_strict else "best-effort") + "-by-usage" * bool(turns)
        if self.is_strict:
            return QueueOrder(rule, turns=turns, head=self._head.first if self._head else "")
        preempting = (
            each.first
            for each in self._groups
            if each.scheduling_status.hint == MessageHint.PREEMPTING
        )
        return QueueOrder(rule, turns=turns, front=min(preempting, default=""))

    def is_behind(self, group: WorkloadGroup, key: str) -> bool:
        if not (self.order.head and self._head):
            return False
        head = self.order.rank(self._head.namespace, self._head.local_queue, self._head.first)
        return self.order.rank(group.namespace, group.local_queue, key) > head

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        found = self._at_the_head(group)
        if self._takes_turn(group) and self.is_behind(group, key):
            found.append(
                causes.BEHIND_BLOCKED_HEAD() if self._is_head_blocked else causes.BEHIND_HEAD()
            )
        return found or [self._despite_room(group)]

    def _at_the_head(self, group: WorkloadGroup) -> list[Obstacle]:
        return [*self._before_quota(group), *self._faults, *self._of_requests(group)]

    def _before_quota(self, group: WorkloadGroup) -> list[Obstacle]:
        unselected = self.of_namespace(group.namespace)
        return [*own_faults(group, self._cluster_state), *filter(None, [unselected])]

    def _of_requests(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        if uncovered := self.uncovered(self.resources_of(group)):
            yield causes.NOT_COVERED(names=say_all(sorted(uncovered)))
        needs = self.needs(group)
        if unsuited := [need for need in needs if not need.suiting]:
            yield _unsuited(unsuited)
            needs = [need for need in needs if need.suiting]
        if self.budget is None:
            if not self._faults:
                yield causes.UNREAD(what="what its cohort has cannot be read")
            return
        shortage = self.budget.obstacles(needs)
        yield from shortage
        hint = group.scheduling_status.hint
        if hint == MessageHint.PREEMPTING and (shortage or self._has_topology(needs)):
            yield causes.PREEMPTING()
        elif hint == MessageHint.TOPOLOGY or (not shortage and group.resources in self.unplaceable):
            yield causes.NO_DOMAIN()

    def _has_topology(self, needs: Sequence[Need]) -> bool:
        taken = first_fit(needs, self.budget.available) if self.budget else None
        return any(self.offer.topology(flavor or "") for flavor, _ in taken or ())

    def _despite_room(self, group: WorkloadGroup) -> Obstacle:
        if self._awaits_pods:
            return causes.UNREADY_PODS()
        if not self._cluster_state.flavors.keys() >= set(self.offer.flavors):
            return causes.UNREAD(what="there is quota, but the queue's flavors cannot be read")
        if not group.scheduling_status.hint and self._has_topology(self.needs(group)):
            return causes.UNREAD(what="there is quota, but only Kueue knows if nodes are free")
        return causes.NOT_RETRIED(is_sure=False)

    def _takes_turn(self, group: WorkloadGroup) -> bool:
        """Even a strict line passes over a namespace that it does not select."""
        return bool(group.first) and not any(
            each.cause.leaves_line or each.cause.label == causes.NOT_SELECTED.label
            for each in self._before_quota(group)
        )

    @cached_property
    def _head(self) -> WorkloadGroup | None:
        rank = QueueOrder(turns=self.turns()).rank
        return min(
            filter(self._takes_turn, self._groups),
            key=lambda each: rank(each.namespace, each.local_queue, each.first),
            default=None,
        )

    @cached_property
    def _is_head_blocked(self) -> bool:
        """By a fault of its own."""
        found = self._at_the_head(self._head) if self._head else []
        return any(each.cause.blocks and each not in self._faults for each in found)


def _asks(needs: Sequence[Need]) -> Iterable[RequestRange]:
    asks: dict[FlavorResource, RequestRange] = {}
    for way in (need.on(flavor) for need in needs for flavor in need.suiting):
        for flavor_resource, amount in way.items():
            if amount and (ask := asks.get(flavor_resource)):
                asks[flavor_resource] = RequestRange(
                    flavor_resource, min(ask.least, amount), ask.most + amount
                )
            elif amount:
                asks[flavor_resource] = RequestRange(flavor_resource, amount, amount)
    return asks.values()


def _unsuited(needs: Sequence[Need]) -> Obstacle:
    """A toleration is the cure only if it is one for every pod set that has no flavor."""
    tainted = [
        [(name, each.taint) for name, each in need.flavors.items() if each and not each.mismatch]
        for need in needs
    ]
    if all(tainted):
        flavor, taint = tainted[0][0]
        return causes.TAINTED(resources=say_all(needs[0].amounts), flavor=flavor, taint=taint)
    need = needs[tainted.index([])]
    reasons = " ".join(f"For {name}, {refusal}." for name, refusal in need.flavors.items())
    return causes.MISMATCHED(resources=say_all(need.amounts), reasons=reasons)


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


class KueueExplainer(PendingExplainer):
    def __init__(self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]) -> None:
        self._cluster_state, self._stats = cluster_state, stats
        self._hierarchy = Hierarchy(
            {
                key: each.parent_key
                for key, each in cluster_state.queues.items()
                if not key.namespace
            }
            | {key: key.above(each.parent) for key, each in cluster_state.settled.items()}
        )
        self._groups: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
        for group in cluster_state.workloads:
            self._groups[group.cluster_queue].append(group)
        self._pools: dict[QueueKey, Pool] = {}
        self._offers: dict[tuple[FlavorResource, ...], Offer] = {}
        self._lines: dict[str, Line] = {}
        self.invalidation = self

    def order(self, cluster_queue: str) -> QueueOrder:
        line = self._line(cluster_queue)
        return line.order if line else QueueOrder(is_known=False)

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        if (
            group.state == WorkloadState.ADMITTED
            or group.scheduling_status.hold == PendingReason.NOT_WAITING
        ):
            return []
        if group.state == WorkloadState.RESERVED:
            return list(eligibility.of_workload(group.scheduling_status))
        line = self._line(group.cluster_queue)
        found = line.obstacles(group, key) if line else own_faults(group, self._cluster_state)
        return sorted(
            found or [causes.UNPLACED(what="its queues have changed since it was read")],
            key=lambda each: _precedence(each.cause),
        )

    def request_ranges(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        line = self._line(cluster_queue)
        return line.asks() if line else ()

    def invalidated(
        self, earlier: Mapping[QueueKey, QueueStats], asks: Mapping[str, Sequence[RequestRange]]
    ) -> set[str]:
        by_root: defaultdict[QueueKey, dict[QueueKey, Sequence[RequestRange]]] = defaultdict(dict)
        for name, own in asks.items():
            key = QueueKey(Level.CLUSTER_QUEUE, name)
            by_root[self._hierarchy.path(key)[-1]][key] = own
        found: set[str] = set()
        for root, lines in by_root.items():
            before = Pool(root, self._hierarchy, earlier, self._cluster_state.settled)
            found.update(invalidated(before, self._pool(root), lines))
        return found

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or group.state == WorkloadState.RESERVED:
            return FitDetails()
        least = [
            each for each in group.resources.pod_sets if (each.min_count or each.count) < each.count
        ]
        notes = ["It would start with fewer pods, so these figures are for the fewest."] * bool(
            least
        )
        return line.budget.fit_details(line.needs(group))._replace(notes=notes)

    def stake(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        resources, flavor_resources = group.resources, bottleneck.flavor_resources
        if resources.held:
            return sum(
                (
                    each.amount
                    for each in resources.held
                    if (each.flavor, each.resource) in flavor_resources
                ),
                ZERO,
            )
        if resources.ran_on:
            is_rival = not set(resources.ran_on).isdisjoint(bottleneck.flavors)
            return resources.requests.get(bottleneck.resource, ZERO) if is_rival else ZERO
        line = self._line(group.cluster_queue)
        return line.offer.asked_of(line.resources_of(group), bottleneck) if line else ZERO

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | None:
        group = workload.group
        line = self._line(group.cluster_queue)
        if not (line and line.budget) or line.is_behind(group, group.first):
            return None
        return admission_result(
            line.resources_of(group),
            workload.priority,
            line.offer,
            line.budget,
            holders or (),
            self._cluster_state,
        )

    def _offer(self, queue: QueueRecord) -> Offer:
        """Queues with the same flavors and resources share one, and what it has worked out."""
        flavor_resources = tuple((each.flavor, each.resource) for each in queue.quotas)
        if flavor_resources not in self._offers:
            self._offers[flavor_resources] = Offer(queue, self._cluster_state)
        return self._offers[flavor_resources]

    def _pool(self, root: QueueKey) -> Pool:
        if root not in self._pools:
            self._pools[root] = Pool(
                root, self._hierarchy, self._stats, self._cluster_state.settled
            )
        return self._pools[root]

    def _line(self, name: str) -> Line | None:
        key = QueueKey(Level.CLUSTER_QUEUE, name)
        if name not in self._lines and key in self._cluster_state.queues:
            queue, pool = self._cluster_state.queues[key], self._pool(self._hierarchy.path(key)[-1])
            if len(self._lines) == _MOST_LINES_KEPT:
                self._lines.clear()
            offer = self._offer(queue)
            self._lines[name] = Line(queue, self._groups[name], pool, self._cluster_state, offer)
        return self._lines.get(name)


def _precedence(cause: Cause) -> float:
    """One with no label comes after the queue's faults if it stops all else, and otherwise last."""
    is_decisive = cause.blocks or cause.leaves_line
    return _PRECEDENCE.get(cause.label, _PRECEDENCE[causes.CYCLE.label] if is_decisive else inf)
