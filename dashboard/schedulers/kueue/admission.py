"""Decides whether Kueue admits a workload, on which flavors, and by preempting whom.

Causes, the fit check, previews and the demo all ask `try_admit`. It follows Kueue's
`flavorassigner.go`."""

from collections.abc import Sequence
from decimal import Decimal
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import FlavorResource
from dashboard.domain.workloads import PodSet
from dashboard.schedulers.kueue import flavors, releases
from dashboard.schedulers.kueue.flavors import Amounts, FlavorRequest, optional_pods, scaled_to
from dashboard.schedulers.kueue.limits import LimitKind, QuotaLimit
from dashboard.schedulers.kueue.preemption import find_targets
from dashboard.schedulers.kueue.snapshot import AdmittedWorkload, CohortMember, IncomingWorkload
from dashboard.schedulers.kueue.topology.placement import TopologyPods
from dashboard.schedulers.kueue.topology.rooms import TopologyRooms
from dashboard.schedulers.kueue.topology.usage import DomainUsage


class Attempts(Enum):
    """Says how far `try_admit` goes."""

    ONE_CYCLE = auto()  # It makes one attempt, as other queues have their turn before the next.
    ALL = auto()  # It makes all that Kueue would, if nothing else happened meanwhile.
    WITHOUT_PREEMPTION = auto()  # It does the same, but skips the search for targets.


class FitMode(IntEnum):
    """Says how a request fits on a flavor, from worst to best."""

    NO_FIT = 0
    NO_CANDIDATES = 1  # Preemption could make room, but too little may be preempted.
    PREEMPT = 2
    RECLAIM = 3  # It preempts only in other cluster queues.
    FIT = 4


_NO_FIT, _NO_CANDIDATES, _PREEMPT, _RECLAIM, _FIT = FitMode  # These are quicker to look up.


class Assignment(NamedTuple):
    mode: FitMode
    usage: Amounts
    borrowing: int = 0  # The height of the cohort that it borrows from.
    next_flavors: tuple[int, ...] = ()  # Where the next attempt begins.
    targets: Sequence[AdmittedWorkload] = ()  # The workloads that it preempts.
    is_partial: bool = False  # It gets fewer pods than it asks for.
    limit: QuotaLimit | None = None  # The limit that failed. One cycle does not look for it.
    pod_counts: Sequence[int] = ()  # How many pods each pod set gets, if it is partial.
    flavors: Sequence[tuple[str, str]] = ()  # Each is a pod set, or a group of them, and a flavor.
    topology_pods: Sequence[TopologyPods] = ()  # These pod sets need room in a topology.
    # This is where they go. If it must wait, Kueue keeps this room for it during one cycle.
    domains: Sequence[DomainUsage] = ()
    lacks_only_domains: bool = False  # It has quota on some flavors, but no room in their topology.

    @property
    def pods(self) -> int | None:
        """Return how many pods it gets, if it is partial."""
        return sum(self.pod_counts) if self.is_partial else None

    @property
    def is_admissible(self) -> bool:
        return self.mode is _FIT or bool(self.targets and not self.limit)


NO_FIT = Assignment(_NO_FIT, {})
# `try_admit` depends on these.
_ADMISSION_BEHAVIORS = (
    releases.MATCHES_GROUP_LABELS,
    releases.TOPOLOGY_AWARE_SCHEDULING,
    releases.IMPLICIT_TOPOLOGY,
    releases.QUOTA_ONLY_FLAVORS,
    releases.SKIPS_FLAVOR_WITHOUT_VICTIMS,
    releases.RANKS_FLAVOR_WITHOUT_VICTIMS_LAST,
    releases.PREFERS_NOT_BORROWING,
    releases.PREFERS_NEAREST_LENDER,
    releases.IMPLICIT_PREFERENCE,
    releases.SWAPS_PREFERENCE,
    releases.RECLAIMS_FOR_COHORT,
    releases.RECLAIMS_AT_ANY_SHARE,
)


