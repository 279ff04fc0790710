"""Checks where a workload's submitter is found, and that a change of the keys takes effect."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard import environment
from dashboard.models import Run, Workload
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.dumps import load, minute, rows, stamp, workload
from tests.support.history import job, queues

pytestmark = pytest.mark.django_db

JUPYTER = "hub.jupyter.org/username"
VARIABLE = "QUEUEDECK_SUBMITTER_KEYS"


def marked(manifest, template=None, **own):
    """Add to the object's own metadata, and give its first pod template the other."""
    manifest["metadata"] |= own
    spec = manifest["spec"]
    if pod_sets := spec.get("podSets") or spec.get("tasks"):
        pod_sets[0]["template"]["metadata"] = template
    return manifest


def submitters():
    return dict(Workload.objects.values_list("job_name", "submitter"))


@pytest.mark.parametrize(
    ("own", "template", "expected"),
    [
        ({"labels": {"user": "ada"}}, None, "ada"),
        ({}, {"labels": {"skypilot-user": "ada"}}, "ada"),
        ({}, {"annotations": {"metaflow/user": "argo-workflows", "metaflow/owner": "ada"}}, "ada"),
        ({"labels": {"owner": "team"}}, {"labels": {"user": "ada"}}, "ada"),
        ({"labels": {"user": "ada"}}, {"annotations": {"user": "bo"}}, "ada"),
        ({}, {"labels": {JUPYTER: "a-40b-2ec"}, "annotations": {JUPYTER: "a@b.c"}}, "a@b.c"),
        ({"labels": {"user": ""}}, {"annotations": {"user": " \n", "owner": " ada\n"}}, "ada"),
        ({"labels": {"app": "ada"}}, {}, ""),
        ({"labels": None, "annotations": None}, {"labels": None, "annotations": None}, ""),
        ({}, {"labels": {"submitter": None, "user": {"a": 1}, "owner": "ada"}}, "ada"),
        ({}, {"labels": ["user"]}, ""),
        ({}, "odd", ""),
        ({"annotations": {"user": "a\0da"}}, None, "ada"),
        ({"annotations": {"user": "a" * 5000}}, None, "a" * 254),
    ],
)
def test_the_first_key_that_a_workload_or_its_template_has_names_it(own, template, expected):
    load(*queues(), marked(b.workload("train"), template, **own))

    assert submitters() == {"train": expected}


def test_under_volcano_the_vcjob_its_tasks_and_the_pod_group_count():
    labelled_job, its_group = v.with_group(v.vcjob("by-job", "team"))
    plain_job, labelled_group = v.with_group(v.vcjob("by-its-group", "team"))
    load(
        v.queue("team"),
        *(marked(labelled_job, labels={"user": "ada"}), marked(its_group, labels={"user": "old"})),
        *(plain_job, marked(labelled_group, labels={"user": "bo"})),
        *v.with_group(marked(v.vcjob("by-task", "team"), {"annotations": {"user": "cy"}})),
        marked(v.pod_group("alone", "team"), labels={"user": "di"}),
    )

    assert submitters() == {"by-job": "ada", "by-its-group": "bo", "by-task": "cy", "alone": "di"}


def test_workloads_of_two_submitters_are_scheduled_alike():
    waiting = (marked(b.workload(name), {"labels": {"user": name}}) for name in ("ada", "bo"))
    load(*queues(), *waiting)

    assert submitters() == {"ada": "ada", "bo": "bo"}
    assert workload("ada").scheduling_hash == workload("bo").scheduling_hash


@pytest.mark.parametrize("scheduler", ["fake", "volcano"])
def test_other_keys_take_effect_at_the_next_poll(scheduler, request, settings):
    cluster = request.getfixturevalue(scheduler)
    manifest = b.workload("new") if scheduler == "fake" else v.pod_group("new", "default")
    cluster.put(marked(manifest, labels={"user": "ada", "example.com/who": "bo"}))

    found = []
    for keys in (settings.SUBMITTER_KEYS, ("example.com/who", "user"), ()):
        settings.SUBMITTER_KEYS = keys
        cluster.poll()
        found.append(workload("new").submitter)

    assert found == ["ada", "bo", ""]


