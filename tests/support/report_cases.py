"""Loads an hour of work of which every grouping of a report has groups, and a row with none."""

from tests.support import builders as b
from tests.support.dumps import load, minute, stamp
from tests.support.history import job, queues, theirs

HOUR = {"from": stamp(0), "to": stamp(60)}
GROUPINGS = [
    *({"group": name} for name in ("cohort", "cluster-queue", "local-queue", "namespace")),
    *({"group": "submitter"}, {"label": "team"}),
]


def submitted_by(name, workload):
    workload["metadata"]["annotations"] = {"submitter": name}
    return workload


def load_an_hour(cluster="prod"):
    """Ours holds 1.25 core-hours, theirs 2 until it is preempted, and `bare`, with no team, 1."""
    lone = b.cluster_queue("lone", b.quota(2)), b.local_queue("bare", "main", "lone")
    always = [
        *(*queues(), *lone, b.namespace("bare")),
        job("before", submitted=-50, admitted=-40, ended=(-30, "Succeeded")),
        job("loner", admitted=0, namespace="bare", into="lone", priority=5),
        submitted_by("ada & co", job("patient", 99, priority=5)),
    ]
    load(
        *always, submitted_by("bob", theirs("victim", 4, admitted=0)), at=minute(0), cluster=cluster
    )
    for at in (45, 60):
        work = [
            submitted_by("ada & co", job("done", 2, admitted=10, ended=(40, "Succeeded"))),
            job("broke", admitted=5, ended=(20, "Failed")),
            submitted_by("bob", theirs("victim", 4, evicted=(30, "Preempted"))),
        ]
        load(*always, *work, at=minute(at), cluster=cluster)
