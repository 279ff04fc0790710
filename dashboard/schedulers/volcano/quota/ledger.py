"""The sums behind Volcano's checks: what each queue and the cluster have promised, and may."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import QueueKey
from dashboard.domain.stats import QueueStats, QuotaRow
from dashboard.domain.workloads import HOLDING_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.configuration import CAPACITY, DEFAULT_OVERCOMMIT, Policy
from dashboard.schedulers.volcano.quota import headroom

Amounts = dict[str, Decimal]


class Limit(NamedTuple):
    """Of one resource, in one queue or on the whole cluster."""

    resource: str
    maximum: Decimal
    used: Decimal
    reserved: Decimal = ZERO  # For Inqueue jobs.
    queue: QueueKey | None = None

    @property
    def room(self) -> Decimal:
        return self.maximum - self.used - self.reserved


def minimum_of(group: WorkloadGroup) -> Amounts:
    return {name: amount for name, amount in (group.resources.minimum or {}).items() if amount}


def booking_of(group: WorkloadGroup) -> Amounts:
    return {name: amount for name, amount in (group.resources.booked or {}).items() if amount}


class Ledger:
    def __init__(self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]) -> None:
        self._stats, self._setup = stats, cluster_state.setup
        self.hierarchy = headroom.hierarchy_of(stats)
        self.keys = {key.name: key for key in stats}
        # With the plugin unknown, a wait that only the tree explains is put down to the tree.
        self.may_be_tree = self._setup.policy in (Policy.CAPACITY_TREE, None)
        self._running: defaultdict[QueueKey | None, Amounts] = defaultdict(dict)
        self._inqueue: defaultdict[QueueKey | None, Amounts] = defaultdict(dict)
        # At the least. It stands in where a queue does not report its allocation.
        self._held: defaultdict[QueueKey | None, Amounts] = defaultdict(dict)
        for group in cluster_state.workloads:
            if group.state in HOLDING_STATES:
                self._count(group)

    def _count(self, group: WorkloadGroup) -> None:
        """The quota check leaves out what a job uses above its minimum."""
        is_inqueue = group.state == WorkloadState.RESERVED
        placed, needed = group.scheduling_status.gang or (1, 1)
        part = Decimal(1) if is_inqueue or not needed else Decimal(placed) / needed
        booked, held = (
            {name: round(each * part * group.size, 9) for name, each in amounts.items()}
            for amounts in (booking_of(group), {} if is_inqueue else minimum_of(group))
        )
        key = self.keys.get(group.cluster_queue)
        for step in [*(self.path(key) if key else ()), None]:
            add_into((self._inqueue if is_inqueue else self._running)[step], booked)
            add_into(self._held[step], held)

    def path(self, key: QueueKey) -> list[QueueKey]:
        """The queues whose caps count."""
        return self.hierarchy.path(key) if self.may_be_tree else [key]

    @cached_property
    def rows(self) -> dict[QueueKey, dict[str, QuotaRow]]:
        rows = headroom.quota_rows(self._stats, self._stats, self._setup)
        return {key: {row.resource: row for row in own} for key, own in rows.items()}

    def cap(self, key: QueueKey, resource: str) -> Decimal | None:
        """None where only the nodes limit it."""
        row = self.rows[key].get(resource)
        if row is None or self._setup.policy == Policy.NEITHER:
            return None
        total = self.total(resource)
        is_summed = self.hierarchy.children[key] and self._setup.policy != Policy.CAPACITY_TREE
        caps = [row.capability, None if is_summed or row.maximum == total else row.maximum]
        least = min((each for each in caps if each is not None), default=None)
        is_bounded_by_nodes = self._setup.policy != Policy.CAPACITY_TREE and not is_summed
        return total if least is None and is_bounded_by_nodes else least

    def total(self, resource: str) -> Decimal | None:
        """What the nodes offer. Devices from DRA are in no node's allocatable."""
        offered = self._setup.capacity
        if offered is None or (resource not in offered and self.allocated(resource)):
            return None
        return None if "deviceclass/" in resource else offered.get(resource, ZERO)

    def allocated(self, resource: str) -> Decimal:
        """In all queues. Pods of other schedulers are not in it."""
        return self._allocated.get(resource) or self._held[None].get(resource, ZERO)

    @cached_property
    def _allocated(self) -> dict[str, Decimal | None]:
        return {row.resource: row.allocated for row in headroom.totals(self._stats, self._setup)}

    def to_enqueue(self, key: QueueKey, resource: str) -> Iterator[Limit]:
        """What a Pending job must pass."""
        for step in self.path(key):
            if (cap := self.cap(step, resource)) is not None:
                sums = (each[step].get(resource, ZERO) for each in (self._running, self._inqueue))
                yield Limit(resource, cap, next(sums), next(sums), step)
        factor, total = (
            self._setup.tuning.get("overcommit", DEFAULT_OVERCOMMIT),
            self.total(resource),
        )
        if factor and total is not None:
            reserved = self._inqueue[None].get(resource, ZERO)
            most = total * Decimal(factor)
            yield Limit(
                resource,
                most if resource == "cpu" else most // 1,
                self.allocated(resource),
                reserved,
            )

    def to_place(self, key: QueueKey, resource: str) -> Iterator[Limit]:
        """What the pods of an Inqueue job must pass, and last the nodes together."""
        for step in self.path(key):
            if (cap := self.cap(step, resource)) is not None and cap != self.total(resource):
                used = self.rows[step][resource].allocated
                held = self._held[step].get(resource, ZERO)
                yield Limit(resource, cap, held if used is None else used, queue=step)
        if (total := self.total(resource)) is not None:
            yield Limit(resource, total, self.allocated(resource))

    @property
    def goes_by_weight(self) -> bool:
        return self._setup.policy not in (*CAPACITY, Policy.NEITHER)
