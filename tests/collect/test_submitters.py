"""Checks where a workload's submitter is found, and that a change of the keys takes effect."""

import pytest
from django.core.exceptions import ImproperlyConfigured

from dashboard import environment
from dashboard.models import Run, Workload
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, workload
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
