"""`load` refuses a dump that leaves out queues or workloads, and takes every true one."""

import gzip
import json
import re

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command

from dashboard.models import Cluster, Queue, Workload
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import RECORDINGS, as_list

pytestmark = pytest.mark.django_db

KUEUE = "kueue/01-flat-borrowing/05-contended"
VOLCANO = "volcano/close-open/01-open"
OLD_VOLCANO = "volcano/old-v1.5.1/01-before"
PARTIAL = [
    (KUEUE, ["Workload"], "lacks workloads that the status of"),
    (KUEUE, ["Workload", "LocalQueue"], "has no localqueues"),
    (KUEUE, ["ClusterQueue"], "has no clusterqueues"),
    (KUEUE, ["LocalQueue"], "has no localqueues"),
    (KUEUE, ["ClusterQueue", "LocalQueue", "ResourceFlavor"], "has no clusterqueues or localq"),
    (VOLCANO, ["PodGroup", "Job"], "lacks podgroups that the status of"),
    (VOLCANO, ["PodGroup"], "lacks podgroups that the status of"),
    (VOLCANO, ["Queue"], "has no queues"),
    (OLD_VOLCANO, ["PodGroup", "Job"], "lacks podgroups that the status of"),
]


@pytest.fixture
def run(tmp_path):
    def load(objects, *flags, cluster="prod"):
        (tmp_path / "dump.json").write_text(json.dumps(as_list(objects)))
        call_command("load", tmp_path / "dump.json", "--cluster", cluster, *flags)

    return load


def recorded(step, without=()):
    dump = json.loads(gzip.decompress((RECORDINGS.parent / f"{step}.json.gz").read_bytes()))
    return [item for item in dump["items"] if item["kind"] not in without]


def in_namespace(objects, namespace):
    """Return what kubectl lists with -n in place of -A."""
    return [item for item in objects if item["metadata"].get("namespace") in (None, namespace)]


def stored():
    models = apps.get_app_config("dashboard").get_models()
    return {model: list(model.objects.order_by("pk").values()) for model in models}


def existing():
    return [model.objects.filter(deleted_at=None).count() for model in (Queue, Workload)]


def counting(pending):
    return {"pendingWorkloads": pending, "reservingWorkloads": 0, "admittedWorkloads": 0}


def team(name, counted, listed):
    """Return a namespace with queues of its own, whose status may differ from the list."""
    return [
        b.cluster_queue(name, status=counting(counted)),
        b.local_queue(name, "main", name, status=counting(counted)),
        *(b.workload(f"{name}-{number}", name) for number in range(listed)),
    ]


@pytest.mark.parametrize("has_data", [False, True], ids=["new", "stored"])
@pytest.mark.parametrize(("step", "without", "words"), PARTIAL)
def test_a_partial_dump_is_refused_and_nothing_is_stored(run, step, without, words, has_data):
    if has_data:
        run(recorded(step))
    before = stored()

    with pytest.raises(CommandError, match=f"{words}.*--kinds"):
        run(recorded(step, without))

    assert stored() == before


@pytest.mark.also_on_postgresql
@pytest.mark.parametrize(
    ("step", "without", "emptied"),
    [
        (KUEUE, ["Workload"], 1),
        (KUEUE, ["ClusterQueue", "LocalQueue"], 0),
        (VOLCANO, ["PodGroup", "Job"], 1),
        (VOLCANO, ["Queue"], 0),
    ],
)
def test_both_flags_in_the_message_do_what_it_says(run, step, without, emptied):
    run(recorded(step))
    before, partial = existing(), recorded(step, without)
    with pytest.raises(CommandError) as refusal:
        run(partial)
    keeping, deleting = re.findall(r"`--kinds (\S+)`", str(refusal.value))

    run(partial, "--kinds", keeping)
    assert existing() == before

    run(partial, "--kinds", deleting)
    assert existing()[emptied] == 0 < before[emptied]


def test_a_dump_of_flavors_alone_can_begin_a_cluster_but_deletes_no_queue(run):
    run([b.flavor()])
    run([b.flavor(), *team("a", 0, 0)])

    with pytest.raises(CommandError, match="has no clusterqueues or localqueues"):
        run([b.flavor()])


def test_one_schedulers_whole_dump_does_not_excuse_the_others(run):
    with pytest.raises(CommandError, match="lacks podgroups"):
        run(recorded(KUEUE) + recorded(VOLCANO, ["PodGroup", "Job", "Namespace"]))


@pytest.mark.parametrize(
    ("counted", "listed", "others", "is_refused"),
    [
        (3, 0, 1, False),
        (4, 0, 1, True),
        (20, 10, 1, False),
        (20, 9, 1, True),
        (6, 0, 60, False),
        (7, 0, 60, True),
        (0, 5, 0, False),
        (0, 0, 0, False),
        (1, 0, 0, True),
    ],
)
def test_a_status_may_lag_but_not_by_most_of_a_queue(run, counted, listed, others, is_refused):
    objects = team("a", counted, listed) + team("b", others, others)

    if is_refused:
        with pytest.raises(CommandError, match="the status of a counts"):
            run(objects)
    else:
        run(objects)
        assert existing() == [4, listed + others]


def test_a_local_queue_tells_what_is_lacking_of_a_shared_cluster_queue(run):
    objects = [b.cluster_queue("q", status=counting(20))]
    for namespace in "ab":
        objects.append(b.local_queue(namespace, "main", "q", status=counting(10)))
        objects += (b.workload(f"{namespace}-{number}", namespace) for number in range(10))
    run(objects)

    with pytest.raises(CommandError, match=r"the status of b/main counts.*--kinds"):
        run(objects[:-10])

    assert existing() == [3, 20]


