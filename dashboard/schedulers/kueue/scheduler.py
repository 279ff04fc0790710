"""All that Kueue provides."""

from collections.abc import Collection

from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord
from dashboard.schedulers.base import FairSharing, Scheduler
from dashboard.schedulers.kueue import fair_sharing as fair_shares
from dashboard.schedulers.kueue import preview, stats, submissions
from dashboard.schedulers.kueue import quota_rows as headroom
from dashboard.schedulers.kueue.acting import KueueActor
from dashboard.schedulers.kueue.explain import KueueExplainer
from dashboard.schedulers.kueue.flavors import flavor_deletion
from dashboard.schedulers.kueue.lookups import KueueLookups
from dashboard.schedulers.kueue.reader import DEPLOYMENT_NAME, KueueReader
from dashboard.schedulers.kueue.settings import settings_of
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
    fair_sharing = FairSharing(fair_shares.DESCRIPTION, fair_shares.sharing)

    assess = staticmethod(stats.assess)
    settings_of = staticmethod(settings_of)
    quota_rows = staticmethod(headroom.quota_rows)
    totals = staticmethod(headroom.totals)
    explainer = staticmethod(KueueExplainer)
    queue_named_by = staticmethod(submissions.queue_named_by)
    read_job = staticmethod(submissions.read_job)
    priority_classes = staticmethod(submissions.priority_classes)
    workload_for = staticmethod(submissions.workload_for)
    flavor_deletion = staticmethod(flavor_deletion)
    simulate = staticmethod(preview.simulate)

    def counted_workloads(self, queues: Collection[QueueRecord]) -> dict[QueueKey, int]:
        counted = {}
        for queue in queues:
            counts = queue.reported.pending, queue.reported.reserved, queue.reported.admitted
            if any(count is not None for count in counts):
                counted[queue.key] = sum(filter(None, counts))
        return counted

    def quota_root(self, hierarchy: Hierarchy, key: QueueKey) -> QueueKey:
        return hierarchy.path(key)[-1]
