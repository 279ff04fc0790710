"""Builds small Kueue cohorts, and reads what a change to them would do."""

from decimal import Decimal

from msgspec.structs import replace

from dashboard.domain.queues import Level
from dashboard.models import Workload
from tests.support import builders as b
from tests.support.dumps import queue
from tests.support.waiting import holds, with_spec, with_status


def team(name, *quotas, cohort="all", is_fair=False, **spec):
    """Return a cluster queue, behind the local queue NAME/main."""
    made = with_spec(b.cluster_queue(name, *quotas, cohort=cohort), **spec)
    made = with_status(made, fairSharing={"weightedShare": 0}) if is_fair else made
    return [made, b.local_queue(name, "main", name)]


def runs(name, cpu, in_queue, since="08:05", **more):
    reserved = b.condition("QuotaReserved", at=f"2026-03-01T{since}:00Z")
    return holds(name, cpu, in_queue, in_queue, conditions=[reserved], **more)


def resized(name, nominal, level=Level.CLUSTER_QUEUE):
    """Return the queue with another nominal quota for its first flavor and resource."""
    record = queue(name, level).record
    first, *rest = record.quotas
    return replace(record, quotas=(replace(first, nominal=Decimal(nominal)), *rest))


def uid(job):
    return Workload.objects.get(job_name=job).uid


def jobs(uids):
    names = dict(Workload.objects.values_list("uid", "job_name"))
    return [names[uid] for uid in uids]


def outcome(forecast):
    """Return the lists of the forecast that are not empty."""
    fields = ("starts", "evicts", "releases", "stranded", "unwoken")
    return {name: jobs(found) for name in fields if (found := getattr(forecast, name))}
