"""A poll renews the data version just when it changes a table, and a new parser causes a list."""

import random
import shutil
from functools import partial

import pytest
from django.apps import apps
from msgspec.structs import replace

from dashboard.collect import readings
from dashboard.collect.readings import SOURCE_DIGEST, source_digest
from dashboard.models import (
    ActionStep,
    Cluster,
    DataVersion,
    Gap,
    PendingQueue,
    Queue,
    QueueChange,
    QueueRevision,
    Workload,
)
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act
from tests.support.dumps import load, minute, rows_written
from tests.support.fake_cluster import refuse
from tests.support.processes import ROOT
from tests.support.two_teams import RESEARCH


def tables():
    """Read every row but the cluster's own and its gaps, on which no cached result rests."""
    return {
        model.__name__: list(model.objects.order_by("pk").values_list())
        for model in apps.get_app_config("dashboard").get_models()
        if model not in (Cluster, DataVersion, Gap)
    }


def check_version(poll):
    """Run a poll, compare the tables around it, and return the names of those that changed."""
    before, version = tables(), list(DataVersion.objects.values_list("token"))
    poll()
    changed = {name for name, rows in tables().items() if rows != before[name]}
    assert (list(DataVersion.objects.values_list("token")) != version) == bool(changed), changed
    return changed


def any_kueue_object(dice):
    number = dice.randrange(2)
    cpu = dice.choice(["1", "3", "lots"])  # The last one cannot be parsed.
    return dice.choice(
        [
            b.flavor("default", nodeLabels={"zone": cpu}),
            b.namespace("ours", team=cpu),
            b.cohort("top", b.quota(cpu)),
            b.cluster_queue(f"q{number}", b.quota(cpu), cohort=dice.choice([None, "top"])),
            b.local_queue("ours", "main", f"q{number}"),
            b.workload(f"w{number}", requests={"cpu": cpu}),
            b.workload(f"w{number}", admitted_in="q0"),
        ]
    )


def any_volcano_object(dice):
    name, phase = f"j{dice.randrange(2)}", dice.choice(["Pending", "Running"])
    return dice.choice(
        [
            v.queue("q", state=dice.choice(["Open", "Closed"])),
            v.queue("child", parent=dice.choice(["root", "q"])),
            v.node(cpu=str(dice.randrange(1, 3))),
            v.priority_class("usual", dice.randrange(2), is_default=True),
            v.config_map(dice.choice(["capacity", "proportion"])),
            *v.with_group(v.vcjob(name, "q", phase), phase),
        ]
    )


@pytest.mark.parametrize("any_object", [any_kueue_object, any_volcano_object])
def test_the_version_is_renewed_just_when_a_table_changes(db, any_object):
    dice, objects, outcomes = random.Random(0), {}, []
    always = [b.flavor("other"), b.namespace("other"), v.queue("root", parent="")]
    for step in range(50):
        made = any_object(dice)
        key = made["kind"], made["metadata"]["name"]
        if (roll := dice.random()) < 0.2:
            objects.pop(key, None)
        elif roll < 0.9:
            objects[key] = made
        outcomes.append(check_version(partial(load, *always, *objects.values(), at=minute(step))))

    assert set() in outcomes
    assert set().union(*outcomes) >= {"Queue", "Workload", "PendingQueue", "SupportObject"}


def test_what_only_a_second_poll_confirms_renews_the_version(fake):
    fake.settle()
    fake.put(b.local_queue("ours", "astray", "missing"), b.workload("lost", queue="astray"))

    _, second, third = (check_version(fake.poll) for _ in range(3))

    assert ("PendingQueue" in second, "Workload" in second, third) == (True, False, set())


def test_a_poll_that_finds_an_actions_outcome_renews_the_version(fake, admin, settings):
    settings.ALLOW_ACTIONS = True
    fake.settle()
    act(admin, RESEARCH, "pause")
    ActionStep.objects.update(is_watched=True, outcome="unknown")

    assert "ActionStep" in check_version(fake.poll)
    assert check_version(fake.poll) == set()


@pytest.fixture
def new_parser(monkeypatch):
    def install(version="next"):
        monkeypatch.setattr(readings, "SOURCE_DIGEST", version)

    return install


@pytest.mark.parametrize("scheduler", ["fake", "volcano"])
def test_a_new_parser_lists_once_and_equal_records_write_nothing(request, new_parser, scheduler):
    cluster = request.getfixturevalue(scheduler)
    cluster.settle()
    new_parser()
    lists = []

    with rows_written() as written:
        for _ in range(2):
            cluster.requests.clear()
            cluster.poll()
            lists.append(bool(cluster.asked("limit=500")))

    assert (lists, set(written)) == ([True, False], {"dashboard_cluster"})


def test_two_versions_that_poll_in_turn_change_nothing(volcano, new_parser):
    job, group = v.with_group(v.vcjob("lost", "models"))
    volcano.put(job, group)
    volcano.poll()
    volcano.faults["/jobs?"] = refuse(403)
    volcano.store.delete(group)
    volcano.settle()
    assert Workload.objects.get(name="lost").deleted_at

    for version in ("next", SOURCE_DIGEST, "next"):
        new_parser(version)
        assert check_version(volcano.poll) == set()


def test_the_feed_has_real_edits_but_not_what_a_new_parser_reads_anew(fake, new_parser):
    fake.settle()
    for model in Queue, QueueRevision:  # The earlier parser did not read cohorts' parents.
        row = model.objects.get(name="secret-cohort")
        row.record = replace(row.record, parent="")
        row.save()
    fake.put(b.cluster_queue("research", b.quota(7), cohort="root"))
    new_parser()

    fake.poll()

    assert Queue.objects.get(name="secret-cohort").record.parent == "root"
    assert list(QueueChange.objects.values_list("name", "after")) == [("research", "7")]


@pytest.mark.parametrize("objects", [b.two_teams, v.two_teams])
def test_a_new_parser_assembles_and_assesses_again(db, new_parser, objects):
    def derived():
        queues = dict(Queue.objects.values_list("pk", "stats"))
        return queues, sorted(PendingQueue.objects.values_list("name", "tallies"))

    load(*objects())
    right, priorities = derived(), dict(Workload.objects.values_list("pk", "priority"))
    PendingQueue.objects.update(tallies=[])
    Workload.objects.filter(kind="").update(priority=77, digest="of an earlier parser")
    load(*objects(), at=minute(1))
    assert derived() != right

    new_parser()
    load(*objects(), at=minute(2))

    assert (derived(), dict(Workload.objects.values_list("pk", "priority"))) == (right, priorities)


@pytest.mark.parametrize(
    "module",
    [
        "schedulers/kueue/parsing/workloads.py",
        "domain/workloads.py",
        "kube/kinds.py",
        "models/queues.py",
    ],
)
def test_any_edit_of_a_parser_or_a_record_gives_another_version(tmp_path, module):
    package = shutil.copytree(
        ROOT / "dashboard", tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    assert source_digest(package) == SOURCE_DIGEST

    with (package / module).open("a") as file:
        file.write("LIMIT = 1\n")

    assert source_digest(package) != SOURCE_DIGEST
