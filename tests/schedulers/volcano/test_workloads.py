import pytest

from dashboard.models import Workload, WorkloadObject
from tests.support import volcano as v
from tests.support.builders import GPU, condition
from tests.support.dumps import load, minute, queue, rows, workload

pytestmark = [pytest.mark.django_db, pytest.mark.also_on_postgresql]

QUEUE = v.queue("a", parent=None)


def test_a_vcjob_and_its_pod_group_are_one_workload_with_the_jobs_uid(viewer):
    job = v.vcjob("train", "a", replicas=8, requests={GPU: "2"}, priorityClassName="high")
    gang = {"minMember": 8, "priorityClassName": "high", "status": {"running": 5}}
    load(QUEUE, v.priority_class("high", 900), *v.with_group(job, "Unknown", **gang))

    (row,) = rows(viewer, "workloads")

    assert (row["uid"], row["job"]) == (job["metadata"]["uid"], {"kind": "Job", "name": "train"})
    assert (row["state"], row["priority"], row["requests"]) == ("admitted", 900, {GPU: 16})
    assert (row["gang"], row["local_queue"]) == ({"started": 5, "needed": 8}, None)


def test_an_unknown_priority_class_counts_as_the_default_one():
    group = v.pod_group("g", "a", priorityClassName="gone")
    load(QUEUE, group)
    assert workload("g").priority == 0

    load(QUEUE, group, v.priority_class("usual", 50, is_default=True), at=minute(1))
    assert workload("g").priority == 50


def test_a_priority_follows_its_class_as_that_comes_changes_and_goes():
    group = v.pod_group("g", "a", priorityClassName="high")
    found = []
    for step, values in enumerate([[], [900], [7], []]):
        load(QUEUE, group, *(v.priority_class("high", value) for value in values), at=minute(step))
        found.append(workload("g").priority)

    assert found == [0, 900, 7, 0]


def test_a_message_keeps_its_age_when_something_else_changes():
    waits = {"conditions": [condition("Unschedulable", message="no room")]}
    objects = v.with_group(v.vcjob("j", "a", "Pending"), "Inqueue", status=waits)
    load(QUEUE, *objects, at=minute(0))

    load(QUEUE, *objects, v.priority_class("usual", 50, is_default=True), at=minute(1))

    assert (workload("j").changed_at, workload("j").progress.read_at) == (minute(1), minute(0))


def test_restarts_leave_no_pod_groups_behind():
    job = v.vcjob("j", "a")
    for step in range(3):
        load(QUEUE, job, v.pod_group(f"try-{step}", "a", owner=job), at=minute(step))

    assert sorted(WorkloadObject.objects.values_list("name", flat=True)) == ["j", "try-2"]


@pytest.mark.parametrize(("phase", "detail"), [("Completed", "succeeded"), ("Failed", "failed")])
def test_a_finished_vcjob_stays_finished_when_its_pod_group_goes_and_then_itself(phase, detail):
    load(QUEUE, *v.with_group(v.vcjob("j", "a")))

    load(QUEUE, v.vcjob("j", "a", phase), at=minute(1))
    ended = workload("j")
    load(QUEUE, at=minute(2))

    assert (ended.state, ended.detail, ended.deleted_at) == ("finished", detail, None)
    assert (workload("j").state, workload("j").deleted_at) == ("finished", minute(2))
    assert not WorkloadObject.objects.exists()


def test_a_pod_group_that_goes_a_poll_before_its_vcjob_ends_is_no_deletion(volcano):
    job, group = v.with_group(v.vcjob("j", "models"))
    volcano.put(job, group)
    volcano.poll()

    volcano.store.delete(group)
    volcano.poll()
    assert (workload("j").state, workload("j").deleted_at) == ("admitted", None)

    volcano.put(v.vcjob("j", "models", "Completed"))
    volcano.poll()
    assert workload("j").state == "finished"


def test_a_pod_group_that_is_seen_before_its_vcjob_joins_it(volcano):
    job, group = v.with_group(v.vcjob("j", "models", "Pending", replicas=3), "Inqueue")
    volcano.put(group)
    volcano.poll()
    first = workload("j")

    volcano.put(job)
    volcano.poll()

    assert (workload("j").pk, workload("j").state) == (first.pk, "reserved")
    assert workload("j").resources.requests == {"cpu": 3}


def test_a_vcjob_that_goes_while_it_runs_is_deleted():
    load(QUEUE, *v.with_group(v.vcjob("j", "a")))

    load(QUEUE, at=minute(1))

    assert (workload("j").state, queue("a").admitted) == ("deleted", 0)


def test_running_with_an_old_unschedulable_condition_is_running():
    stale = {"conditions": [condition("Unschedulable", message="1/1 tasks unschedulable")]}
    load(
        QUEUE,
        v.pod_group("runs", "a", status=stale),
        v.pod_group("waits", "a", "Inqueue", status=stale),
    )

    assert (workload("runs").state, workload("runs").progress.message) == ("admitted", "")
    assert workload("waits").progress.message == "1/1 tasks unschedulable"


class TestCompletedIsNotFinal:
    def test_a_vcjob_with_a_pod_still_pending_is_not_finished(self):
        job = v.vcjob("j", "a", replicas=2)
        load(QUEUE, *v.with_group(job, "Completed", status={"succeeded": 1}))

        assert (workload("j").state, workload("j").finished_at) == ("admitted", None)

    def test_any_other_pod_group_may_run_again(self):
        done = {"succeeded": 1, "conditions": [condition("Scheduled")]}
        load(QUEUE, v.pod_group("g", "a", "Completed", status=done))
        assert workload("g").state == "finished"

        load(QUEUE, v.pod_group("g", "a", "Running"), at=minute(1))

        assert (workload("g").state, workload("g").finished_at) == ("admitted", None)
        assert queue("a").admitted == 1


@pytest.mark.parametrize(
    ("owner", "job"),
    [
        (None, ("PodGroup", "g")),
        (("v1", "Pod", "notebook"), ("Pod", "notebook")),
        (("batch/v1", "Job", "plain"), ("Job", "plain")),
        (("apps/v1", "ReplicaSet", "web-7d9c5b6f84"), ("Deployment", "web")),
        (("apps/v1", "ReplicaSet", "web-canary"), ("ReplicaSet", "web-canary")),
        (("ray.io/v1", "RayCluster", "ray"), ("RayCluster", "ray")),
    ],
)
def test_other_owners_appear_under_their_own_kind(owner, job):
    group = v.pod_group("g", "a", owner=owner)
    load(QUEUE, group)

    found = Workload.objects.get()

    assert (found.job_title, found.job_name, found.uid) == (*job, group["metadata"]["uid"])


def test_min_resources_count_once_and_none_is_unknown(viewer):
    repeated = {"cpu": "2", "requests.cpu": "2", "limits.cpu": "4", "pods": "1", "count/pods": "1"}
    load(
        QUEUE,
        v.pod_group("g", "a", minResources=repeated),
        v.pod_group("none", "a", minResources=None),
    )

    assert [row["requests"] for row in rows(viewer, "workloads", ordering="name")] == [
        {"cpu": 2},
        None,
    ]


def test_nothing_secret_of_a_pod_template_is_kept():
    job = v.vcjob("j", "a")
    job["spec"]["tasks"][0]["template"]["spec"]["containers"][0] |= {
        "env": [{"name": "KEY", "value": "hush"}],
        "command": ["hush"],
    }
    load(QUEUE, job)

    assert "hush" not in repr([*WorkloadObject.objects.values(), *Workload.objects.values()])