@pytest.mark.also_on_postgresql
def test_all_runs_of_a_workload_follow_other_keys_at_the_next_load(settings):
    def load_at(number, **times):
        train = marked(job("train", **times), labels={"user": "ada", "example.com/who": "bo"})
        other = marked(job("other", admitted=0), labels={"user": "cy"})
        load(*queues(), train, other, at=minute(number))

    load_at(1, admitted=1)
    load_at(2, evicted=(2, "Preempted"))
    load_at(3, admitted=3)
    settings.SUBMITTER_KEYS = ("example.com/who", "user")
    load_at(4, admitted=3)

    runs = sorted((run.job_name, run.dimension.scope.submitter) for run in Run.objects.all())
    assert runs == [("other", "cy"), ("train", "bo"), ("train", "bo")]


def pod_of(owner, name="pod", created=0, phase=None, annotations=None, **labels):
    pod = n.pod(name, "a", workload=owner, phase=phase, labels=labels, annotations=annotations)
    pod["metadata"]["creationTimestamp"] = stamp(created)
    return pod


def load_with_pods(number, *objects):
    """Load a dump that has all pods, and return the submitters of the workloads."""
    system = [n.pod("proxy", "a", namespace=namespace) for namespace in ("system", "other")]
    load(*queues(), n.node("a"), *system, *objects, at=minute(number))
    return submitters()


def submitters_of_runs():
    return [run.dimension.scope.submitter for run in Run.objects.all()]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"user": "ada"}, "ada"),
        ({"user": "ada", "phase": "Succeeded"}, "ada"),
        ({JUPYTER: "a-40b-2ec", "annotations": {JUPYTER: "a@b.c"}}, "a@b.c"),
        ({"user": "ada", "annotations": {"owner": "team", "submitter": {"a": 1}}}, "ada"),
        ({"app": "ada"}, ""),
    ],
)
def test_a_workload_takes_the_submitter_of_its_pods_unless_it_has_one(options, expected):
    notebook, named = job("notebook", admitted=0), marked(job("named"), labels={"owner": "bo"})

    found = load_with_pods(
        1, notebook, named, pod_of(notebook, **options), pod_of(named, "other", **options)
    )

    assert found == {"notebook": expected, "named": "bo"}


@pytest.mark.also_on_postgresql
def test_the_submitter_of_pods_outlasts_them_and_reaches_runs_and_lists(admin):
    notebook = job("notebook", admitted=0)
    load_with_pods(1, notebook)
    load_with_pods(2, job("notebook", evicted=(2, "Preempted")))
    load_with_pods(3, job("notebook", admitted=3))
    load_with_pods(4, job("notebook", admitted=3), pod_of(notebook, created=4, user="ada"))
    load_with_pods(5, job("notebook", admitted=3))
    load_with_pods(6, job("notebook", admitted=3, ended=(6, "Succeeded")))

    assert load_with_pods(7, job("next", submitted=7))["notebook"] == "ada"
    assert sorted(submitters_of_runs()) == ["", "ada", "ada"]
    for query in ({"submitter": "ada"}, {"search": "ada"}):
        past = [len(rows(admin, "workloads", at=stamp(number), **query)) for number in (3, 4, 6)]
        assert past == [0, 1, 1]


@pytest.mark.parametrize("step", [1, -1])
def test_of_pods_that_disagree_the_earliest_key_and_the_oldest_pod_win_for_good(step):
    group = job("group", admitted=0)
    pods = [
        pod_of(group, "a", 0),
        pod_of(group, "b", 0, username="team"),
        pod_of(group, "c", 1, user="cy"),
        pod_of(group, "d", 2, user="bo"),
    ]
    later = pod_of(group, "e", 4, user="ada")

    found = [
        load_with_pods(3, group, *pods[::step]),
        load_with_pods(4, group, pods[3], later),
        load_with_pods(5, group, pod_of(group, "f", 5, submitter="di")),
    ]

    assert [names["group"] for names in found] == ["cy", "cy", "di"]


