"""The rights that only live look-ups need."""

from collections.abc import Sequence
from functools import partial

from dashboard.doctor.checks import Check
from dashboard.doctor.rights import check_right, if_told
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.kinds import EVENT, POD, Kind, Right
from dashboard.kube.threads import in_thread
from dashboard.schedulers.protocol import Scheduler


def check_lookups(client: Client, schedulers: Sequence[Scheduler], namespace: str) -> list[Check]:
    """Of the kinds that the cluster serves, and that no poll reads."""
    purposes: dict[Kind, str] = {
        POD: "the live panel's pod faults, and finding a job by any pod",
        EVENT: "the live panel's events",
    }
    for lookups in (each.lookups for each in schedulers):
        for job in lookups.job_kinds:
            purposes.setdefault(
                job.kind, f"the YAML of {job.kind.name}s, and why one is not queued"
            )
        purposes |= lookups.asked_kinds
    polled = {source.kind for one in schedulers for source in one.sources if not source.named_by}
    served = if_told(partial(served_versions, client, purposes)) or {}
    pending = [
        in_thread(
            partial(check_right, client, Right("list", kind, namespace * kind.namespaced), purpose)
        )
        for kind, purpose in purposes.items()
        if (kind.is_built_in or kind in served) and kind not in polled
    ]
    return [each.result() for each in pending]
