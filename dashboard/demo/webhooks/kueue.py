"""Refuses the edits of queues and jobs that Kueue refuses. Its webhooks answer 403."""

from collections.abc import Iterator

from dashboard.demo.store import Json
from dashboard.demo.writes import StatusError, denial, invalid_value, parse_amount

PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
_STOP_POLICIES = ("None", "Hold", "HoldAndDrain")
_LIMITS = ("borrowingLimit", "lendingLimit")


def check_queue(queue: Json) -> None:
    spec = queue.get("spec", {})
    if (policy := spec.get("stopPolicy", "None")) not in _STOP_POLICIES:
        raise StatusError(422, f'spec.stopPolicy: Unsupported value: "{policy}"')
    has_cohort = any(spec.get(field) for field in ("cohortName", "cohort", "parentName", "parent"))
    borrows = any("borrowingLimit" in quota for _, quota in _quotas(spec))
    if queue["kind"] == "ClusterQueue" and borrows and not has_cohort:
        reason = "borrowingLimit must be nil with no cohort"
        raise StatusError(422, invalid_value("spec", "object", reason))
    if faults := list(_quota_faults(spec, has_cohort)):
        raise denial(403, _webhook(queue), ", ".join(faults))


def check_job(old: Json, new: Json) -> None:
    before, after = (job["metadata"].get("labels", {}).get(PRIORITY_CLASS) for job in (old, new))
    spec = old.get("spec", {})
    runs = spec.get("runPolicy", spec).get("suspend") is False
    if before and not after:
        reason = "a job cannot lose its WorkloadPriorityClass"
    elif after and not before and runs:
        reason = "a job that runs cannot be given its first WorkloadPriorityClass"
    else:
        return
    field = f"metadata.labels[{PRIORITY_CLASS}]"
    raise denial(403, _webhook(new), invalid_value(field, after or "", reason))


def _webhook(refused: Json) -> str:
    return f"v{refused['kind'].lower()}.kb.io"


def _quota_faults(spec: Json, has_cohort: bool) -> Iterator[str]:
    for path, quota in _quotas(spec):
        amounts = {
            field: parse_amount(f"{path}.{field}", quota[field])
            for field in ("nominalQuota", *_LIMITS)
            if quota.get(field) is not None
        }
        if "nominalQuota" not in amounts:
            raise StatusError(422, f"{path}.nominalQuota: Required value")
        for field, amount in amounts.items():
            if amount < 0:
                reason = "must be greater than or equal to 0"
            elif field in _LIMITS and not has_cohort:
                reason = "must be nil when there is no cohort above"
            elif field == "lendingLimit" and amount > amounts["nominalQuota"]:
                reason = "must be less than or equal to the nominalQuota"
            else:
                continue
            yield invalid_value(f"{path}.{field}", quota[field], reason)


def _quotas(spec: Json) -> Iterator[tuple[str, Json]]:
    """Yield each resource's quota, with its path in the object."""
    for group_index, group in enumerate(spec.get("resourceGroups") or ()):
        for flavor_index, flavor in enumerate(group.get("flavors", ())):
            path = f"spec.resourceGroups[{group_index}].flavors[{flavor_index}]"
            for index, quota in enumerate(flavor.get("resources", ())):
                yield f"{path}.resources[{index}]", quota
