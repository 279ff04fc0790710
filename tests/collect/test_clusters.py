"""A cluster with both schedulers, and a context that comes to lead elsewhere."""

import pytest

from dashboard.models import Queue, QueueSnapshot, Workload
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.dumps import comparable, gpus, load, queue, workload
from tests.support.fake_cluster import FakeCluster, refuse


@pytest.fixture
def both(db, settings, tmp_path):
    with FakeCluster([*b.two_teams(), *v.two_teams()], ["kueue", "volcano"]) as cluster:
        settings.KUBECONFIG = str(cluster.write_kubeconfig(tmp_path))
        yield cluster


def test_a_poll_of_both_equals_a_dump_of_both(both, viewer):
    both.put(pod := n.pod("running-0", "node", cpu=1, workload=b.workload("running")))
    assert both.poll().schedulers == ["kueue", "volcano"]
    both.poll()
    load(*b.two_teams(), *v.two_teams(), pod, cluster="dumped")

    polled, dumped = comparable(viewer, "prod"), comparable(viewer, "dumped")

    for path, found in polled.items():
        assert sorted(found, key=repr) == sorted(dumped[path], key=repr)


def test_a_dump_of_one_scheduler_leaves_the_other_alone(db):
    load(*b.two_teams())

    load(*v.two_teams())

    assert (workload("running").state, workload("train").state) == ("admitted", "admitted")


def test_a_dump_keeps_the_config_map_only_of_its_own_cluster(db):
    config_map, *rest = v.two_teams()
    load(b.kube_system("first"), config_map, *rest)

    assert load(b.kube_system("first"), *rest).warnings == []
    assert gpus(queue("models"), "borrowed") == (2,)

    assert "different clusters" in load(b.kube_system("second"), *rest).warnings[0]
    assert gpus(queue("models"), "borrowed") == (None,)


def test_a_poll_with_no_change_writes_no_snapshot(volcano):
    volcano.settle()
    before = QueueSnapshot.objects.count()

    volcano.put(v.node() | {"spec": {"podCIDR": "10.0.0.0/24"}})
    volcano.poll()

    assert QueueSnapshot.objects.count() == before > 0


@pytest.mark.parametrize("kind", ["/priorityclasses", "/configmaps", "/nodes"])
def test_a_passing_fault_takes_no_figure_away(volcano, kind):
    volcano.put(v.priority_class("usual", 5, is_default=True))
    volcano.settle()
    snapshots = QueueSnapshot.objects.count()
    volcano.faults[kind] = refuse(503)

    assert "Cannot read" in volcano.poll().warnings[0]
    assert (*gpus(queue("models"), "borrowed", "maximum"), workload("train").priority) == (2, 12, 5)
    assert QueueSnapshot.objects.count() == snapshots


class TestOneSchedulerFails:
    @pytest.mark.parametrize("is_first_poll", [True, False])
    @pytest.mark.parametrize("kind", ["/podgroups?", "/jobs?"])
    def test_the_other_is_stored_and_nothing_of_it(self, both, kind, is_first_poll):
        if not is_first_poll:
            both.poll()
        both.faults[kind] = refuse(500, "it broke")
        both.put(b.workload("new"), v.queue("new-too"))

        assert "it broke" in both.poll().error
        assert workload("new").state == "pending"
        assert not Queue.objects.filter(name="new-too").exists()

        both.faults.clear()
        assert (both.poll().error, queue("new-too").state) == ("", "open")

    def test_a_setting_switches_it_off_and_on(self, both, settings):
        both.poll()
        both.requests.clear()
        settings.SCHEDULER = {"prod": "kueue"}

        cluster = both.poll()

        assert (cluster.error, cluster.warnings, cluster.schedulers) == ("", [], ["kueue"])
        assert (both.asked("volcano"), workload("train").state) == ([], "deleted")

        settings.SCHEDULER = {"another": "kueue"}
        assert (both.poll().error, workload("train").state) == ("", "admitted")
        assert gpus(queue("models"), "allocated", "borrowed") == (6, 2)

    def test_a_setting_that_names_an_absent_one_says_so(self, fake, settings):
        settings.SCHEDULER = {"": "volcano"}

        assert fake.poll().error.startswith("Volcano is not installed on prod")


