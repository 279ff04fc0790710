"""Tests closing a Kueue queue. The policies themselves are tested on a real API server."""

import pytest

from tests.support.acting import act, changes, closing_policies, preview
from tests.support.dumps import rows
from tests.support.fake_cluster import refuse

RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
MAIN = "/api/v1/local-queues/prod/kueue/ours/main/"
GUEST = "/api/v1/local-queues/prod/kueue/secret-space/secret-guest/"


def closed(client):
    lists = (rows(client, path, state="closed") for path in ("cluster-queues", "local-queues"))
    return {row["name"] for found in lists for row in found}


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda objects: objects.clear(), id="not installed"),
        pytest.param(
            lambda objects: objects[0]["spec"]["paramKind"].update(
                apiVersion="kueue.x-k8s.io/v1beta1"
            ),
            id="a version that is not served",
        ),
        pytest.param(lambda objects: objects.pop(1), id="no binding"),
        pytest.param(lambda objects: objects.pop(0), id="no policy"),
        pytest.param(
            lambda objects: objects[1]["spec"].update(validationActions=["Warn"]), id="only warns"
        ),
    ],
)
def test_with_no_policy_in_force_it_refuses_and_says_how_to_install_it(fake, admin, spoil):
    objects = closing_policies()
    spoil(objects)
    fake.put(*objects)

    answer = act(admin, MAIN, "close")

    assert (answer.status_code, fake.asked("PATCH")) == (409, [])
    assert "kubectl apply -f deploy/closing-policies.yaml" in answer.json()["detail"]


def test_policies_that_may_not_be_read_are_not_taken_for_missing(fake, admin):
    fake.faults["validatingadmissionpolicies"] = refuse(403)

    answer = act(admin, MAIN, "close").json()

    assert (answer["code"], "list on validatingadmissionpolicies" in answer["detail"]) == (
        "missing-right",
        True,
    )


def test_it_lists_the_served_kinds_that_would_still_get_in(fake, admin):
    objects = closing_policies()
    rules = objects[0]["spec"]["matchConstraints"]["resourceRules"]
    rules[2]["resources"].remove("rayclusters")
    fake.put(*objects)
    fake.serve(AppWrapper=None, SparkApplication=None, LeaderWorkerSet=None)

    warning = preview(admin, MAIN, "close")["warnings"][0]

    assert warning.endswith(": RayCluster and a Workload that is made directly.")


def test_with_the_shipped_policies_it_says_what_they_cannot_tell_apart(fake, admin):
    fake.put(*closing_policies())

    kinds, groups, workflows = preview(admin, MAIN, "close")["warnings"]

    assert kinds.endswith(": a Workload that is made directly.")
    assert groups.startswith("A new pod group would still get in")
    assert "the next steps of a running workflow would be refused" in workflows


def test_policies_that_refuse_only_jobs_still_close_and_it_says_how_to_update_them(fake, admin):
    objects = closing_policies()
    rules = objects[0]["spec"]["matchConstraints"]["resourceRules"]
    del rules[5:]
    rules[2]["resources"].remove("rayservices")
    fake.put(*objects)

    kinds, update = preview(admin, MAIN, "close")["warnings"]

    assert kinds.endswith(
        ": Pod, AppWrapper, SparkApplication, StatefulSet, LeaderWorkerSet, Deployment "
        "and a Workload that is made directly."
    )
    assert "update them with `kubectl apply -f deploy/closing-policies.yaml`" in update
    assert act(admin, MAIN, "close").status_code == 200


def test_opening_a_cluster_queue_opens_only_the_local_queues_that_it_closed(fake, admin):
    fake.put(*closing_policies())
    act(admin, GUEST, "close")

    assert act(admin, RESEARCH, "close").json()["reaches"] == ["ours/main"]
    assert closed(admin) == {"research", "main", "secret-guest"}
    assert act(admin, MAIN, "open").status_code == 409

    act(admin, RESEARCH, "open")
    assert (closed(admin), len(changes(fake))) == ({"secret-guest"}, 5)


def test_a_closed_queue_tells_its_users_and_refuses_in_the_fit_check(fake, admin, member):
    fake.put(*closing_policies())
    act(admin, RESEARCH, "close", reason="The team has moved")

    asked = {"namespace": "ours", "local_queue": "main", "requests": {"cpu": "1"}}
    fit = member.post("/api/v1/fit/", asked, content_type="application/json").json()

    assert (fit["outcome"], fit["cause"]) == ("never", "queue-closed")
    assert "The team has moved" in member.get(MAIN.removeprefix("/api/v1")).text
    assert rows(member, "workloads", job_name="waiting")[0]["cause"] == "quota-exhausted"
