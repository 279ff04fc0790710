from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import islice, product
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.explanations import Bottleneck
from dashboard.domain.placement import Placement, Taint
from dashboard.domain.quantity import ZERO, add_into, add_up, say_count
from dashboard.domain.queues import FlavorResource, Level, QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import PodSet, WorkloadResources
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.rounding import counted

Room = Callable[[FlavorResource], Decimal]
Amounts = dict[FlavorResource, Decimal]

_MOST_COMBINATIONS = 256


class Refusal(NamedTuple):
    """Why a flavor does not suit."""

    taint: Taint | None = None
    mismatch: str = ""

    def __str__(self) -> str:
        return (
            self.mismatch
            or f"its nodes have the taint {self.taint}, which the job does not tolerate"
        )


class Need(NamedTuple):
    """What a pod set asks of one resource group. It must all come from one flavor."""

    pod_set: str
    amounts: dict[str, Decimal]
    flavors: dict[str, Refusal | None]  # In the order in which Kueue tries them.

    @property
    def suiting(self) -> list[str]:
        return [name for name, refusal in self.flavors.items() if refusal is None]

    def on(self, flavor: str) -> Amounts:
        return {(flavor, resource): amount for resource, amount in self.amounts.items()}


class Offer:
    """The resource groups of one cluster queue."""

    def __init__(self, queue: QueueRecord, cluster_state: ClusterState) -> None:
        self._flavors = cluster_state.flavors
        self._topologies = cluster_state.support.get(kinds.TOPOLOGY.name, {})
        self.groups: dict[str, tuple[str, ...]] = {}  # The flavors of each covered resource.
        for quota in queue.quotas:
            self.groups[quota.resource] = (*self.groups.get(quota.resource, ()), quota.flavor or "")
        self.flavors = list(dict.fromkeys(quota.flavor or "" for quota in queue.quotas))
        self._suits: dict[bytes, bool] = {}
        self._refusals: dict[tuple[bytes, tuple[str, ...]], dict[str, Refusal | None]] = {}
        # A claim cannot be hashed. It is kept, so that no other gets its id.
        self._least: dict[int, tuple[WorkloadResources, list[Need]]] = {}
        self._has_only_topologies = all(map(self.topology, self.flavors))

    def topology(self, flavor: str) -> str:
        return self._flavors[flavor].topology if flavor in self._flavors else ""

    def uncovered(self, resources: WorkloadResources) -> set[str]:
        return {
            name
            for pod_set in resources.pod_sets
            for name, amount in pod_set.requests.items()
            if amount and name not in self.groups
        }

    def least_needs(self, resources: WorkloadResources) -> list[Need]:
        if id(resources) not in self._least:
            self._least[id(resources)] = resources, self.needs(resources, smallest=True)
        return self._least[id(resources)][1]

    def needs(self, resources: WorkloadResources, *, smallest: bool) -> list[Need]:
        together: dict[str, list[PodSet]] = {}
        for pod_set in resources.pod_sets:
            together.setdefault(pod_set.group or pod_set.name, []).append(pod_set)
        needs: list[Need] = []
        for name, pod_sets in together.items():
            by_group: dict[tuple[str, ...], dict[str, Decimal]] = {}
            costs = [_costs(each, smallest) for each in pod_sets]
            for resource, amount in (add_up(costs) if costs[1:] else costs[0]).items():
                if resource in self.groups:
                    by_group.setdefault(self.groups[resource], {})[resource] = amount
            wishes = json.encode([(p.placement, p.topology, list(p.requests)) for p in pod_sets])
            for flavors, amounts in by_group.items():
                if (refusals := self._refusals.get((wishes, flavors))) is None:
                    refusals = {each: self._refusal(each, pod_sets, amounts) for each in flavors}
                    self._refusals[wishes, flavors] = refusals
                needs.append(Need(name, amounts, refusals))
        return needs

    def asked_of(self, resources: WorkloadResources, bottleneck: Bottleneck) -> Decimal:
        """By the pod sets that one of its flavors suits."""
        total = ZERO
        for pod_set in resources.pod_sets:
            key = json.encode((pod_set.placement, pod_set.topology, bottleneck.flavors))
            if key not in self._suits:
                refusals = (
                    self._refusal(each or "", [pod_set], [bottleneck.resource])
                    for each in bottleneck.flavors
                )
                self._suits[key] = None in refusals
            if self._suits[key]:
                total += _costs(pod_set, smallest=True).get(bottleneck.resource, ZERO)
        return total

    def _refusal(
        self, name: str, pod_sets: Sequence[PodSet], resources: Collection[str]
    ) -> Refusal | None:
        if (flavor := self._flavors.get(name)) is None:
            return None
        taint, mismatch = None, ""
        for pod_set in pod_sets:
            taint = taint or untolerated(flavor, pod_set.placement)
            # A group that only counts its pods needs no topology.
            if flavor.topology or not pod_set.requests.keys().isdisjoint(resources):
                mismatch = mismatch or self._topology_mismatch(flavor, pod_set.topology)
            if not is_selected(flavor, pod_set.placement):
                mismatch = _label_mismatch(flavor, pod_set.placement)
        return Refusal(taint, mismatch) if taint or mismatch else None

    def _topology_mismatch(self, flavor: FlavorRecord, level: str | None) -> str:
        if level is None:
            is_refused = flavor.topology and not self._has_only_topologies
            return "it takes only jobs that ask for a topology" if is_refused else ""
        if not flavor.topology:
            return "the job asks for a topology, and it has none"
        topology = self._topologies.get(flavor.topology)
        levels = topology.facts.get("levels") if topology else None
        return (
            f"its topology has no level {level}" if level and levels and level not in levels else ""
        )


