"""The work as a change would leave it: what each queue then has, and what can never start."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from msgspec import json

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO, add_into
from dashboard.domain.queues import Allocation, FlavorResource, Hierarchy, held_by_flavor_resource
from dashboard.domain.quota_tree import quota_trees
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.parsing.conditions import PendingReason
from dashboard.schedulers.kueue.quota.flavor_fit import Amounts, could_fit
from dashboard.schedulers.kueue.simulation.backlog import Backlog
from dashboard.schedulers.kueue.simulation.ledger import Tenant

Waiting = list[tuple[str, WorkloadGroup]]  # By uid.
_PENDING, _INACTIVE = WorkloadState.PENDING, WorkloadState.INACTIVE


class Census:
    """Adds the work up by cluster queue, since figures cost as much for a sum as for one."""

    def __init__(self, proposed_change: ProposedChange) -> None:
        self._active = proposed_change.active
        self._sizes: Counter[tuple[str, str]] = Counter()  # By cluster queue and state.
        self._held: defaultdict[tuple[str, str], Amounts] = defaultdict(dict)
        self._placements: dict[bytes, Placement] = {}
        self._pods: Counter[tuple[str, bytes]] = Counter()  # By cluster queue and placement.
        self._asked: defaultdict[tuple[str, bytes], dict[str, Decimal]] = defaultdict(dict)

    def add(
        self,
        work: Iterable[WorkloadInfo],
        started: Mapping[str, Tenant],
        requeued: Mapping[str, WorkloadGroup],
    ) -> Waiting:
        waiting: Waiting = []
        for each in work:
            group, active = requeued.get(each.uid, each.group), self._active.get(each.uid)
            if tenant := started.get(each.uid):
                has_checks = tenant.member.admission.checks
                state = WorkloadState.RESERVED if has_checks else WorkloadState.ADMITTED
                self._hold(tenant.member.queue.name, state, tenant.held)
            elif active is False:
                continue
            elif group.state == _PENDING or (active and _can_return(group)):
                waiting.append((each.uid, group))
                self._wait(group)
            elif group.state != _INACTIVE:
                self._hold(
                    group.cluster_queue, group.state, held_by_flavor_resource(group.resources.held)
                )
        return waiting

    def groups(self) -> list[WorkloadGroup]:
        """In each queue and state, one workload has the sum, and the others nothing."""
        pod_sets = defaultdict(list)
        for (queue, key), asked in self._asked.items():
            pod_sets[queue].append(PodSet("", self._pods[queue, key], asked, self._placements[key]))
        groups = []
        for (queue, state), size in self._sizes.items():
            held = tuple(
                Allocation(*flavor_resource, each)
                for flavor_resource, each in self._held[queue, state].items()
            )
            resources = WorkloadResources(tuple(pod_sets[queue]) if state == _PENDING else (), held)
            groups.append(WorkloadGroup("", "", queue, state, resources, 1))
            groups.append(WorkloadGroup("", "", queue, state, WorkloadResources(), size - 1))
        return groups

    def _hold(self, queue: str, state: str, held: Amounts) -> None:
        self._sizes[queue, state] += 1
        add_into(self._held[queue, state], held)

    def _wait(self, group: WorkloadGroup) -> None:
        queue = group.cluster_queue
        self._sizes[queue, _PENDING] += 1
        for pod_set in group.resources.pod_sets:
            key = json.encode(pod_set.placement)
            self._placements[key] = pod_set.placement
            self._pods[queue, key] += pod_set.count
            add_into(self._asked[queue, key], pod_set.requests)


def _can_return(group: WorkloadGroup) -> bool:
    return group.state == _INACTIVE and group.scheduling_status.hold != PendingReason.NOT_WAITING


def stranded(
    waiting: Waiting, backlogs: Mapping[str, Backlog], hierarchy: Hierarchy, before: ClusterState
) -> Iterator[str]:
    quotas = ((key, each) for key in hierarchy.top_down for each in before.queues[key].quotas)
    trees = quota_trees(hierarchy, quotas)
    by_queue: defaultdict[str, Waiting] = defaultdict(list)
    for uid, group in waiting:
        by_queue[group.cluster_queue].append((uid, group))
    for name, its_own in by_queue.items():
        member = backlogs[name].member
        flavor_resources = [(each.flavor, each.resource) for each in member.queue.quotas]
        old = {
            flavor_resource: trees[flavor_resource].maximum(member.queue.key)
            for flavor_resource in flavor_resources
        }
        new = {
            flavor_resource: member.accounts[flavor_resource].maximum
            for flavor_resource in flavor_resources
        }
        if any(new[flavor_resource] < old[flavor_resource] for flavor_resource in flavor_resources):
            yield from _outgrown(its_own, backlogs[name], old, new)


def _outgrown(
    waiting: Waiting,
    backlog: Backlog,
    old: Mapping[FlavorResource, Decimal],
    new: Mapping[FlavorResource, Decimal],
) -> Iterator[str]:
    intake = backlog.intake
    lowered = [
        (flavor_resource[1], most)
        for flavor_resource, most in new.items()
        if most < old[flavor_resource]
    ]
    verdicts: dict[int, bool] = {}

    def is_outgrown(group: WorkloadGroup) -> bool:
        resources = intake.resources_of(group)
        asked = resources.requests | {"pods": Decimal(resources.pods)}
        if all(asked.get(name, ZERO) <= most for name, most in lowered) or intake.uncovered(
            resources
        ):
            return False
        needs = intake.offer.needs(resources, smallest=True)
        return not could_fit(needs, new.__getitem__) and could_fit(needs, old.__getitem__)

    for uid, group in waiting:
        if id(group) not in verdicts:
            verdicts[id(group)] = is_outgrown(group)
        if verdicts[id(group)]:
            yield uid
