"""Lists why a job can wait, in words for someone who does not know Volcano."""

from dataclasses import replace

from dashboard.domain import pending_queues
from dashboard.domain.explanations import Cause
from dashboard.schedulers import node_causes
from dashboard.schedulers.volcano.parsing.messages import MessageHint

# Where several apply, the first is the cause.
TITLES = {
    "aborted": "Aborted",
    "queue-missing": "No such queue",
    "queue-not-leaf": "In a parent queue",
    "queue-closed": "Queue closed",
    "queue-paused": "Queue paused",
    "scheduler-stalled": "All scheduling has stopped",
    "restarting": "Restarting",
    "no-pod-group": "Has no PodGroup",
    "leftover-pod-group": "Left over from its job",
    "priority-class-missing": "No such priority class",
    "exceeds-cluster": "Too big for the cluster",
    "exceeds-capability": "Too big for the queue",
    "pod-too-large": "Pod fits on no node",
    "gang-too-large": "Pods never fit together",
    "namespace-quota": "Namespace at its quota",
    "pods-not-created": "Pods cannot be created",
    "too-few-pods": "Fewer pods than it needs",
    "no-node-matches": "No node matches",
    "nodes-unavailable": node_causes.PASSING_TITLES["nodes-unavailable"],
    "queue-at-capability": "Queue at its cap",
    "parent-at-capability": "Parent queue at its cap",
    "cluster-overused": "Cluster overbooked",
    "reserved-by-inqueue": "Quota kept for Inqueue jobs",
    "waiting-for-autoscaler": node_causes.PASSING_TITLES["waiting-for-autoscaler"],
    "queue-at-share": "Queue at its share",
    "gang-does-not-fit": "Only some pods fit",
    "nodes-full": "Waiting for a node",
    "being-placed": "Getting its nodes",
}

_OTHER_QUEUE = "Submit it to another queue."