class TestRights:
    @pytest.mark.parametrize("kinds", [["/queues?", "/podgroups?"], ["/queues?"]])
    def test_a_scheduler_that_we_could_never_read_is_left_out_until_we_can(self, both, kinds):
        both.faults |= dict.fromkeys(kinds, refuse(403))

        cluster = both.poll()

        assert (cluster.error, cluster.schedulers) == ("", ["kueue"])
        assert "Volcano is left out" in cluster.warnings[0]
        assert not both.asked("batch.volcano.sh/v1alpha1/jobs")

        both.faults.clear()
        assert (both.poll().warnings, queue("models").admitted) == ([], 2)

    @pytest.mark.parametrize("kind", ["/queues?", "/podgroups?"])
    def test_a_kind_that_becomes_forbidden_is_not_all_deleted(self, volcano, kind):
        volcano.poll()
        volcano.faults[kind] = refuse(403)

        assert "Cannot read" in volcano.poll().error
        assert (queue("models").stats.counts, workload("train").state) == ((1, 0, 2), "admitted")

    def test_pod_groups_alone_give_the_counts(self, volcano):
        volcano.faults["/jobs?"] = refuse(403)

        assert volcano.poll().error == ""
        assert queue("models").stats.counts == (1, 0, 2)

    def test_so_they_do_while_vcjobs_are_withdrawn(self, volcano):
        job, group = v.with_group(v.vcjob("j", "models"))
        volcano.put(job, group, v.vcjob("done", "models", "Completed"))
        volcano.poll()
        volcano.faults["/jobs?"] = refuse(403)
        volcano.store.delete(group)
        volcano.put(v.vcjob("j", "models", "Completed"))

        assert "Cannot read jobs" in volcano.poll().warnings[0]
        assert queue("models").stats.counts == (1, 0, 2)
        assert (workload("done").state, workload("done").deleted_at) == ("finished", None)

        volcano.faults.clear()
        volcano.poll()
        assert (workload("j").state, workload("j").deleted_at) == ("finished", None)
        assert workload("train").requests == {b.GPU: 8}

    def test_a_config_map_that_we_may_not_read_makes_borrowed_unknown(self, volcano):
        volcano.poll()
        volcano.faults |= {"configmaps": refuse(403), "/priorityclasses": refuse(403)}

        cluster = volcano.poll()

        assert (cluster.error, gpus(queue("models"), "allocated", "borrowed")) == ("", (6, None))
        assert "get on configmaps named volcano-scheduler-configmap" in cluster.warnings[1]
        assert "configmaps" not in cluster.warnings[0]

        volcano.faults.clear()
        volcano.poll()
        assert gpus(queue("models"), "borrowed") == (2,)


class TestAContextThatLeadsElsewhere:
    def test_another_cluster_at_the_same_address_is_not_stored(self, fake):
        fake.put(b.kube_system("first"))
        good = fake.poll().polled_at
        fake.put(b.kube_system("second"), b.workload("theirs"))

        cluster = fake.poll()

        assert "now leads to a different cluster" in cluster.error
        assert (cluster.polled_at, Workload.objects.count()) == (good, 5)

        fake.put(b.kube_system("first"))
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
        fake.put(b.kube_system("first"))
        fake.poll()
        with FakeCluster([b.kube_system("first"), b.cluster_queue("new")]) as moved:
            moved.write_kubeconfig(tmp_path)

            assert (moved.poll().error, queue("new").state) == ("", "open")

    def test_a_forbidden_kind_does_not_make_a_new_address_another_cluster(self, fake, tmp_path):
        fake.poll()
        fake.faults["/api/v1/namespaces"] = refuse(403)
        with FakeCluster([]) as moved:
            moved.store, moved.faults = fake.store, fake.faults
            moved.write_kubeconfig(tmp_path)

            assert [moved.poll().error for _ in range(2)] == ["", ""]
