"""The way from a namespace to a cluster queue that admits its jobs."""

from collections import defaultdict
from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.workloads import WorkloadState
from dashboard.kube.kinds import NAMESPACE, Kind
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.rules.paths import about, check_paths
from dashboard.schedulers.rules import Rule, RuleContext, say_name, stated

_TARGET = ("spec", "clusterQueue")
_NAME_LABEL = "kubernetes.io/metadata.name"
# The reasons for a ClusterQueue to be inactive that are meant, or that another rule explains as
# long as it can read these kinds.
_EXPLAINED: dict[str, tuple[Kind, ...]] = {
    "Stopped": (),
    "Terminating": (),
    "FlavorNotFound": (kinds.FLAVOR,),
    "TopologyNotFound": (kinds.FLAVOR, kinds.TOPOLOGY),
    "AdmissionCheckNotFound": (kinds.ADMISSION_CHECK,),
    "AdmissionCheckInactive": (kinds.ADMISSION_CHECK,),
}


@Rule(
    "cluster-queue-missing",
    Severity.ERROR,
    "A local queue leads nowhere",
    "Its ClusterQueue does not exist. Jobs are accepted, and wait for ever.",
    "Create the ClusterQueue. `spec.clusterQueue` cannot be changed, so to correct it, delete the "
    "LocalQueue and create it again.",
    needs=(kinds.CLUSTER_QUEUE,),
)
def cluster_queue_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    known = {each.name for each in scene.queues(Level.CLUSTER_QUEUE)}
    for queue in scene.queues(Level.LOCAL_QUEUE):
        if not queue.parent:
            yield FindingRecord(
                about(queue), _TARGET, "It names no ClusterQueue, so its jobs wait for ever."
            )
        elif scene.lacks(kinds.CLUSTER_QUEUE, queue.parent, known):
            finding = FindingRecord(
                about(queue),
                _TARGET,
                f"Without the ClusterQueue {queue.parent}, jobs that are sent here wait for ever.",
                topic=queue.parent,
                is_sure=queue.reported.reason == "ClusterQueueDoesNotExist",
            )
            yield scene.as_missing(finding, kinds.CLUSTER_QUEUE, known)