ABORTED = Cause(
    "aborted",
    "It has been aborted, and does not run until it is resumed.",
    user="Run `vcctl job resume`.",
    blocks=True,
    has_no_position=True,
)
NO_QUEUE = Cause(
    "queue-missing",
    "It names the queue “{name}”, which does not exist.",
    user=_OTHER_QUEUE,
    admin="Create that Queue.",
    blocks=True,
    has_no_position=True,
)
NOT_LEAF = Cause(
    "queue-not-leaf",
    "Its queue {name} has queues below it, and jobs run only in those. While this one exists, "
    "Volcano starts nothing in any queue.",
    user="Delete it, and submit it to a queue below {name}.",
    blocks=True,
    has_no_position=True,
)
CLOSED = Cause(
    "queue-closed",
    "Its queue {name} is {state}, and starts no waiting job.",
    user=_OTHER_QUEUE,
    admin="Open the queue {name}.",
    refusal="The queue {name} is {state}, and refuses new jobs.",
    blocks=True,
    is_pause=True,
)
MAY_BE_CLOSED = replace(
    CLOSED,
    text="Its queue {name} is {state}, and from Volcano v1.12 starts no waiting job. The release "
    "is unknown.",
    blocks=False,
)
PAUSED = Cause(
    "queue-paused",
    "Its queue {name} is paused: its cap is set to next to nothing, so it starts no job.",
    user=_OTHER_QUEUE,
    admin="Resume the queue {name}.",
    blocks=True,
    is_pause=True,
)
STALLED = Cause(
    "scheduler-stalled",
    "Volcano starts nothing in any queue, because {why}.",
    admin="{cure}",
    blocks=True,
)
MAY_BE_STALLED = replace(
    STALLED,
    text="Volcano may be starting nothing in any queue: {why}, which stops v1.11 to v1.13. "
    "{caveat}",
    blocks=False,
)
# A job that does not exist yet cannot bear out a possible stall.
MAY_NOT_START = replace(MAY_BE_STALLED, label=pending_queues.UNKNOWN)
RESTARTING = Cause(
    "restarting",
    "Volcano is restarting it. It joins the line once that is done.",
    has_no_position=True,
)
NO_POD_GROUP = Cause(
    "no-pod-group",
    "Volcano's controller has not made the PodGroup that stands in line for it.",
    admin="Check that Volcano's controller runs.",
    has_no_position=True,
)
_KEEPS_QUOTA = "Its PodGroup stays Inqueue, and keeps its quota from other jobs."
OWNER_ENDED = Cause(
    "leftover-pod-group",
    f"Its vcjob has ended or is aborted. {_KEEPS_QUOTA}",
    user="Delete the PodGroup.",
    admin="Check that Volcano's controller runs, since it should have deleted the PodGroup.",
    blocks=True,
    has_no_position=True,
)
PODS_ENDED = replace(
    OWNER_ENDED,
    text=f"All the pods that it has left have ended, so its job has probably finished. "
    f"{_KEEPS_QUOTA}",
    user="Check that the job has ended or is suspended, and delete the PodGroup.",
    admin="",
)
PODS_GONE = replace(
    PODS_ENDED,
    text=f"It has run, and its pods are gone, so its job has probably ended or is suspended. "
    f"{_KEEPS_QUOTA}",
)
NEVER_HAD_PODS = replace(
    PODS_ENDED,
    label="pods-not-created",
    text="Volcano has long had no pod of it to place. Its job is probably suspended or has ended, "
    f"or a ResourceQuota or a policy of the namespace refuses its pods. {_KEEPS_QUOTA}",
    user="If the job is suspended or has ended, delete the PodGroup. Otherwise look for "
    "FailedCreate among its events.",
    has_no_position=False,
)
NO_CLASS = Cause(
    "priority-class-missing",
    "It names the priority class “{name}”, which does not exist, so its pods cannot be created.",
    user="Change `spec.priorityClassName` to a class that exists.",
    admin="Create that PriorityClass.",
    blocks=True,
)
EXCEEDS_CLUSTER = Cause(
    "exceeds-cluster",
    "Needs {needed}; all nodes together have {maximum}.",
    user="Make it smaller.",
    admin="Add nodes with {resource}.",
    blocks=True,
    needs_other_nodes=True,
)
DEVICES_DOWN = replace(
    node_causes.NODES_UNAVAILABLE,
    text="Needs {needed}; all nodes together offer {maximum} at present, since some nodes are not "
    "ready or their devices are unhealthy.",
)
AWAITS_AUTOSCALER = replace(
    node_causes.AWAITS_AUTOSCALER, text="{obstacle} Such nodes may be added by {autoscaler}."
)
UNSEEN_BY_AUTOSCALER = (
    "{obstacle} No nodes are added for it by {autoscaler}, which reacts only to unschedulable "
    "pods: Volcano keeps the job Pending until the nodes are there."
)
EXCEEDS_CAPABILITY = Cause(
    "exceeds-capability",
    "Needs {needed}; your queue can never get more than {maximum}.",
    for_now="Needs {needed}; for now, your queue can get at most {maximum}.",
    user="Make it smaller, or submit it to a larger queue.",
    admin="Raise the `capability` for {resource} of the queue or of its parents, or lower other "
    "queues' `guarantee`.",
    blocks=True,
)
POD_TOO_LARGE = Cause(
    "pod-too-large",
    "It cannot be placed: {reason}.",
    user=node_causes.POD_TOO_LARGE.user,
    admin=node_causes.POD_TOO_LARGE.admin,
    blocks=True,
    needs_other_nodes=True,
)
GANG_TOO_LARGE = Cause(
    "gang-too-large",
    "It starts only with {needed} pods at once, and even empty nodes would hold just {most}.",
    user="Make its pods smaller, or lower `minAvailable`.",
    admin="Add nodes.",
    blocks=True,
    needs_other_nodes=True,
)
NO_PODS = Cause(
    "pods-not-created",
    "It has passed its queue's quota check, but Volcano has no pod of it to place. A ResourceQuota "
    "or a policy of the namespace may refuse them, or its job may be suspended or have ended.",
    user="Look for FailedCreate among its events.",
)
FEW_PODS = Cause(
    "too-few-pods",
    "It starts only with {needed} pods at once, and fewer exist.",
    user="Create the missing pods, or lower `minMember`. Its events show any that were refused.",
)
NAMESPACE_QUOTA = Cause(
    "namespace-quota",
    "{excess}",
    user="Make it smaller, or end other pods of the namespace.",
    admin="Raise that ResourceQuota.",
)
COUNTED_TWICE = replace(
    NAMESPACE_QUOTA,
    text="{excess} Volcano's resourcequota plugin counts its waiting pods twice, once as in use "
    "and once as needed, so it never passes.",
    user="Make it no larger than half of the ResourceQuota.",
    admin="Raise that ResourceQuota to twice the job, or turn the resourcequota plugin off.",
    blocks=True,
)
COUNTED_TWICE_FOR_NOW = replace(
    NAMESPACE_QUOTA,
    text="{excess} Volcano's resourcequota plugin counts its waiting pods twice, once as in use "
    "and once as needed.",
)
MAY_EXCEED_NAMESPACE_QUOTA = replace(
    NAMESPACE_QUOTA,
    text="{excess} That keeps it Pending if Volcano runs the resourcequota plugin, which is "
    "unknown.",
)
NAMESPACE_QUOTA_UNREAD = Cause(
    pending_queues.UNKNOWN,
    "Its queue has room. Volcano runs the resourcequota plugin, so its namespace's ResourceQuota "
    "may be what keeps it Pending, but Queuedeck has read none.",
    user="Compare its requests with `kubectl describe resourcequota` in its namespace.",
    admin="Let Queuedeck list resourcequotas, or add them to the dump.",
)
PODS_OVER_QUOTA = replace(
    NAMESPACE_QUOTA, label=NO_PODS.label, text="Its pods cannot be created. {excess}"
)
SOME_PODS_OVER_QUOTA = replace(
    NAMESPACE_QUOTA, label=FEW_PODS.label, text="Not all of its pods can be created. {excess}"
)
NO_NODE = Cause(
    "no-node-matches",
    "Volcano has found that where it may run, as by its node selector, affinity, tolerations or "
    "volumes, rules out every node.",
    user="Change where it asks to run.",
    admin="Add or label a node that suits it.",
    quotes_message=True,
    blocks=True,
    needs_other_nodes=True,
)
NO_LABEL = replace(NO_NODE, text="It cannot be placed: {reason}.", quotes_message=False)
NO_NODE_GROUP = replace(
    NO_NODE,
    text="Volcano's nodegroup plugin gives its queue {name} no node that it can use.",
    user=_OTHER_QUEUE,
    admin="Give the queue {name} a `spec.affinity.nodeGroupAffinity` that names the label "
    "`volcano.sh/nodegroup-name` of some nodes.",
)
NO_DEVICE = replace(
    NO_NODE,
    text="Volcano has found that no node has the devices that it asks for, even when idle.",
    user="Check the number and the kind of devices that each container asks for. One container "
    "gets at most one vGPU of each card.",
    admin="Check the device plugin and the labels of those nodes.",
)
NODES_UNAVAILABLE = replace(
    node_causes.NODES_UNAVAILABLE,
    text="The nodes that may suit it take no pod at present, as when they are cordoned or not "
    "ready.",
    quotes_message=True,
)
AT_CAPABILITY = Cause(
    "queue-at-capability",
    "Needs {needed}; your queue's cap of {maximum} leaves {available}, so {missing} must free up.",
    admin="Raise the `capability` for {resource} of the queue {name}.",
    waits_for_capacity=True,
    is_about_quota=True,
)
AT_NODES_TOTAL = replace(
    AT_CAPABILITY,
    text="Needs {needed}; your queue may book the {maximum} that all nodes have, which leaves "
    "{available}, so {missing} must free up.",
    admin="Add nodes with {resource}.",
    is_about_quota=False,
)
AT_PARENTS_CAPABILITY = replace(
    AT_CAPABILITY,
    label="parent-at-capability",
    text="Needs {needed}; {name}, the group of queues that yours is in, has a cap of {maximum}, "
    "which leaves {available}, so {missing} must free up.",
)
RESERVED = Cause(
    "reserved-by-inqueue",
    "Needs {needed}; the queue {name} keeps {reserved} of its {maximum} for jobs that have passed "
    "its check and do not run yet. A higher priority does not displace those.",
    admin="Have the Inqueue jobs that cannot run fixed or deleted.",
    waits_for_capacity=True,
)
OVER_CAP_ELSEWHERE = Cause(
    "queue-at-capability",
    "The queue {name} has booked {booked} {resource}, above its cap of {maximum}. Before v1.10, "
    "that keeps every job Pending, even one that asks for none.",
    admin="Raise the `capability` for {resource} of the queue {name}.",
)
OVERUSED_ELSEWHERE = Cause(
    "cluster-overused",
    "Jobs have booked {booked} {resource}, above the {maximum} that Volcano allows. Before v1.10, "
    "that keeps every job Pending, even one that asks for none.",
    admin="Add nodes with {resource}, or have the Inqueue jobs that cannot run deleted.",
)
AT_SOME_CAP = Cause(
    "queue-at-capability",
    "Volcano has not tried the nodes, so its pods would take its queue, or one above, past a cap. "
    "Its PodGroup does not say how much they ask for.",
    admin="Compare its pods' requests with the queue's `capability`.",
)
OVERUSED = Cause(
    "cluster-overused",
    "Needs {needed}. Volcano books the cluster up to {maximum}, a little over what it has, and "
    "{booked} are booked by jobs that run or wait for nodes. So {missing} must free up.",
    user="Ask for fewer or smaller pods.",
    admin="Add nodes, or have the Inqueue jobs that cannot run fixed or deleted.",
    waits_for_capacity=True,
)
BEHIND_STUCK = replace(
    RESERVED,
    text="Needs {needed}; the queue {name} keeps {stuck} of its {maximum} for {holders}, which "
    "cannot start ({why}). What is left is too little, even once every other job has ended.",
    admin="Have those jobs fixed, or delete their PodGroups.",
    blocks=True,
)
OVERUSED_BY_STUCK = replace(
    BEHIND_STUCK,
    label=OVERUSED.label,
    text="Needs {needed}. Volcano books the cluster up to {maximum}, and keeps {stuck} of that for "
    "{holders}, which cannot start ({why}). What is left is too little, even once every other job "
    "has ended.",
)
STUCK_ELSEWHERE = replace(
    BEHIND_STUCK,
    text="The queue {name} has a cap of {maximum} for {resource}, and keeps {stuck} for {holders}, "
    "which cannot start ({why}). Before v1.10, that keeps every job Pending, even one that asks "
    "for none.",
)
OVERUSED_BY_STUCK_ELSEWHERE = replace(
    OVERUSED_BY_STUCK,
    text="Volcano books {resource} up to {maximum}, and keeps {stuck} for {holders}, which cannot "
    "start ({why}). Before v1.10, that keeps every job Pending, even one that asks for none.",
)
BEHIND_DEADLOCK = replace(
    BEHIND_STUCK,
    label=AT_CAPABILITY.label,
    text="Needs {needed}; the queue {name} has a cap of {maximum}, and {stuck} is kept for "
    "{holders}, which cannot finish ({why}).",
    admin="Delete some of those jobs, or raise the `capability` for {resource} of the queue "
    "{name}.",
)
CLUSTER_DEADLOCKED = replace(
    BEHIND_DEADLOCK,
    label=OVERUSED.label,
    text="Needs {needed}; the cluster allows {maximum}, and {stuck} is kept for {holders}, which "
    "cannot finish ({why}).",
    admin="Delete some of those jobs, or add nodes with {resource}.",
)
NODES_DEADLOCKED = replace(CLUSTER_DEADLOCKED, label="nodes-full")
PARTLY_PLACED = Cause(
    "gang-does-not-fit",
    "It starts only with {needed} pods at once, and the nodes have room for just some of them.",
    user="Ask for fewer or smaller pods.",
    waits_for_capacity=True,
)
NODES_FULL = Cause(
    "nodes-full", "No node that suits it has room for its pod now.", waits_for_capacity=True
)
CLUSTER_FULL = replace(NODES_FULL, text="Needs {needed}; all nodes together have {available} free.")
AT_SHARE = Cause(
    "queue-at-share",
    "Its queue uses all of its share of the cluster. Shares follow the queues' weights and what "
    "each asks for.",
    admin="Raise the `weight` of the queue {name}.",
    waits_for_capacity=True,
    is_about_quota=True,
)
BEING_PLACED = Cause(
    "being-placed", "Volcano has found nodes for its pods. Any pods in their way must stop first."
)
AWAITS_TERMINATING = replace(
    BEING_PLACED, text="The nodes have room for it once some terminating pods have stopped."
)
UNKNOWN = Cause(
    pending_queues.UNKNOWN,
    "The state does not tell why it waits: {what}.",
    if_new="The state does not tell whether it would start: {what}.",
)
NOT_TRIED = replace(
    UNKNOWN,
    text="Its queue has room, and yet Volcano has tried no node. A task may have fewer pods than "
    "`minTaskMember` asks for, as when it `dependsOn` another, or its pods may have scheduling "
    "gates, or ask for more than the PodGroup says.",
)
NODES_HAVE_ROOM = replace(
    UNKNOWN,
    text="The nodes seem to have room for it, and before v1.10 a PodGroup does not say why it has "
    "no node. A taint, a volume or a device may rule the nodes out, or a task may have fewer pods "
    "than `minTaskMember` asks for.",
    user="Look for FailedScheduling among its pods' events.",
)
REASON_ONLY_ON_PODS = replace(
    NODES_HAVE_ROOM,
    text="No job of Volcano's uses what it needs, and before v1.10 a PodGroup does not say why it "
    "has no node. A taint, a volume or a device may rule the nodes out, other schedulers' pods may "
    "fill them, or a task may have fewer pods than `minTaskMember` asks for.",
)
UNRECOGNIZED = replace(
    UNKNOWN,
    text="Volcano has refused its pod for a reason that Queuedeck cannot judge.",
    quotes_message=True,
)
UNKNOWN_WITHOUT_POSITION = replace(UNKNOWN, has_no_position=True)
# These are for a message that rules out every node.
NODE_REFUSALS: dict[str, Cause] = {
    MessageHint.NO_NODE: NO_NODE,
    MessageHint.NO_NODE_GROUP: NO_NODE_GROUP,
    MessageHint.NO_DEVICE: NO_DEVICE,
    MessageHint.NODES_UNAVAILABLE: NODES_UNAVAILABLE,
    MessageHint.UNRECOGNIZED: UNRECOGNIZED,
}
