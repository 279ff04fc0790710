"""Reads a queue's policies, with Kueue's defaults."""

from contextlib import suppress

from dashboard.domain.history.queue_settings import QueueSetting, SettingTopic, quantity_or_empty
from dashboard.domain.quantity import parse_quantity
from dashboard.domain.queues import AdmissionPolicy, Level, QueueRecord
from dashboard.schedulers.kueue import kinds

DRAIN = "HoldAndDrain"  # This is the stop policy that evicts.
_AMOUNTS = ("nominal", "borrowing_limit", "lending_limit")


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


def settings_of(queue: QueueRecord) -> dict[QueueSetting, str]:
    closed = QueueSetting(SettingTopic.STATE, "closed", f"metadata.labels.{kinds.CLOSED_LABEL}")
    return {
        _parent(queue): queue.parent,
        QueueSetting(SettingTopic.STATE, "stopPolicy", "spec.stopPolicy"): queue.stop_policy,
        closed: "true" * queue.is_closed,
        **{
            QueueSetting(
                SettingTopic.QUOTA,
                f"{quota.flavor} · {quota.resource} · {name.replace('_', ' ')}",
                "spec.resourceGroups",
            ): quantity_or_empty(quota.resource, getattr(quota, name))
            for quota in queue.quotas
            for name in _AMOUNTS
        },
        **{
            QueueSetting(
                SettingTopic.POLICY, path, f"spec.{path}", path == "namespaceSelector"
            ): value
            for path, value in (queue.policies | _admission(queue.admission)).items()
        },
    }


def _parent(queue: QueueRecord) -> QueueSetting:
    if queue.level == Level.LOCAL_QUEUE:
        return QueueSetting(SettingTopic.COHORT, "cluster queue", "spec.clusterQueue")
    if queue.level == Level.COHORT:
        return QueueSetting(SettingTopic.COHORT, "parent", "spec.parentName")
    return QueueSetting(SettingTopic.COHORT, "cohort", "spec.cohortName")


def _admission(admission: AdmissionPolicy | None) -> dict[str, str]:
    if admission is None:
        return {}
    terms = (
        f"{each.key} {each.operator} {', '.join(each.values)}".rstrip()
        for each in admission.namespaces or ()
    )
    return {
        "namespaceSelector": "" if admission.namespaces is None else "; ".join(terms) or "all",
        "admissionChecksStrategy": ", ".join(admission.checks),
        "admissionScope.admissionMode": "UsageBasedAdmissionFairSharing"
        * admission.uses_admission_fair_sharing,
        "flavorFungibility.whenCanBorrow": "TryNextFlavor"
        if admission.tries_next_flavor_before_borrowing
        else "MayStopSearch",
        "flavorFungibility.whenCanPreempt": "MayStopSearch"
        if admission.preempts_before_next_flavor
        else "TryNextFlavor",
        "flavorFungibility.preference": "PreemptionOverBorrowing" * admission.prefers_preempting,
    }
