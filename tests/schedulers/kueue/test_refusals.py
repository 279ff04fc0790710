"""Tests that Kueue's messages outrank our model. They are worded as in Kueue's source."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load, minute, rows_written
from tests.support.fit import fit
from tests.support.kueue_requests import AFFINITY, NO_ROOM, SELECTS, SPOT, TAINT, refused, verdict
from tests.support.waiting import column, detail, one_queue, with_spec, with_status

SHORT = "insufficient unused quota for cpu in flavor spare, 1 more needed"


@pytest.mark.parametrize("free", [0, 1])
def test_a_refused_flavor_blocks_all_that_select_alike_with_or_without_room(viewer, free):
    running = b.workload("running", admitted_in="cq")
    first, same = refused("w", AFFINITY, pod=SELECTS), b.workload("same", pod=SELECTS)
    load(*one_queue(b.quota(1 + free)), running, first, same, b.workload("plain"))

    assert verdict(viewer) == verdict(viewer, "same") == ("node-affinity-mismatch", True)
    assert not detail(viewer, "plain")["blocked"]


def test_a_workload_waits_for_the_flavor_that_kueue_has_not_refused(viewer):
    running = b.workload("running", admitted_in="cq", on="spare")
    queue = one_queue(b.quota(9), b.quota(1, flavor="spare"))
    load(*queue, b.flavor("spare"), running, refused("w", AFFINITY, SHORT, pod=SELECTS))

    assert verdict(viewer) == ("quota-exhausted", False)
    assert "on spare" in detail(viewer, "w")["explanation"]["text"]


def test_the_newer_message_of_the_first_equal_workload_outranks_an_older_one(viewer):
    short = SHORT.replace("spare", "default")
    first, later = (
        refused("w", short, pod=SELECTS, priority=1),
        refused("later", AFFINITY, pod=SELECTS),
    )
    load(*one_queue(b.quota(1)), b.workload("running", admitted_in="cq"), first, later)

    assert verdict(viewer, "later") == ("quota-exhausted", False)


def test_a_refusal_from_before_the_workload_was_edited_is_not_believed(viewer):
    workload = refused("w", AFFINITY, pod=SELECTS)
    workload["metadata"]["generation"] = 2
    workload["status"]["conditions"][0]["observedGeneration"] = 1
    load(*one_queue(b.quota(1)), workload)

    assert verdict(viewer) == ("fits-but-not-retried", False)


@pytest.mark.parametrize(
    ("taints", "cause"), [([SPOT], "untolerated-taint"), ([], "fits-but-not-retried")]
)
def test_a_taint_is_believed_while_the_flavor_has_it(viewer, taints, cause):
    flavor = b.flavor(nodeTaints=taints, tolerations=[{"key": "spot", "operator": "Exists"}])
    queue = [made for made in one_queue(b.quota(1)) if made["kind"] != "ResourceFlavor"]
    load(*queue, flavor, refused("w", TAINT))

    assert verdict(viewer)[0] == cause


def test_a_message_that_flaps_between_resource_groups_writes_no_workload(viewer):
    queue = [made for made in one_queue(b.quota(0)) if made["kind"] != "ResourceFlavor"]
    cluster = (*queue, b.flavor(nodeLabels={"net": "ib"}))
    load(*cluster, refused("w", SHORT, pod=SELECTS))

    with rows_written() as tables:
        load(*cluster, refused("w", AFFINITY, pod=SELECTS), at=minute(1))

    assert "dashboard_workload" not in tables


def test_an_unknown_message_is_quoted_and_is_no_cause(viewer):
    load(*one_queue(b.quota(1)), refused("w", "the moon is in the wrong phase", prefix=""))

    assert verdict(viewer) == (None, False)
    assert "“the moon is in the wrong phase”" in detail(viewer, "w")["explanation"]["text"]


@pytest.mark.parametrize(
    ("message", "is_blocked"),
    [
        ("no topology domains at level: block", True),
        ("podset slice topology block is above the podset topology rack", True),
        (NO_ROOM + 'nodeSelector: 3, taint "gpu=true:NoSchedule": 1', True),
        (NO_ROOM + 'nodeSelector: 3, resource "cpu": 1', False),
        (NO_ROOM + 'taint "node.kubernetes.io/not-ready:NoSchedule": 4', False),
        ('topology "tree" allows to fit only 1 out of 2 pod(s)', False),
    ],
)
def test_a_topology_blocks_only_if_no_job_that_ends_would_help(viewer, message, is_blocked):
    load(*one_queue(b.quota(9)), refused("w", message), b.workload("same"))

    assert verdict(viewer) == verdict(viewer, "same") == ("topology-no-fit", is_blocked)


def with_check(made, **rule):
    strategy = {"admissionChecks": [{"name": "nodes"} | rule]}
    is_queue = made["kind"] == "ClusterQueue"
    return with_spec(made, admissionChecksStrategy=strategy) if is_queue else made


@pytest.mark.parametrize(
    ("flavors", "outcome"), [([], "waits"), (["default"], "waits"), (["spare"], "starts")]
)
def test_a_new_job_waits_for_the_checks_of_the_flavor_that_it_gets(viewer, flavors, outcome):
    controller = {"controllerName": "kueue.x-k8s.io/provisioning-request"}
    active = {"conditions": [b.condition("Active")]}
    queue = one_queue(b.quota(1), b.quota(1, flavor="spare"))
    load(
        *(with_check(made, onFlavors=flavors) for made in queue),
        b.flavor("spare"),
        b.kueue_object("AdmissionCheck", "nodes", spec=controller, status=active),
    )

    answer = fit(viewer, 1)

    assert answer["outcome"] == outcome
    assert ("nodes to be provisioned" in answer["text"]) == (outcome == "waits")


@pytest.mark.parametrize(
    ("message", "eta"),
    [
        ("Waiting for resources. ETA: 2027-01-02T10:00:00+01:00", "2027-01-02T09:00:00Z"),
        ("Waiting for resources. ETA: 2027-13-45T09:00:00Z", None),
        ("Waiting for {resources}.", None),
    ],
)
def test_a_pending_check_is_quoted_with_its_eta(viewer, message, eta):
    workload = b.workload("w", admitted_in="cq", conditions=[b.condition("Admitted", False)])
    checks = [{"name": "nodes", "state": "Pending", "message": message}]
    load(*one_queue(b.quota(1)), with_status(workload, admissionChecks=checks))

    shown = detail(viewer, "w")

    assert column(viewer, "cause") == {"w": "admission-check-pending"}
    assert message in shown["explanation"]["text"]
    assert shown["check_eta"] == eta
    html = viewer.get(shown["url"].replace("/api/v1", "")).text
    assert ("Only a wait for quota or nodes can be estimated.</small>" in html) == (eta is None)
    assert ("own ETA" in html) == (eta is not None)
