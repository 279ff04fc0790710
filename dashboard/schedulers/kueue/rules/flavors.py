"""Queues and the flavors that they name."""

from collections import defaultdict
from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.spelling import NameSuggester
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.rules.paths import (
    GROUPS,
    about,
    check_paths,
    flavor_paths,
    of_flavor,
)
from dashboard.schedulers.rules import Rule, RuleContext

_LISTERS = (kinds.CLUSTER_QUEUE, kinds.COHORT)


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
def flavor_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    known = scene.cluster_state.flavors
    for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        is_cohort = queue.level == Level.COHORT
        harm = "no member can use this quota" if is_cohort else "the queue admits no job at all"
        for name, path in flavor_paths(queue).items():
            if scene.lacks(kinds.FLAVOR, name, known):
                finding = FindingRecord(
                    about(queue),
                    path,
                    f"Without the ResourceFlavor {name}, {harm}.",
                    topic=name,
                    severity=Severity.WARNING if is_cohort else None,
                    is_sure=queue.reported.reason == "FlavorNotFound",
                )
                yield scene.as_missing(finding, kinds.FLAVOR, known)
        for check, place, name in queue.written.get("stray_flavors", ()):
            near = NameSuggester(flavor_paths(queue)).nearest(name)
            yield FindingRecord(
                about(queue),
                ("spec", "admissionChecksStrategy", "admissionChecks", check, "onFlavors", place),
                f"An admission check is for the flavor {name}, which the queue does not list. "
                "Kueue refuses that, and older versions admit jobs without the check.",
                "Name one of the queue's own flavors.",
                aside=f"Did you mean {near}?" * bool(near),
                topic=f"onFlavors {name}",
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
def flavor_deleted_in_use(scene: RuleContext) -> Iterator[FindingRecord]:
    users = _users(scene, Level.CLUSTER_QUEUE)
    for name, flavor in scene.cluster_state.flavors.items():
        if flavor.terminating and name in users:
            yield FindingRecord(
                of_flavor(name),
                ("metadata", "deletionTimestamp"),
                "It has been deleted, and stays only while a ClusterQueue lists it. Jobs are still "
                "admitted to it, also if its nodes have gone.",
                aside=f"It is listed by {join_few(users[name])}.",
            )


@Rule(
    "flavor-unused",
    Severity.INFO,
    "A flavor is unused",
    "No ClusterQueue or Cohort lists it, and no workload holds it, so no job is sent to its nodes "
    "through it.",
    "List it under `spec.resourceGroups` of a ClusterQueue, or delete it.",
    needs=_LISTERS,
)
def flavor_unused(scene: RuleContext) -> Iterator[FindingRecord]:
    if kinds.CLUSTER_QUEUE.name in scene.unseen or not scene.has_all(*_LISTERS):
        return
    used = {*_users(scene, Level.CLUSTER_QUEUE, Level.COHORT), *scene.needed_flavors}
    for name, flavor in scene.cluster_state.flavors.items():
        if name not in used and not flavor.terminating:
            yield FindingRecord(
                of_flavor(name),
                ("metadata", "name"),
                "No ClusterQueue or Cohort lists it, so no job can be admitted to it.",
                is_sure=False,
            )


@Rule(
    "flavor-removed-while-held",
    Severity.WARNING,
    "A flavor has left a queue while workloads hold it",
    "They run on, but the queue's own status no longer shows them. Once evicted, they cannot come "
    "back to that flavor.",
    "Let those workloads end, or list the flavor again.",
    needs=(kinds.CLUSTER_QUEUE, kinds.WORKLOAD),
    reads_work=True,
)
def flavor_removed_while_held(scene: RuleContext) -> Iterator[FindingRecord]:
    held: defaultdict[str, set[str]] = defaultdict(set)
    for group in scene.cluster_state.workloads:
        if group.state in HOLDING_STATES:
            held[group.cluster_queue].update(each.flavor or "" for each in group.resources.held)
    for name, flavors in held.items():
        if queue := scene.cluster_state.queues.get(QueueKey(Level.CLUSTER_QUEUE, name)):
            for flavor in sorted(flavors - {quota.flavor for quota in queue.quotas} - {""}):
                yield FindingRecord(
                    about(queue),
                    GROUPS,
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
def topology_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    known = scene.cluster_state.support.get(kinds.TOPOLOGY.name, {})
    users = _users(scene, Level.CLUSTER_QUEUE)
    for name, flavor in scene.cluster_state.flavors.items():
        if not (flavor.topology and scene.lacks(kinds.TOPOLOGY, flavor.topology, known)):
            continue
        listing = [
            scene.cluster_state.queues[QueueKey(Level.CLUSTER_QUEUE, q)] for q in users[name]
        ]
        queues = [each for each in listing if not _dispatches(each, scene)]
        if listing and not queues:
            continue
        finding = FindingRecord(
            of_flavor(name),
            ("spec", "topologyName"),
            f"Without the Topology {flavor.topology}, a ClusterQueue that lists this flavor admits "
            "no job at all.",
            topic=flavor.topology,
            severity=None if any(_is_local(each, scene) for each in queues) else Severity.WARNING,
            is_sure=any(each.reported.reason == "TopologyNotFound" for each in queues),
        )
        yield scene.as_missing(finding, kinds.TOPOLOGY, known)
        # In files, the one place to mend is enough.
        for queue in queues if scene.is_live else ():
            yield finding._replace(
                about=about(queue),
                path=flavor_paths(queue)[name],
                message=f"Its flavor {name} names the Topology {flavor.topology}, which does not "
                "exist, so the queue admits no job at all.",
                topic=name,
            )


def _dispatches(queue: QueueRecord, scene: RuleContext) -> bool:
    """Under MultiKueue, the worker clusters have the topologies."""
    known = scene.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    return queue.reported.reason != "TopologyNotFound" and any(
        queue.reported.active or (name in known and known[name].facts.get("is_multikueue"))
        for name in check_paths(queue)
    )


def _is_local(queue: QueueRecord, scene: RuleContext) -> bool:
    """Whether it is known to have no check of MultiKueue's."""
    known = scene.cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    return queue.reported.active is False or check_paths(queue).keys() <= known.keys()


def _users(scene: RuleContext, *levels: Level) -> defaultdict[str, list[str]]:
    users = defaultdict(list)
    for queue in scene.queues(*levels):
        for name in flavor_paths(queue):
            users[name].append(queue.name)
    return users
