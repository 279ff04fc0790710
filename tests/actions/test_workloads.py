"""Tests the actions on a workload, and what a member may do and see."""

import pytest

from tests.support import builders as b
from tests.support.acting import act, changes, edit, in_hours, preview, trail
from tests.support.dumps import rows
from tests.support.fake_cluster import refuse

KINDS = [
    ("batch/v1", "Job", "jobs"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets"),
    ("ray.io/v1", "RayJob", "rayjobs"),
    ("ray.io/v1", "RayCluster", "rayclusters"),
    ("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
    ("kubeflow.org/v2beta1", "MPIJob", "mpijobs"),
]


def url(client, job):
    return rows(client, "workloads", job_name=job)[0]["url"]


def owned_by(fake, api="batch/v1", kind="Job", uid="1"):
    def own(workload):
        workload["metadata"]["ownerReferences"][0] |= {"apiVersion": api, "kind": kind}

    edit(fake, "Workload", "job-waiting", own, "ours")
    metadata = {"namespace": "ours", "name": "waiting", "uid": uid}
    fake.put(
        {"apiVersion": api, "kind": kind, "metadata": metadata},
        b.kueue_object("WorkloadPriorityClass", "high", value=100),
    )
    fake.poll()


def follow(fake):
    raised = {"priority": 100, "priorityClassRef": {"name": "high"}}
    edit(fake, "Workload", "job-waiting", lambda workload: workload["spec"].update(raised), "ours")


@pytest.mark.parametrize(("api", "kind", "plural"), KINDS)
def test_a_priority_is_set_on_the_job_and_read_back_from_the_workload(
    fake, admin, api, kind, plural
):
    owned_by(fake, api, kind)
    fake.faults["PATCH"] = lambda handler, proceed: (
        "dryRun" in handler.path or follow(fake),
        proceed(),
    )

    answer = act(admin, url(admin, "waiting"), "set-priority", priority_class="high")

    assert (answer.status_code, admin.get(url(admin, "waiting")).json()["priority"]) == (200, 100)
    assert [request.partition("?")[0] for request in changes(fake)] == [
        f"PATCH /apis/{api}/namespaces/ours/{plural}/waiting"
    ]


def test_a_label_that_the_workload_has_not_followed_is_no_success(fake, admin):
    owned_by(fake)

    answer = act(admin, url(admin, "waiting"), "set-priority", priority_class="high")
    assert (answer.status_code, trail()) == (202, [("set-priority", "pending")])

    follow(fake)
    fake.poll()
    assert trail() == [("set-priority", "succeeded")]


def test_a_job_that_was_made_again_or_that_runs_is_not_touched(fake, admin):
    owned_by(fake, uid="2")

    codes = [
        act(admin, url(admin, job), "set-priority", priority_class="high").status_code
        for job in ("waiting", "running")
    ]

    assert (codes, fake.asked("PATCH")) == ([409, 409], [])


def test_a_member_deactivates_and_reactivates_their_own_workload(fake, member):
    own = url(member, "running")

    entry = act(member, own, "deactivate").json()["audit"]
    state = member.get(own).json()["state"]
    undone = act(member, entry["url"], "undo")

    assert (state, undone.status_code) == ("inactive", 200)
    assert fake.store.get("Workload", "ours", "job-running")["spec"]["active"] is True


def test_everything_else_is_for_admins(fake, admin, viewer, member):
    queue = "/api/v1/local-queues/prod/kueue/ours/main/"
    paused = act(admin, queue, "pause", until=in_hours(1)).json()["audit"]["url"]
    own, theirs = url(admin, "waiting"), url(admin, "secret-waiting")

    answers = [
        act(member, own, "set-priority", priority_class="nonsense", dry_run=True),
        act(member, own, ["deactivate"]),
        act(member, queue, "resume"),
        act(member, paused, "undo"),
        act(member, paused, "cancel"),
        act(viewer, own, "deactivate"),
        act(member, theirs, "deactivate"),
    ]

    assert ([answer.status_code for answer in answers], len(changes(fake))) == (
        [403] * 6 + [404],
        1,
    )


def test_a_members_preview_only_counts_other_teams_workloads(fake, admin, member):
    """Of the cohort's 6 cpu, 5 are then free. Ours asks for 6, and the guest for 4."""
    fake.put(b.workload("waiting", requests={"cpu": "6"}))
    fake.poll()
    own = url(member, "running")

    theirs, answer = preview(admin, own, "deactivate"), act(member, own, "deactivate")
    page = member.get(f"{url(member, 'waiting').replace('/api/v1', '')}actions/?action=deactivate")

    ours = answer.json()["preview"]
    assert theirs["starts"] == ["secret-space/job-secret-waiting"]
    assert (ours["starts"], ours["others"]["starts"], ours["evicts"]) == (
        [],
        1,
        ["ours/job-running"],
    )
    for response in (answer, page):
        assert (
            "secret" in response.text,
            "serviceaccount" in response.text,
            "127.0.0.1" in response.text,
        ) == (False,) * 3


def test_a_member_is_not_told_the_clusters_words(fake, member):
    fake.faults["PATCH"] = refuse(403, "secret words")

    answer = act(member, url(member, "waiting"), "deactivate")

    assert (answer.json()["code"], "secret" in answer.text + member.get("/api/v1/audit/").text) == (
        "missing-right",
        False,
    )


def test_a_member_sees_nothing_of_the_other_queues_of_an_action(fake, admin, member):
    queues = "/api/v1/cluster-queues/prod/kueue"
    act(
        admin,
        f"{queues}/research/",
        "move",
        resource="cpu",
        to="secret-queue",
        amount="1",
        until=in_hours(1),
    )
    act(admin, f"{queues}/secret-queue/", "maintenance", queues=["research"], until=in_hours(1))

    (entry,) = rows(member, "audit")
    pages = [
        "/audit/",
        entry["url"],
        entry["url"].replace("/api/v1", ""),
        "/cluster-queues/prod/kueue/research/",
    ]

    assert [step["name"] for step in entry["steps"]] == ["research"]
    assert ["secret" in member.get(page).text for page in pages] == [False] * 4
    assert "the-admin" in member.get(pages[-1]).text
