"""Checks when a stall of a whole cluster is claimed, and what users are then told."""

from io import StringIO

import pytest
from django.core.management import call_command
from django.utils import timezone

from dashboard.models import ObjectRevision
from dashboard.models.revisions import CLUSTER
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import preview
from tests.support.clocks import every_clock_off_by
from tests.support.dumps import load, minute, rows, rows_written, stamp
from tests.support.fake_cluster import refuse
from tests.support.findings import changed
from tests.support.fit import ask, fit
from tests.support.stalls import (
    KUEUE,
    QUEUES,
    TOLD_TO_WAIT,
    admitted,
    pods_ready_settings,
    running,
)

BLOCKS, FITS = pods_ready_settings(), b.workload("fits")
STUCK = admitted("secret-stuck")
TOLD = b.workload("secret-told", "secret-space", conditions=[TOLD_TO_WAIT])
DOWN, UNREADY, SILENT = "controller-down", "unready-workloads", "controller-unresponsive"


def stalls(client, **query):
    (cluster,) = rows(client, "clusters", **query)
    return cluster["stalls"]


def reasons(client, **query):
    return [stall["reason"] for stall in stalls(client, **query)]


def details(client, job, **query):
    (row,) = (row for row in rows(client, "workloads") if row["job"]["name"] == job)
    return client.get(row["url"], query).json()


def created_at(manifest, number):
    return changed(manifest, metadata={"creationTimestamp": stamp(number)})


def recovering(since):
    lost = b.condition("PodsReady", False, "WaitForRecovery", at=stamp(since))
    return b.workload("lost", "secret-space", admitted_in="secret-queue", conditions=[lost])


def holding(*conditions):
    return b.workload("holds", "secret-space", admitted_in="secret-queue", conditions=conditions)


_NEW_QUEUE = b.local_queue("ours", "new", "research", status={})
_COUNTS_NONE = {"conditions": [b.condition("Active")], "pendingWorkloads": 0}
_IDLE_QUEUE = b.local_queue("ours", "idle", "research", status=_COUNTS_NONE)
_UNSEEN = created_at(b.workload("unseen", queue="idle"), -10)
_WAITS = "scheduler-stalled", "waits"
_BRIEF = [], "waiting-for-pods-ready", "waits"
_NOTHING = [], "fits-but-not-retried", "starts"
_SUSPECTED = [SILENT], "scheduler-stalled", "unknown"
SITUATIONS = {
    "no replica": ([running(KUEUE, available=0)], [DOWN], *_WAITS),
    "scaled to zero": ([running(KUEUE, 0, 0)], [DOWN], *_WAITS),
    "a rolling update": ([running(KUEUE, 2, 1)], *_NOTHING),
    "a Deployment with no status": ([KUEUE | {"status": {}}], *_NOTHING),
    "unavailable, but admitting": (
        [running(KUEUE, available=0), admitted("late", True, stamp(-10))],
        *_NOTHING,
    ),
    "an ignored queue": ([created_at(_NEW_QUEUE, -10)], *_SUSPECTED),
    "an uncounted workload": ([_IDLE_QUEUE, _UNSEEN], *_SUSPECTED),
    "a queue that is just made": ([created_at(_NEW_QUEUE, -1)], *_NOTHING),
    "an ignored queue, and a replica": ([created_at(_NEW_QUEUE, -10), running(KUEUE)], *_NOTHING),
    "an admission since": (
        [created_at(_NEW_QUEUE, -10), admitted("late", True, stamp(-5))],
        *_NOTHING,
    ),
    "blockAdmission": ([BLOCKS, STUCK], [UNREADY], *_WAITS),
    "a message in another queue": ([TOLD, STUCK], [UNREADY], *_WAITS),
    "no PodsReady condition": ([BLOCKS, holding()], [UNREADY], *_WAITS),
    "only reserved": ([BLOCKS, holding(b.condition("Admitted", False))], [UNREADY], *_WAITS),
    "finished unready": ([BLOCKS, holding(b.condition("Finished"))], *_NOTHING),
    "just admitted": ([BLOCKS, admitted("new", at=stamp(-1))], *_BRIEF),
    "a pod just lost": ([BLOCKS, recovering(-1)], *_BRIEF),
    "a stale message": ([TOLD, admitted("ready", True)], *_NOTHING),
    "all are ready": ([BLOCKS, admitted("ready", True)], *_NOTHING),
    "blockAdmission is off": ([pods_ready_settings(False), TOLD, STUCK], *_NOTHING),
    "no sign of blockAdmission": ([STUCK], *_NOTHING),
}


