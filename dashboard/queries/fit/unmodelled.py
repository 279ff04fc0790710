"""Lists what can keep a job's pods off a node, and is not checked."""

from collections.abc import Iterator, Sequence

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.nodes import ClusterNodes
from dashboard.domain.placement import Unmodelled
from dashboard.domain.quantity import join_all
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
