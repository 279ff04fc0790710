"""Joins Volcano's modules into one `Scheduler`."""

from collections.abc import Collection, Mapping

from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord
from dashboard.schedulers import autoscalers
from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.volcano import job_kinds, quota, releases, submissions
from dashboard.schedulers.volcano.actions import VolcanoActor, closing
from dashboard.schedulers.volcano.configuration import CONFIG_MAP_NAME, PLUGIN
from dashboard.schedulers.volcano.explain import VolcanoExplainer
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.lookups import VolcanoLookups
from dashboard.schedulers.volcano.needed_pods import needed_pods
from dashboard.schedulers.volcano.quota_notes import quota_notes
from dashboard.schedulers.volcano.reader import DEPLOYMENT_NAME, VolcanoReader
from dashboard.schedulers.volcano.settings import settings_of
from dashboard.schedulers.volcano.simulate import simulate, simulated_scheduler
from dashboard.schedulers.volcano.stalls import find_stalls
from dashboard.schedulers.volcano.words import WORDS


class Volcano(VolcanoReader, Scheduler):
    words = WORDS
    lookups = VolcanoLookups()
    actor = VolcanoActor()
    options = (
        PLUGIN,
        CONFIG_MAP_NAME,
        DEPLOYMENT_NAME,
        closing.COMMAND_NAMESPACE,
        autoscalers.STATUS_OPTION,
    )
    deployment = DEPLOYMENT_NAME
    counts_created_pods = True
    named_levels = (Level.CLUSTER_QUEUE, Level.COHORT)

    assess = staticmethod(quota.assess)
    settings_of = staticmethod(settings_of)
    quota_rows = staticmethod(quota.quota_rows)
    totals = staticmethod(quota.totals)
    quota_notes = staticmethod(quota_notes)
    follow_pods = staticmethod(quota.follow_pods)
    total_quota = staticmethod(quota.total_deserved)
    explainer = staticmethod(VolcanoExplainer)
    needed_pods = staticmethod(needed_pods)
    find_stalls = staticmethod(find_stalls)
    queue_named_by = staticmethod(job_kinds.queue_named_by)
    routing_faults = staticmethod(job_kinds.routing_faults)
    read_job = staticmethod(job_kinds.read_job)
    priority_classes = staticmethod(submissions.priority_classes)
    workload_for = staticmethod(submissions.workload_for)
    simulate = staticmethod(simulate)
    simulated_scheduler = staticmethod(simulated_scheduler)

    def counted_workloads(self, queues: Collection[QueueRecord]) -> Mapping[QueueKey, int | None]:
        # From v1.11 nothing updates the counts, so an upgrade leaves them as they last were.
        has_counts = not releases.has_tree(queues)
        parents = {ROOT, *(queue.parent for queue in queues)}  # They repeat their children's use.
        counted: dict[QueueKey, int | None] = {}
        for queue in queues:
            if queue.name in parents:
                continue
            status = queue.reported
            is_in_use = any(held.amount for held in status.allocated or ())
            if has_counts:
                counts = status.pending, status.reserved, status.admitted
                counted[queue.key] = sum(filter(None, counts)) or (1 if is_in_use else 0)
            elif is_in_use:
                counted[queue.key] = None
        return counted

    def quota_root(self, hierarchy: Hierarchy, key: QueueKey) -> None:
        return None  # Every queue's share is a share of the same nodes.
