"""Tells whether a namespace's ResourceQuota holds back a job that waits.

That happens in two places. The resourcequota plugin keeps the PodGroup Pending, and the API server
refuses its pods whichever plugins run."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import QUEUED_STATES, WorkloadGroup, WorkloadState
from dashboard.kube.kinds import RESOURCE_QUOTA
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.resource_quotas import QuotaExcess, excess_of
from dashboard.schedulers.volcano import causes
from dashboard.schedulers.volcano.configuration import has_gang_plugin, is_skipped_at_enqueue
from dashboard.schedulers.volcano.parsing.messages import MessageHint

PLUGIN = "resourcequota"


def quota_obstacle(cluster_state: ClusterState, group: WorkloadGroup) -> Obstacle | None:
    """Return the ResourceQuota that stops the job, unless they cannot be read at present."""
    setup, quotas = cluster_state.setup, cluster_state.in_namespace(RESOURCE_QUOTA, group.namespace)
    is_queued = group.state in QUEUED_STATES and group.scheduling_status.gang
    if not (quotas and is_queued) or RESOURCE_QUOTA in cluster_state.outdated:
        return None
    is_asked = group.state == WorkloadState.PENDING and _has_plugin(cluster_state)
    if is_asked and (obstacle := _at_enqueue(quotas, group)):
        return obstacle
    obstacle = _at_pod_creation(quotas, group)
    is_unreported = obstacle and not group.scheduling_status.message_hint
    if is_unreported and cluster_state.unbound_pods_of(group):
        return obstacle if obstacle and obstacle.blocks else None  # Its pods are in the use.
    # Without the gang plugin, no message tells whether its own pods are in the quota's use.
    return obstacle if obstacle and (obstacle.blocks or has_gang_plugin(setup)) else None


def possible_quota_obstacle(cluster_state: ClusterState, group: WorkloadGroup) -> Obstacle | None:
    """Suspect the plugin of keeping a job Pending, where it or the ResourceQuotas are unknown."""
    if _has_plugin(cluster_state) is None:
        quotas = cluster_state.in_namespace(RESOURCE_QUOTA, group.namespace)
        if excess := excess_of(quotas, _min_resources(group)):
            return causes.MAY_EXCEED_NAMESPACE_QUOTA(excess=excess.text, is_sure=False)
    are_read = RESOURCE_QUOTA not in cluster_state.outdated
    # The plugin is of no use without them, so a dump that has none has probably left them out.
    if _has_plugin(cluster_state) and not (
        are_read and cluster_state.support.get(RESOURCE_QUOTA.name)
    ):
        return causes.NAMESPACE_QUOTA_UNREAD(is_sure=False)
    return None


def _has_plugin(cluster_state: ClusterState) -> bool | None:
    """Tell whether the enqueue action asks the plugin, or return None if that is unknown."""
    if (plugins := cluster_state.setup.tuning.get("plugins")) is None:
        return None
    return PLUGIN in plugins.split() and not is_skipped_at_enqueue(cluster_state.setup, PLUGIN)


def _min_resources(group: WorkloadGroup) -> dict[str, Decimal]:
    """Return the PodGroup's `minResources` with every key that it has."""
    return (group.resources.enqueue_amounts or {}) | group.scheduling_status.quota_entries


def _unscoped(quotas: Sequence[SupportRecord]) -> list[SupportRecord]:
    """Return the quotas that surely count the job's pods."""
    return [quota for quota in quotas if not quota.facts.get("scopes")]


def _at_enqueue(quotas: Sequence[SupportRecord], group: WorkloadGroup) -> Obstacle | None:
    """Follow the plugin, which adds `minResources` to a use that has the job's own pods already."""
    amounts = _min_resources(group)
    if not (excess := excess_of(quotas, amounts)):
        return None
    has_all_pods = group.scheduling_status.message_hint == MessageHint.NOT_TRIED
    if has_all_pods and not excess.is_permanent:
        twice = excess_of(_unscoped(quotas), {entry: 2 * amounts[entry] for entry in amounts})
        if twice and twice.is_permanent and twice.used >= amounts[twice.entry]:
            text = twice._replace(needed=amounts[twice.entry]).text
            return causes.COUNTED_TWICE(excess=text, is_sure=False)
        return causes.COUNTED_TWICE_FOR_NOW(excess=excess.text, is_sure=False)
    return _obstacle(causes.NAMESPACE_QUOTA, excess)


def _at_pod_creation(quotas: Sequence[SupportRecord], group: WorkloadGroup) -> Obstacle | None:
    """Follow the API server, for a job that lacks pods. A Pending one has none yet."""
    status = group.scheduling_status
    if status.message_hint not in ("", MessageHint.FEW_PODS) or group.resources.minimum is None:
        return None
    _, min_member = status.gang or (0, 0)
    amounts = {"pods": Decimal(min_member), "count/pods": Decimal(min_member)}
    for resource, amount in group.resources.minimum.items():
        amounts[f"requests.{resource}"] = amount
        if "/" not in resource:  # An extended resource counts only under its prefix.
            amounts[resource] = amount
    amounts = {
        entry: amount for entry, amount in (status.quota_entries | amounts).items() if amount
    }
    excess = excess_of(_unscoped(quotas), amounts)
    if group.state == WorkloadState.PENDING:
        return _obstacle(causes.NAMESPACE_QUOTA, excess) if excess and excess.is_permanent else None
    if not status.message_hint:
        return excess and _obstacle(causes.PODS_OVER_QUOTA, excess)
    if excess and not excess.is_permanent:  # Its own pods are in the use, so try only one more.
        one_pod = {entry: amount / max(1, min_member) for entry, amount in amounts.items()}
        if refused := excess_of(_unscoped(quotas), one_pod):
            return _obstacle(
                causes.SOME_PODS_OVER_QUOTA, refused._replace(needed=amounts[refused.entry])
            )
        return None
    return excess and _obstacle(causes.SOME_PODS_OVER_QUOTA, excess)


def _obstacle(cause: Cause, excess: QuotaExcess) -> Obstacle:
    return replace(cause, blocks=excess.is_permanent)(excess=excess.text, is_sure=False)
