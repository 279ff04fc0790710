"""Finds which limit keeps a workload from its quota, by asking what would fit without each."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum, auto
from functools import cache
from itertools import islice, product
from typing import NamedTuple

from dashboard.domain.pending_queues import RequestRange
from dashboard.domain.quantity import ZERO, add_into, add_up
from dashboard.domain.queues import FlavorResource, Hierarchy, QueueKey
from dashboard.domain.quota_tree import QuotaTree, QuotaTrees
from dashboard.schedulers.kueue.flavors import Amounts, FlavorRequest

# This gives how much a cluster queue can get of each flavor and resource, under some assumption.
Capacity = Callable[[FlavorResource], Decimal]

_MAX_COMBINATIONS = 256


class LimitKind(Enum):
    MAXIMUM = auto()  # It would not fit even if nothing else ran.
    BORROWING_LIMIT = auto()  # It would fit without one borrowing limit.
    BORROWING_LIMIT_AND_QUOTA = auto()  # It exceeds one, and the cohort has too little as well.
    LENT = auto()  # It would fit in the queue's own quota, but others have borrowed that.
    LENDING_LIMIT = auto()  # It would fit if the other queues lent all their unused quota.
    QUOTA = auto()  # Too much quota is in use.
    FLAVOR_ORDER = auto()  # Its pod sets would fit on a choice of flavors that Kueue never tries.
    TOPOLOGY = auto()  # There is quota, but no room in the topology of the flavors that have it.


class QuotaLimit(NamedTuple):
    kind: LimitKind
    queue: QueueKey | None = None  # The cluster queue or cohort whose borrowing limit it is.


class _CapacityCache(dict[FlavorResource, Decimal]):
    """Caches a capacity. A poll makes thousands, and `functools.cache` is ten times slower."""

    compute: Capacity

    def __missing__(self, flavor_resource: FlavorResource) -> Decimal:
        return self.setdefault(flavor_resource, self.compute(flavor_resource))


class QueueLimits:
    """Tells what one cluster queue could get under each of its limits, while usage stays as it is.

    `_thresholds` must cover every capacity here, or an incremental poll would miss a change."""

    def __init__(self, path: Sequence[QueueKey], trees: QuotaTrees) -> None:
        """`path` leads from the cluster queue up to its root."""
        self.key = key = path[0]
        self._trees = trees
        self.available = self._available_if_unlimited(())
        self.maximum = self._cached(lambda tree: tree.node(key).potential_available)
        self.if_reclaimed = self._cached(
            lambda tree: max(tree.node(key).available(), tree.nominal[key] - tree.node(key).usage)
        )
        self._if_all_lent = self._cached(
            lambda tree: tree.without_lending_limits.node(key).available()
        )
        borrowers, unlimited = path[:-1], self._available_if_unlimited  # A root cannot borrow.
        # These two give the capacity without, and under nothing but, each one's borrowing limit.
        self.without_limit = {step: unlimited({step}) for step in borrowers}
        self.under_limit_alone = {step: unlimited(set(path) - {step}) for step in borrowers}

    def exceeded_by(self, requests: Sequence[FlavorRequest]) -> QuotaLimit | None:
        """Return the limit that rules out every choice of flavors, if one does."""
        if could_fit(requests, self.available):
            return None
        if not could_fit(requests, self.maximum):
            return QuotaLimit(LimitKind.MAXIMUM)
        if not self.without_limit:
            return QuotaLimit(LimitKind.QUOTA)
        for queue, capacity in self.without_limit.items():
            if could_fit(requests, capacity):
                return QuotaLimit(LimitKind.BORROWING_LIMIT, queue)
        # Within its own quota it need not borrow, whatever the lending limits of others are.
        if could_fit(requests, self.if_reclaimed):
            return QuotaLimit(LimitKind.LENT)
        if could_fit(requests, self._if_all_lent):
            return QuotaLimit(LimitKind.LENDING_LIMIT)
        for queue, capacity in self.under_limit_alone.items():
            if not could_fit(requests, capacity):
                return QuotaLimit(LimitKind.BORROWING_LIMIT_AND_QUOTA, queue)
        return QuotaLimit(LimitKind.QUOTA)

    def nearest_fit(self, requests: Sequence[FlavorRequest], capacity: Capacity) -> Amounts:
        """Return the usage with each request on the flavor that lacks least and could ever fit."""
        usage: Amounts = {}

        def distance(option: Amounts) -> tuple[bool, Decimal]:
            totals = {key: amount + usage.get(key, ZERO) for key, amount in option.items()}
            missing = (1 - capacity(key) / total for key, total in totals.items() if total)
            return not _fits(totals, self.maximum), max([ZERO, *missing])

        for request in requests:
            add_into(usage, min(request.options.values(), key=distance, default={}))
        return usage

    def _available_if_unlimited(self, unlimited: Container[QueueKey]) -> Capacity:
        key = self.key
        return self._cached(lambda tree: tree.node(key).available(unlimited))

    def _cached(self, compute: Callable[[QuotaTree], Decimal]) -> Capacity:
        cached, trees = _CapacityCache(), self._trees
        cached.compute = lambda flavor_resource: compute(trees[flavor_resource])
        return cached.__getitem__


def _fits(usage: Amounts, capacity: Capacity) -> bool:
    for flavor_resource, amount in usage.items():
        if amount and amount > capacity(flavor_resource):
            return False
    return True


def could_fit(requests: Sequence[FlavorRequest], capacity: Capacity) -> bool:
    """Tell whether any choice of flavors fits. With too many to try, assume that one does."""
    choices = []
    for request in requests:
        fitting = [option for option in request.options.values() if _fits(option, capacity)]
        if not fitting:
            return False
        choices.append(fitting)
    if not requests or requests[0].pod_set == requests[-1].pod_set:
        return True  # The resource groups of one pod set do not compete with each other.
    combinations = product(*choices)
    tried = islice(combinations, _MAX_COMBINATIONS)
    return any(_fits(add_up(options), capacity) for options in tried) or any(combinations)


def request_ranges(requests: Sequence[FlavorRequest]) -> Iterable[RequestRange]:
    """Return the least and the most that a workload could need of each flavor and resource."""
    ranges: dict[FlavorResource, RequestRange] = {}
    for option in (option for request in requests for option in request.options.values()):
        for key, amount in option.items():
            if amount and (so_far := ranges.get(key)):
                ranges[key] = RequestRange(key, min(so_far.least, amount), so_far.most + amount)
            elif amount:
                ranges[key] = RequestRange(key, amount, amount)
    return ranges.values()


def invalidated_queues(
    hierarchy: Hierarchy,
    before: QuotaTrees,
    after: QuotaTrees,
    ranges: Mapping[QueueKey, Sequence[RequestRange]],
) -> Iterator[str]:
    """Yield the unchanged cluster queues in which a request may have begun or ceased to fit.

    A queue's capacity is one of its cohort's thresholds, plus at most its own local quota."""

    @cache
    def moves(cohort: QueueKey, key: FlavorResource, borrowing: bool) -> list[list[Decimal]]:
        """Return the lower and the higher value of each threshold that has changed."""
        path = hierarchy.path(cohort)
        old, new = (_thresholds(trees[key], path, borrowing) for trees in (before, after))
        return [sorted((was, now)) for was, now in zip(old, new, strict=True) if was != now]

    for queue, sizes in ranges.items():
        pod_sets_compete = any(size.least < size.most for size in sizes)
        if any(
            low < size.most and high + after[size.flavor_resource].local_quota(queue) >= size.least
            for size in sizes
            for low, high in moves(hierarchy.parent[queue], size.flavor_resource, pod_sets_compete)
        ):
            yield queue.name


def _thresholds(tree: QuotaTree, path: Sequence[QueueKey], borrowing: bool) -> Iterator[Decimal]:
    """Yield what a cohort has available, under each of the assumptions that `QueueLimits` makes.

    `path` leads from the cohort to its root. Other queues affect its children only through these.
    With `borrowing`, also yield how much it can take before each cohort on the path must borrow.
    That steers which flavor one pod set takes, and so what is left for the next."""
    cohort, unlent = tree.node(path[0]), ZERO
    yield cohort.available()
    yield tree.without_lending_limits.node(cohort.key).available()
    for borrower in path[:-1]:
        yield cohort.available(unlimited={borrower})
        yield cohort.available(unlimited=set(path) - {borrower})
        if borrowing:
            node = tree.node(borrower)
            yield unlent + node.subtree_quota - node.usage
            unlent += node.local_available
