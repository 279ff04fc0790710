"""Rules that no recording shows, worked out by hand. Unless said, one node has 16 GPUs."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from dashboard.domain.queues import ResourceBounds
from dashboard.models import Queue
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import load, workload
from tests.support.forecasts import named, simulate
from tests.support.volcano_clusters import cluster_objects, config, job

pytestmark = pytest.mark.django_db

NOT_TRIED = "Pending: 1 Unschedulable"
FULL = f"{NOT_TRIED}. Origin reason is p: 0/1 nodes are unavailable: 1 Insufficient {GPU}."
TAINTED = f"{NOT_TRIED}. Origin reason is p: 0/1 nodes are unavailable: 1 had untolerated taint."


def cluster(*arguments, **options):
    load(*cluster_objects(*arguments, **options))


def changed(name, **fields):
    return replace(Queue.objects.get(name=name).record, **fields)


def with_gpus(name, **amounts):
    return changed(
        name, bounds=(ResourceBounds(GPU, **{field: Decimal(amounts[field]) for field in amounts}),)
    )


def names(uids):
    return {name.removeprefix("ours/") for name in named(uids)}


def outcome(*queues, **changes):
    forecast = simulate(queues, **changes)
    return names(forecast.starts), names(forecast.evicts)


def caveats(*queues):
    return " ".join(simulate(queues).caveats)


class TestStarts:
    @pytest.mark.parametrize(("parent", "starts"), [("", {"w"}), ("root", set())])
    def test_a_closing_queue_starts_jobs_before_v1_11(self, parent, starts):
        queue = v.queue("a", parent, "Closing", capability={GPU: "0"})
        load(config("proportion"), v.node(), queue, *job("w", "a", 2)[0])

        assert outcome(with_gpus("a", capability=2)) == (starts, set())

    @pytest.mark.parametrize("plugin", ["capacity", "capacity-flat", "proportion"])
    def test_they_go_by_priority_and_age_and_pass_one_that_does_not_fit(self, plugin):
        cluster(
            [config(plugin)],
            {"a": {"capability": 0}},
            job("old", "a", 3, at=1),
            job("wide", "a", 4, at=2),
            job("small", "a", 1, at=3),
            job("late", "a", 1, at=4),
            job("urgent", "a", 4, at=5, priority="high"),
        )

        forecast = simulate([with_gpus("a", capability=8)])

        assert forecast.starts == [workload(name).uid for name in ("urgent", "old", "small")]
        for name in ("a", "root"):
            (stats,) = (forecast.stats[key] for key in forecast.stats if key.name == name)
            assert stats.counts == (2, 0, 3)
            assert [row.allocated for row in stats.usage if row.resource == GPU] == [8]

    @pytest.mark.parametrize(
        ("plugin", "starts"), [("capacity", {"one"}), ("capacity-flat", {"one", "two"})]
    )
    def test_a_parents_cap_counts_only_in_a_tree(self, plugin, starts):
        queues = {"top": {"capability": 5}, "a": {"parent": "top", "capability": 0}}
        cluster([config(plugin)], queues, job("one", "a", 4), job("two", "a", 4, at=1))

        assert outcome(with_gpus("a", capability=8)) == (starts, set())

    def test_overcommit_lets_in_a_fifth_more_than_the_nodes_have(self):
        """16 run, so 19.2 leave 3.2."""
        cluster(
            [config(overcommit=True)],
            {"a": {"capability": 0}, "b": {}},
            job("full", "b", 16, "Running"),
            job("first", "a", 2),
            job("second", "a", 2, at=1),
        )

        assert outcome(with_gpus("a", capability=8)) == ({"first"}, set())
        assert "1 job would only get as far as Inqueue" in caveats(with_gpus("a", capability=8))

    def test_pods_above_a_minimum_do_not_count_against_the_next_job(self):
        elastic = job("elastic", "a", 1, "Running", pods=4, needs=1)
        cluster([config()], {"a": {"capability": 4}}, elastic, job("next", "a", 4))

        assert outcome(with_gpus("a", capability=5)) == ({"next"}, set())
        assert "as far as Inqueue" in caveats(with_gpus("a", capability=5))

    def test_a_gang_needs_a_node_for_each_pod(self):
        gang = job("gang", "a", 5, "Inqueue", pods=3, message=NOT_TRIED)
        pair = job("pair", "a", 5, "Inqueue", pods=2, message=NOT_TRIED, at=1)
        cluster([config()], {"a": {"capability": 0}}, gang, pair, nodes=(8, 8))

        assert outcome(with_gpus("a", capability=16)) == ({"pair"}, set())

    def test_a_pause_frees_its_guarantee_for_others(self):
        cluster([config("proportion")], {"a": {"guarantee": 8}, "b": {}}, job("wide", "b", 12))

        assert outcome(changed("a", is_paused=True)) == ({"wide"}, set())

    def test_opening_a_queue_starts_what_fits(self):
        queues = {"a": {"capability": 4, "state": "Closing"}}
        cluster([config()], queues, job("fits", "a", 4), job("waits", "a", 4, at=1))
        reported = replace(changed("a").reported, state="Open")

        assert outcome(changed("a", reported=reported)) == ({"fits"}, set())

    @pytest.mark.parametrize(
        ("phase", "message"),
        [("Pending", ""), ("Inqueue", ""), ("Inqueue", FULL), ("Inqueue", TAINTED)],
    )
    def test_one_that_waits_with_room_in_its_queue_is_not_put_down_to_more(self, phase, message):
        cluster([config()], {"a": {"capability": 4}}, job("stuck", "a", 2, phase, message=message))

        assert outcome(with_gpus("a", capability=8)) == (set(), set())

    def test_a_job_in_a_parent_queue_stops_everything(self):
        queues = {"top": {}, "a": {"parent": "top", "capability": 0}}
        cluster([config()], queues, job("stray", "top", 1), job("one", "a", 1))

        assert outcome(with_gpus("a", capability=8)) == (set(), set())
        assert "starts nothing in any queue" in caveats(with_gpus("a", capability=8))

    def test_with_no_config_and_no_nodes_it_says_what_it_assumes(self):
        cluster(
            [], {"a": {"capability": 0}}, job("one", "a", 99), job("two", "a", 99, at=1), nodes=()
        )

        assert outcome(with_gpus("a", capability=100)) == ({"one"}, set())
        said = caveats(with_gpus("a", capability=100))
        assert "assumes proportion" in said
        assert "nodes cannot be read" in said


class TestEvictions:
    def bottleneck(self, plugin, ours, theirs, evicts="reclaim,", message=FULL):
        cluster(
            [config(plugin, evicts)],
            {"a": ours, "b": theirs},
            job("old", "b", 8, "Running"),
            job("young", "b", 8, "Running", at=1),
            job("owed", "a", 8, "Inqueue", message=message, at=2),
        )

    def test_more_deserved_reclaims_from_the_youngest(self):
        self.bottleneck("capacity", {"deserved": 4}, {"deserved": 8})

        assert outcome(with_gpus("a", deserved=8)) == ({"owed"}, {"young"})
        assert outcome(with_gpus("a", deserved=7)) == (set(), set())

    def test_nothing_is_reclaimed_without_the_action(self):
        self.bottleneck("capacity", {"deserved": 4}, {"deserved": 8}, evicts="")

        assert outcome(with_gpus("a", deserved=8)) == (set(), set())

    def test_nothing_is_reclaimed_from_a_paused_queue_or_a_guarantee(self):
        self.bottleneck("capacity", {"deserved": 4}, {"deserved": 8})
        more = with_gpus("a", deserved=8)

        assert outcome(more, changed("b", is_paused=True)) == (set(), set())
        assert outcome(more, with_gpus("b", deserved=9, guarantee=9)) == (set(), set())

    def test_a_weight_moves_the_shares(self):
        """At 1 to 3, a gets 4 of the 16. At 3 to 3 it gets the 8 that it asks for."""
        self.bottleneck("proportion", {"weight": 1}, {"weight": 3}, message=NOT_TRIED)

        assert outcome(changed("a", weight=2)) == (set(), set())
        starts, evicts = outcome(changed("a", weight=3))
        assert (starts, len(evicts)) == ({"owed"}, 1)

    def test_pods_above_a_minimum_are_reclaimed_even_within_deserved(self):
        cluster(
            [config(evicts="reclaim,")],
            {"a": {"deserved": 1}, "b": {"deserved": 16}},
            job("elastic", "b", 4, "Running", pods=3, needs=1),
            job("rigid", "b", 4, "Running", at=1),
            job("owed", "a", 4, "Inqueue", message=FULL),
        )

        assert outcome(with_gpus("a", deserved=4))[1] == {"elastic"}

    @pytest.mark.parametrize(
        ("evicts", "expected"), [("preempt,", ({"next"}, {"low"})), ("", (set(), set()))]
    )
    def test_a_higher_priority_preempts_within_the_queue(self, evicts, expected):
        cluster(
            [config(evicts=evicts)],
            {"a": {}, "b": {}},
            job("low", "a", 8, "Running"),
            job("foreign", "b", 8, "Running", at=1),
            job("next", "a", 8, "Inqueue", message=FULL),
        )

        assert outcome(priorities={workload("next").uid: 10}) == expected


class TestStranded:
    @pytest.fixture(autouse=True)
    def _busy(self):
        cluster(
            [config("proportion")],
            {"a": {"capability": 8}, "b": {}},
            job("runs", "a", 8, "Running"),
            job("small", "a", 4),
            job("wide", "a", 6),
            job("never", "a", 9),
        )

    def test_a_lower_cap_strands_what_fitted_and_evicts_nothing(self):
        forecast = simulate([with_gpus("a", capability=4)])

        assert (names(forecast.stranded), forecast.evicts) == ({"wide"}, [])

    def test_so_does_another_queues_guarantee(self):
        assert names(simulate([with_gpus("b", guarantee=11)]).stranded) == {"wide"}

    def test_a_pause_strands_nobody(self):
        assert simulate([changed("a", is_paused=True)]).stranded == []
