"""Tells where the parts of kube-scheduler that are not modelled could change a fit answer."""

from collections.abc import Iterator, Sequence

from dashboard.domain.explanations import AdmissionResult
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.node_fit import NodeRoom
from dashboard.domain.nodes import ClusterNodes
from dashboard.domain.placement import Unmodelled
from dashboard.domain.quantity import join_all
from dashboard.models.nodes import Pod, pod_records
from dashboard.queries.cluster_state import QueueContext
from dashboard.schedulers.priority_classes import pod_priorities
from dashboard.schedulers.submissions import Submission

_WORDS = {
    Unmodelled.POD_AFFINITY: "affinity to other pods (`podAffinity`)",
    Unmodelled.POD_ANTI_AFFINITY: "anti-affinity to other pods (`podAntiAffinity`)",
    Unmodelled.TOPOLOGY_SPREAD: "topology spread constraints",
    Unmodelled.HOST_PORTS: "host ports",
    Unmodelled.VOLUMES: "persistent volumes",
    Unmodelled.RESOURCE_CLAIMS: "DRA resource claims",
}


def unmodelled_constraints(
    job: Submission, holders: Sequence[WorkloadInfo], nodes: ClusterNodes
) -> Iterator[str]:
    """Yield an assumption for those of the job's own pods, and one for those of running jobs."""
    own = {constraint for pods in job.pod_sets for constraint in pods.placement.unmodelled}
    if own:
        names = join_all(words for constraint, words in _WORDS.items() if constraint in own)
        yield f"No node is ruled out by what is not modelled: its pods' {names}."
    requested = {name for pods in job.pod_sets for name in pods.per_pod_requests}
    if uncounted := sorted(name for name in requested if not nodes.is_countable(name)):
        yield f"Its nodes have enough of {join_all(uncounted)}, whose DRA devices are not counted."
    pod_sets = (pods for holder in holders for pods in holder.group.resources.pod_sets)
    if any(Unmodelled.POD_ANTI_AFFINITY in pods.placement.unmodelled for pods in pod_sets):
        yield "Running jobs have a `podAntiAffinity`, which is taken not to keep its pods away."


def may_preempt_pods(context: QueueContext, job: Submission, admission: AdmissionResult) -> bool:
    """Tell whether kube-scheduler may make room for more of the pods that lack a node."""
    nodes, priorities = context.cluster_state.nodes, pod_priorities(context.cluster_state)
    if not (lacking := admission.lacking_pods):
        return False
    if priorities is None:
        return any(pods.priority_class for pods in job.pods)
    classes = {pods.priority_class or priorities.default_class for pods in job.pods}
    if not (preempting := classes - priorities.never_preempting):
        return False
    highest = max(priorities.by_class.get(name, 0) for name in preempting)
    if not nodes.knows_pods:
        return highest > priorities.default
    room = NodeRoom(nodes)
    its_nodes = room.open_to(lacking.placement)
    rows = Pod.objects.filter(cluster=context.installation.cluster, priority__lt=highest)
    evicted = {(pod.namespace, pod.name): pod for pod in nodes.pods(admission.victims)}
    lower = pod_records(rows.filter(node__in=[*its_nodes, ""]))
    lower = [pod for pod in lower if (pod.namespace, pod.name) not in evicted]
    for pod in evicted.values():
        if pod.node in its_nodes:
            room.add(pod.node, pod.requests, -1)
    if (fitting := sum(room.find(lacking).values())) == lacking.count:
        return bool(lower)  # Pods that have no node yet would take the room that there is.
    for pod in lower:
        if pod.node:
            room.add(pod.node, pod.requests, -1)
    return sum(room.find(lacking).values()) > fitting
