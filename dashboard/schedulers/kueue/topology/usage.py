"""Adds up the room that Kueue has assigned to workloads in the domains of topologies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.nodes import HOSTNAME, PODS
from dashboard.domain.workloads import HOLDING_STATES, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.workload_pods import held_flavors, pods_to_place

# The amounts are whole numbers, as in Kueue: cpu is in thousandths. `pods` is among them.
Units = dict[str, int]
_MILLI = 1000


class DomainUsage(NamedTuple):
    """Says where the pods of one pod set go."""

    flavor: str
    is_by_host: bool  # The domains are values of the hostname label, and so are in no one flavor.
    requests: Units  # Of one pod.
    pods: Mapping[str, int]  # By domain of the lowest level.


def to_units(amounts: Mapping[str, Decimal]) -> Units:
    return {
        name: int(amount * _MILLI if name == "cpu" else amount) for name, amount in amounts.items()
    }


def to_amounts(units: Mapping[str, int]) -> dict[str, Decimal]:
    return {
        name: Decimal(number) / _MILLI if name == "cpu" else Decimal(number)
        for name, number in units.items()
    }


def pod_units(requests: Mapping[str, Decimal]) -> Units:
    return to_units(requests) | {PODS: 1}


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
            yield DomainUsage(name, is_by_host, pod_units(requests), pods)


def add_units(total: Units, requests: Units, count: int) -> None:
    for name, number in requests.items():
        total[name] = total.get(name, 0) + number * count


def assigned_to_nodes(
    groups: Iterable[WorkloadGroup], state: ClusterState
) -> dict[str, dict[str, Decimal]]:
    """Return, by node name, what the workloads' assignments take there, with their `pods`.

    An assignment whose lowest level is not the hostname names no node, and is left out."""
    by_host: defaultdict[str, Units] = defaultdict(dict)
    for group in groups:
        for usage in held_domains(group, state):
            for host, count in usage.pods.items() if usage.is_by_host else ():
                add_units(by_host[host], usage.requests, count * group.size)
    if not by_host:
        return {}
    hosts = {node.name: (node.record.labels or {}).get(HOSTNAME) for node in state.nodes.all}
    return {name: to_amounts(by_host[host]) for name, host in hosts.items() if host in by_host}
