"""A namespace's LimitRanges and ResourceQuotas cost a poll little, and a dump may lack them."""

from datetime import timedelta

import pytest

from dashboard.collect.assessing import findings, queues
from dashboard.collect.history.retention import tidy
from dashboard.kube.kinds import LIMIT_RANGE, RESOURCE_QUOTA, RUNTIME_CLASS
from dashboard.models import Cluster, ObjectRevision, SupportObject, UnreadableObject
from tests.support import builders as b
from tests.support.dumps import load, minute
from tests.support.fake_cluster import refuse, send


def resource_quota(namespace, used):
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"namespace": namespace, "name": "compute"},
        "spec": {"hard": {"cpu": "9"}},
        "status": {"used": {"cpu": used}},
    }


def unread():
    (installation,) = Cluster.objects.get().installations
    return installation.unread_kinds


def stored_quotas():
    return list(SupportObject.objects.filter(kind="ResourceQuota").values_list("name", flat=True))


@pytest.fixture
def recomputed(monkeypatch):
    """Record the cluster queues that each assessment reads, and each run of the settings' rules."""
    calls, assess, review = [], queues._assess, findings.review_settings

    def note_assessment(scope, affected):
        # The empty name stands for workloads with no local queue, which are always looked at.
        calls.append(affected.cluster_queues and affected.cluster_queues - {""})
        return assess(scope, affected)

    def note_review(scope):
        calls.append("rules")
        return review(scope)

    monkeypatch.setattr(queues, "_assess", note_assessment)
    monkeypatch.setattr(findings, "review_settings", note_review)
    return calls


@pytest.mark.parametrize(("namespace", "expected"), [("lab", [{"lab"}]), ("idle", [])])
def test_a_change_of_use_reassesses_only_where_its_namespace_waits(
    fake, recomputed, namespace, expected
):
    fake.put(b.namespace("lab"), b.cluster_queue("lab", b.quota(1)))
    fake.put(b.local_queue("lab", "main", "lab"), resource_quota(namespace, "1"))
    fake.put(b.workload("big", namespace="lab", requests={"cpu": "5"}))
    fake.settle()
    recomputed.clear()
    fake.put(resource_quota(namespace, "2"))

    fake.poll()

    assert recomputed == expected


def test_volcano_is_not_reassessed_for_a_namespace_in_which_nothing_waits(volcano, recomputed):
    volcano.settle()
    recomputed.clear()
    volcano.put(resource_quota("idle", "2"))

    volcano.poll()

    assert (recomputed, stored_quotas()) == ([], ["idle/compute"])


def test_one_that_cannot_be_parsed_is_forgotten_once_it_can(fake):
    fake.put(resource_quota("ours", "lots"))
    fake.poll()
    assert UnreadableObject.objects.count() == 1
    fake.put(resource_quota("ours", "1"))

    fake.poll()

    assert (UnreadableObject.objects.count(), stored_quotas()) == (0, ["ours/compute"])


def test_with_one_namespaces_rights_a_refusal_is_no_warning(fake, settings):
    settings.SERVED_CONTEXTS, settings.NAMESPACE = ["prod"], "ours"
    fake.put(resource_quota("ours", "1"))
    fake.faults["limitranges"] = refuse(403)
    fake.faults["pendingworkloads"] = send({"items": []})

    cluster = fake.poll()

    assert cluster.namespace == "ours"
    assert (cluster.warnings, stored_quotas()) == ([], ["ours/compute"])


def test_a_dump_says_nothing_about_a_kind_that_it_lacks(db):
    load(*b.two_teams(), resource_quota("ours", "1"), at=minute(0))
    assert unread() & {LIMIT_RANGE, RUNTIME_CLASS, RESOURCE_QUOTA} == {LIMIT_RANGE, RUNTIME_CLASS}

    load(*b.two_teams(), at=minute(1))
    assert stored_quotas() == ["ours/compute"]

    load(*b.two_teams(), at=minute(2), kinds=["resourcequotas", "limitranges"])
    assert (stored_quotas(), LIMIT_RANGE in unread()) == ([], False)


def test_past_use_is_kept_only_as_long_as_other_details(db, settings):
    for number in range(3):
        load(*b.two_teams(), resource_quota("ours", str(number)), at=minute(number))
    later = minute(0) + timedelta(days=settings.DETAIL_DAYS + 2)
    load(*b.two_teams(), resource_quota("ours", "2"), at=later)

    tidy(Cluster.objects.get())

    assert ObjectRevision.objects.filter(kind="ResourceQuota").count() == 1
