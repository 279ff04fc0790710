"""Admits equal workloads one after another, as the pods of a new Deployment would be."""

from typing import NamedTuple

from dashboard.schedulers.kueue.admission import Assignment, Attempts, try_admit
from dashboard.schedulers.kueue.flavors import Amounts
from dashboard.schedulers.kueue.snapshot import AdmittedWorkload, IncomingWorkload
from dashboard.schedulers.kueue.topology.usage import DomainUsage

_MAX_ROUNDS = 2000  # A round preempts, or fills a flavor. This bounds the time of one request.


class AdmittedReplicas(NamedTuple):
    number: int
    flavors: list[str]
    victims: list[str]  # The uids of the running workloads that they preempt.
    batches: list[tuple[Assignment, int]]  # Each has the number of copies that are admitted so.


def admit_replicas(workload: IncomingWorkload, wanted: int, attempts: Attempts) -> AdmittedReplicas:
    """Tell how many of the wanted copies get quota. The snapshot is left as it was."""
    queue, number = workload.queue, 0
    charges: list[Amounts] = []
    batches = []
    domains: list[DomainUsage] = []
    targets: list[AdmittedWorkload] = []
    while number < wanted and len(charges) < _MAX_ROUNDS:
        assignment = try_admit(workload, attempts)
        if not assignment.is_admissible:
            break
        for target in assignment.targets:
            queue.snapshot.remove_workload(target)
        targets += assignment.targets
        # All copies that fit on the same flavors are admitted in one step.
        usage = assignment.usage.items()
        room = (int(queue.nodes[key].available() // amount) for key, amount in usage if amount)
        batch = max(1, min([wanted - number, *room]))
        if assignment.topology_pods and (topologies := queue.snapshot.topologies):
            batch, taken = topologies.now.take_copies(assignment.topology_pods, batch)
            domains += taken
        charges.append({key: amount * batch for key, amount in usage})
        queue.add_usage(charges[-1])
        queue.snapshot.next_generation()
        number += batch
        batches.append((assignment, batch))
    queue.snapshot.add_to_domains(domains, -1)
    for charge in charges:
        queue.remove_usage(charge)
    for target in targets:
        queue.snapshot.add_workload(target)
    queue.snapshot.next_generation()
    flavors = dict.fromkeys(flavor or "" for charge in charges for flavor, _ in charge)
    victims = [target.uid for target in targets if not target.is_evicted]
    return AdmittedReplicas(number, list(flavors), victims, batches)
