"""Adds up the room that Kueue has assigned to workloads in the domains of topologies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.nodes import HOSTNAME, PODS
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import HOLDING_STATES, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.workload_pods import held_flavors, pods_to_place

# The amounts are whole numbers, as in Kueue: cpu is in thousandths. `pods` is among them.
Units = dict[str, int]
_MILLI = 1000


class DomainUsage(NamedTuple):
    """Says where the pods of one pod set go."""

    pod_set: str
    flavor: str
    is_by_host: bool  # The domains are values of the hostname label, and so are in no one flavor.
    requests: Units  # Of one pod.
    pods: Mapping[str, int]  # By domain of the lowest level.


def topology_levels(flavor: FlavorRecord, state: ClusterState) -> Sequence[str]:
    """Return the node labels of the flavor's topology, the widest first, if it has a known one."""
    topology = state.support.get(kinds.TOPOLOGY.name, {}).get(flavor.topology)
    return topology.facts.get("levels", ()) if topology else ()


def units_in(resource: str, amount: Decimal) -> int:
    return int(amount * _MILLI if resource == "cpu" else amount)


def to_amounts(units: Mapping[str, int]) -> dict[str, Decimal]:
    return {
        name: Decimal(number) / _MILLI if name == "cpu" else Decimal(number)
        for name, number in units.items()
    }


def pod_units(requests: Mapping[str, Decimal]) -> Units:
    return {name: units_in(name, amount) for name, amount in requests.items()} | {PODS: 1}


def held_domains(group: WorkloadGroup, state: ClusterState) -> Iterator[DomainUsage]:
    """Yield what one workload of a group has been assigned. Finished pods keep their room."""
    for pod_set in group.resources.pod_sets if group.state in HOLDING_STATES else ():
        if assignment := pod_set.topology_assignment:
            flavors = map(state.flavors.get, held_flavors(group, pod_set))
            name = next((flavor.name for flavor in flavors if flavor and flavor.topology), "")
            requests = pods_to_place(pod_set, (), group.namespace, state).requests
            is_by_host = assignment.levels[-1:] == (HOSTNAME,)
            pods = assignment.pods
            if is_by_host and len(assignment.levels) > 1:  # Early releases list every level.
                pods = {domain.rpartition(",")[2]: count for domain, count in pods.items()}
            yield DomainUsage(pod_set.name, name, is_by_host, pod_units(requests), pods)


class AssignedRoom:
    """Sums the assignments of workloads, by domain."""

    def __init__(self, groups: Iterable[WorkloadGroup], state: ClusterState) -> None:
        self.by_flavor: dict[str, dict[str, Units]] = {}
        self.on_hosts_of_any_flavor: dict[str, Units] = {}
        for group in groups:
            for usage in held_domains(group, state):
                _add(self.by_flavor.setdefault(usage.flavor, {}), usage, group.size)
                if usage.is_by_host:
                    _add(self.on_hosts_of_any_flavor, usage, group.size)


def _add(by_domain: dict[str, Units], usage: DomainUsage, times: int) -> None:
    for domain, count in usage.pods.items():
        total = by_domain.setdefault(domain, {})
        for name, number in usage.requests.items():
            total[name] = total.get(name, 0) + number * count * times


def assigned_to_nodes(state: ClusterState) -> dict[str, dict[str, Decimal]]:
    """Return, by node name, what the workloads' assignments take there, with their `pods`.

    An assignment whose lowest level is not the hostname names no node, and is left out."""
    groups = state.topology_holders() if state.topology_holders else state.workloads
    if not (by_host := AssignedRoom(groups, state).on_hosts_of_any_flavor):
        return {}
    hosts = {node.name: (node.record.labels or {}).get(HOSTNAME, "") for node in state.nodes.all}
    return {name: to_amounts(by_host[host]) for name, host in hosts.items() if host in by_host}
