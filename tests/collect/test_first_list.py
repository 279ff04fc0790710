"""A cluster's first list takes a way of its own into the database."""

from datetime import timedelta

import pytest

from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.kube import packed_list, sync
from dashboard.models import Run, UnreadableObject, Workload
from dashboard.models.data_versions import DataVersion
from dashboard.models.revisions import WorkloadRevision
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.fake_cluster import FakeCluster
from tests.support.nodes import node, pod

pytestmark = pytest.mark.also_on_postgresql


def stored(cluster):
    own = {"cluster": cluster}
    workloads = {
        row.name: (row.record, row.scheduling_hash, row.digest, row.waiting_since)
        for row in Workload.objects.filter(**own)
    }
    runs = Run.objects.filter(dimension__cluster=cluster).select_related("dimension", "template")
    by_name = {run.name: (run.times, run.dimension.scope, run.template.spec) for run in runs}
    unreadable = UnreadableObject.objects.filter(**own).values_list("name", flat=True)
    return workloads, by_name, list(unreadable)


def test_a_list_of_many_pages_and_packs_stores_what_a_dump_does(
    db, settings, tmp_path, monkeypatch
):
    ended = [b.condition("Finished", reason="Succeeded", at="2026-03-01T08:30:00Z")]
    objects = [
        *b.two_teams(),
        *(b.workload(f"done-{n}", admitted_in="research", conditions=ended) for n in range(3)),
        b.workload("garbled", requests={"cpu": "lots"}),
    ]
    dumped = load(*objects, cluster="dumped")
    monkeypatch.setattr(sync, "PAGE_SIZE", 2)
    monkeypatch.setattr(packed_list, "PACKED_TOGETHER", 3)

    with FakeCluster(objects) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        poll(polled := cluster_for(PollTarget("prod", "prod")))

    workloads, runs, unreadable = stored(polled)
    assert (len(workloads), len(runs), unreadable) == (8, 8, ["job-garbled"])
    assert [times.outcome for times, *_ in runs.values()].count("succeeded") == 3
    assert workloads["job-waiting"][0].cluster_queue == "research"
    assert stored(polled) == stored(dumped)


@pytest.mark.parametrize(
    ("scheduler", "objects"), [("kueue", b.two_teams), ("volcano", v.two_teams)]
)
def test_the_hourly_list_of_a_large_cluster_rewrites_nothing(
    db, settings, tmp_path, monkeypatch, scheduler, objects
):
    with FakeCluster([*objects(), node("n1"), pod("stray", "n1", cpu=1)], [scheduler]) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS = ["prod"]
        fake.settle()
        version = DataVersion.objects.get().token
        monkeypatch.setattr(packed_list, "PACKED_TOGETHER", 1)
        monkeypatch.setattr(sync, "RELIST_AFTER", timedelta())

        fake.poll()

    assert not WorkloadRevision.objects.exists()
    assert DataVersion.objects.get().token == version
