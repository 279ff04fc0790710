"""The settings of a queue whose changes are listed."""

from dashboard.domain.history.queue_settings import Setting, Topic, written_amount
from dashboard.domain.queues import Admission, Level, QueueRecord
from dashboard.schedulers.kueue import label_keys

_AMOUNTS = ("nominal", "borrowing_limit", "lending_limit")


def settings_of(queue: QueueRecord) -> dict[Setting, str]:
    closed = Setting(Topic.STATE, "closed", f"metadata.labels.{label_keys.CLOSED}")
    return {
        _parent(queue): queue.parent,
        Setting(Topic.STATE, "stopPolicy", "spec.stopPolicy"): queue.stop_policy,
        closed: "true" * queue.is_closed,
        **{
            Setting(
                Topic.QUOTA,
                f"{quota.flavor} · {quota.resource} · {name.replace('_', ' ')}",
                "spec.resourceGroups",
            ): written_amount(quota.resource, getattr(quota, name))
            for quota in queue.quotas
            for name in _AMOUNTS
        },
        **{
            Setting(Topic.POLICY, path, f"spec.{path}", path == "namespaceSelector"): value
            for path, value in (queue.policies | _admission(queue.admission)).items()
        },
    }


def _parent(queue: QueueRecord) -> Setting:
    if queue.level == Level.LOCAL_QUEUE:
        return Setting(Topic.COHORT, "cluster queue", "spec.clusterQueue")
    if queue.level == Level.COHORT:
        return Setting(Topic.COHORT, "parent", "spec.parentName")
    return Setting(Topic.COHORT, "cohort", "spec.cohortName")


def _admission(admission: Admission | None) -> dict[str, str]:
    if admission is None:
        return {}
    terms = (
        f"{each.key} {each.operator} {', '.join(each.values)}".rstrip()
        for each in admission.namespaces or ()
    )
    return {
        "namespaceSelector": "" if admission.namespaces is None else "; ".join(terms) or "all",
        "admissionChecksStrategy": ", ".join(admission.checks),
        "admissionScope.admissionMode": "UsageBasedAdmissionFairSharing" * admission.goes_by_usage,
        "flavorFungibility.whenCanBorrow": "TryNextFlavor"
        if admission.avoids_borrowing
        else "MayStopSearch",
        "flavorFungibility.whenCanPreempt": "MayStopSearch"
        if admission.preempts_first
        else "TryNextFlavor",
        "flavorFungibility.preference": "PreemptionOverBorrowing" * admission.prefers_preempting,
    }