def untolerated(flavor: FlavorRecord, placement: Placement) -> Taint | None:
    """Kueue adds the flavor's own tolerations."""
    tolerations = placement.tolerations + flavor.tolerations
    repelling = (taint for taint in flavor.taints if taint.repels)
    return next(
        (each for each in repelling if not any(t.tolerates(each) for t in tolerations)), None
    )


def is_selected(flavor: FlavorRecord, placement: Placement) -> bool:
    """Kueue compares only the label keys that the flavor has."""
    labels = flavor.node_labels
    return all(
        labels.get(key, value) == value for key, value in placement.node_selector.items()
    ) and (
        not placement.affinity
        or any(
            all(requirement.matches(labels) for requirement in term if requirement.key in labels)
            for term in placement.affinity
        )
    )


def _label_mismatch(flavor: FlavorRecord, placement: Placement) -> str:
    labels = flavor.node_labels
    for key, value in placement.node_selector.items():
        if labels.get(key, value) != value:
            return f"the job selects {key}={value}, and its nodes have {labels[key]}"
    keys = {each.key for term in placement.affinity for each in term} & labels.keys()
    excluded = ", ".join(f"{key}={labels[key]}" for key in sorted(keys))
    return f"the job's node affinity excludes {excluded}"


def has_room(asked: Amounts, taken: Mapping[FlavorResource, Decimal], room: Room) -> bool:
    for flavor_resource, amount in asked.items():
        total = amount + taken[flavor_resource] if flavor_resource in taken else amount
        if total > ZERO and total > room(flavor_resource):
            return False
    return True


def first_fit(needs: Sequence[Need], room: Room) -> Amounts | None:
    """As Kueue does it: each pod set in turn takes the first flavor with room."""
    taken: Amounts = {}
    for need in needs:
        choices = (need.on(flavor) for flavor in need.suiting)
        if (asked := next((each for each in choices if has_room(each, taken, room)), None)) is None:
            return None
        add_into(taken, asked)
    return taken


def could_fit(needs: Sequence[Need], room: Room) -> bool:
    """With any choice of flavors. Where there are too many to try, it could."""
    choices = [
        [need.on(flavor) for flavor in need.suiting if has_room(need.on(flavor), {}, room)]
        for need in needs
    ]
    combinations: Iterator[tuple[Amounts, ...]] = product(*choices)
    tried = islice(combinations, _MOST_COMBINATIONS)
    return any(has_room(add_up(each), {}, room) for each in tried) or bool(next(combinations, None))


def nearest_fit(needs: Sequence[Need], room: Room, most: Room) -> Amounts:
    """Each pod set on the flavor that lacks least, among those that could ever hold it."""
    taken: Amounts = {}

    def distance(asked: Amounts) -> tuple[bool, Decimal]:
        totals = {
            flavor_resource: each + taken.get(flavor_resource, ZERO)
            for flavor_resource, each in asked.items()
            if each
        }
        lacks = (
            max(ZERO, each - room(flavor_resource)) / each
            for flavor_resource, each in totals.items()
        )
        return not has_room(asked, taken, most), max(lacks, default=ZERO)

    for need in needs:
        if need.suiting:
            add_into(taken, need.on(min(need.suiting, key=lambda each: distance(need.on(each)))))
    return taken


def resized(pod_set: PodSet, count: int) -> PodSet:
    if count >= pod_set.count:
        return pod_set
    requests = {
        name: counted(name, amount * count / pod_set.count)
        for name, amount in pod_set.requests.items()
    }
    return replace(pod_set, count=count, requests=requests)


def _costs(pod_set: PodSet, smallest: bool) -> dict[str, Decimal]:
    if smallest and pod_set.min_count is not None:
        pod_set = resized(pod_set, pod_set.min_count)
    return pod_set.requests | {"pods": Decimal(pod_set.count)}


def flavor_deletion(flavor: FlavorRecord, users: Mapping[QueueKey, QueueStats]) -> str:
    listing = [
        key
        for key, stats in users.items()
        if any(row.flavor == flavor.name and row.own_nominal is not None for row in stats.usage)
    ]
    queues = sum(each.level == Level.CLUSTER_QUEUE for each in listing)
    cohorts = len(listing) - queues
    if queues:
        held = f"Terminating until it is taken out of {say_count(queues, 'cluster queue')}"
        if flavor.terminating:
            return f"It stays {held}. Jobs are still admitted to it, and none is evicted."
        return (
            f"It would stay {held}. Jobs would still be admitted to it, and none evicted. The "
            "deletion could not be taken back."
        )
    if flavor.terminating:
        return "No cluster queue lists it, so it goes as soon as Kueue's controller notices."
    effects = (
        f"The quota that {say_count(cohorts, 'cohort')} set{'s' * (cohorts == 1)} on it, which no "
        "cluster queue can use now, would stay unusable." * bool(cohorts),
        "Workloads that still hold it would run on." * (len(users) > len(listing)),
    )
    rest = " ".join(filter(None, effects)) or "No queue or job would notice."
    return f"It would go at once, since no cluster queue lists it. {rest}"
