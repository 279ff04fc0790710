import json

import pytest
import yaml
from django.core.management import CommandError, call_command

from dashboard.models import Cluster, QueueSnapshot, Workload
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import audit_entry
from tests.support.dumps import as_list, comparable, load, minute, queue, workload

pytestmark = pytest.mark.django_db


@pytest.fixture
def save(tmp_path):
    def file(name, objects):
        (tmp_path / name).write_text(
            objects if isinstance(objects, str) else json.dumps(as_list(objects))
        )
        return tmp_path / name

    return file


def run(*arguments):
    call_command("load", *arguments, "--cluster", "prod")


def test_several_files_are_one_poll_and_what_was_found_is_printed(save, admin, capsys):
    objects = b.two_teams()
    load(*objects, cluster="whole")

    run(
        save("a", objects[9:]),
        save("empty", []),
        save("b", objects[:9]),
        "--at",
        "2026-03-01T10:00:00+01:00",
    )

    printed = " ".join(capsys.readouterr().out.split())
    assert (
        "2 clusterqueues 3 localqueues 5 workloads 2 cohorts 2 resourceflavors 0 admissionchecks"
        in printed
    )
    assert comparable(admin, "prod") == comparable(admin, "whole")
    assert Cluster.objects.get(name="prod").polled_at == minute(0)


def test_what_a_dump_lacks_is_gone_unless_kinds_narrows_that(save, two_teams):
    run(save("a", [b.workload("waiting")]), "--kinds", "Workload")
    assert (workload("running").state, queue("research").pending) == ("deleted", 1)

    run(save("b", []), "--kinds", "workloads")
    assert queue("research").pending == 0


def test_a_status_that_is_ahead_of_the_workloads_is_told_until_they_agree(save, capsys):
    busy = b.cluster_queue("busy", status={"admittedWorkloads": 1, "reservingWorkloads": 1})
    queues = [busy, b.cluster_queue("idle"), b.local_queue("ours", "main", "busy")]

    run(save("a", [*queues, b.workload("waits")]))
    (warning,) = Cluster.objects.get().warnings
    assert warning.startswith("The status of busy shows admitted workloads")
    assert warning in capsys.readouterr().err

    run(save("b", [*queues, b.workload("w", admitted_in="busy")]))
    assert Cluster.objects.get().warnings == []


@pytest.mark.parametrize("kinds", ["workloads", "clusterqueues", "localqueues,workloads"])
def test_a_status_is_not_held_against_workloads_of_another_time(save, kinds):
    busy = b.cluster_queue("busy", status={"admittedWorkloads": 1, "reservingWorkloads": 1})
    load(busy)

    run(save("b", [busy] if kinds == "clusterqueues" else [b.workload("w")]), "--kinds", kinds)

    assert Cluster.objects.get().warnings == []


def test_another_groups_kind_of_the_same_name_is_ignored(save):
    run(save("a", [b.flavor(), b.workload("w") | {"apiVersion": "example.com/v1"}]))

    assert Workload.objects.count() == 0


SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "p"}}
DOCUMENTS = yaml.safe_dump_all(b.two_teams())
KIND_FIRST = yaml.safe_dump({"kind": "List", "items": b.two_teams()}, sort_keys=False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps(as_list(b.two_teams()))[:900], "bad is cut short"),
        (DOCUMENTS[: DOCUMENTS.index("podSets")].rstrip(), "bad is cut short"),
        (KIND_FIRST[: KIND_FIRST.index("podSets")].rstrip(), "bad is cut short"),
        ([SERVICE], "bad has no Kueue or Volcano objects, only the kind 'Service'"),
        (
            [b.flavor() | {"apiVersion": "kueue.x-k8s.io/v9"}],
            "bad has a ResourceFlavor in version 'v9'",
        ),
    ],
    ids=["cut json", "cut documents", "cut list", "foreign", "unknown version"],
)
def test_one_bad_file_is_named_and_nothing_changes(save, admin, two_teams, content, words):
    before = comparable(admin, "prod"), QueueSnapshot.objects.count()

    with pytest.raises(CommandError, match=words):
        run(save("good", [b.flavor()]), save("bad", content))

    assert (comparable(admin, "prod"), QueueSnapshot.objects.count()) == before


@pytest.mark.parametrize(
    ("objects", "flags", "words"),
    [
        ([], [], "no Kueue or Volcano objects found"),
        ([SERVICE | {"kind": "Namespace"}], [], "no Kueue or Volcano objects found"),
        ([b.flavor()], ["--at", "2026-03-01T08:59:59Z"], "before the last poll"),
        ([b.flavor()], ["--at", "yesterday"], "not a time"),
        ([b.flavor()], ["--kinds", "services"], "'services' is not one of"),
    ],
)
def test_a_load_that_cannot_be_meant_is_refused(save, two_teams, objects, flags, words):
    with pytest.raises(CommandError, match=words):
        run(save("a", objects), *flags)

    assert workload("running").state == "admitted"


UNREADABLE = b.workload("odd", priority="high")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([b.workload("fine"), UNREADABLE]),
        yaml.safe_dump(as_list([b.workload("fine"), UNREADABLE])),
        yaml.safe_dump_all([UNREADABLE, b.workload("fine")]),
    ],
    ids=["json", "a closed list", "not at the end"],
)
def test_an_unreadable_object_that_no_cut_explains_leaves_the_rest_standing(save, text):
    run(save("a", text), "--kinds", "workloads")

    assert Workload.objects.get().job_name == "fine"


def test_dumps_of_two_moments_are_not_merged(save):
    with pytest.raises(CommandError, match="new has the ClusterQueue 'cq' again, in another state"):
        run(save("old", [b.cluster_queue("cq")]), save("new", [b.cluster_queue("cq", stop="Hold")]))


@pytest.mark.parametrize("objects", [b.two_teams(), v.two_teams()], ids=["kueue", "volcano"])
def test_namespaces_which_both_schedulers_read_are_not_called_ignored(save, capsys, objects):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new", "uid": "1"}}

    run(save("a", [*objects, namespace]))

    assert "Ignored" not in capsys.readouterr().err


def test_it_points_out_what_may_not_be_meant(save, capsys):
    run(
        save("a", [b.cluster_queue("cq"), b.workload("w") | {"kind": "workload"}]),
        "--at",
        "2999-01-01",
    )

    notes = capsys.readouterr().err
    for words in ("Ignored 1 of the kind 'workload'", "still to come"):
        assert words in notes


@pytest.mark.also_on_postgresql
def test_forget_removes_one_cluster_and_its_audit_only_when_told(two_teams):
    audit_entry(queue("research"), who="x", what="pause", why="y")
    load(b.workload("kept"), cluster="other")
    with pytest.raises(CommandError, match="--with-audit"):
        call_command("forget", "prod")

    call_command("forget", "prod", "--with-audit")

    assert (Workload.objects.get().job_name, QueueSnapshot.objects.count()) == ("kept", 0)


def test_a_polled_cluster_takes_no_dump(save, fake):
    fake.poll()

    with pytest.raises(CommandError, match="is polled"):
        run(save("a", [b.flavor()]))


def test_a_config_map_of_another_name_points_to_the_setting(save):
    files = save("a.json", v.two_teams()), save("b.json", [v.config_map(name="rel-configmap")])

    with pytest.raises(CommandError, match="NAMESPACE/NAME in QUEUEDECK_VOLCANO_CONFIGMAP"):
        run(*files)