def try_admit(workload: IncomingWorkload, attempts: Attempts) -> Assignment:
    """Return the workload's flavors and preemption targets, or the limit that stops it.

    The snapshot is left as it was."""
    if attempts is Attempts.ONE_CYCLE:
        return _nominate(workload, may_preempt=True)
    queue, requests = workload.queue, workload.requests
    if workload.pod_sets:
        requests = queue.resource_groups.requests(flavors.smallest(workload.pod_sets))
    limit, may_preempt = queue.limits.exceeded_by(requests), attempts is Attempts.ALL
    if limit and not may_preempt:
        return Assignment(_NO_FIT, {}, limit=limit)
    # Once its targets have gone, Kueue assigns flavors anew. It may then preempt more, or fail.
    preempted: list[AdmittedWorkload] = []
    while (assignment := _retry_flavors(workload, may_preempt)).targets:
        preempted += assignment.targets
        for target in assignment.targets:
            queue.snapshot.remove_workload(target)
    for target in preempted:
        queue.snapshot.add_workload(target)
    if assignment.is_admissible:
        return assignment._replace(targets=preempted)
    kind = LimitKind.TOPOLOGY if assignment.lacks_only_domains else LimitKind.FLAVOR_ORDER
    return NO_FIT._replace(targets=preempted, limit=limit or QuotaLimit(kind))


def release_assumptions(workload: IncomingWorkload, attempts: Attempts) -> list[str]:
    """Name each behavior that the possible releases disagree on, and that decides the outcome.

    The workload needs its `pod_sets`."""
    queue, snapshot = workload.queue, workload.queue.snapshot
    setup = snapshot.cluster_state.setup

    def outcome() -> tuple[object, ...]:
        requests = queue.resource_groups.requests(workload.pod_sets)
        assignment = try_admit(workload._replace(requests=requests), attempts)
        never_fits = assignment.limit == QuotaLimit(LimitKind.MAXIMUM)
        return never_fits, assignment.is_admissible, assignment.usage, set(assignment.targets)

    uncertain = [behavior for behavior in _ADMISSION_BEHAVIORS if behavior.applies(setup) is None]
    assumed_outcome = outcome() if uncertain else None
    assumptions = []
    for behavior in uncertain:
        with snapshot.assuming(snapshot.behaviors ^ {behavior}, queue):
            if outcome() != assumed_outcome:
                assumptions.append(behavior.assumption(setup))
    return assumptions


def _retry_flavors(workload: IncomingWorkload, may_preempt: bool) -> Assignment:
    """Try to admit again and again as Kueue does, from the flavors after those last chosen."""
    tried_starts, lacked_only_domains = set(), False
    while True:
        tried_starts.add(workload.next_flavors)
        assignment = _nominate(workload, may_preempt)
        if assignment.is_admissible:
            return assignment
        lacked_only_domains |= assignment.lacks_only_domains
        if assignment.next_flavors in tried_starts:
            return assignment._replace(lacks_only_domains=lacked_only_domains)
        workload = workload._replace(next_flavors=assignment.next_flavors)


