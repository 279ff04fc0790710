"""Reads a queue's policies, with Kueue's defaults, and its other settings."""

from contextlib import suppress

from msgspec.structs import replace

from dashboard.domain.history.queue_settings import QueueSetting, SettingTopic, quantity_or_empty
from dashboard.domain.quantity import parse_quantity
from dashboard.domain.queues import AdmissionPolicy, Level, QueueRecord, Quota
from dashboard.schedulers.kueue import kinds, releases
from dashboard.schedulers.kueue.releases import Behaviors

DRAIN = "HoldAndDrain"  # This is the stop policy that evicts.
_STOP_POLICY = QueueSetting(SettingTopic.STATE, "stopPolicy", "spec.stopPolicy")
_CLOSED = QueueSetting(SettingTopic.STATE, "closed", f"metadata.labels.{kinds.CLOSED_LABEL}")
_PARENTS = {
    Level.LOCAL_QUEUE: QueueSetting(SettingTopic.COHORT, "cluster queue", "spec.clusterQueue"),
    Level.CLUSTER_QUEUE: QueueSetting(SettingTopic.COHORT, "cohort", "spec.cohortName"),
    Level.COHORT: QueueSetting(SettingTopic.COHORT, "parent", "spec.parentName"),
}


def within_policy(queue: QueueRecord) -> str:
    return queue.policies.get("preemption.withinClusterQueue", "Never")


def reclaim_policy(queue: QueueRecord) -> str:
    return queue.policies.get("preemption.reclaimWithinCohort", "Never")


def borrow_policy(queue: QueueRecord) -> str:
    return queue.policies.get("preemption.borrowWithinCohort.policy", "Never")


def weight_of(queue: QueueRecord) -> float:
    with suppress(ValueError):
        return max(0.0, float(parse_quantity(queue.policies.get("fairSharing.weight", "1"))))
    return 1.0


def quotas_in_force(queue: QueueRecord, behaviors: Behaviors) -> tuple[Quota, ...]:
    """Return the queue's quotas without what Kueue ignores while a feature gate is off."""
    quotas = queue.quotas if releases.EFFECTIVE_QUOTAS in behaviors else queue.spec_quotas
    if releases.LENDING_LIMITS in behaviors:
        return quotas
    return tuple(replace(quota, lending_limit=None) for quota in quotas)


def admission_in_force(queue: QueueRecord, behaviors: Behaviors) -> AdmissionPolicy:
    """Return the queue's policy with `flavorFungibility` as this release understands it."""
    policy = queue.admission or AdmissionPolicy()
    if releases.FLAVOR_FUNGIBILITY not in behaviors:
        return replace(
            policy,
            tries_next_flavor_before_borrowing=False,
            preempts_before_next_flavor=False,
            prefers_preempting=False,
        )
    if policy.prefers_preempting or policy.prefers_borrowing:
        if releases.SWAPS_PREFERENCE in behaviors:
            return replace(policy, prefers_preempting=policy.prefers_borrowing)
    elif releases.IMPLICIT_PREFERENCE in behaviors:
        return replace(policy, prefers_preempting=policy.tries_next_flavor_before_borrowing)
    return policy


def settings_of(queue: QueueRecord) -> dict[QueueSetting, str]:
    """Return the settings whose changes are listed, as text that is empty if one is unset."""
    settings = {_PARENTS[queue.level]: queue.parent, _STOP_POLICY: queue.stop_policy}
    settings[_CLOSED] = "true" if queue.is_closed else ""
    for quota in queue.spec_quotas:
        for name in ("nominal", "borrowing_limit", "lending_limit"):
            title = f"{quota.flavor} · {quota.resource} · {name.replace('_', ' ')}"
            setting = QueueSetting(SettingTopic.QUOTA, title, "spec.resourceGroups")
            settings[setting] = quantity_or_empty(quota.resource, getattr(quota, name))
    admission = _admission_settings(queue.admission) if queue.admission else {}
    for path, value in (queue.policies | admission).items():
        is_private = path == "namespaceSelector"
        settings[QueueSetting(SettingTopic.POLICY, path, f"spec.{path}", is_private)] = value
    return settings


def _admission_settings(policy: AdmissionPolicy) -> dict[str, str]:
    selector = "; ".join(
        f"{requirement.key} {requirement.operator} {', '.join(requirement.values)}".rstrip()
        for requirement in policy.namespaces or ()
    )
    mode = "UsageBasedAdmissionFairSharing" if policy.uses_admission_fair_sharing else ""
    on_borrow = "TryNextFlavor" if policy.tries_next_flavor_before_borrowing else "MayStopSearch"
    on_preempt = "MayStopSearch" if policy.preempts_before_next_flavor else "TryNextFlavor"
    preference = "PreemptionOverBorrowing" if policy.prefers_preempting else ""
    return {
        "namespaceSelector": "" if policy.namespaces is None else selector or "all",
        "admissionChecksStrategy": ", ".join(policy.checks),
        "admissionScope.admissionMode": mode,
        "flavorFungibility.whenCanBorrow": on_borrow,
        "flavorFungibility.whenCanPreempt": on_preempt,
        "flavorFungibility.preference": preference,
    }
