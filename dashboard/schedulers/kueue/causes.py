"""Words each reason why a Workload can wait, for someone who does not know Kueue."""

from dataclasses import replace
from functools import partial

from dashboard.domain import pending_queues
from dashboard.domain.explanations import Cause
from dashboard.domain.node_shortage import NodeFault
from dashboard.domain.pending_queues import UNKNOWN
from dashboard.schedulers import node_causes, stalls

# Where several apply, the first is the cause.
TITLES = {
    "admission-check-rejected": "Rejected by a check",
    "deactivated": "Deactivated",
    "admission-check-retry": "A check will try again",
    "admission-check-pending": "Waiting for a check",
    "local-queue-missing": "No such local queue",
    "local-queue-stopped": "Local queue paused",
    "cluster-queue-missing": "No such cluster queue",
    "admission-gated": "Held at a gate",
    "requeue-backoff": "Backing off after a failed start",
    "cluster-queue-stopped": "Cluster queue stopped",
    "flavor-missing": "Queue lacks a flavor",
    "admission-check-missing": "Queue lacks a check",
    "admission-check-inactive": "Queue's check is inactive",
    "topology-missing": "Queue lacks a topology",
    "cohort-cycle": "Cohorts form a cycle",
    "namespace-mismatch": "Namespace not allowed",
    "limit-range": "Outside the allowed limits",
    "resource-not-covered": "Resource not offered",
    "untolerated-taint": "Needs a toleration",
    "node-affinity-mismatch": "No flavor matches",
    "exceeds-maximum": "Too big for the queue",
    **node_causes.LASTING_TITLES,
    "behind-strict-fifo-head": "Behind the first in line",
    "waiting-for-preemption": "Others are making room",
    "borrowing-limit": "At the borrowing limit",
    "cohort-borrowing-limit": "Cohort at its borrowing limit",
    "lending-limit": "Idle quota is not lent",
    "lent-to-cohort": "Its quota is lent out",
    "quota-exhausted": "Waiting for quota",
    "topology-no-fit": "Does not fit on the nodes",
    **node_causes.PASSING_TITLES,
    pending_queues.NOT_RETRIED: "Fits, but was not retried",
    **stalls.TITLES,
}

_OTHER_QUEUE = "Submit it to another queue."
_REACTIVATE = "set `spec.active` of the Workload to true."

_blocking = partial(Cause, blocks=True)  # The workload waits until someone changes something.
_unqueued = partial(Cause, has_no_position=True)  # Kueue does not try the workload.
_blocking_unqueued = partial(_blocking, has_no_position=True)