def _nominate(workload: IncomingWorkload, may_preempt: bool) -> Assignment:
    """Assign flavors to all pods, or else to the most that a binary search finds room for."""
    assigner = _FlavorAssigner(workload, may_preempt)
    best = assigner.assign(workload.requests, workload.pod_sets)
    if best.is_admissible or not any(optional := optional_pods(workload.pod_sets)):
        return best
    total = sum(optional)
    low, high = 0, total + 1
    while low < high:
        dropped = (low + high) // 2  # Each pod set gives up its part of these pods.
        pod_sets = [
            scaled_to(pod_set, pod_set.count - spare * dropped // total)
            for pod_set, spare in zip(workload.pod_sets, optional, strict=True)
        ]
        workload.queue.snapshot.effort += 8
        smaller = assigner.assign(workload.queue.resource_groups.requests(pod_sets), pod_sets)
        if smaller.is_admissible:
            counts = [pod_set.count for pod_set in pod_sets]
            best, high = smaller._replace(is_partial=True, pod_counts=counts), dropped
        else:
            low = dropped + 1
            if smaller.lacks_only_domains and not best.is_admissible:
                best = best._replace(lacks_only_domains=True)
    return best


_Preference = tuple[FitMode, int]  # The number is the height that it borrows from, negated.


class _FlavorFit(NamedTuple):
    """Says how one request fits on one flavor."""

    preference: _Preference  # That of its least preferred resource.
    mode: FitMode
    borrowing: int
    usage: Amounts  # This includes what earlier pod sets use there.
    lacking: list[FlavorResource]  # Those that need preemption.


class _FlavorAssigner:
    """Makes one attempt to give each request a flavor, in the order of the pod sets."""

    def __init__(self, workload: IncomingWorkload, may_preempt: bool) -> None:
        self._workload, self._queue = workload, workload.queue
        self._may_preempt = may_preempt and workload.queue.preempts
        self._behaviors = workload.queue.snapshot.behaviors
        self._only_asks_if_it_fits = not may_preempt

    def assign(self, requests: Sequence[FlavorRequest], pod_sets: Sequence[PodSet]) -> Assignment:
        """Choose flavors and domains, and find preemption targets if either lacks room."""
        usage: Amounts = {}
        lacking: list[FlavorResource] = []
        next_flavors: list[int] = []
        chosen: list[tuple[str, str]] = []
        topologies, namespace = self._queue.snapshot.topologies, self._workload.namespace
        mode, borrowing, starts = _FIT, 0, self._workload.next_flavors
        for index, request in enumerate(requests):
            start = starts[index] if index < len(starts) else 0
            fit, next_flavor = self._find_flavor(request, usage, start)
            if fit is None:
                # Only the pod sets before this one go on to their next flavors.
                pod_set_names = [other.pod_set for other in requests]
                earlier = tuple(next_flavors[: pod_set_names.index(request.pod_set)])
                return Assignment(_NO_FIT, {}, 0, earlier) if any(earlier) else NO_FIT
            usage |= fit.usage
            flavor, _ = next(iter(fit.usage))
            chosen.append((request.pod_set, flavor or ""))
            lacking += fit.lacking
            next_flavors.append(next_flavor)
            mode, borrowing = min(mode, fit.mode), max(borrowing, fit.borrowing)
        resume_at = tuple(next_flavors) if any(next_flavors) else ()
        if topologies and namespace is not None:
            pods = topologies.pods_to_place(self._queue.record, namespace, pod_sets, chosen)
            if pods:
                assignment = Assignment(
                    mode, usage, borrowing, resume_at, flavors=chosen, topology_pods=pods
                )
                return self._with_domains(assignment, topologies, requests, lacking)
        targets: Sequence[AdmittedWorkload] = ()
        # If a single resource is lacking and had no candidates, a second search finds none either.
        if self._may_preempt and lacking and (mode is not _NO_CANDIDATES or len(lacking) > 1):
            targets = find_targets(self._workload, usage, tuple(dict.fromkeys(lacking)))
        return Assignment(mode, usage, borrowing, resume_at, targets, flavors=chosen)

    def _with_domains(
        self,
        assignment: Assignment,
        topologies: TopologyRooms,
        requests: Sequence[FlavorRequest],
        lacking: Sequence[FlavorResource],
    ) -> Assignment:
        """Place the pods in the topology of their flavors, if need be in the room of others."""
        pods, has_quota = assignment.topology_pods, assignment.mode is _FIT
        self._queue.snapshot.effort += 10 + sum(len(entry.domains.leaves) for entry in pods) // 100
        if has_quota and (domains := topologies.now.place(pods)):
            return assignment._replace(domains=domains)
        domains = None if self._only_asks_if_it_fits else topologies.if_all_preempted.place(pods)
        if not domains:
            return NO_FIT._replace(
                next_flavors=assignment.next_flavors, lacks_only_domains=has_quota
            )
        # Whoever uses any resource of these pods on their flavors may be preempted, since free
        # quota does not mean free nodes.
        owners = {pod_set.owner for pod_set in pods}
        to_free = list(lacking)
        for request, (owner, flavor) in zip(requests, assignment.flavors, strict=True):
            if owner in owners:
                to_free += request.options[flavor]
        targets: Sequence[AdmittedWorkload] = ()
        if self._may_preempt:
            keys = tuple(dict.fromkeys(to_free))
            targets = find_targets(self._workload, assignment.usage, keys, pods)
        if targets:
            freed = [usage for target in targets for usage in target.domains]
            topologies.now.add(freed, -1)
            domains = topologies.now.place(pods) or []
            topologies.now.add(freed)
        mode = _PREEMPT if targets else _NO_CANDIDATES
        return assignment._replace(
            mode=mode, targets=targets, domains=domains, lacks_only_domains=has_quota
        )

    def _find_flavor(
        self, request: FlavorRequest, assigned: Amounts, start: int
    ) -> tuple[_FlavorFit | None, int]:
        """Return the flavor that `flavorFungibility` picks, and where the next attempt begins."""
        policy, best = self._queue.admission, None
        for index, flavor in enumerate(request.flavors):
            amounts = request.options.get(flavor) if index >= start else None
            if amounts is None or not (fit := self._try_flavor(amounts, assigned)):
                continue
            mode, borrows = fit.preference
            stops_to_preempt = policy.preempts_before_next_flavor and mode is not _NO_CANDIDATES
            may_stop = mode is _FIT or stops_to_preempt
            if may_stop and not (borrows and policy.tries_next_flavor_before_borrowing):
                return fit, (index + 1) % len(request.flavors)
            if best is None or self._is_better_flavor(fit, best):
                best = fit
        return best, 0

    def _is_better_flavor(self, fit: _FlavorFit, best: _FlavorFit) -> bool:
        if releases.PREFERS_NOT_BORROWING not in self._behaviors:
            return fit.mode > best.mode
        return self._is_preferred(fit.preference, best.preference)

    def _is_preferred(self, first: _Preference, second: _Preference) -> bool:
        """Compare the modes and then the borrowing. PreemptionOverBorrowing reverses that."""
        if not self._queue.admission.prefers_preempting:
            return first > second
        one_lacks_victims = (first[0] is _NO_CANDIDATES) != (second[0] is _NO_CANDIDATES)
        if one_lacks_victims and releases.RANKS_FLAVOR_WITHOUT_VICTIMS_LAST in self._behaviors:
            return first > second
        return first[::-1] > second[::-1]

    def _try_flavor(self, amounts: Amounts, assigned: Amounts) -> _FlavorFit | None:
        """Tell how a request fits on one flavor, or return None if no preemption could help.

        `assigned` is what earlier pod sets take. A height is that of the cohort that would lend."""
        queue = self._queue
        usage: Amounts = {}
        lacking: list[FlavorResource] = []
        least_preferred, worst_mode, borrowing = (_FIT, 0), _FIT, 0
        for flavor_resource, amount in amounts.items():
            queue.snapshot.effort += 2
            if flavor_resource in assigned:
                amount += assigned[flavor_resource]
            usage[flavor_resource], node = amount, queue.nodes[flavor_resource]
            if amount > node.potential_available:
                return None
            lender = queue.lender(flavor_resource, amount)
            if amount <= node.available() or not amount:
                mode, height = _FIT, lender.height
            else:
                may_reclaim = self._may_reclaim_from_above(lender) or self._preempts_to_borrow()
                if not may_reclaim and amount > node.subtree_quota:
                    return None
                mode, height = _NO_CANDIDATES, lender.height
                if self._may_preempt and (may_reclaim or queue.within_policy != "Never"):
                    mode, height = self._simulate_preemption(flavor_resource, amount, height)
                if releases.SKIPS_FLAVOR_WITHOUT_VICTIMS not in self._behaviors:
                    # Kueue then only asks whether the workload would reclaim its own quota.
                    mode = _RECLAIM if lender is queue and mode is not _PREEMPT else _PREEMPT
                    height = lender.height
                lacking.append(flavor_resource)
            if height or mode is not _FIT:
                distance = (
                    height if releases.PREFERS_NEAREST_LENDER in self._behaviors else min(height, 1)
                )
                if self._is_preferred(least_preferred, (mode, -distance)):
                    least_preferred = mode, -distance
                worst_mode, borrowing = min(worst_mode, mode), max(borrowing, height)
        return _FlavorFit(least_preferred, worst_mode, borrowing, usage, lacking)

    def _may_reclaim_from_above(self, lender: CohortMember) -> bool:
        """Tell whether the request fits the quota of a subtree that others may have borrowed."""
        if lender.parent is None:
            return False
        return lender is self._queue or releases.RECLAIMS_FOR_COHORT in self._behaviors

    def _preempts_to_borrow(self) -> bool:
        queue = self._queue
        reclaims = queue.reclaim_policy != "Never"
        return queue.preempts_to_borrow or (reclaims and queue.snapshot.has_fair_sharing)

    def _simulate_preemption(
        self, key: FlavorResource, amount: Decimal, height: int
    ) -> tuple[FitMode, int]:
        """Return the mode and the borrowing height after preempting for this resource alone."""
        if not (targets := find_targets(self._workload, {key: amount}, (key,))):
            return _NO_CANDIDATES, height
        for target in targets:
            target.queue.nodes[key].add_usage(-target.usage.get(key, ZERO))
        height = self._queue.lender(key, amount).height
        for target in targets:
            target.queue.nodes[key].add_usage(target.usage.get(key, ZERO))
        is_within_queue = any(target.queue is self._queue for target in targets)
        return _PREEMPT if is_within_queue else _RECLAIM, height
