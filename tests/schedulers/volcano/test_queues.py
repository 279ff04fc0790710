"""Volcano's queues. Every sum is done by hand, on one node with 100 cpu and 16 GPUs."""

import json

import pytest

from dashboard.models import Queue, UnreadableObject
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import cohort, gpus, load, minute, queue, stats, workload

pytestmark = pytest.mark.django_db

HEADROOM = ("nominal", "allocated", "borrowed", "available", "lent", "maximum")


def cluster(*objects, plugin="capacity", held=0, **options):
    root = v.queue("root", allocated={GPU: held})
    return load(v.config_map(plugin), v.node(), root, *objects, **options)


def notes(of):
    return " ".join(of.quota_notes)


class TestCounts:
    def test_they_come_from_pod_groups_though_the_status_has_none(self):
        phases = ("", "Pending", "Inqueue", "Running", "Running", "Unknown", "Completed")
        cluster(v.queue("a"), *(v.pod_group(f"g{n}", "a", phase) for n, phase in enumerate(phases)))

        assert queue("a").stats.counts == cohort("root").stats.counts == (2, 1, 3)

    def test_demand_is_that_of_pending_jobs_with_all_their_pods(self):
        def job(name, phase):
            return v.with_group(v.vcjob(name, "a", replicas=3, requests={GPU: "2"}), phase)

        jobs = (*job("one", "Pending"), *job("two", "Pending"), *job("placed", "Inqueue"))
        cluster(v.queue("a", allocated={"pods": 1}), *jobs)

        assert queue("a").stats.demand == cohort("root").stats.demand == {GPU: 12}
        assert {row.resource: row.demand for row in queue("a").quotas} == {
            "cpu": 0,
            "memory": 0,
            GPU: 12,
            "pods": 6,
        }

    def test_an_old_releases_own_counters_are_only_reported(self):
        old = v.queue("a", parent=None) | {"status": {"state": "Open", "running": 4}}
        load(old, v.pod_group("g", "a"))

        assert (queue("a").admitted, queue("a").record.reported.admitted) == (1, 4)
        assert stats(queue("a"), "allocated", flavor=None) == (None,)
        assert "Volcano reports it from v1.7" in notes(queue("a"))


class TestCapacityPlugin:
    def test_a_parents_allocation_is_not_added_to_its_childrens(self):
        load(*v.two_teams())

        assert gpus(cohort("science"), *HEADROOM) == (8, 6, 0, 6, 0, 12)
        assert gpus(queue("models"), *HEADROOM) == (4, 6, 2, 6, 0, 12)
        assert gpus(cohort("root"), *HEADROOM) == (None, 7, None, 9, None, 16)

    def test_an_idle_share_that_others_hold_is_lent(self):
        cluster(
            v.queue("idle", deserved={GPU: 8}, allocated={GPU: 1}),
            v.queue("busy", deserved={GPU: 8}, allocated={GPU: 13}),
            held=14,
        )

        assert gpus(queue("idle"), *HEADROOM) == (8, 1, 0, 2, 5, 16)

    def test_a_siblings_guarantee_comes_off_the_parents_cap(self):
        cluster(
            v.queue("p", capability={GPU: 10}),
            v.queue("a", "p", guarantee={GPU: 3}),
            v.queue("b", "p", guarantee={GPU: 2}, capability={GPU: 9}),
        )

        assert [gpus(queue(name), "maximum") for name in "ab"] == [(8,), (7,)]

    def test_a_resource_that_deserved_leaves_out_is_not_borrowed(self):
        cluster(v.queue("a", deserved={"cpu": 4}, allocated={"cpu": 5, GPU: 2}))

        assert stats(queue("a"), "borrowed", flavor=None) == (1,)
        assert gpus(queue("a"), "nominal", "borrowed") == (None, None)
        assert f"unknown for memory, {GPU}" in notes(queue("a"))


@pytest.mark.parametrize("plugin", ["proportion", "capacity", "capacity-flat"])
def test_a_capability_of_zero_is_no_limit_on_cpu_and_a_real_one_on_gpus(plugin):
    cluster(v.queue("a", capability={"cpu": "0", GPU: "0", "pods": "0"}), plugin=plugin)

    assert stats(queue("a"), "capability", "maximum", flavor=None) == (None, 100)
    assert gpus(queue("a"), "capability", "maximum") == (0, 0)


def test_under_proportion_nothing_is_borrowed_and_a_parents_cap_limits_nothing():
    cluster(
        v.queue("p", capability={GPU: 2}),
        v.queue("a", "p", deserved={GPU: 1}, allocated={GPU: 4}, weight=3),
        v.queue("b", guarantee={GPU: 5}),
        plugin="proportion",
    )

    assert gpus(queue("a"), *HEADROOM) == (None, 4, None, None, None, 11)
    assert queue("a").record.weight == 3
    assert "the proportion plugin" in notes(queue("a"))
    assert "limits nothing" in notes(cohort("p"))


