"""Tests the feed of changes to queues."""

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, rows, stamp
from tests.support.pages import text

pytestmark = pytest.mark.also_on_postgresql


def written_by(made, **fields):
    """Each manager comes with the field of the spec that it owns."""
    made["metadata"]["managedFields"] = [
        {"manager": manager, "time": stamp(0), "fieldsV1": {"f:spec": {f"f:{field}": {}}}}
        for manager, field in fields.items()
    ]
    return made


def feed(client, path="changes", **query):
    columns = "name", "topic", "field", "before", "after", "manager"
    return {tuple(row[column] for column in columns) for row in rows(client, path, **query)}


def test_quota_policy_state_and_cohort_each_have_before_after_and_manager(viewer):
    load(b.flavor(), b.cluster_queue("a", b.quota(4), cohort="old"), at=minute(0))
    edited = b.cluster_queue("a", b.quota(6, borrow=2), cohort="new", stop="Hold")
    edited["spec"]["queueingStrategy"] = "StrictFIFO"
    owners = {"argocd": "resourceGroups", "kubectl": "stopPolicy", "helm": "cohortName"}
    load(b.flavor(), written_by(edited, **owners), at=minute(1))

    assert feed(viewer) == {
        ("a", "quota", "default · cpu · nominal", "4", "6", "argocd"),
        ("a", "quota", "default · cpu · borrowing limit", None, "2", "argocd"),
        ("a", "policy", "queueingStrategy", None, "StrictFIFO", None),
        ("a", "state", "stopPolicy", "None", "Hold", "kubectl"),
        ("a", "state", "state", "open", "paused", None),
        ("a", "cohort", "cohort", "old", "new", "helm"),
    }
    assert {(row["not_before"], row["at"]) for row in rows(viewer, "changes")} == {
        (stamp(0), stamp(1))
    }
    assert len(feed(viewer, topic="quota")) == 2
    assert feed(viewer, to=stamp(0.5)) == set()
    for page in "/changes/", "/cluster-queues/prod/kueue/a/":
        assert "argocd" in text(viewer.get(page))


def test_a_first_poll_work_and_another_spelling_are_no_changes(viewer):
    queue, respelled = (b.cluster_queue("a", b.quota(quantity)) for quantity in ("1", "1000m"))
    load(b.flavor(), queue, at=minute(0))
    load(b.flavor(), respelled, b.workload("w", admitted_in="a"), at=minute(1))

    assert feed(viewer) == set()


def test_a_queue_that_was_deleted_keeps_its_feed(viewer):
    for at, names in enumerate(["a", "ab", "a"]):
        load(b.flavor(), *(b.cluster_queue(name, b.quota(1)) for name in names), at=minute(at))

    own = rows(viewer, "cluster-queues/prod/kueue/b/changes")

    assert [(row["before"], row["after"]) for row in own] == [("exists", None), (None, "exists")]
    assert feed(viewer, "cluster-queues/prod/kueue/a/changes") == set()


def test_volcanos_changes_are_in_its_own_words(viewer):
    rest = [v.config_map(), v.node(), v.queue("root"), v.queue("science")]
    load(*rest, v.queue("q", deserved={b.GPU: "4"}), at=minute(0))
    load(*rest, v.queue("q", "science", "Closed", deserved={b.GPU: "8"}), at=minute(1))

    assert feed(viewer, name="q") == {
        ("q", "quota", f"{b.GPU} · deserved", "4", "8", None),
        ("q", "cohort", "parent", "root", "science", None),
        ("q", "state", "state", "open", "closed", None),
    }


def test_an_action_is_linked_to_the_change_that_it_made(admin, fake, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    url = "/api/v1/cluster-queues/prod/kueue/research/actions/"
    admin.post(url, {"action": "pause", "reason": "rack 4"}, content_type="application/json")
    fake.poll()

    (change,) = rows(admin, "changes", field="stopPolicy")

    assert admin.get(change["audit"]).json()["why"] == "rack 4"


def test_a_member_sees_the_changes_of_their_own_branch_and_no_other_team(member, outsider):
    load(*b.two_teams(), at=minute(0))
    edited = b.two_teams()
    for manifest in edited:
        if manifest["kind"] in ("ClusterQueue", "LocalQueue"):
            manifest["spec"]["stopPolicy"] = "Hold"
        if manifest["kind"] == "ClusterQueue":
            manifest["spec"]["namespaceSelector"] = {"matchLabels": {"team": "secret-team"}}
    load(*edited, at=minute(1))

    assert {row[0] for row in feed(member)} == {"research", "main"}
    assert "secret" not in member.get("/api/v1/changes/").text + member.get("/changes/").text
    assert feed(outsider) == set()
    assert member.get("/api/v1/cluster-queues/prod/kueue/secret-queue/changes/").status_code == 404
