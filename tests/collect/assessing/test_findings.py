"""A finding's life over polls."""

from dashboard.models import Finding
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, minute, rows, rows_written, stamp
from tests.support.fake_cluster import refuse
from tests.support.findings import BROKEN, FLAVOR, changed, checked_by, cq, the_finding
from tests.support.pages import text


def test_a_finding_is_first_seen_resolved_and_comes_back_as_itself(viewer):
    load(FLAVOR, BROKEN, at=minute(0))
    first = the_finding(viewer)
    load(FLAVOR, cq("cq", b.quota(1, b.GPU), b.quota(1, flavor="defualt")), at=minute(1))
    moved = the_finding(viewer)
    load(FLAVOR, cq(), at=minute(2))
    assert rows(viewer, "findings") == []
    resolved = the_finding(viewer, status="resolved")
    load(FLAVOR, BROKEN, at=minute(3))

    assert first | {"url": ""} == {
        **dict.fromkeys(["namespace", "reopened_at", "resolved_at"]),
        **dict.fromkeys(["silenced_at", "silenced_by", "silence_reason"]),
        "url": "",
        "cluster": "prod",
        "scheduler": "kueue",
        "rule": "flavor-missing",
        "severity": "error",
        "kind": "ClusterQueue",
        "name": "cq",
        "object_url": "http://testserver/api/v1/cluster-queues/prod/kueue/cq/",
        "field": "spec.resourceGroups[0].flavors[0].name",
        "message": "Without the ResourceFlavor defualt, the queue admits no job at all. "
        "Did you mean default?",
        "fix": "Correct the name, or create the ResourceFlavor.",
        "status": "open",
        "first_seen_at": stamp(0),
    }
    assert moved == first | {"field": "spec.resourceGroups[1].flavors[0].name"}
    assert resolved == moved | {"status": "resolved", "resolved_at": stamp(2)}
    assert the_finding(viewer) == first | {"reopened_at": stamp(3)}


def test_a_missing_reference_counts_once_two_polls_agree(fake, viewer):
    fake.settle()
    fake.put(cq("passing", b.quota(1, flavor="late")), cq("lasting", b.quota(1, flavor="never")))
    seen_at = fake.poll().polled_at
    assert rows(viewer, "findings", rule="flavor-missing") == []

    fake.put(b.flavor("late"))
    fake.poll()

    found = Finding.objects.get(rule="flavor-missing")
    assert (the_finding(viewer)["name"], found.first_seen_at) == ("lasting", seen_at)
    assert the_finding(viewer, "local-queue-missing")["name"] == "secret-nowhere"


def test_what_kueue_itself_reports_counts_at_once(fake, viewer):
    status = {"conditions": [b.condition("Active", False, "FlavorNotFound")]}
    fake.put(changed(BROKEN, status=status))

    fake.poll()

    assert the_finding(viewer)["name"] == "cq"


def test_a_kind_that_cannot_be_read_neither_makes_findings_nor_resolves_them(fake, viewer):
    fake.put(BROKEN)
    fake.settle()
    before = rows(viewer, "findings")
    fake.faults["resourceflavors"] = refuse(403)
    fake.put(cq("new", b.quota(1, flavor="unseen")))

    fake.settle()

    assert rows(viewer, "findings") == before
    assert "these rules are not run" in text(viewer.get("/findings/"))


def test_a_broken_queue_has_a_finding_though_what_breaks_it_cannot_be_read(fake, viewer):
    status = {"conditions": [b.condition("Active", False, "AdmissionCheckNotFound", "No budget")]}
    fake.faults["admissionchecks"] = refuse(403)
    fake.put(changed(checked_by("budget"), status=status))

    fake.settle()

    assert "Kueue says: No budget" in the_finding(viewer, "cluster-queue-inactive")["message"]


def test_labels_that_can_no_longer_be_read_are_not_judged(fake, viewer):
    fake.put(b.namespace("ours"))
    fake.settle()
    fake.faults["namespaces"] = refuse(403)
    selective = cq("research", namespaceSelector={"matchLabels": {"team": "ml"}})
    fake.put(b.namespace("ours", team="ml"), selective)

    fake.settle()

    assert rows(viewer, "findings", rule="namespace-not-selected") == []
    assert "namespace-not-selected" in text(viewer.get("/findings/"))


def test_losing_volcanos_config_map_changes_no_finding(volcano, viewer):
    queues = [v.queue("top"), v.queue("leaf", "top", deserved={"cpu": "1"})]
    volcano.put(v.config_map("proportion"), *queues, v.pod_group("fine", "top", "Pending"))
    volcano.settle()
    before = the_finding(viewer, "field-ignored", name="leaf")
    volcano.faults["configmaps"] = refuse(403)

    volcano.settle()

    assert the_finding(viewer, "field-ignored", name="leaf") == before
    assert rows(viewer, "findings", rule="podgroup-in-parent-queue") == []


def test_a_change_of_counts_alone_writes_no_finding(fake):
    fake.put(BROKEN)
    fake.settle()
    fake.put(changed(BROKEN, status=BROKEN["status"] | {"pendingWorkloads": 3}), b.workload("new"))

    with rows_written() as tables:
        fake.poll()

    assert "dashboard_queue" in tables
    assert "dashboard_finding" not in tables


def test_a_change_of_labels_or_of_work_alone_is_noticed(fake, viewer):
    ours = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ours", "labels": {}}}
    selective = cq("research", namespaceSelector={"matchLabels": {"team": "ml"}})
    fake.put(ours, selective, b.workload("odd", requests={"example.com/fpga": "1"}))
    fake.settle()
    rules = {"namespace-not-selected", "resource-not-covered"}
    assert rules <= {finding["rule"] for finding in rows(viewer, "findings")}

    fake.put(changed(ours, metadata={"labels": {"team": "ml"}}))
    fake.poll()
    assert the_finding(viewer, "namespace-not-selected", status="resolved")
    fake.store.delete(fake.store.get("Workload", "ours", "job-odd"))
    fake.poll()

    assert {finding["rule"] for finding in rows(viewer, "findings", status="resolved")} == rules