class TestPlugin:
    QUEUES = (
        v.queue("root"),
        v.queue("p", capability={GPU: 2}),
        v.queue("a", "p", deserved={GPU: 1}, allocated={GPU: 2}),
        v.queue("b", capability={GPU: 5}),
    )

    @pytest.mark.parametrize(
        ("config", "words"),
        [
            ([], "has not been read"),
            ([v.config_map(text="tiers: [token: hush")], "does not parse"),
            ([v.config_map(text="tiers: 7")], "does not parse"),
            ([v.config_map() | {"data": {}}], "has no key volcano-scheduler.conf"),
            ([v.config_map(text="tiers: [plugins: [name: capacity, name: proportion]]")], "both"),
        ],
    )
    def test_without_a_good_config_map_what_needs_it_is_unknown(self, config, words):
        load(*config, v.node(), *self.QUEUES)

        assert gpus(queue("a"), *HEADROOM) == (None, 2, None, None, None, None)
        assert gpus(queue("b"), "maximum") == (5,)  # Either plugin would give it.
        assert words in notes(queue("a"))
        assert "hush" not in notes(queue("a"))

    @pytest.mark.parametrize("value", [{"": "capacity"}, {"": "neither", "prod": "capacity"}])
    def test_a_setting_names_it(self, settings, value):
        settings.SCHEDULER_OPTIONS = {("volcano", "plugin"): value}

        load(v.config_map("proportion"), v.node(), *self.QUEUES)

        assert gpus(queue("a"), "borrowed", "maximum") == (1, 2)

    def test_a_setting_names_the_config_map(self, settings):
        settings.SCHEDULER_OPTIONS = {("volcano", "configmap"): {"": "volcano-system/mine"}}

        load(v.config_map("proportion"), v.config_map(name="mine"), v.node(), *self.QUEUES)

        assert gpus(queue("a"), "borrowed") == (1,)

    def test_with_no_nodes_the_real_cap_is_unknown(self):
        load(v.config_map(), *self.QUEUES)

        assert gpus(queue("a"), *HEADROOM) == (1, 2, 1, None, None, None)
        assert "no nodes" in notes(queue("a"))


class TestFaults:
    def test_a_queue_with_no_status_is_of_unknown_state(self):
        cluster(v.queue("new", state=None), v.queue("good"))

        assert (queue("new").state, queue("good").state) == ("unknown", "open")
        assert gpus(queue("new"), "allocated", "available") == (None, None)

    def test_a_missing_or_cyclic_parent_breaks_only_the_queues_below_it(self):
        cluster(
            v.queue("orphan", "nowhere"),
            v.queue("x", "y"),
            v.queue("y", "x"),
            v.queue("below", "x"),
            v.queue("itself", "itself"),
            v.queue("good"),
            v.pod_group("g", "below"),
        )

        states = dict(Queue.objects.values_list("name", "state"))
        assert {name for name, state in states.items() if state != "broken"} == {"root", "good"}
        assert "Its parent nowhere does not exist" in queue("orphan").stats.state_reason
        assert "cycle" in queue("below").stats.state_reason
        assert (queue("below").admitted, gpus(queue("good"), "maximum")) == (1, (16,))

    def test_another_groups_queue_or_job_is_ignored(self):
        cluster(
            v.queue("a"),
            v.queue("a", state="Closed") | {"apiVersion": "rabbitmq.com/v1beta1"},
            v.vcjob("plain", "a") | {"apiVersion": "batch/v1"},
        )

        assert (queue("a").state, queue("a").stats.counts) == ("open", (0, 0, 0))

    def test_an_object_that_cannot_be_read_leaves_the_rest(self):
        cluster(v.queue("a"), v.queue("bad", capability={"cpu": "lots"}), v.pod_group("g", "a"))

        assert [row.name for row in UnreadableObject.objects.all()] == ["bad"]
        assert workload("g").state == "admitted"


def test_a_queue_that_gains_a_child_keeps_its_history():
    cluster(v.queue("a"))
    before = queue("a")

    cluster(v.queue("a"), v.queue("child", "a"), v.pod_group("g", "child"), at=minute(1))
    assert (cohort("a").pk, cohort("a").admitted) == (before.pk, 1)

    cluster(v.queue("a"), at=minute(2))
    assert (queue("a").pk, queue("a").admitted) == (before.pk, 0)


class TestPaused:
    """It was capped at 12 GPUs, deserved 8 and was guaranteed 6. It holds 2."""

    def paused(self, is_capped_by_pause=True, **fields):
        caps = {"cpu": "1m", "memory": "1", GPU: "0"}
        made = v.queue("a", capability=caps, reclaimable=False, allocated={GPU: 2}, **fields)
        saved = {
            "capability": {GPU: "12"},
            "deserved": {GPU: "8"},
            "guarantee": {"resource": {GPU: "6"}},
            "reclaimable": True,
        }
        if is_capped_by_pause:
            made["metadata"]["annotations"] = {"queuedeck/paused-spec": json.dumps(saved)}
        return made

    def test_it_shows_its_saved_quota_and_can_take_nothing(self):
        cluster(self.paused(), held=2)

        assert queue("a").state == "paused"
        assert gpus(queue("a"), *HEADROOM) == (8, 2, 0, 0, 6, 12)
        assert stats(queue("a"), "capability", "maximum", flavor=None) == (None, 100)
        assert "saved quota" in notes(queue("a"))

    def test_its_guarantee_takes_nothing_from_others(self):
        cluster(self.paused(), v.queue("b", guarantee={GPU: "5"}), plugin="proportion", held=2)

        assert [gpus(queue(name), "maximum") for name in "ab"] == [(11,), (16,)]

    def test_closing_comes_first(self):
        cluster(self.paused(state="Closing"), v.queue("b"), plugin="proportion", held=2)

        assert queue("a").state == "closing"
        assert queue("a").stats.state_reason.endswith("It is paused too.")
        assert gpus(queue("b"), "maximum") == (16,)

    def test_with_nothing_saved_it_shows_the_caps_and_says_so(self):
        cluster(self.paused(is_capped_by_pause=False), held=2)

        assert (queue("a").state, *gpus(queue("a"), "maximum")) == ("paused", 0)
        assert "was not saved" in notes(queue("a"))
