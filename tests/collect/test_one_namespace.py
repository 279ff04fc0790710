"""With only the rights that Kueue's role `batch-user` was recorded to have."""

import json
import re

import pytest

from dashboard.collect.clusters import PollTarget, enrol
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import preview
from tests.support.crawl import crawl
from tests.support.dumps import queue, recording, rows
from tests.support.fake_cluster import FakeCluster, refuse, send

STEP = "13-access-and-outage/01-roles"
TRUTH = json.loads(recording(f"{STEP}.truth.json"))


def only_in(namespace):
    """A fault for every request. Discovery and reviews are open to all."""

    def fault(handler, proceed):
        path = handler.path.partition("?")[0]
        is_open = re.fullmatch(r"/version|/api/v1|/apis(/[^/]+/[^/]+)?|.*/selfsubject\w+", path)
        is_own = handler.command == "GET" and f"/namespaces/{namespace}/" in path
        return proceed() if is_open or is_own else refuse(403, "forbidden")(handler, proceed)

    return fault


def line_of(namespace):
    items = [
        {"metadata": {"name": position["workload"].partition("/")[2]}, **position}
        for position in TRUTH["positions"]["research"]
        if position["workload"].startswith(f"{namespace}/")
    ]
    return send({"items": items})


@pytest.fixture
def vision(db, settings, tmp_path):
    with FakeCluster(json.loads(recording(f"{STEP}.json"))["items"]) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS, settings.NAMESPACE = ["prod"], "vision"
        fake.faults = {"pendingworkloads": line_of("vision"), "": only_in("vision")}
        yield fake


def positions(client):
    return {
        row["job"]["name"]: (row["position"], row["local_position"])
        for row in rows(client, "workloads")
    }


@pytest.mark.also_on_postgresql
def test_positions_count_the_work_that_cannot_be_read(vision, admin):
    cluster = vision.settle()

    assert (cluster.error, cluster.warnings) == ("", [])
    assert positions(admin) == {"first": (2, 1), "third": (3, 2)}
    assert [row["job"]["name"] for row in rows(admin, "workloads", ordering="-position")] == [
        "third",
        "first",
    ]


def test_the_recorded_answer_of_the_visibility_api_is_understood(vision, admin, settings):
    answer = json.loads(TRUTH["observed"][0].partition(" answered ")[2])
    settings.NAMESPACE = "research"
    vision.faults = {"pendingworkloads": send(answer), "": only_in("research")}

    vision.poll()

    assert positions(admin) == {"running": (None, None), "second": (1, 1)}
    (training,) = rows(admin, "local-queues")
    assert (training["state"], training["pending"], training["admitted"]) == ("open", 1, 1)
    assert [(row["allocated"], row["available"]) for row in training["quotas"]] == [(4, None)]


@pytest.mark.also_on_postgresql
def test_what_cannot_be_read_is_unknown_and_no_fault(vision, admin):
    vision.settle()

    assert [rows(admin, path) for path in ("cluster-queues", "cohorts", "findings")] == [[], [], []]
    assert {row["blocked"] for row in rows(admin, "workloads")} == {False}
    assert rows(admin, "clusters")[0]["only_namespace"] == "vision"
    pages = crawl(admin, most_alike=1)
    assert {url: page.status_code for url, page in pages.items() if page.status_code >= 404} == {}
    assert "vision" in pages["/"].text
    assert not [url for url, page in pages.items() if "does not exist" in page.text]


@pytest.mark.parametrize("code", [403, 503])
def test_without_the_visibility_api_no_position_is_guessed(vision, admin, code):
    vision.poll()
    vision.faults["pendingworkloads"] = refuse(code)

    cluster = vision.poll()

    assert positions(admin) == {"first": (None, None), "third": (None, None)}
    assert (cluster.error, cluster.warnings[0][:27]) == ("", "Places in line are unknown,")


def test_a_fit_check_claims_nothing_about_quota(vision, admin):
    vision.settle()
    question = {"namespace": "vision", "local_queue": "training", "requests": {b.GPU: "1"}}

    fit = admin.post("/api/v1/fit/", question, content_type="application/json").json()

    assert (fit["outcome"], fit["position"]) == ("unknown", None)


@pytest.mark.parametrize(("action", "evicts"), [("pause", []), ("drain", ["ours/job-running"])])
def test_a_preview_names_who_is_stopped_but_not_who_starts(fake, admin, settings, action, evicts):
    settings.NAMESPACE = "ours"
    checking = b.condition("Admitted", holds=False)
    fake.put(b.workload("checking", admitted_in="research", conditions=[checking]))
    fake.settle()

    foreseen = preview(admin, rows(admin, "local-queues")[0]["url"], action)

    assert (foreseen["evicts"], foreseen["releases"]) == (evicts, ["ours/job-checking"])
    assert "Who would start is unknown, as only one namespace is read." in foreseen["warnings"]


@pytest.mark.parametrize(
    ("url", "claim"),
    [
        ("/local-queues/prod/kueue/vision/training/", "It has no quota"),
        ("/clusters/", "<dd>0</dd></div>\n      <div><dt>Pending"),
        ("/clusters/", ">None<"),
        ("/flavors/", "No flavors"),
        ("/findings/", "No open findings"),
        ("/fit/?queue={}&gpus=1", "None on"),
        ("/reports/waits/?group=cohort&period=today", ">None<"),
    ],
)
def test_no_page_calls_the_unknown_none(vision, admin, url, claim):
    vision.settle()

    page = admin.get(url.format(queue("vision/training").pk))

    assert (page.status_code, claim in page.text) == (200, False)
    assert "nly the namespace vision is read" in page.text


def test_metrics_name_the_cluster_queue_and_count_no_findings(vision, client, settings):
    settings.METRICS_TOKEN = "for-prometheus-alone"
    vision.settle()

    text = client.get("/metrics", headers={"Authorization": "Bearer for-prometheus-alone"}).text

    assert (set(re.findall(r'queue="(\w*)"', text)), "severity=" in text) == ({"research"}, False)


def test_one_namespaces_view_leaves_the_whole_clusters_data_alone(fake, admin, settings):
    fake.poll()
    settings.NAMESPACE = "ours"

    enrol(PollTarget("prod", "prod"))
    fake.poll()

    assert sorted(Cluster.objects.values_list("name", "namespace")) == [
        ("prod", ""),
        ("prod/ours", "ours"),
    ]
    assert len(rows(admin, "workloads", cluster="prod", state="deleted")) == 0
    assert len(rows(admin, "workloads", cluster="prod/ours")) == 2


def test_volcanos_work_is_shown_without_its_queues(volcano, admin, settings):
    settings.NAMESPACE, volcano.faults[""] = "ours", only_in("ours")
    volcano.put(*v.with_group(v.vcjob("late", "models", "Pending"), "Pending"))

    assert volcano.settle().error == ""

    assert {row["job"]["name"]: row["position"] for row in rows(admin, "workloads")} == {
        "train": None,
        "tune": None,
        "late": None,
    }
    assert rows(admin, "findings") == []
    (tune,) = rows(admin, "workloads", job_name="tune")
    assert "Not in line" not in admin.get(tune["url"].replace("/api/v1", "")).text
    assert max(page.status_code for page in crawl(admin, most_alike=1).values()) < 404
