"""Builds workloads with a past, and reads the reports on it."""

from datetime import timedelta

from dashboard.collect.history.retention import tidy
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.dumps import stamp

LONG_AFTER = timedelta(days=31)


def job(name, cpu=1, *, submitted=0, admitted=None, evicted=None, ended=None, into="a", **options):
    """Times are minutes. `evicted` and `ended` each come with their reason."""
    conditions, is_running = [], admitted is not None and not evicted
    if is_running:
        conditions += [
            b.condition(kind, at=stamp(admitted)) for kind in ("QuotaReserved", "Admitted")
        ]
    if evicted:
        at, reason = evicted
        conditions += [
            b.condition("Evicted", reason=reason, at=stamp(at)),
            b.condition("QuotaReserved", False, "Pending", at=stamp(at)),
        ]
    if ended:
        conditions.append(b.condition("Finished", reason=ended[1], at=stamp(ended[0])))
    made = b.workload(
        name,
        **{"requests": {"cpu": str(cpu)}} | options,
        admitted_in=into if is_running else None,
        conditions=conditions,
    )
    made["metadata"]["creationTimestamp"] = stamp(submitted)
    return made


def tidied(cluster="prod"):
    assert tidy(Cluster.objects.get(name=cluster))


def report(client, name, start=None, end=None, **query):
    period = {"from": start, "to": end}
    period = {key: time.isoformat() for key, time in period.items() if time}
    answer = client.get(f"/api/v1/reports/{name}/", period | query)
    assert answer.status_code == 200, answer.content
    return answer.json()


def by_group(answer, *fields):
    return {row["group"]: tuple(row[field] for field in fields) for row in answer["results"]}


WAITS = (
    "started",
    "withdrawn",
    "still_waiting",
    "median_seconds",
    "p90_seconds",
    "longest_seconds",
)


def queues(a=4, cohort="c", lend=None):
    return [
        b.flavor(),
        b.namespace("ours", team="vision"),
        b.namespace("secret-space", team="secret-team"),
        b.cluster_queue("a", b.quota(a), cohort=cohort),
        b.cluster_queue("secret-queue", b.quota(10, lend=lend), cohort="c"),
        b.local_queue("ours", "main", "a"),
        b.local_queue("secret-space", "main", "secret-queue"),
    ]


def theirs(name, cpu, **times):
    return job(name, cpu, namespace="secret-space", into="secret-queue", **times)


OF_THE_PRESENT = ("reported", "findings")


def timeless(shown):
    """Return the part of `lists` that a past moment has too."""
    return {
        (path, row["url"]): {
            name: value for name, value in row.items() if name not in OF_THE_PRESENT
        }
        for path, found in shown.items()
        for row in found
        if not row.get("deleted_at")
    }
