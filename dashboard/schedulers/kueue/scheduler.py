"""Assembles all that Kueue provides."""

from collections.abc import Collection

from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord
from dashboard.schedulers.base import FairSharing, Scheduler
from dashboard.schedulers.kueue import fair_sharing, preview, quota_rows, stats, submissions
from dashboard.schedulers.kueue.actions import KueueActor
from dashboard.schedulers.kueue.explain import KueueExplainer
from dashboard.schedulers.kueue.flavor_deletion import flavor_deletion
from dashboard.schedulers.kueue.lookups import KueueLookups
from dashboard.schedulers.kueue.policies import settings_of
from dashboard.schedulers.kueue.reader import DEPLOYMENT_NAME, KueueReader
from dashboard.schedulers.kueue.simulate import SimulatedKueue
from dashboard.schedulers.kueue.visibility import VisibilityApi
from dashboard.schedulers.kueue.words import WORDS


class Kueue(KueueReader, Scheduler):
    words = WORDS
    lookups = KueueLookups()
    actor = KueueActor()
    options = (DEPLOYMENT_NAME,)
    deployment = DEPLOYMENT_NAME
    named_levels = (Level.LOCAL_QUEUE,)
    positions_api = VisibilityApi()
    fair_sharing = FairSharing(fair_sharing.DESCRIPTION, fair_sharing.cohort_shares)

    assess = staticmethod(stats.assess)
    settings_of = staticmethod(settings_of)
    totals = staticmethod(quota_rows.totals)
    quota_rows = staticmethod(quota_rows.quota_rows)
    explainer = staticmethod(KueueExplainer)
    queue_named_by = staticmethod(submissions.queue_named_by)
    read_job = staticmethod(submissions.read_job)
    priority_classes = staticmethod(submissions.priority_classes)
    workload_for = staticmethod(submissions.workload_for)
    flavor_deletion = staticmethod(flavor_deletion)
    simulate = staticmethod(preview.simulate)
    simulated_scheduler = staticmethod(SimulatedKueue)

    def counted_workloads(self, queues: Collection[QueueRecord]) -> dict[QueueKey, int]:
        counted = {}
        for queue in queues:
            counts = queue.reported.pending, queue.reported.reserved, queue.reported.admitted
            if any(count is not None for count in counts):
                counted[queue.key] = sum(filter(None, counts))
        return counted

    def quota_root(self, hierarchy: Hierarchy, key: QueueKey) -> QueueKey:
        return hierarchy.path(key)[-1]
