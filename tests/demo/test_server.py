"""Patches and their refusals, on the simulated API server."""

import gzip
import json
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import Mock

import pytest
import urllib3
import yaml

from dashboard.demo.writes import APPLY
from tests.support import builders as b
from tests.support.demo_client import call
from tests.support.dumps import RECORDINGS
from tests.support.fake_cluster import FakeCluster
from tests.support.processes import ROOT

RESEARCH = "/apis/kueue.x-k8s.io/v1beta2/clusterqueues/research"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


def recorded(name):
    return json.loads(gzip.decompress((RECORDINGS.parent / f"{name}.json.gz").read_bytes()))


def moves_the_queue(request):
    """No action does, so the simulated cluster has no rule for it."""
    spec = request["body"].get("spec", {}) if isinstance(request["body"], dict) else {}
    return "parent" in spec or "clusterQueue" in spec


@pytest.mark.parametrize(
    ("scenario", "before", "step"),
    [
        ("kueue/05-quota-change", "04-raise-for-strict-head", "05-refused-edits"),
        ("kueue/05-quota-change", "05-refused-edits", "06-overcommitted-cohort"),
        ("volcano/hierarchy", "04-reclaim", "05-quota-edits-dry-run"),
        ("volcano/edit-while-closing", "01-refused", "01-refused"),
        ("volcano/pause-hierarchy", "02-resumed", "01-leaf-paused"),
        ("volcano/pause-hierarchy", "01-leaf-paused", "02-resumed"),
        ("volcano/priority", "02-patched", "02-patched"),
    ],
)
def test_recorded_patches_get_the_recorded_codes(scenario, before, step):
    requests = recorded(f"{scenario}/{step}.truth")["requests"]
    patches = [it for it in requests if it.get("method") == "PATCH" and not moves_the_queue(it)]
    expected = [patch.get("code") or patch["status"] for patch in patches]
    codes = []

    with FakeCluster(recorded(f"{scenario}/{before}")["items"], scenario.split("/")[:1]) as cluster:
        for patch, code in zip(patches, expected, strict=True):
            if code != 409 and "metadata" in patch["body"]:  # Our versions are our own.
                patch["body"]["metadata"].pop("resourceVersion", None)
            answer = call(cluster, "PATCH", patch["path"], patch["body"], patch["contentType"])
            codes.append(answer.status)

    assert codes == expected != []


@pytest.fixture
def cluster():
    with FakeCluster(b.two_teams()) as cluster:
        yield cluster


def research(cluster):
    return call(cluster, "GET", RESEARCH).json()


@pytest.mark.parametrize(
    "removal",
    [{"metadata": {"labels": {"a/b": None}}}, [{"op": "remove", "path": "/metadata/labels/a~1b"}]],
)
def test_a_removed_label_goes_but_not_in_a_dry_run(cluster, removal):
    call(cluster, "PATCH", RESEARCH, {"metadata": {"labels": {"a/b": "c"}}})

    assert call(cluster, "PATCH", f"{RESEARCH}?dryRun=All", removal).status == 200
    assert research(cluster)["metadata"]["labels"] == {"a/b": "c"}
    assert call(cluster, "PATCH", RESEARCH, removal).status == 200
    assert "labels" not in research(cluster)["metadata"]


@pytest.mark.parametrize(
    ("guard", "code"),
    [
        ({"op": "replace", "path": "/metadata/resourceVersion", "value": "1"}, 409),
        ({"op": "replace", "path": "/metadata/uid", "value": "another"}, 422),
        ({"op": "test", "path": "/metadata/uid", "value": "another"}, 422),
        ({"op": "remove", "path": "/spec/missing"}, 422),
    ],
)
def test_a_refused_patch_changes_nothing(cluster, guard, code):
    before, hold = research(cluster), {"op": "add", "path": "/spec/stopPolicy", "value": "Hold"}

    assert call(cluster, "PATCH", RESEARCH, [hold, guard]).status == code
    assert research(cluster) == before


def test_a_patch_reaches_either_the_status_or_the_rest(cluster):
    def both(mark):
        return {"metadata": {"labels": {"mark": mark}}, "status": {"mark": mark}}

    call(cluster, "PATCH", f"{RESEARCH}/status", both("status"), APPLY)
    assert "labels" not in research(cluster)["metadata"]
    call(cluster, "PATCH", RESEARCH, both("rest"))

    now = research(cluster)
    assert (now["metadata"]["labels"]["mark"], now["status"]["mark"]) == ("rest", "status")


def test_only_the_kueue_demo_has_the_policies_that_we_ship(kueue_demo, cluster):
    shipped = list(yaml.safe_load_all((ROOT / "deploy/closing-policies.yaml").read_text()))
    expressions = dict.fromkeys(("matchConditions", "validations"))

    def specs(objects):
        return {(it["kind"], it["metadata"]["name"]): it["spec"] | expressions for it in objects}

    served = [
        policy for end in ("ies", "ybindings") for policy in kueue_demo.get(POLICIES + end)["items"]
    ]

    assert specs(served) == specs(shipped)
    assert call(cluster, "GET", f"{POLICIES}ies").json()["items"] == []


def test_the_body_of_a_refused_request_is_not_taken_for_the_next_request(cluster):
    labels = {"metadata": {"labels": {"mark": "x"}}}

    assert call(cluster, "PATCH", f"{RESEARCH}-gone", labels).status == 404
    assert call(cluster, "PATCH", RESEARCH, labels).status == 200


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Content-Length": "65537"}, 413),
        ({"Content-Length": "-1"}, 411),
        ({"Transfer-Encoding": "chunked"}, 411),
    ],
)
def test_a_body_that_is_left_unread_ends_the_connection(cluster, headers, code):
    with closing(HTTPConnection(*cluster.server_address, timeout=10)) as connection:
        connection.request("PATCH", RESEARCH, headers=headers)
        answer = connection.getresponse()

    assert (answer.status, answer.headers["Connection"]) == (code, "close")


def test_one_connection_serves_many_requests(cluster, monkeypatch):
    monkeypatch.setattr(cluster, "get_request", accept := Mock(wraps=cluster.get_request))

    assert research(cluster) == research(cluster)
    assert accept.call_count == 1


def test_a_stopped_cluster_does_not_answer_on_a_connection_that_it_kept(cluster):
    research(cluster)
    cluster.stop()

    with pytest.raises(urllib3.exceptions.MaxRetryError):
        research(cluster)
