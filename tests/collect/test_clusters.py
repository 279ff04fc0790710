"""A cluster with both schedulers, and a context that comes to lead elsewhere."""

import pytest

from dashboard.models import Queue, Snapshot, Workload
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import comparable, gpus, load, queue, workload
from tests.support.fake_cluster import FakeCluster, refuse


@pytest.fixture
def both(db, settings, tmp_path):
    with FakeCluster([*b.two_teams(), *v.two_teams()], ["kueue", "volcano"]) as cluster:
        settings.KUBECONFIG = str(cluster.write_kubeconfig(tmp_path))
        yield cluster


def kube_system(uid):
    metadata = {"name": "kube-system", "uid": uid}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def test_a_poll_of_both_equals_a_dump_of_both(both, viewer):
    assert both.poll().schedulers == ["kueue", "volcano"]
    both.poll()
    load(*b.two_teams(), *v.two_teams(), cluster="dumped")

    polled, dumped = comparable(viewer, "prod"), comparable(viewer, "dumped")

    for path, found in polled.items():
        assert sorted(found, key=repr) == sorted(dumped[path], key=repr)


def test_a_dump_of_one_scheduler_leaves_the_other_alone(db):
    load(*b.two_teams())

    load(*v.two_teams())

    assert (workload("running").state, workload("train").state) == ("admitted", "admitted")


def test_a_poll_with_no_change_writes_no_snapshot(volcano):
    volcano.poll()
    before = Snapshot.objects.count()

    volcano.put(v.node() | {"spec": {"podCIDR": "10.0.0.0/24"}})
    volcano.poll()

    assert Snapshot.objects.count() == before > 0


class TestRights:
    def test_a_scheduler_that_we_could_never_read_is_left_out(self, both):
        both.faults |= {"/queues?": refuse(403), "/podgroups?": refuse(403)}

        cluster = both.poll()

        assert (cluster.error, cluster.schedulers) == ("", ["kueue"])
        assert "Volcano is left out" in cluster.warnings[0]

    @pytest.mark.parametrize("kind", ["/queues?", "/podgroups?", "/jobs?"])
    def test_a_kind_that_becomes_forbidden_is_not_all_deleted(self, volcano, kind):
        volcano.poll()
        volcano.faults[kind] = refuse(403)

        assert "Cannot read" in volcano.poll().error
        assert (queue("models").figures.counts, workload("train").state) == ((1, 0, 2), "admitted")

    def test_pod_groups_alone_give_the_counts(self, volcano):
        volcano.faults["/jobs?"] = refuse(403)

        assert volcano.poll().error == ""
        assert queue("models").figures.counts == (1, 0, 2)

    def test_a_config_map_that_we_may_not_read_makes_borrowed_unknown(self, volcano):
        volcano.poll()
        volcano.faults["configmaps"] = refuse(403)

        cluster = volcano.poll()

        assert (cluster.error, gpus(queue("models"), "allocated", "borrowed")) == ("", (6, None))
        assert "get on configmaps named volcano-scheduler-configmap" in cluster.warnings[0]

        volcano.faults.clear()
        volcano.poll()
        assert gpus(queue("models"), "borrowed") == (2,)


class TestAContextThatLeadsElsewhere:
    def test_another_cluster_at_the_same_address_is_not_stored(self, fake):
        fake.put(kube_system("first"))
        good = fake.poll().polled_at
        fake.put(kube_system("second"), b.workload("theirs"))

        cluster = fake.poll()

        assert "now leads to a different cluster" in cluster.error
        assert (cluster.polled_at, Workload.objects.count()) == (good, 5)

        fake.put(kube_system("first"))
        assert fake.poll().error == ""

    def test_with_no_uid_to_read_the_queues_tell(self, fake, tmp_path):
        fake.poll()
        namesake = b.cluster_queue("research")
        namesake["metadata"]["uid"] = "another"
        with FakeCluster([namesake, b.cluster_queue("theirs")]) as other:
            other.write_kubeconfig(tmp_path)

            assert "now leads to a different cluster" in other.poll().error

        assert not Queue.objects.filter(name="theirs").exists()
        assert workload("running").state == "admitted"

    def test_the_same_cluster_at_a_new_address_goes_on(self, fake, tmp_path):
        fake.put(kube_system("first"))
        fake.poll()
        with FakeCluster([kube_system("first"), b.cluster_queue("new")]) as moved:
            moved.write_kubeconfig(tmp_path)

            assert (moved.poll().error, queue("new").state) == ("", "open")