@Rule(
    "cluster-queue-deleted-in-use",
    Severity.ERROR,
    "A cluster queue is being deleted while in use",
    "LocalQueues still lead to it. It admits nothing more, and goes when its last workload ends.",
    "Send their jobs elsewhere and delete those LocalQueues, or create the ClusterQueue again once "
    "it has gone.",
)
def cluster_queue_deleted_in_use(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue, users in _in_use(scene):
        if queue.terminating:
            yield FindingRecord(
                about(queue),
                ("metadata", "deletionTimestamp"),
                "It has been deleted, and stays only until its running workloads end. Jobs that "
                "are sent to its LocalQueues wait for ever.",
                aside=_led_to_by(users),
            )


@Rule(
    "local-queue-missing",
    Severity.WARNING,
    "Workloads wait in a local queue that does not exist",
    "They are in no line, and never start. Files are not checked for this.",
    "Create the LocalQueue, or correct the label `kueue.x-k8s.io/queue-name` of those jobs.",
    needs=(kinds.LOCAL_QUEUE, kinds.WORKLOAD),
    reads_work=True,
)
def local_queue_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    cluster_state = scene.cluster_state
    named = {
        QueueKey(Level.LOCAL_QUEUE, group.local_queue, group.namespace)
        for group in cluster_state.workloads
        if group.state == WorkloadState.PENDING and group.local_queue and not group.cluster_queue
    }
    for key in named - cluster_state.queues.keys() if scene.is_live else ():
        if not cluster_state.may_hide(kinds.LOCAL_QUEUE, key.name, key.namespace):
            yield FindingRecord(
                ObjectName(kinds.LOCAL_QUEUE.name, key.namespace, key.name),
                ("metadata", "name"),
                "It does not exist, but workloads wait in it. They will never start.",
                is_sure=False,
            )


@Rule(
    "namespace-selector-missing",
    Severity.ERROR,
    "A cluster queue takes jobs from no namespace",
    "LocalQueues lead to it, but an absent `namespaceSelector` selects nothing, though the queue "
    "looks active. A queue with no LocalQueue may exist only to lend, and is fine.",
    "Add `namespaceSelector: {}` for all namespaces, or a selector for some.",
)
def namespace_selector_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue, users in _in_use(scene):
        if queue.admission and queue.admission.namespaces is None:
            yield FindingRecord(
                about(queue),
                ("spec", "namespaceSelector"),
                "With no `namespaceSelector` it selects no namespace, so every job that is sent to "
                "it waits for ever.",
                aside=_led_to_by(users),
            )


@Rule(
    "namespace-not-selected",
    Severity.ERROR,
    "A local queue's namespace is not selected",
    "The `namespaceSelector` of its ClusterQueue leaves its namespace out, so its jobs wait for "
    "ever. Without the Namespace, only a selector of `kubernetes.io/metadata.name` is judged.",
    "Label the namespace, or widen the ClusterQueue's `namespaceSelector`.",
    needs=(kinds.CLUSTER_QUEUE,),
    heeds=(NAMESPACE,),
)
def namespace_not_selected(scene: RuleContext) -> Iterator[FindingRecord]:
    namespaces = scene.cluster_state.support.get(NAMESPACE.name, {})
    for queue, users in _in_use(scene):
        wanted = (queue.admission.namespaces if queue.admission else None) or ()
        for user in (each for each in users if stated(each.namespace)):
            found = namespaces.get(user.namespace)
            labels = (found.facts["labels"] if found else {}) | {_NAME_LABEL: user.namespace}
            unmet = [
                each.key
                for each in wanted
                if (found or each.key == _NAME_LABEL) and not each.matches(labels)
            ]
            if unmet:
                yield FindingRecord(
                    about(user),
                    _TARGET,
                    f"The `namespaceSelector` of the ClusterQueue {queue.name} leaves out the "
                    f"namespace {user.namespace}, by the label {join_few(unmet)}. Jobs that are "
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
def admission_check_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    known = scene.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    for queue in scene.queues(Level.CLUSTER_QUEUE):
        for name, path in check_paths(queue).items():
            if scene.lacks(kinds.ADMISSION_CHECK, name, known):
                finding = FindingRecord(
                    about(queue),
                    path,
                    f"Without the AdmissionCheck {name}, the queue admits no job at all.",
                    topic=name,
                    is_sure=queue.reported.reason == "AdmissionCheckNotFound",
                )
                yield scene.as_missing(finding, kinds.ADMISSION_CHECK, known)


@Rule(
    "admission-check-inactive",
    Severity.ERROR,
    "A queue's admission check is not active",
    "The ClusterQueue admits nothing. Files tell this only if they have the check's status.",
    "See that the check's controller runs, and that its `spec.parameters` exist. Its `Active` "
    "condition may say more.",
    needs=(kinds.ADMISSION_CHECK,),
)
def admission_check_inactive(scene: RuleContext) -> Iterator[FindingRecord]:
    known = scene.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    for queue in scene.queues(Level.CLUSTER_QUEUE):
        for name, path in check_paths(queue).items():
            facts = known[name].facts if name in known else {"active": True}
            is_told = scene.is_live or facts.get("is_told") or queue.reported.active is False
            if is_told and not facts["active"]:
                yield FindingRecord(
                    about(queue),
                    path,
                    f"The AdmissionCheck {name} is not active, so the queue admits no job at all.",
                    topic=name,
                    is_sure=queue.reported.active is False,
                )


@Rule(
    "cluster-queue-inactive",
    Severity.ERROR,
    "Kueue has made a queue inactive",
    "It admits nothing, for a reason that no other rule covers, such as two MultiKueue checks, "
    "or one whose rule needs a kind that cannot be read.",
    "Mend what Kueue's message names.",
)
def cluster_queue_inactive(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE):
        reported = queue.reported
        needs = _EXPLAINED.get(reported.reason)
        if reported.active is False and (needs is None or scene.cluster_state.outdated & {*needs}):
            yield FindingRecord(
                about(queue),
                ("status", "conditions"),
                f"It admits no job at all. Kueue says: {reported.message or reported.reason}",
                is_sure=False,
            )


def _in_use(scene: RuleContext) -> Iterator[tuple[QueueRecord, list[QueueRecord]]]:
    """Each cluster queue that has local queues, with those."""
    users: defaultdict[str, list[QueueRecord]] = defaultdict(list)
    for each in scene.queues(Level.LOCAL_QUEUE):
        users[each.parent].append(each)
    for queue in scene.queues(Level.CLUSTER_QUEUE):
        if queue.name in users:
            yield queue, users[queue.name]


def _led_to_by(users: list[QueueRecord]) -> str:
    names = (say_name(each.namespace, each.name) for each in users)
    return f"It is used by {join_few(names)}."
