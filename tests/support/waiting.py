"""Builds small clusters with workloads that wait, and reads what the API says of them."""

from tests.support import builders as b
from tests.support.dumps import rows, stamp


def with_spec(made, **spec):
    return made | {"spec": made["spec"] | spec}


def with_status(made, **status):
    return made | {"status": made.get("status", {}) | status}


def created(made, minutes):
    return made | {"metadata": made["metadata"] | {"creationTimestamp": stamp(minutes)}}


def one_queue(*quotas, **spec):
    """Build the cluster queue cq, behind ours/main and theirs/main."""
    return [
        *map(b.flavor, {flavor for flavor, _ in quotas}),
        with_spec(b.cluster_queue("cq", *quotas), **spec),
        b.local_queue("ours", "main", "cq"),
        b.local_queue("theirs", "main", "cq"),
    ]


def asks(name, cpu, namespace="ours", at=-10, **more):
    return created(b.workload(name, namespace, requests={"cpu": str(cpu)}, **more), at)


def holds(name, cpu, namespace="ours", queue="cq", **more):
    return b.workload(name, namespace, requests={"cpu": str(cpu)}, admitted_in=queue, **more)


def told(message, reason="Pending"):
    return [b.condition("QuotaReserved", False, reason, message)]


def column(client, field, **query):
    """Return the field by job name, where it has a value."""
    found = rows(client, "workloads", **query)
    return {row["job"]["name"]: row[field] for row in found if row[field]}


def detail(client, job, **query):
    (row,) = rows(client, "workloads", job_name=job, **query)
    return client.get(row["url"]).json()


def page(client, job):
    return client.get(detail(client, job)["url"].replace("/api/v1", ""))


WAITING = ["pending", "reserved", "inactive"]
