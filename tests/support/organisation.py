"""Stores some of everything that Queuedeck can store."""

from contextlib import contextmanager

from django.utils import timezone

from dashboard.accounts import tokens, users
from dashboard.models import Cluster, Grant, Workload
from tests.support import builders as b
from tests.support import jobs as k
from tests.support import volcano as v
from tests.support.acting import act, edit, in_hours
from tests.support.dumps import load
from tests.support.fake_cluster import FakeCluster
from tests.support.idle_gpus import mark_idle
from tests.support.nodes import node, pod
from tests.support.prices import stored_price

PREEMPTED = (
    "Preempted to accommodate a workload (UID: secret-uid, JobUID: secret-uid) due to reclamation "
    "within the cohort; preemptor path: /root/secret-cohort/secret-queue; "
    "preemptee path: /root/research"
)


def objects_of_both_teams():
    """Return objects of both schedulers. Whatever is not of `ours` has a marker."""
    preempted = b.condition("Evicted", reason="Preempted", message=PREEMPTED)
    return [
        *b.two_teams(),
        *v.two_teams(),
        b.namespace("ours", team="vision"),
        b.namespace("secret-space", team="secret-label"),
        b.cluster_queue("secret-apart", b.quota(1, flavor="secret-missing")),
        b.flavor("secret-unused"),
        b.workload("secret-broken", "secret-space", priority="x"),
        b.workload("evicted", conditions=[preempted]),
        b.workload("secret-beside", "secret-space", "secret-guest", admitted_in="research"),
        k.job("secret-running", namespace="secret-space"),
        node("secret-node", 0),
        pod("secret-pod", "secret-node", namespace="secret-space", cpu=1),
    ]


@contextmanager
def organisation(admin, settings, tmp_path):
    """The cluster `prod` has both schedulers."""
    with FakeCluster(objects_of_both_teams(), ["kueue", "volcano"]) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS, settings.ALLOW_ACTIONS = ["prod"], True
        fake.settle()
        fake.put(b.workload("secret-new", "secret-space", "secret-guest", admitted_in="research"))
        edit(fake, "ClusterQueue", "secret-queue", lambda it: it["spec"].update(stopPolicy="Hold"))
        for url, reason in [
            ("cluster-queues/prod/kueue/research", "upgrade"),
            ("local-queues/prod/kueue/secret-space/secret-guest", "secret-reason"),
        ]:
            assert act(admin, f"/api/v1/{url}/", "pause", reason=reason, until=in_hours(1)).json()
        fake.settle()
        Cluster.objects.update(error="500: secret-error", warnings=["403: secret-warning"])
        load(b.cluster_queue("far"), cluster="elsewhere", at=timezone.now())
        stored_price("cpu", "0.04")
        stored_price("cpu", "0.05", flavor="secret-unused")
        user, _ = users.get_or_create_user("secret-user")
        group = users.get_or_create_group("secret-group", "the-admin")
        users.add_grant("the-admin", group, Grant(role="member", cluster="prod", namespaces=["x"]))
        users.change_groups("the-admin", user, [group])
        tokens.create_token("the-admin", user, "secret-token", 1)
        for workload in Workload.objects.filter(state="admitted"):
            mark_idle(workload, timezone.now())
        fake.requests.clear()
        yield fake
