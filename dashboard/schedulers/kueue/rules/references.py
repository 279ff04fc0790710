"""Checks what queues and flavors refer to: flavors, topologies, queues, namespaces and checks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import SupportRecord
from dashboard.domain.spelling import NameSuggester
from dashboard.domain.workloads import HOLDING_STATES, WorkloadState
from dashboard.kube.kinds import NAMESPACE, Kind
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.rules import paths
from dashboard.schedulers.kueue.rules.paths import check_paths, flavor_paths, object_name
from dashboard.schedulers.rules import Rule, RuleContext, full_name, stated_namespace

_KINDS_WITH_QUOTA = (kinds.CLUSTER_QUEUE, kinds.COHORT)
_CLUSTER_QUEUE_PATH = ("spec", "clusterQueue")
_NAME_LABEL = "kubernetes.io/metadata.name"
_ADMITS_NOTHING = "the queue admits no job at all"
# These reasons for a ClusterQueue to be inactive are meant, or another rule explains them as long
# as it can read these kinds.
_EXPLAINED_REASONS: dict[str, tuple[Kind, ...]] = {
    "Stopped": (),
    "Terminating": (),
    "FlavorNotFound": (kinds.FLAVOR,),
    "TopologyNotFound": (kinds.FLAVOR, kinds.TOPOLOGY),
    "AdmissionCheckNotFound": (kinds.ADMISSION_CHECK,),
    "AdmissionCheckInactive": (kinds.ADMISSION_CHECK,),
}


@Rule(
    "flavor-missing",
    Severity.ERROR,
    "A queue names a flavor that does not exist",
    "The ClusterQueue admits nothing, not even on its other flavors. For a Cohort it is a warning: "
    "only that quota is lost. A flavor in an admission check's `onFlavors` must be one of the "
    "queue's own.",
    "Correct the name, or create the ResourceFlavor.",
    needs=(kinds.FLAVOR,),
)
def flavor_missing(context: RuleContext) -> Iterator[FindingRecord]:
    known = context.cluster_state.flavors
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        is_cohort = queue.level == Level.COHORT
        harm = "no member can use this quota" if is_cohort else _ADMITS_NOTHING
        for name, path in flavor_paths(queue).items():
            if context.lacks(kinds.FLAVOR, name, known):
                finding = FindingRecord(
                    object_name(queue),
                    path,
                    f"Without the ResourceFlavor {name}, {harm}.",
                    topic=name,
                    severity=Severity.WARNING if is_cohort else None,
                    is_sure=queue.reported.reason == "FlavorNotFound",
                )
                yield context.as_missing(finding, kinds.FLAVOR, known)
        for check_index, flavor_index, name in queue.raw_fields.get("stray_flavors", ()):
            similar = NameSuggester(flavor_paths(queue)).nearest(name)
            path = (*paths.CHECKS_STRATEGY, check_index, "onFlavors", flavor_index)
            yield FindingRecord(
                object_name(queue),
                path,
                f"An admission check is for the flavor {name}, which the queue does not list. "
                "Kueue refuses that, and older versions admit jobs without the check.",
                "Name one of the queue's own flavors.",
                aside=f"Did you mean {similar}?" if similar else "",
                topic=f"onFlavors {name}",
                rests_on=(path, paths.RESOURCE_GROUPS),
            )


@Rule(
    "flavor-deleted-in-use",
    Severity.WARNING,
    "A flavor is being deleted while in use",
    "It goes on admitting jobs, and vanishes once no ClusterQueue lists it. The deletion cannot be "
    "taken back.",
    "Take it out of each ClusterQueue that lists it. To keep it, remove its finalizer and create "
    "it again at once: those queues admit nothing in between.",
)
def flavor_deleted_in_use(context: RuleContext) -> Iterator[FindingRecord]:
    users = _queues_by_flavor(context, Level.CLUSTER_QUEUE)
    for name, flavor in context.cluster_state.flavors.items():
        if flavor.terminating and name in users:
            yield FindingRecord(
                _flavor_name(name),
                ("metadata", "deletionTimestamp"),
                "It has been deleted, and stays only while a ClusterQueue lists it. Jobs are still "
                "admitted to it, also if its nodes have gone.",
                aside=f"It is listed by {join_few(queue.name for queue in users[name])}.",
            )


@Rule(
    "flavor-unused",
    Severity.INFO,
    "A flavor is unused",
    "No ClusterQueue or Cohort lists it, and no workload holds it, so no job is sent to its nodes "
    "through it.",
    "List it under `spec.resourceGroups` of a ClusterQueue, or delete it.",
    needs=_KINDS_WITH_QUOTA,
)
def flavor_unused(context: RuleContext) -> Iterator[FindingRecord]:
    if kinds.CLUSTER_QUEUE.name in context.unseen or not context.has_all(*_KINDS_WITH_QUOTA):
        return
    used = {*_queues_by_flavor(context, Level.CLUSTER_QUEUE, Level.COHORT), *context.needed_flavors}
    for name, flavor in context.cluster_state.flavors.items():
        if name not in used and not flavor.terminating:
            message = "No ClusterQueue or Cohort lists it, so no job can be admitted to it."
            yield FindingRecord(_flavor_name(name), ("metadata", "name"), message, is_sure=False)


@Rule(
    "flavor-removed-while-held",
    Severity.WARNING,
    "A flavor has left a queue while workloads hold it",
    "They run on, but the queue's own status no longer shows them. Once evicted, they cannot come "
    "back to that flavor.",
    "Let those workloads end, or list the flavor again.",
    needs=(kinds.CLUSTER_QUEUE, kinds.WORKLOAD),
    reads_workloads=True,
)
def flavor_removed_while_held(context: RuleContext) -> Iterator[FindingRecord]:
    held: defaultdict[str, set[str]] = defaultdict(set)
    for group in context.cluster_state.workloads:
        if group.state in HOLDING_STATES:
            held[group.cluster_queue].update(part.flavor or "" for part in group.resources.held)
    for name, flavors in held.items():
        if queue := context.cluster_state.queues.get(QueueKey(Level.CLUSTER_QUEUE, name)):
            for flavor in sorted(flavors - {quota.flavor for quota in queue.quotas} - {""}):
                yield FindingRecord(
                    object_name(queue),
                    paths.RESOURCE_GROUPS,
                    f"It no longer lists the flavor {flavor}, which its workloads still hold. "
                    "Kueue's status leaves that use out, and if they are evicted they cannot come "
                    "back to it.",
                    topic=flavor,
                    is_sure=False,
                    queue=name,
                )


@Rule(
    "topology-missing",
    Severity.ERROR,
    "A flavor's topology does not exist",
    "Each ClusterQueue that lists the flavor admits nothing. With no such queue it is a warning. "
    "A queue that sends its jobs on with MultiKueue needs no Topology.",
    "Correct `spec.topologyName` of the ResourceFlavor, or create the Topology.",
    needs=(kinds.FLAVOR, kinds.TOPOLOGY),
)
def topology_missing(context: RuleContext) -> Iterator[FindingRecord]:
    known = context.cluster_state.support.get(kinds.TOPOLOGY.name, {})
    checks = context.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    users = _queues_by_flavor(context, Level.CLUSTER_QUEUE)
    for name, flavor in context.cluster_state.flavors.items():
        if not (flavor.topology and context.lacks(kinds.TOPOLOGY, flavor.topology, known)):
            continue
        # Under MultiKueue, the worker clusters have the topologies.
        queues = [queue for queue in users[name] if not _uses_multikueue(queue, checks)]
        if users[name] and not queues:
            continue
        # A check that was not read may be MultiKueue's, unless the queue is known to be inactive.
        stops_a_queue = any(
            queue.reported.active is False or check_paths(queue).keys() <= checks.keys()
            for queue in queues
        )
        finding = FindingRecord(
            _flavor_name(name),
            ("spec", "topologyName"),
            f"Without the Topology {flavor.topology}, a ClusterQueue that lists this flavor admits "
            "no job at all.",
            topic=flavor.topology,
            severity=None if stops_a_queue else Severity.WARNING,
            is_sure=any(queue.reported.reason == "TopologyNotFound" for queue in queues),
        )
        yield context.as_missing(finding, kinds.TOPOLOGY, known)
        if not context.is_live:
            continue  # In files, it is enough to show the one place to mend.
        for queue in queues:
            yield finding._replace(
                about=object_name(queue),
                path=flavor_paths(queue)[name],
                message=f"Its flavor {name} names the Topology {flavor.topology}, which does not "
                "exist, so the queue admits no job at all.",
                topic=name,
            )


@Rule(
    "cluster-queue-missing",
    Severity.ERROR,
    "A local queue leads nowhere",
    "Its ClusterQueue does not exist. Jobs are accepted, and wait for ever.",
    "Create the ClusterQueue. `spec.clusterQueue` cannot be changed, so to correct it, delete the "
    "LocalQueue and create it again.",
    needs=(kinds.CLUSTER_QUEUE,),
)
def cluster_queue_missing(context: RuleContext) -> Iterator[FindingRecord]:
    known = {queue.name for queue in context.queues(Level.CLUSTER_QUEUE)}
    for queue in context.queues(Level.LOCAL_QUEUE):
        if not queue.parent:
            message = "It names no ClusterQueue, so its jobs wait for ever."
            yield FindingRecord(object_name(queue), _CLUSTER_QUEUE_PATH, message)
        elif context.lacks(kinds.CLUSTER_QUEUE, queue.parent, known):
            finding = FindingRecord(
                object_name(queue),
                _CLUSTER_QUEUE_PATH,
                f"Without the ClusterQueue {queue.parent}, jobs that are sent here wait for ever.",
                topic=queue.parent,
                is_sure=queue.reported.reason == "ClusterQueueDoesNotExist",
            )
            yield context.as_missing(finding, kinds.CLUSTER_QUEUE, known)


@Rule(
    "cluster-queue-deleted-in-use",
    Severity.ERROR,
    "A cluster queue is being deleted while in use",
    "LocalQueues still lead to it. It admits nothing more, and goes when its last workload ends.",
    "Send their jobs elsewhere and delete those LocalQueues, or create the ClusterQueue again once "
    "it has gone.",
)
def cluster_queue_deleted_in_use(context: RuleContext) -> Iterator[FindingRecord]:
    for queue, local_queues in _cluster_queues_in_use(context):
        if queue.terminating:
            yield FindingRecord(
                object_name(queue),
                ("metadata", "deletionTimestamp"),
                "It has been deleted, and stays only until its running workloads end. Jobs that "
                "are sent to its LocalQueues wait for ever.",
                aside=_used_by(local_queues),
            )


@Rule(
    "local-queue-missing",
    Severity.WARNING,
    "Workloads wait in a local queue that does not exist",
    "They are in no line, and never start. Files are not checked for this.",
    "Create the LocalQueue, or correct the label `kueue.x-k8s.io/queue-name` of those jobs.",
    needs=(kinds.LOCAL_QUEUE, kinds.WORKLOAD),
    reads_workloads=True,
)
def local_queue_missing(context: RuleContext) -> Iterator[FindingRecord]:
    if not context.is_live:
        return
    named = {
        QueueKey(Level.LOCAL_QUEUE, group.local_queue, group.namespace)
        for group in context.cluster_state.workloads
        if group.state == WorkloadState.PENDING and group.local_queue and not group.cluster_queue
    }
    for key in named - context.cluster_state.queues.keys():
        if not context.cluster_state.may_hide(kinds.LOCAL_QUEUE, key.name, key.namespace):
            missing = ObjectName(kinds.LOCAL_QUEUE.name, key.namespace, key.name)
            message = "It does not exist, but workloads wait in it. They will never start."
            yield FindingRecord(missing, ("metadata", "name"), message, is_sure=False)


@Rule(
    "namespace-selector-missing",
    Severity.ERROR,
    "A cluster queue takes jobs from no namespace",
    "LocalQueues lead to it, but an absent `namespaceSelector` selects nothing, though the queue "
    "looks active. A queue with no LocalQueue may exist only to lend, and is fine.",
    "Add `namespaceSelector: {}` for all namespaces, or a selector for some.",
)
def namespace_selector_missing(context: RuleContext) -> Iterator[FindingRecord]:
    for queue, local_queues in _cluster_queues_in_use(context):
        if queue.admission and queue.admission.namespaces is None:
            yield FindingRecord(
                object_name(queue),
                ("spec", "namespaceSelector"),
                "With no `namespaceSelector` it selects no namespace, so every job that is sent to "
                "it waits for ever.",
                aside=_used_by(local_queues),
            )


@Rule(
    "namespace-not-selected",
    Severity.ERROR,
    "A local queue's namespace is not selected",
    "The `namespaceSelector` of its ClusterQueue leaves its namespace out, so its jobs wait for "
    "ever. Without the Namespace, only a selector of `kubernetes.io/metadata.name` is judged.",
    "Label the namespace, or widen the ClusterQueue's `namespaceSelector`.",
    needs=(kinds.CLUSTER_QUEUE,),
    needs_once_read=(NAMESPACE,),
)
def namespace_not_selected(context: RuleContext) -> Iterator[FindingRecord]:
    namespaces = context.cluster_state.support.get(NAMESPACE.name, {})
    for queue, local_queues in _cluster_queues_in_use(context):
        selector = (queue.admission.namespaces if queue.admission else None) or ()
        for local_queue in local_queues:
            name, namespace = local_queue.namespace, namespaces.get(local_queue.namespace)
            labels = (namespace.facts["labels"] if namespace else {}) | {_NAME_LABEL: name}
            decidable = (term for term in selector if namespace or term.key == _NAME_LABEL)
            unmet = [term.key for term in decidable if not term.matches(labels)]
            if unmet and stated_namespace(name):
                yield FindingRecord(
                    object_name(local_queue),
                    _CLUSTER_QUEUE_PATH,
                    f"The `namespaceSelector` of the ClusterQueue {queue.name} leaves out the "
                    f"namespace {name}, by the label {join_few(unmet)}. Jobs that are "
                    "sent here wait for ever.",
                )


@Rule(
    "admission-check-missing",
    Severity.ERROR,
    "A queue names an admission check that does not exist",
    "The ClusterQueue admits nothing.",
    "Correct the name, or create the AdmissionCheck.",
    needs=(kinds.ADMISSION_CHECK,),
)
def admission_check_missing(context: RuleContext) -> Iterator[FindingRecord]:
    known = context.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    for queue in context.queues(Level.CLUSTER_QUEUE):
        about, is_sure = object_name(queue), queue.reported.reason == "AdmissionCheckNotFound"
        for name, path in check_paths(queue).items():
            if context.lacks(kinds.ADMISSION_CHECK, name, known):
                message = f"Without the AdmissionCheck {name}, {_ADMITS_NOTHING}."
                finding = FindingRecord(about, path, message, topic=name, is_sure=is_sure)
                yield context.as_missing(finding, kinds.ADMISSION_CHECK, known)


@Rule(
    "admission-check-inactive",
    Severity.ERROR,
    "A queue's admission check is not active",
    "The ClusterQueue admits nothing. Files tell this only if they have the check's status.",
    "See that the check's controller runs, and that its `spec.parameters` exist. Its `Active` "
    "condition may say more.",
    needs=(kinds.ADMISSION_CHECK,),
)
def admission_check_inactive(context: RuleContext) -> Iterator[FindingRecord]:
    known = context.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    for queue in context.queues(Level.CLUSTER_QUEUE):
        is_sure = queue.reported.active is False
        for name, path in check_paths(queue).items():
            facts = known[name].facts if name in known else {"active": True}
            has_status = context.is_live or is_sure or facts.get("is_told")
            if has_status and not facts["active"]:
                text = f"The AdmissionCheck {name} is not active, so {_ADMITS_NOTHING}."
                yield FindingRecord(object_name(queue), path, text, topic=name, is_sure=is_sure)


@Rule(
    "cluster-queue-inactive",
    Severity.ERROR,
    "Kueue has made a queue inactive",
    "It admits nothing, for a reason that no other rule covers, such as two MultiKueue checks, "
    "or one whose rule needs a kind that cannot be read.",
    "Mend what Kueue's message names.",
)
def cluster_queue_inactive(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in context.queues(Level.CLUSTER_QUEUE):
        status, needs = queue.reported, _EXPLAINED_REASONS.get(queue.reported.reason)
        is_explained = needs is not None and context.cluster_state.outdated.isdisjoint(needs)
        if status.active is False and not is_explained:
            text = f"It admits no job at all. Kueue says: {status.message or status.reason}"
            yield FindingRecord(object_name(queue), ("status", "conditions"), text, is_sure=False)


def _flavor_name(name: str) -> ObjectName:
    return ObjectName(kinds.FLAVOR.name, "", name)


def _queues_by_flavor(context: RuleContext, *levels: Level) -> defaultdict[str, list[QueueRecord]]:
    queues = defaultdict(list)
    for queue in context.queues(*levels):
        for name in flavor_paths(queue):
            queues[name].append(queue)
    return queues


def _uses_multikueue(queue: QueueRecord, checks: Mapping[str, SupportRecord]) -> bool:
    """Tell whether a queue that lacks a topology sends its jobs on. If it is active, it must."""
    return queue.reported.reason != "TopologyNotFound" and any(
        queue.reported.active or (name in checks and checks[name].facts.get("is_multikueue"))
        for name in check_paths(queue)
    )


def _cluster_queues_in_use(context: RuleContext) -> list[tuple[QueueRecord, list[QueueRecord]]]:
    """Return each cluster queue that has local queues, with those."""
    local_queues: defaultdict[str, list[QueueRecord]] = defaultdict(list)
    for queue in context.queues(Level.LOCAL_QUEUE):
        local_queues[queue.parent].append(queue)
    queues = context.queues(Level.CLUSTER_QUEUE)
    return [(queue, local_queues[queue.name]) for queue in queues if queue.name in local_queues]


def _used_by(local_queues: list[QueueRecord]) -> str:
    names = (full_name(queue.namespace, queue.name) for queue in local_queues)
    return f"It is used by {join_few(names)}."