REJECTED = _blocking_unqueued(
    "admission-check-rejected",
    "A check that must pass before it starts has rejected it, so Kueue has switched it off. {said}",
    user=f"Fix what the check objects to. Then submit it again, or {_REACTIVATE}",
)
DEACTIVATED = _blocking_unqueued(
    "deactivated",
    "It has been switched off{why}, and is not in line.",
    user=f"To put it back in line, {_REACTIVATE}",
)
WHY_DEACTIVATED = {
    "DeactivatedDueToRequeuingLimitExceeded": " after its pods failed to start too often",
    "DeactivatedDueToMaximumExecutionTimeExceeded": " after it ran past its time limit",
}
RETRY = _unqueued(
    "admission-check-retry",
    "A check that must pass before it starts has failed for now{in_brackets}, and will be "
    "tried again. {said}",
    admin="If this lasts, look at the controller behind the check.",
)
CHECKS = _unqueued(
    "admission-check-pending",
    "It has its quota, and starts once this check has passed: {names}. {said}",
    admin="If this lasts, look at the controller behind {names}.",
)
WOULD_WAIT_FOR_CHECKS = replace(
    CHECKS, text="It would get its quota now{by_evicting}, and then wait for {checks}.", admin=""
)
CHECK_PURPOSES = {
    "kueue.x-k8s.io/provisioning-request": "nodes to be provisioned",
    "kueue.x-k8s.io/multikueue": "a worker cluster to admit it",
}
SECOND_PASS = _unqueued(
    "topology-no-fit",
    "It has its quota, and its checks have passed. Kueue has yet to find nodes for it in the "
    "flavor's topology, which it tries again as nodes come.",
    admin="Check that the new nodes are ready, and have the labels of the flavor and of every "
    "level of its Topology.",
)
RESERVED = _unqueued(
    UNKNOWN,
    "It has its quota, and no check is pending. The state does not tell why it has not started.",
)
NO_LOCAL_QUEUE = _blocking_unqueued(
    "local-queue-missing",
    "It names the queue “{name}”, which does not exist in the namespace {namespace}.",
    user="Change the job's label `kueue.x-k8s.io/queue-name` to a queue that exists.",
    admin="Create that LocalQueue in {namespace}.",
)
NO_QUEUE_NAME = replace(
    NO_LOCAL_QUEUE,
    text="Kueue manages it, but it names no queue.",
    user="Give the job the label `kueue.x-k8s.io/queue-name`, and submit it again.",
    admin="To keep Kueue away from such jobs, switch `manageJobsWithoutQueueName` off, or narrow "
    "`managedJobsNamespaceSelector`.",
)
LOCAL_QUEUE_STOPPED = _blocking_unqueued(
    "local-queue-stopped",
    "Its local queue {name} is paused: it accepts jobs, but starts none.",
    user=_OTHER_QUEUE,
    admin="Resume the local queue {name}.",
    is_pause=True,
)
NO_CLUSTER_QUEUE = _blocking_unqueued(
    "cluster-queue-missing",
    "Its local queue leads to the cluster queue “{name}”, which does not exist.",
    user=_OTHER_QUEUE,
    admin="Create that ClusterQueue, or make the LocalQueue again for another.",
)
GATED = _unqueued(
    "admission-gated",
    "It is kept out of the line until {names} lets it in.",
    user="Ask whoever runs {names}. It lifts the annotation `kueue.x-k8s.io/admission-gated-by`.",
)
BACKOFF = _unqueued(
    "requeue-backoff",
    "It was started, but its pods were not ready in time. It joins the line again after a pause.",
    user="Look at its events for a wrong image, a missing volume or a crash.",
)
SET_ASIDE = _blocking_unqueued(UNKNOWN, "Kueue has taken it out of the line.", quotes_message=True)
LACKS_PODS = _unqueued(
    UNKNOWN,
    "Pods of its group have gone. It joins the line again once they have been replaced.",
    user="Create the missing pods again, unless a controller does that.",
)
CLUSTER_QUEUE_STOPPED = _blocking(
    "cluster-queue-stopped",
    "Its cluster queue {name} is paused: it accepts jobs, but starts none.",
    user=_OTHER_QUEUE,
    admin="Resume the cluster queue {name}.",
    is_pause=True,
)
TERMINATING = replace(
    CLUSTER_QUEUE_STOPPED,
    text="Its cluster queue {name} is being deleted, and starts nothing more.",
    admin="Create the ClusterQueue again once it has gone.",
    is_pause=False,
)


def _broken(label: str, fault: str, admin: str) -> Cause:
    """Return the cause for a fault that makes a cluster queue inactive."""
    return _blocking(label, f"Its cluster queue starts nothing: {fault}", _OTHER_QUEUE, admin)