def test_workloads_that_are_unreadable_or_have_lost_their_local_queue_are_not_lacking(run):
    unreadable = [b.workload(f"odd-{number}", "a", priority="high") for number in range(4)]
    orphans = [b.workload(f"lost-{number}", "a", "deleted") for number in range(4)]

    run([*team("a", 8, 0), *team("b", 1, 1), *unreadable, *orphans])

    assert existing() == [4, 5]


def test_counts_that_volcano_has_left_behind_at_an_upgrade_are_ignored(run):
    upgraded = v.queue("q")
    upgraded["status"] |= {"running": 9, "pending": 9}

    run([v.queue("root", allocated={"cpu": "9"}), upgraded])

    assert existing() == [2, 0]


@pytest.mark.parametrize("own", [0, 2])
def test_one_namespaces_dump_is_taken_though_cluster_queues_count_others(run, own):
    objects = in_namespace(team("a", own, own) + team("b", 9, 9), "a")

    run(objects)
    run(objects)

    assert existing() == [3, own]


def test_one_namespaces_dump_is_held_against_its_local_queues(run):
    with pytest.raises(CommandError, match="the status of a/main counts"):
        run(team("a", 2, 0))


def test_a_dump_made_with_one_namespaces_rights_leaves_cluster_queues_unknown(run, capsys):
    _, *own = team("a", 2, 2)

    run(own)
    run(own)

    assert existing() == [1, 2]
    assert not Cluster.objects.get().installations[0].knows_queues
    assert "clusterqueues" not in capsys.readouterr().out


def volcano_team(name, size):
    groups = [v.pod_group(f"{name}-{number}", name, namespace=name) for number in range(size)]
    return [v.queue(name, allocated={"cpu": str(size)}), *groups]


@pytest.mark.parametrize(
    ("before", "after", "is_refused"),
    [
        (volcano_team("b", 4), [v.queue("b", allocated={"cpu": "4"})], True),
        (volcano_team("b", 3), [v.queue("b", allocated={"cpu": "3"})], False),
        (volcano_team("b", 9), [v.queue("b")], False),
        (volcano_team("b", 9), volcano_team("b", 1), False),
    ],
    ids=["busy", "lagging", "idle", "one is left"],
)
def test_a_busy_queue_with_no_count_is_weighed_by_what_is_stored(run, before, after, is_refused):
    others = [v.queue("root"), *volcano_team("a", 1), *volcano_team("c", 1)]
    run(others + before)

    if is_refused:
        with pytest.raises(CommandError, match="lacks podgroups that the status of b counts"):
            run(others + after)
    else:
        run(others + after)

    assert existing() == [4, 2 + len(before if is_refused else after) - 1]


def test_a_status_that_has_a_count_is_not_weighed_by_what_is_stored(run):
    run(team("a", 1, 1) + team("b", 9, 9))

    run(team("a", 1, 1) + team("b", 1, 0))

    assert existing() == [4, 1]


@pytest.mark.parametrize(
    "whole",
    [team("a", 1, 1) + team("b", 1, 1), volcano_team("a", 1) + volcano_team("b", 4)],
    ids=["kueue", "volcano"],
)
def test_one_namespaces_dump_deletes_nothing_of_other_namespaces(run, whole):
    run(whole)
    namespaced = [item for item in whole if item["metadata"].get("namespace") == "a"]

    with pytest.raises(CommandError, match=r"only the namespace a.*--cluster.*--kinds"):
        run(in_namespace(whole, "a"))
    with pytest.raises(CommandError, match=r"has no \w*queues"):
        run(namespaced)

    run(in_namespace(whole, "a"), cluster="a")
    assert Workload.objects.filter(cluster__name="a").count() == 1


def test_a_namespace_that_has_really_gone_is_taken_as_gone(run):
    run(team("a", 1, 1) + team("b", 9, 9))

    run([*team("a", 1, 1), b.cluster_queue("b", status=counting(0))])

    assert existing() == [3, 1]


@pytest.mark.parametrize(
    "scenario", sorted(RECORDINGS.parent.glob("*/*/")), ids=lambda path: path.name
)
def test_every_recorded_dump_is_taken_after_the_one_before(run, scenario):
    steps = [path for path in sorted(scenario.glob("*.json.gz")) if len(path.suffixes) == 2]

    for path in steps:
        run(json.loads(gzip.decompress(path.read_bytes()))["items"])

    assert Cluster.objects.get().schedulers == [scenario.parent.name]


@pytest.mark.parametrize("has_data", [False, True], ids=["new", "stored"])
@pytest.mark.parametrize(
    ("objects", "flags"),
    [
        ([b.cluster_queue("q") | {"spec": 1}, b.workload("w", priority="high")], []),
        ([b.cluster_queue("q") | {"spec": 1}, b.namespace("ours")], []),
        ([b.workload("w", priority="high")], ["--kinds", "workloads"]),
        ([v.queue("q") | {"spec": 1}, v.node()], []),
    ],
)
def test_a_dump_with_nothing_readable_is_refused(run, capsys, objects, flags, has_data):
    if has_data:
        run(b.two_teams() + v.two_teams())
    before, _ = stored(), capsys.readouterr()

    with pytest.raises(CommandError, match=r"None of .* be read.* first is the \w+ '(q|job-w)'"):
        run(objects, *flags)

    assert (stored(), capsys.readouterr().out) == (before, "")


def test_no_advice_to_keep_what_is_stored_would_delete_other_namespaces(run):
    ours = team("ours", 5, 5)
    run([*ours, *team("theirs", 5, 5)])

    with pytest.raises(CommandError, match="a --cluster name of its own") as refusal:
        run([item for item in ours if item["kind"] != "ClusterQueue"])

    assert "To keep" not in str(refusal.value)
