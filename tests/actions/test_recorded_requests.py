"""Tests that, from the state before a recorded action, Queuedeck sends the recorded requests."""

import json
from contextlib import contextmanager

import pytest

from tests.support import volcano as v
from tests.support.acting import act, closing_policies, preview, sent, unguarded
from tests.support.dumps import load_bytes, recording, rows
from tests.support.fake_cluster import FakeCluster, refuse

GPU = "nvidia.com/gpu"
ON_A100 = {"flavor": "a100", "resource": GPU}


@pytest.fixture
def replay(settings, tmp_path, db):
    @contextmanager
    def replay(objects, scheduler):
        with FakeCluster(objects, [scheduler]) as fake:
            settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
            settings.SERVED_CONTEXTS = ["prod"]
            fake.poll()
            yield fake

    return replay


def kueue_objects(step):
    """Return the recorded objects, and their Jobs, which the dumps leave out."""
    objects = json.loads(recording(f"{step}.json"))["items"]
    return objects + [
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": workload["metadata"]["namespace"]}
            | {name: owner[name] for name in ("name", "uid")},
        }
        for workload in objects
        for owner in workload["metadata"].get("ownerReferences", ())
    ]


def kueue_requests(step):
    return json.loads(recording(f"{step}.truth.json"))["requests"]


def url_of(client, path, name):
    field = "job_name" if path == "workloads" else "name"
    return rows(client, path, **{field: name})[0]["url"]


KUEUE = [
    ("04-stop-cluster-queue/01-before", "02-hold", "cluster-queues research pause", {}),
    (
        "04-stop-cluster-queue/03-submit-while-held",
        "04-quota-while-held",
        "cluster-queues research set-quota",
        ON_A100 | {"nominal": "12"},
    ),
    (
        "04-stop-cluster-queue/04-quota-while-held",
        "05-resume",
        "cluster-queues research resume",
        {},
    ),
    ("04-stop-cluster-queue/05-resume", "06-draining", "cluster-queues research drain", {}),
    ("04-stop-local-queue/01-before", "02-hold", "local-queues training pause", {}),
    (
        "04-stop-local-queue/03-submit-and-quota-while-held",
        "04-drained",
        "local-queues training drain",
        {},
    ),
    (
        "05-quota-change/01-before",
        "02-lower-below-usage",
        "cluster-queues research set-quota",
        ON_A100 | {"nominal": 4},
    ),
    (
        "07-priority/04-workload-class-ref",
        "05-job-label",
        "workloads classed-a set-priority",
        {"priority_class": "high"},
    ),
    (
        "07-priority/04-workload-class-ref",
        "05-job-label",
        "workloads plain-a set-priority",
        {"priority_class": "normal"},
    ),
    ("07-priority/08-class-value", "09-deactivate", "workloads running-classed deactivate", {}),
    ("07-priority/09-deactivate", "10-reactivate", "workloads classed-a reactivate", {}),
]


@pytest.mark.parametrize(
    ("before", "step", "asked", "fields"), KUEUE, ids=[case[2] for case in KUEUE]
)
def test_kueue_gets_the_recorded_request(replay, admin, before, step, asked, fields):
    path, name, action = asked.split()
    recorded = kueue_requests(f"{before.partition('/')[0]}/{step}")

    with replay(kueue_objects(before), "kueue"):
        (ours,) = sent(act(admin, url_of(admin, path, name), action, **fields))

    assert ours in [
        (request["path"], request["body"]) for request in recorded if request["code"] == 200
    ]


def test_closing_labels_a_local_queue_as_recorded_but_for_the_keys(replay, admin):
    recorded = kueue_requests("12-close-queue/01-create-only")[0]

    with replay(kueue_objects("12-close-queue/04-variants") + closing_policies(), "kueue"):
        url = rows(admin, "local-queues", namespace="research", name="training")[0]["url"]
        ((path, body),) = sent(act(admin, url, "close", reason="GPU maintenance until Monday"))

    assert body["metadata"]["annotations"].pop("queuedeck/closed-with-parent") is None
    assert (path, json.dumps(body).replace("queuedeck/", "example.com/")) == (
        recorded["path"],
        json.dumps(recorded["body"]),
    )


VOLCANO = [
    ("pause/02-before", "pause/03-paused", "cluster-queues render pause", {}),
    (
        "pause/03-paused",
        "pause/04-paused-edited-pod-lost",
        "cluster-queues render set-quota",
        {"resource": "cpu", "capability": "15"},
    ),
    ("pause/04-paused-edited-pod-lost", "pause/05-resumed", "cluster-queues render resume", {}),
    (
        "pause-hierarchy/01-leaf-paused",
        "pause-hierarchy/02-resumed",
        "cluster-queues maps resume",
        {},
    ),
    (
        "pause-hierarchy/02-resumed",
        "pause-hierarchy/01-leaf-paused",
        "cluster-queues maps pause",
        {},
    ),
    (
        "hierarchy/03-parent-capability",
        "hierarchy/04-reclaim",
        "cohorts research set-quota",
        {"resource": GPU, "capability": "24"},
    ),
    (
        "weights/04-after-finish",
        "weights/05-weight-changed",
        "cluster-queues speech set-quota",
        {"weight": 6},
    ),
    (
        "priority/01-before",
        "priority/02-patched",
        "workloads second-in set-priority",
        {"priority_class": "batch-high"},
    ),
    (
        "old-v1.5.1/01-before",
        "old-v1.5.1/02-patched",
        "workloads second-in set-priority",
        {"priority_class": "batch-high"},
    ),
]