NO_FLAVOR = _broken(
    "flavor-missing",
    "it lists a flavor, a kind of node, that does not exist{names}.",
    "Create the ResourceFlavor, or take it out of the ClusterQueue.",
)
NO_CHECK = _broken(
    "admission-check-missing",
    "it asks for a check that does not exist{names}.",
    "Create the AdmissionCheck, or take it out of the ClusterQueue.",
)
INACTIVE_CHECK = _broken(
    "admission-check-inactive",
    "it asks for a check that is not active{names}.",
    "Start or repair the controller of the AdmissionCheck.",
)
CHECK_CANNOT_PASS = replace(
    INACTIVE_CHECK,
    text="That cannot happen while this check is not active: {names}.",
    has_no_position=True,
)
NO_TOPOLOGY = _broken(
    "topology-missing",
    "one of its flavors names a topology that does not exist{names}.",
    "Create the Topology.",
)
CYCLE = _broken(
    "cohort-cycle",
    "the cohorts above it form a cycle.",
    "Change `spec.parentName` of one of those Cohorts.",
)
INACTIVE = _broken(UNKNOWN, "Kueue calls it inactive ({reason}).{said}", "Repair the ClusterQueue.")
NOT_SELECTED = _blocking(
    "namespace-mismatch",
    "Its cluster queue does not take jobs from the namespace {namespace}.",
    user=_OTHER_QUEUE,
    admin="Label the namespace to match the ClusterQueue's `namespaceSelector`, or widen that.",
)
NO_SELECTOR = replace(
    NOT_SELECTED,
    text="Its cluster queue takes jobs from no namespace at all.",
    admin="Give the ClusterQueue a `namespaceSelector`. `{{}}` selects every namespace.",
)
LIMIT_RANGE = _blocking(
    "limit-range",
    "Kueue has found its requests above their limits, or outside what its namespace allows.",
    user="Change the requests or limits that Kueue's message names, and submit it again.",
    admin="Relax the namespace's LimitRange.",
)
OUTSIDE_LIMIT_RANGE = replace(
    LIMIT_RANGE,
    text="It is outside what its namespace allows: {violation}.",
    user="Change its requests or limits, and submit it again.",
)
DEVICES_REFUSED = _blocking(
    "resource-not-covered",
    "Kueue cannot count the devices that it claims: {fault}.",
    user="Claim devices through a ResourceClaimTemplate that exists, and whose class Kueue maps.",
)
MAYBE_NOT_COVERED = Cause(
    UNKNOWN,
    "It asks for {names}, for which its queue has no quota. Kueue may ignore that, or count it as "
    "another resource, by settings that Queuedeck cannot read. {fault}",
)
MAYBE_TOO_BIG = replace(
    MAYBE_NOT_COVERED,
    text="It asks for more {resource} than its queue can ever get. Kueue may ignore that, or count "
    "it as another resource, by settings that Queuedeck cannot read. {fault}",
)
REFUSED_AT_FIRST = Cause(
    UNKNOWN,
    "With what its namespace or runtime adds, it needs more {names} than its queue can ever get. "
    "This release of Kueue refuses it at first, but may leave that out when it tries again.",
)
NOT_COVERED = _blocking(
    "resource-not-covered",
    "It asks for {names}, for which its queue has no quota at all.",
    user="Check the spelling, leave {names} out, or submit it to another queue.",
    admin="Give the ClusterQueue quota for {names}.",
)
STANDARD_NOT_COVERED = replace(
    NOT_COVERED,
    user="Submit it to a queue that has quota for {names}. Or leave that out of all its pods, "
    "including any that an operator adds.",
)
ZERO_NOT_COVERED = replace(
    NOT_COVERED,
    text="Its queue has no quota for {names}, and this release of Kueue refuses even a request of "
    "0 for such a resource.",
    user="Leave {names} out of its requests and limits, and submit it again.",
    admin="Give the ClusterQueue a quota of 0 for {names}, or upgrade Kueue.",
)
ADDITION_NOT_COVERED = replace(
    NOT_COVERED,
    text="Kueue adds {names} to its requests, and its queue has no quota for that. Such an "
    "addition is a default of the namespace's LimitRange, a RuntimeClass's overhead, or the output "
    "of a transformation.",
    user=_OTHER_QUEUE,
)
TAINTED = _blocking(
    "untolerated-taint",
    "It may run on none of the queue's nodes for {resources}: those of {flavor} have the taint "
    "{taint}, which it does not tolerate.",
    user="Add a toleration for {taint}, and submit it again.",
)
MISMATCHED = _blocking(
    "node-affinity-mismatch",
    "None of the queue's flavors, its kinds of node, suits it for {resources}. {reasons}",
    user="Change where the job asks to run, or submit it to another queue.",
)
TOO_BIG = _blocking(
    "exceeds-maximum",
    "Needs {needed} on {flavor}; your queue can never get more than {maximum}.",
    for_now="Needs {needed} on {flavor}; for now, your queue can get at most {maximum}.",
    user="Make it smaller, or submit it to a larger queue.",
    admin="Raise the queue's quota for {resource} on {flavor} by {excess}.",
    is_about_quota=True,
)
BEHIND_HEAD = Cause(
    "behind-strict-fifo-head",
    "This queue starts jobs strictly in order, and the first in line has not started.",
    waits_for_capacity=True,
)
BEHIND_BLOCKED_HEAD = replace(
    BEHIND_HEAD,
    text="This queue starts jobs strictly in order, and the first in line will never start.",
    for_now="This queue starts jobs strictly in order, and the first in line cannot start for now.",
    admin="Have the first in line fixed, deactivated or deleted.",
    blocks=True,
)
HELD_BACK = replace(
    BEHIND_HEAD,
    text="There is room for it, but Kueue keeps that for an earlier job, which is first in line in "
    "another queue of the cohort. That queue starts jobs strictly in order.",
    if_no_room="There is quota for it, but Kueue keeps that for an earlier job, which is first in "
    "line in another queue of the cohort. That queue starts jobs strictly in order.",
    admin="Give that ClusterQueue `BestEffortFIFO`, or `reclaimWithinCohort: Any`.",
    is_about_quota=True,
)
PREEMPTS_FOR_HEAD = replace(
    HELD_BACK,
    if_no_room="",
    text="Kueue would evict {victims}, but it would still wait behind a job that is first "
    "in line in another queue of the cohort. That queue starts jobs strictly in order.",
)
PREEMPTING = Cause(
    "waiting-for-preemption",
    "Kueue is stopping other jobs to make room for it. It starts once their pods have gone.",
)
QUOTA = Cause("quota-exhausted", "{shortage}", waits_for_capacity=True, is_about_quota=True)
BEHIND_STUCK_EVICTION = replace(
    QUOTA,
    text="It needs quota that is still held by {holders}, long after an eviction. What is left is "
    "too little, even once every other job has ended.",
    admin="Look for pods of the evicted jobs that do not terminate. If there are none, delete "
    "those Workloads.",
    blocks=True,
)
BORROWING_LIMIT = replace(
    QUOTA,
    label="borrowing-limit",
    text="{shortage} It would take the queue past what it may borrow from others.{own}",
    admin="Raise the ClusterQueue's `borrowingLimit`{proviso}.",
)
COHORT_LIMIT = replace(
    QUOTA,
    label="cohort-borrowing-limit",
    text="{shortage} It would take {cohort}, a group of queues that yours is in, past what that "
    "may borrow.{own}",
    admin="Raise the `borrowingLimit` of the Cohort {cohort}{proviso}.",
)
SHORT_TOO = replace(QUOTA, text="Without that limit, there would still be too little free.")
LENDING_LIMIT = replace(
    QUOTA,
    label="lending-limit",
    text="{shortage} Other queues have enough idle, but do not lend it.",
    admin="Raise the `lendingLimit` of the queues that have idle quota.",
)
LENT = replace(QUOTA, label="lent-to-cohort")
FLAVOR_ORDER = replace(
    QUOTA,
    text="There is quota for all its pod sets, but only on a choice of flavors that Kueue does not "
    "try: it gives each pod set in turn the first flavor with room.",
    user="Have each pod set select a flavor that has room for it.",
)
PREEMPTS_IN_VAIN = replace(
    FLAVOR_ORDER,
    text="Kueue would evict {victims} for it, but then choose other flavors for its pod sets, on "
    "which it still does not fit.",
)
NO_DOMAIN = Cause(
    "topology-no-fit",
    "There is quota for it, but Kueue has found no free nodes that are close enough together.",
    user="Ask for fewer pods or a wider topology level, or make the level only preferred.",
)
NO_ROOM_IN_TOPOLOGY = Cause(
    NO_DOMAIN.label,
    "There is quota for it, but no room on the nodes of {flavor}: {reason}.",
    waits_for_capacity=True,
)
PREFER_LEVEL = (
    "Make the level only preferred, with `kueue.x-k8s.io/podset-preferred-topology`: the nodes "
    "have room for its pods now, though further apart."
)
FOUND_NO_DOMAIN_BEFORE = replace(
    NO_DOMAIN,
    text="Kueue found no room for it on the nodes when it last tried, though there is room now. It "
    "tries again when a job of its own cohort ends or a node changes, but not when a job of "
    "another cohort frees the nodes.",
    user="Submit it again: a new job is tried at once.",
    admin="Any edit of the queue's quota wakes what waits.",
)
TOO_MANY_FOR_TOPOLOGY = Cause(
    NO_DOMAIN.label,
    "It can never be placed on the nodes of {flavor}: {reason}.",
    user="Ask for fewer or smaller pods.",
    admin="Add nodes to the flavor.",
    blocks=True,
    needs_other_nodes=True,
)
LASTING_TOPOLOGY_CAUSES = {
    NodeFault.TOO_FEW: TOO_MANY_FOR_TOPOLOGY,
    NodeFault.POD_TOO_LARGE: replace(
        TOO_MANY_FOR_TOPOLOGY,
        user=node_causes.POD_TOO_LARGE.user,
        admin=node_causes.POD_TOO_LARGE.admin,
    ),
    NodeFault.NONE_SELECTED: replace(
        TOO_MANY_FOR_TOPOLOGY,
        user="Change where the job asks to run, and submit it again.",
        admin="Add or label a node that suits it.",
    ),
    NodeFault.UNAVAILABLE: Cause(
        NO_DOMAIN.label,
        "It cannot be placed on the nodes of {flavor} for now: {reason}.",
        admin="Bring those nodes back into service.",
        needs_other_nodes=True,
    ),
}
TOPOLOGY_MAY_GROW = Cause(
    NO_DOMAIN.label,
    "It cannot be placed on the nodes that {flavor} has now: {reason}. Such nodes may be added by "
    "{autoscaler}, but this job does not make it add any, as it has no pods until it is admitted.",
    admin="Give the queue a ProvisioningRequest check, so that Kueue asks for the nodes.",
    needs_other_nodes=True,
)
NO_DOMAINS = replace(
    NO_DOMAIN,
    text="There is quota for it, but Kueue finds no node at all in its flavor's topology. A node "
    "counts only if it is ready, and has the flavor's labels and a label for every level.",
    user="",
    admin="Give the flavor's nodes a label for every level of its Topology, or add such nodes.",
    blocks=True,
)
NO_NODE_MATCHES = replace(
    NO_DOMAIN,
    text="There is quota for it, but Kueue says that its node selector, affinity or tolerations "
    "rule out every node of its flavor.",
    user="Change where the job asks to run, and submit it again.",
    blocks=True,
)
BAD_TOPOLOGY_REQUEST = replace(
    NO_DOMAIN,
    text="Kueue says that the topology which it asks for is not possible on its flavor.",
    user="Change the job's topology annotations, and submit it again.",
    blocks=True,
    quotes_message=True,
)
NO_TOPOLOGY_FLAVOR = replace(
    NO_DOMAIN,
    text="Kueue places each pod set in the topology of exactly one flavor, but {fault}.",
    user="Have each pod set request resources of exactly one resource group with a topology.",
    blocks=True,
)
UNRECOGNISED = Cause(
    UNKNOWN,
    "Kueue has refused it, for a reason that Queuedeck does not know.",
    quotes_message=True,
)
NOT_RETRIED = Cause(
    pending_queues.NOT_RETRIED,
    "There is room for it now, but Kueue has not tried it again. That happens after a local queue "
    "is drained.",
    if_no_room="There is quota for it now, but Kueue has not tried it again.",
    is_about_quota=True,
    user="Submit it again: a new job is tried at once.",
    admin="Any edit of the queue's quota wakes what waits. If not, check that Kueue runs.",
)
UNREAD = Cause(
    UNKNOWN,
    "The state does not tell why it waits: {what}.",
    if_new="The state does not tell whether it would start: {what}.",
)
UNPLACED = replace(UNREAD, has_no_position=True)
