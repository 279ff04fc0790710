"""Reads the Queues' quotas as Volcano's scheduler and webhook see them, paused or not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import NamedTuple

from dashboard.domain.quantity import ZERO, add_up, as_quantity, parse_quantity
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.parsing.queues import PAUSING_CAPS, Quantities, amounts_in
from dashboard.schedulers.wire import Quantity, parse_amounts

Amounts = Mapping[str, Decimal]

CAPABILITY, DESERVED, GUARANTEE = "capability", "deserved", "guarantee"
ALWAYS_LISTED = tuple(PAUSING_CAPS)  # Volcano cannot tell a cpu or memory of 0 from none.
PAUSED_CAPABILITY = parse_amounts(PAUSING_CAPS)


def shows_saved_quota(queue: QueueRecord) -> bool:
    """Tell whether the record has the quota from before a pause, and not the one in force.

    So does that of a queue which is about to be paused, and has nothing written yet."""
    return queue.is_paused and queue.raw_fields.get("saved_in") != ""


def is_capped_by_pause(queue: QueueRecord, resource: str) -> bool:
    capped = queue.raw_fields.get("capped")
    return queue.is_paused and resource != "pods" and (capped is None or resource in capped)


def is_reclaimable(queue: QueueRecord) -> bool:
    return queue.policies.get("reclaimable") != "false" and not shows_saved_quota(queue)


def real_capability(
    whole: Decimal, kept_for_others: Decimal, guarantee: Decimal, capability: Decimal | None
) -> Decimal:
    """Return Volcano's `realCapability`: what others' guarantees leave, up to the capability."""
    most = max(whole - kept_for_others, guarantee)
    return most if capability is None else min(most, capability)


def quota_in_force(queue: QueueRecord) -> dict[str, Quantities]:
    """Return the amounts that the Queue's spec has now, by field."""
    recorded = amounts_in(queue.raw_fields["quota"])
    if not shows_saved_quota(queue):
        return recorded
    overwritten: dict[str, Quantities] = queue.raw_fields.get("overwritten", {})
    caps = {
        name: "0" if "/" in name else (recorded["capability"] | PAUSING_CAPS).get(name, "0")
        for name in queue.raw_fields["capped"]
    }
    caps |= overwritten.get("capability", {})
    return {"guarantee": {}, "deserved": {}, **overwritten, "capability": caps}


class QueueQuota(NamedTuple):
    guarantee: Amounts = {}
    deserved: Amounts = {}
    capability: Amounts = {}

    def of(self, field: str) -> Amounts:
        return self[self._fields.index(field)]


class Excess(NamedTuple):
    """Describes a resource of a queue, or of all children together, that exceeds the parent's."""

    field: str
    resource: str
    child: str  # It is empty for the children's sum.
    parent: str
    amount: Decimal
    limit: Decimal | None  # It is None if the parent does not list the resource.

    @property
    def key(self) -> tuple[str, ...]:
        return self.field, self.resource, self.child, self.parent

    @property
    def size(self) -> Decimal:
        return self.amount - (self.limit or ZERO)

    @property
    def text(self) -> str:
        whose = self.child or f"the queues under {self.parent} together"
        amount = f"a {self.field} of {as_quantity(self.resource, self.amount)} for {self.resource}"
        parent = self.parent
        if parent == ROOT:
            parent = "the root queue, which by default has the nodes' total,"
        if self.limit is None:
            return f"{amount} in {whose}, where {parent} does not list that resource"
        limit = as_quantity(self.resource, self.limit)
        return f"{amount} in {whose}, where {parent} has only {limit}"


def excesses(
    field: str, child: str, parent: str, amounts: Amounts, limits: Amounts
) -> Iterator[Excess]:
    """Yield each amount above its limit. As in Volcano, even 0 exceeds an unlisted resource."""
    for resource, amount in amounts.items():
        limit = limits.get(resource, ZERO if resource in ALWAYS_LISTED else None)
        if limit is None or amount > limit:
            yield Excess(field, resource, child, parent, amount, limit)


class QueueTree:
    """Gives the queues' quotas and their sums, for checks of the tree.

    It reads only the queues that it is asked about, as a maintenance window plans many edits."""

    def __init__(
        self,
        queues: Mapping[QueueKey, QueueRecord],
        edited: QueueRecord | None = None,
        *,
        is_resumed: bool = False,
    ) -> None:
        """`edited` replaces the queue of its name. With `is_resumed`, no queue is paused."""
        self._queues, self._edited, self._is_resumed = queues, edited, is_resumed
        self._quotas_under: dict[str, list[QueueQuota]] = {}
        self._totals: dict[tuple[str, str], Amounts] = {}

    def get(self, name: str) -> QueueRecord | None:
        if self._edited and self._edited.name == name:
            return self._edited
        parent = self._queues.get(QueueKey(Level.COHORT, name))
        return parent or self._queues.get(QueueKey(Level.CLUSTER_QUEUE, name))

    def quota(self, queue: QueueRecord | None) -> QueueQuota:
        if queue is None:
            return QueueQuota()
        fields = queue.raw_fields
        written = amounts_in(fields["quota"]) if self._is_resumed else quota_in_force(queue)
        quantities = (tuple(written[field].items()) for field in QueueQuota._fields)
        return QueueQuota._make(map(_parse_known_resources, quantities))

    def children(self, name: str) -> list[QueueRecord]:
        return self._children.get(name, [])

    def ancestors(self, queue: QueueRecord) -> list[QueueRecord]:
        """Return the queue's ancestors from the parent upwards, without the root."""
        ancestors: dict[str, QueueRecord] = {}
        while queue.parent not in ("", ROOT, *ancestors) and (parent := self.get(queue.parent)):
            queue = ancestors[parent.name] = parent
        return list(ancestors.values())

    def quotas_under(self, name: str) -> list[QueueQuota]:
        if name not in self._quotas_under:
            self._quotas_under[name] = list(map(self.quota, self.children(name)))
        return self._quotas_under[name]

    def total(self, name: str, field: str) -> Amounts:
        """Return the sum of a quota field over the children of the named queue."""
        if (name, field) not in self._totals:
            self._totals[name, field] = add_up(quota.of(field) for quota in self.quotas_under(name))
        return self._totals[name, field]

    @cached_property
    def resources(self) -> set[str]:
        quotas = (quota for name in self._children for quota in self.quotas_under(name))
        return {resource for quota in quotas for amounts in quota for resource in amounts}

    @cached_property
    def _children(self) -> dict[str, list[QueueRecord]]:
        queues = {queue.name: queue for queue in self._queues.values()}
        if self._edited:
            queues[self._edited.name] = self._edited
        children = defaultdict(list)
        for name, queue in queues.items():
            if name != ROOT:
                children[queue.parent or ROOT].append(queue)
        return children


def is_known_resource(resource: str) -> bool:
    """Follow Volcano's `NewResource`, which drops every other name."""
    if "/" in resource:
        return not resource.startswith(("count/", "requests."))
    is_plain = resource in (*ALWAYS_LISTED, "pods", "ephemeral-storage")
    return is_plain or resource.startswith(("hugepages-", "attachable-volumes-"))


@lru_cache(maxsize=4096)
def _parse_known_resources(quantities: tuple[tuple[str, Quantity], ...]) -> Amounts:
    return {name: parse_quantity(text) for name, text in quantities if is_known_resource(name)}
