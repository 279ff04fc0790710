"""Assembles all that Kueue provides."""

from collections.abc import Collection, Sequence

from msgspec import json

from dashboard.domain.pending_queues import ReportedPosition
from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord, Quota
from dashboard.domain.records import Setup
from dashboard.kube.kinds import Kind, ObjectIdentity
from dashboard.schedulers import autoscalers
from dashboard.schedulers.base import FairSharing, Scheduler, SuitsFlavor
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import fair_sharing, kinds, preview, routing, stats, submissions
from dashboard.schedulers.kueue.actions import KueueActor
from dashboard.schedulers.kueue.adjustments import note_rewritten_resources
from dashboard.schedulers.kueue.configuration import configuration_of
from dashboard.schedulers.kueue.explain import KueueExplainer
from dashboard.schedulers.kueue.flavors import ResourceGroups, flavor_deletion
from dashboard.schedulers.kueue.installation import CONFIG_MAP_NAME, DEPLOYMENT_NAME
from dashboard.schedulers.kueue.lookups import KueueLookups
from dashboard.schedulers.kueue.node_obstacles import needed_pods
from dashboard.schedulers.kueue.node_scope import runs_elsewhere
from dashboard.schedulers.kueue.policies import settings_of
from dashboard.schedulers.kueue.reader import KueueReader
from dashboard.schedulers.kueue.refusals import with_steady_refusals
from dashboard.schedulers.kueue.releases import assumed_behaviors
from dashboard.schedulers.kueue.simulate import SimulatedKueue
from dashboard.schedulers.kueue.stalls import find_stalls
from dashboard.schedulers.kueue.topology.usage import assigned_to_nodes, topology_levels
from dashboard.schedulers.kueue.words import WORDS
from dashboard.schedulers.wire import Wire

_GROUP = f"visibility.{kinds.GROUP}"
_LOCAL_QUEUE = Kind(_GROUP, "LocalQueue", "localqueues", kinds.LOCAL_QUEUE.versions, True)
_SUBRESOURCE = "pendingworkloads?limit=100000"  # That is the largest limit. The default is 1,000.


class _Pending(Wire, frozen=True):
    metadata: ObjectIdentity
    position_in_cluster_queue: int
    position_in_local_queue: int


class _Summary(Wire, frozen=True):
    items: tuple[_Pending, ...] | None = None


class VisibilityApi:
    """Reads a local queue's positions from Kueue's visibility API, as its role `batch-user` may."""

    def paths(self, namespace: str, local_queue: str) -> list[str]:
        return [
            f"{_LOCAL_QUEUE.object_path(version, namespace, local_queue)}/{_SUBRESOURCE}"
            for version in _LOCAL_QUEUE.versions
        ]

    def parse(self, answer: bytes) -> dict[str, ReportedPosition]:
        return {
            pending.metadata.name: ReportedPosition(
                pending.position_in_cluster_queue + 1, pending.position_in_local_queue + 1
            )
            for pending in json.decode(answer, type=_Summary).items or ()
        }


class Kueue(KueueReader, Scheduler):
    words = WORDS
    lookups = KueueLookups()
    actor = KueueActor()
    options = (CONFIG_MAP_NAME, DEPLOYMENT_NAME, autoscalers.STATUS_OPTION)
    deployment = DEPLOYMENT_NAME
    named_levels = (Level.LOCAL_QUEUE,)
    positions_api = VisibilityApi()
    fair_sharing = FairSharing(fair_sharing.DESCRIPTION, fair_sharing.cohort_shares)

    observed_setup = staticmethod(note_rewritten_resources)
    steadied = staticmethod(with_steady_refusals)
    assess = staticmethod(stats.assess)
    settings_of = staticmethod(settings_of)
    totals = staticmethod(stats.totals)
    quota_rows = staticmethod(stats.quota_rows)
    explainer = staticmethod(KueueExplainer)
    needed_pods = staticmethod(needed_pods)
    find_stalls = staticmethod(find_stalls)
    queue_named_by = staticmethod(routing.queue_named_by)
    routing_faults = staticmethod(routing.routing_faults)
    read_job = staticmethod(submissions.read_job)
    priority_classes = staticmethod(submissions.priority_classes)
    workload_for = staticmethod(submissions.workload_for)
    flavor_deletion = staticmethod(flavor_deletion)
    runs_elsewhere = staticmethod(runs_elsewhere)
    topology_levels = staticmethod(topology_levels)
    assigned_usage = staticmethod(assigned_to_nodes)
    simulate = staticmethod(preview.simulate)
    simulated_scheduler = staticmethod(SimulatedKueue)

    @staticmethod
    def requeues_by_creation(setup: Setup) -> bool:
        configuration = configuration_of(setup)
        return configuration is not None and configuration.requeues_by_creation

    @staticmethod
    def flavor_matcher(quotas: Sequence[Quota], state: ClusterState) -> SuitsFlavor:
        return ResourceGroups(quotas, state, assumed_behaviors(state.setup)).suits

    def counted_workloads(self, queues: Collection[QueueRecord]) -> dict[QueueKey, int]:
        counted = {}
        for queue in queues:
            counts = queue.reported.pending, queue.reported.reserved, queue.reported.admitted
            if any(count is not None for count in counts):
                counted[queue.key] = sum(filter(None, counts))
        return counted

    def quota_root(self, hierarchy: Hierarchy, key: QueueKey) -> QueueKey:
        return hierarchy.path(key)[-1]