@pytest.mark.parametrize(
    ("objects", "expected", "cause", "outcome"), SITUATIONS.values(), ids=SITUATIONS
)
def test_a_stall_is_claimed_only_from_facts(admin, objects, expected, cause, outcome):
    load(*QUEUES, FITS, *objects)

    assert reasons(admin) == expected
    assert details(admin, "fits")["cause"] == cause
    assert fit(admin, 1)["outcome"] == outcome


def test_a_lack_of_quota_stays_the_cause_but_gets_no_estimate(admin):
    big = b.workload("big", requests={"cpu": "2"})
    load(*QUEUES, BLOCKS, admitted("mine", namespace="ours"), big)

    answer = details(admin, "big")

    causes = [obstacle["cause"] for obstacle in answer["explanation"]["obstacles"]]
    assert causes == ["quota-exhausted", "scheduler-stalled"]
    assert answer["no_estimate"]["reason"] == "stalled"
    assert fit(admin, 3)["outcome"] == "never"


def test_an_unready_job_is_evicted_by_the_timeout_that_applies_to_it(admin):
    load(*QUEUES, BLOCKS, STUCK, recovering(-5))

    (stall,) = stalls(admin)

    times = {workload["job_name"]: workload["evicts_at"] for workload in stall["workloads"]}
    assert times == {"secret-stuck": "2026-03-01T09:35:00Z", "lost": "2026-03-01T09:15:00Z"}
    assert stall["text"].endswith("due at 2026-03-01 09:15 UTC.")
    assert "An eviction by timeout is due" in admin.get("/").text


def test_a_member_learns_only_the_number_of_other_teams_unready_jobs(admin, member):
    load(*QUEUES, BLOCKS, FITS, STUCK, admitted("mine", namespace="ours"))
    workload = details(admin, "fits")["url"]
    paths = (
        "/",
        "/clusters/",
        "/findings/",
        "/workloads/",
        workload,
        workload.replace("/api/v1", ""),
    )

    for path in (*paths, "/api/v1/clusters/", "/api/v1/findings/"):
        assert "secret-stuck" in admin.get(path).text
        shown = member.get(path).text
        assert "secret" not in shown
        assert "mine" in shown
        assert "1 other job" in shown
    assert "secret" not in str(fit(member, 1))
    assert details(member, "mine")["url"] in member.get("/api/v1/findings/").text


def test_the_list_of_clusters_marks_a_stalled_one(admin):
    load(*QUEUES, running(KUEUE, available=0))
    load(*QUEUES, running(KUEUE), cluster="other")

    page = admin.get("/clusters/").text

    assert page.count("Stalled") == page.count("prod: Kueue is down") == 1


def test_a_preview_promises_no_start_unless_the_change_ends_the_stall(admin):
    research, big = "/api/v1/cluster-queues/prod/kueue/research/", {"cpu": "3"}
    raised = {"flavor": "default", "resource": "cpu", "nominal": "9"}
    mine = admitted("mine", namespace="ours")
    load(*QUEUES, BLOCKS, mine, b.workload("big", requests=big), TOLD)

    during = preview(admin, research, "set-quota", **raised)
    ended = preview(admin, research, "drain")

    assert during["starts"] == []
    assert any("1 workload would start" in caveat for caveat in during["doubts"])
    assert ended["evicts"] == ["ours/job-mine"]
    assert not any("blockAdmission" in caveat for caveat in ended["doubts"])


def test_a_preview_says_that_jobs_start_one_after_another(admin):
    research = "/api/v1/cluster-queues/prod/kueue/research/"
    load(*QUEUES, BLOCKS, *(b.workload(name, requests={"cpu": "3"}) for name in "ab"))

    for nominal, starts in (("3", 1), ("6", 2)):
        found = preview(
            admin, research, "set-quota", flavor="default", resource="cpu", nominal=nominal
        )
        assert len(found["starts"]) == starts
        assert ("one after another" in str(found["doubts"])) == (starts > 1)


def test_volcano_starts_nothing_while_its_scheduler_is_down(admin):
    job = v.with_group(v.vcjob("fits", "q", "Pending"), "Pending")
    down = running(v.deployment("v1.15.1"), available=0)
    load(v.queue("root"), v.queue("q"), v.node(), v.config_map(), down, *job)

    assert (reasons(admin), details(admin, "fits")["cause"]) == ([DOWN], "scheduler-stalled")
    answer = ask(admin, cluster_queue="q", requests={"cpu": 1}).json()
    assert (answer["outcome"], answer["cause"]) == ("waits", "scheduler-stalled")


