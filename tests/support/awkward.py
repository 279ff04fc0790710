"""Builds clusters that are hard to lay out: the longest names, 49 resources, nothing, a failure."""

from datetime import timedelta

from django.utils import timezone

from dashboard.models import Cluster, Queue
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import audit_entry
from tests.support.dumps import load


def long(start):
    """Return a name of 63 characters, with no place to break a line."""
    return (start + "withaverylongname" * 4)[:63]


LONG, NAMESPACE = long("cluster"), long("namespace")
RESOURCES = [b.GPU, f"example.com/{long('device')}", *(f"linux-d160-m{n}xlarge" for n in range(47))]


def _kueue(nominal):
    flavor, cohort, queue, local = map(long, ("flavor", "cohort", "queue", "local"))
    quotas = [b.quota(nominal, resource, flavor) for resource in RESOURCES]
    asks = {"namespace": NAMESPACE, "queue": local, "requests": dict.fromkeys(RESOURCES, "1000")}
    return [
        b.flavor(flavor, nodeLabels={f"example.com/{long('key')}": long("value")}),
        b.cohort(cohort),
        b.cluster_queue(queue, *quotas, cohort=cohort),
        b.cluster_queue(long("paused"), quotas[0], cohort=cohort, stop="Hold"),
        b.cluster_queue(long("broken"), b.quota(1, flavor=long("missing"))),
        b.local_queue(NAMESPACE, local, queue),
        b.workload(long("running"), **asks, admitted_in=queue, on=flavor),
        b.workload(long("waiting"), **asks, priorityClassRef={"name": long("class")}),
        b.workload(long("lost"), NAMESPACE, long("nowhere")),
    ]


def _volcano():
    parent, queue = long("parent"), long("leaf")
    return [
        v.config_map(),
        v.node(),
        v.queue("root"),
        v.queue(parent, deserved={b.GPU: "8"}),
        v.queue(queue, parent, "Closing", deserved={b.GPU: "4"}),
        *v.with_group(v.vcjob(long("gang"), queue, "Pending", NAMESPACE), "Pending"),
    ]


def load_awkward_clusters():
    now = timezone.now()
    for minutes, nominal in (20, 1200), (19, 1500):
        load(*_kueue(nominal), *_volcano(), cluster=LONG, at=now - timedelta(minutes=minutes))
    audit_entry(Queue.objects.get(name=long("paused")), who=long("who"), what="pause", why=LONG)
    load(b.flavor(), cluster="empty", at=now)
    load(*b.two_teams(), cluster="failing", at=now - timedelta(hours=1))
    error = f"Cannot reach https://{long('host')}.example.com:6443: connection refused."
    Cluster.objects.filter(name="failing").update(context="x", error=error, is_interrupted=True)
    Cluster.objects.create(name="never", context="never", error=error, is_interrupted=True)