def accepted(step):
    requests = v.truth_of(step)["requests"]
    patches = (
        request
        for request in requests
        if request.get("method") == "PATCH" and request["status"] == 200
    )
    return [(request["path"], unguarded(request["body"])) for request in patches]


def as_recorded(requests):
    return [
        (path, json.loads(json.dumps(body).replace("queuedeck/", "example.com/")))
        for path, body in requests
    ]


@pytest.mark.parametrize(
    ("before", "step", "asked", "fields"), VOLCANO, ids=[case[2] for case in VOLCANO]
)
def test_volcano_gets_the_recorded_request(replay, admin, before, step, asked, fields):
    path, name, action = asked.split()

    with replay(v.objects_of(before), "volcano"):
        (ours,) = as_recorded(sent(act(admin, url_of(admin, path, name), action, **fields)))

    assert ours in accepted(step)


def test_a_bare_pods_priority_is_set_on_its_pod_group(replay, admin):
    step = "priority/05-inqueue-reordered"
    objects = v.objects_of(step)
    for obj in objects:
        if obj["kind"] == "PodGroup" and obj["metadata"]["name"].startswith("podgroup-"):
            obj["spec"]["priorityClassName"], obj["status"]["phase"] = "batch-low", "Inqueue"

    with replay(objects, "volcano"):
        url = url_of(admin, "workloads", "bare-pod")
        (ours,) = sent(act(admin, url, "set-priority", priority_class="batch-top"))

    assert ours in accepted(step)


@pytest.mark.also_on_postgresql
def test_a_closing_queue_is_edited_through_closed_and_is_never_open(replay, admin):
    with replay(v.objects_of("edit-while-closing/01-refused"), "volcano") as fake:
        url = url_of(admin, "cluster-queues", "training")
        answer = act(admin, url, "set-quota", resource="cpu", capability="10")
        states = {
            event.object["status"]["state"]
            for event in fake.store.events_after("Queue", 0)
            if event.object["metadata"]["name"] == "training"
        }

    *patches, (_, command) = sent(answer)
    recorded = accepted("edit-while-closing/02-edited-via-closed")[-2:]
    recorded += accepted("edit-while-closing/03-closing-restored-then-opened")[:1]
    assert patches == [(path.partition("?")[0], body) for path, body in recorded]
    assert (command["action"], states) == ("CloseQueue", {"Closing", "Closed"})
    assert all("fieldManager=queue-controller" in request for request in fake.asked("/status"))
    assert (answer.status_code, admin.get(url).json()["state"]) == (200, "closing")


def recorded_refusal(step, words):
    if step.startswith("volcano "):
        answers = (request.get("response") for request in v.truth_of(step.split()[1])["requests"])
        return next(
            (answer["code"], answer["message"]) for answer in answers if words in str(answer)
        )
    found = next(request for request in kueue_requests(step) if words in str(request["error"]))
    return found["code"], found["error"]["message"]


@pytest.mark.parametrize(
    ("step", "words", "code", "advice"),
    [
        ("05-quota-change/06-overcommitted-cohort", "vclusterqueue", "denied", "A webhook"),
        ("05-quota-change/05-refused-edits", "must be nil", "cluster-failed", "refused"),
        (
            "13-access-and-outage/01-roles",
            "cannot patch",
            "missing-right",
            "patch on clusterqueues",
        ),
        (
            "13-access-and-outage/02-controller-down",
            "failed calling",
            "scheduler-down",
            "Kueue is running",
        ),
        ("volcano pause-hierarchy/02-resumed", "sum of children", "denied", "A webhook"),
    ],
)
def test_each_recorded_refusal_gets_its_own_message_with_the_servers_words(
    fake, admin, step, words, code, advice
):
    status, message = recorded_refusal(step, words)
    fake.faults["PATCH"] = refuse(status, message)

    answer = act(admin, "/api/v1/cluster-queues/prod/kueue/research/", "pause").json()

    (entry,) = rows(admin, "audit")
    (request,) = entry["steps"][0]["requests"]
    assert (answer["code"], entry["outcome"], request["outcome"]) == (code, "failed", "failed")
    assert advice in answer["detail"]
    assert message in answer["detail"]


def test_a_preview_of_a_dump_names_what_kueue_then_evicted_and_the_time_lost(admin):
    before, step = "04-stop-cluster-queue/05-resume", "04-stop-cluster-queue/06-draining"
    load_bytes(recording(f"{before}.json"))
    evicted = json.loads(recording(f"{step}.truth.json"))["evicted"]

    found = preview(admin, url_of(admin, "cluster-queues", "research"), "drain")

    assert sorted(found["evicts"]) == sorted(eviction["workload"] for eviction in evicted)
    assert [loss["workload"] for loss in found["lost"]] == found["evicts"]
    assert found["kubectl"] == [
        """kubectl patch clusterqueues.kueue.x-k8s.io research --type merge -p """
        """'{"spec":{"stopPolicy":"HoldAndDrain"}}'"""
    ]


def test_a_priority_that_kueue_would_ignore_is_refused(admin):
    """In the recording the label was taken, could not be removed, and did nothing."""
    load_bytes(recording("07-priority/04-workload-class-ref.json"))

    answer = act(
        admin,
        url_of(admin, "workloads", "pod-class"),
        "set-priority",
        priority_class="high",
        dry_run=True,
    )

    assert (answer.status_code, "ignores the job's label" in answer.json()["detail"]) == (400, True)