def test_an_edited_label_corrects_the_submitter():
    def load_labelled(number, of_workload, of_pod):
        notebook = marked(job("notebook", admitted=0), labels={"user": of_workload})
        return load_with_pods(number, notebook, pod_of(notebook, user=of_pod))["notebook"]

    labels = [("", "ada"), ("", "bo"), ("cy", "bo"), ("", "bo"), ("", "")]
    found = [load_labelled(number, *pair) for number, pair in enumerate(labels, 1)]

    assert found == ["ada", "bo", "cy", "bo", ""]


def test_a_finished_workload_takes_nothing_from_a_later_job_of_its_name():
    earlier = job("train", admitted=0, ended=(1, "Succeeded"))

    assert load_with_pods(3, earlier, pod_of(earlier, created=2, user="bo")) == {"train": ""}


@pytest.mark.also_on_postgresql
def test_other_keys_correct_what_came_from_pods_and_keep_what_still_holds(settings):
    running, ended, left = (job(name, admitted=0) for name in ("running", "ended", "left"))
    pods = [
        pod_of(running, "a", user="ada", who="bo"),
        pod_of(ended, "b", phase="Succeeded", user="ada", who="bo"),
    ]
    load_with_pods(10, running, ended, left, *pods, pod_of(left, "c", user="cy"))

    found = []
    # The last list has an annotation that pods are decoded for anyway.
    key_lists = [("who", "user"), ("user",), ("who",), (), ("kueue.x-k8s.io/workload",)]
    for number, settings.SUBMITTER_KEYS in enumerate(key_lists, 20):
        names = load_with_pods(number, running, ended, left, *pods)
        found.append([names["running"], names["ended"], names["left"]])
        assert sorted(submitters_of_runs()) == sorted(names.values())

    assert found == [
        ["bo", "bo", "cy"],
        ["ada", "ada", "cy"],
        ["bo", "bo", ""],
        ["", "", ""],
        ["job-running", "job-ended", ""],
    ]


@pytest.mark.parametrize("scheduler", ["fake", "volcano"])
def test_polls_name_a_workload_that_comes_after_its_pod_and_then_cost_nothing(scheduler, request):
    cluster = request.getfixturevalue(scheduler)
    manifest = b.workload("new") if scheduler == "fake" else v.pod_group("new", "default")
    named, unnamed = pod_of(manifest, user="ada"), pod_of(manifest, "unnamed")
    cluster.put(n.node("a"), named, unnamed)
    cluster.settle()
    cluster.put(manifest)
    cluster.settle()
    assert workload("new").submitter == "ada"

    query_counts = []
    for pod in (named, unnamed):
        cluster.put(pod | {"spec": pod["spec"] | {"priority": 1}})
        with CaptureQueriesContext(connection) as queries:
            cluster.poll()
        query_counts.append(len(queries))

    assert query_counts[0] == query_counts[1]


def test_a_vcjob_keeps_the_submitter_of_its_pod_group_while_the_key_is_listed(settings):
    def load_at(number, *objects):
        system = [n.pod("proxy", "a", namespace=namespace) for namespace in ("system", "other")]
        load(v.queue("team"), n.node("a"), *system, *objects, at=minute(number))
        return workload("train").submitter

    running, group = v.with_group(v.vcjob("train", "team"))
    marked(group, labels={"user": "ada"})
    completed, other = v.vcjob("train", "team", "Completed"), v.pod_group("other", "team")
    load_at(1, running, group)

    assert load_at(2, running, group, pod_of(group, submitter="bo")) == "ada"
    assert load_at(3, completed, other) == "ada"
    assert "ada" in submitters_of_runs()
    settings.SUBMITTER_KEYS = ("submitter",)
    assert load_at(4, completed, other) == ""


@pytest.mark.parametrize(
    ("text", "keys"), [(" example.com/Who, user,user,", ("example.com/Who", "user")), ("None", ())]
)
def test_the_setting_lists_keys_or_none(monkeypatch, text, keys):
    monkeypatch.setenv(VARIABLE, text)

    assert environment.submitter_keys(VARIABLE) == keys


@pytest.mark.parametrize(
    "text", ["user owner", "a/b/c", "user=ada", "none,user", ",".join(map(str, range(51)))]
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, text):
    monkeypatch.setenv(VARIABLE, text)

    with pytest.raises(ImproperlyConfigured, match=VARIABLE):
        environment.submitter_keys(VARIABLE)