@pytest.mark.parametrize(("release", "value"), [("v1.12.4", 1), ("v1.14.0", 0)])
def test_volcanos_broken_tree_is_on_the_banner_and_in_the_metric(admin, settings, release, value):
    settings.METRICS_TOKEN = "token"
    too_large = v.queue("q", capability={b.GPU: "17"})
    load(v.queue("root"), too_large, v.node(), v.config_map(), v.deployment(release))

    metrics = admin.get("/metrics", headers={"Authorization": "Bearer token"}).text

    labels = ("true", "broken-hierarchy") if value else ("", "")
    series = 'certain="{}",cluster="prod",reason="{}",scheduler="volcano"'.format(*labels)
    assert f"queuedeck_cluster_stalled{{{series}}} {value}.0" in metrics
    assert admin.get("/workloads/").text.count("Volcano has stopped scheduling") == value


def test_the_past_has_the_stall_of_its_time(admin):
    load(*QUEUES, BLOCKS, FITS, STUCK)
    load(*QUEUES, BLOCKS, FITS, admitted("secret-stuck", True), at=minute(1))

    assert (reasons(admin), reasons(admin, at=stamp(0))) == ([], [UNREADY])
    assert "secret-stuck" in details(admin, "fits", at=stamp(0))["explanation"]["text"]


@pytest.fixture
def polled(fake):
    """Add two queues of their own to the polled cluster, one of which has a job that fits."""
    fake.put(
        b.cluster_queue("apart", b.quota(1)),
        b.local_queue("ours", "apart", "apart"),
        b.workload("fits", queue="apart"),
    )
    fake.put(b.local_queue("secret-space", "main", "secret-queue"))
    for manifest in b.two_teams():
        if manifest["kind"] == "Workload":
            manifest["status"]["conditions"].append(b.condition("Finished"))
            fake.put(manifest)
    return fake


def test_a_poll_follows_a_stall_into_queues_that_have_not_changed(polled, admin):
    polled.put(STUCK)
    polled.settle()
    polled.put(TOLD)
    polled.poll()

    assert details(admin, "fits")["cause"] == "scheduler-stalled"
    assert len(rows(admin, "findings", rule="unready-job-blocks-admission", status="open")) == 1
    with rows_written() as tables:
        polled.poll()
    assert set(tables) == {"dashboard_cluster"}

    polled.put(b.workload("another", queue="apart"))  # The message is in another queue.
    polled.poll()
    assert reasons(admin) == [UNREADY]

    polled.put(admitted("secret-stuck", True))
    polled.settle()
    assert (reasons(admin), details(admin, "fits")["cause"]) == ([], "fits-but-not-retried")
    assert rows(admin, "findings", rule="unready-job-blocks-admission", status="open") == []


def test_a_wait_for_pods_is_reported_and_kept_only_once_it_has_lasted(polled, admin):
    polled.put(BLOCKS)
    polled.settle()
    history = ObjectRevision.objects.filter(kind=CLUSTER)
    revisions, now = history.count(), timezone.now().isoformat()

    for workload in (admitted("a", at=now), admitted("a", True, now), admitted("b", at=now)):
        polled.put(workload)
        polled.poll()
        assert (reasons(admin), history.count()) == ([], revisions)
    assert details(admin, "fits")["cause"] == "waiting-for-pods-ready"

    with every_clock_off_by(minutes=3):
        polled.poll()
        assert (reasons(admin), details(admin, "fits")["cause"]) == ([UNREADY], "scheduler-stalled")


def test_the_controller_is_down_only_while_its_deployment_can_be_read(polled, admin):
    polled.poll()
    polled.put(running(KUEUE, 0, 0))
    polled.faults["/workloads"] = refuse(500, "conversion webhook failed")

    assert "conversion webhook failed" in polled.poll().error
    assert (reasons(admin), details(admin, "fits")["blocked"]) == ([DOWN], True)

    polled.faults["/deployments"] = refuse(500)
    polled.poll()
    assert reasons(admin) == []


@pytest.mark.django_db(transaction=True)
def test_doctor_tells_of_stalls(polled):
    def doctor():
        call_command("doctor", stdout=(output := StringIO()))
        return output.getvalue()

    polled.put(BLOCKS, STUCK, running(KUEUE))
    polled.poll()
    assert "Not ready: secret-space/secret-stuck" in doctor()

    polled.put(running(KUEUE, 0, 0))
    assert "Deployment is scaled to zero" in doctor()
