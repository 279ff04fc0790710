import json

import pytest
from django.test import Client

from dashboard.models import AuditEntry
from tests.support import builders as b
from tests.support.dumps import load, recording, rows
from tests.support.fake_cluster import hang, refuse, send

CLUSTER_QUEUE = "/api/v1/cluster-queues/prod/kueue/research/"
LOCAL_QUEUE = "/api/v1/local-queues/prod/kueue/ours/main/"


def act(client, url=CLUSTER_QUEUE, **fields):
    body = {"action": "pause", "reason": "upgrade"} | fields
    return client.post(f"{url}actions/", body, content_type="application/json")


def policy(fake):
    return fake.store.get("ClusterQueue", "", "research")["spec"]["stopPolicy"]


def only_when_real(fault):
    return lambda handler, proceed: (
        proceed() if "dryRun" in handler.path else fault(handler, proceed)
    )


@pytest.mark.parametrize("url", [CLUSTER_QUEUE, LOCAL_QUEUE])
def test_pause_and_resume_show_at_once_and_are_audited(fake, admin, url):
    assert act(admin, url).status_code == 200
    paused = admin.get(url).json()
    assert act(admin, url, action="resume", reason="done").status_code == 200

    assert (paused["state"], paused["stop_policy"], admin.get(url).json()["state"]) == (
        "paused",
        "Hold",
        "open",
    )
    assert [
        [row[name] for name in ("who", "what", "why", "before", "after", "outcome")]
        for row in rows(admin, "audit")
    ] == [
        ["the-admin", "resume", "done", "Hold", "None", "succeeded"],
        ["the-admin", "pause", "upgrade", "None", "Hold", "succeeded"],
    ]
    assert ["dryRun=All" in request for request in fake.asked("PATCH")] == [
        True,
        False,
        True,
        False,
    ]


def test_the_patch_is_the_recorded_one_and_the_real_one_names_the_version_read(fake, admin):
    bodies = []

    def note(handler, proceed):
        bodies.append(json.loads(handler.body))
        handler.send({})

    fake.faults["PATCH"] = note
    act(admin)

    version = fake.store.get("ClusterQueue", "", "research")["metadata"]["resourceVersion"]
    (recorded,) = json.loads(recording("04-stop-cluster-queue/02-hold.truth.json"))["requests"]
    assert bodies == [
        recorded["body"],
        recorded["body"] | {"metadata": {"resourceVersion": version}},
    ]
    assert fake.asked(f"PATCH {recorded['path']}?")


def test_a_dry_run_needs_no_reason_names_the_identity_and_changes_nothing(fake, admin):
    answer = act(admin, dry_run=True, reason="").json()

    assert (answer["cluster"], answer["identity"]) == (
        "prod",
        "system:serviceaccount:queuedeck:demo",
    )
    assert (answer["before"], answer["after"], answer["obstacle"]) == ("None", "Hold", None)
    assert (policy(fake), AuditEntry.objects.count(), len(fake.asked("dryRun=All"))) == (
        "None",
        0,
        1,
    )


def test_repeating_an_action_sends_no_second_change(fake, admin):
    act(admin)

    assert act(admin).json()["audit"]["outcome"] == "unchanged"
    assert sum("dryRun" not in request for request in fake.asked("PATCH")) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"reason": " "},
        {"reason": "x" * 501},
        {"action": "explode"},
        {"dryrun": True},
        {"dry_run": "maybe"},
    ],
)
def test_a_bad_request_sends_nothing(fake, admin, fields):
    assert (act(admin, **fields).status_code, fake.asked("PATCH")) == (400, [])


def test_a_dry_run_asked_for_in_the_url_is_not_applied(fake, admin):
    answer = admin.post(f"{CLUSTER_QUEUE}actions/?dry_run=true", {"action": "pause", "reason": "x"})

    assert (answer.status_code, policy(fake)) == (400, "None")


def test_a_cohort_cannot_be_paused(fake, admin):
    answer = act(admin, "/api/v1/cohorts/prod/kueue/root/")

    assert (answer.status_code, "maintenance window" in answer.json()["detail"]) == (400, True)


def test_rights_are_checked_before_the_request_is_read(fake, viewer, member, outsider, stranger):
    codes = [
        act(client, LOCAL_QUEUE, action="nonsense").status_code
        for client in (viewer, member, outsider, stranger)
    ]

    assert (codes, fake.asked("PATCH")) == ([403, 403, 404, 401], [])


def test_a_browser_needs_the_csrf_token(fake, admin):
    browser = Client(enforce_csrf_checks=True)
    browser.cookies = admin.cookies

    assert (act(browser).status_code, policy(fake)) == (403, "None")


def test_until_actions_are_allowed_it_only_reads(fake, admin, settings):
    settings.ALLOW_ACTIONS = False
    fake.requests.clear()

    preview, applied = act(admin, dry_run=True), act(admin)

    assert (preview.status_code, preview.json()["after"], applied.status_code) == (200, "Hold", 403)
    assert "--allow-actions" in applied.json()["detail"]
    assert fake.requests == []


def test_a_dump_takes_a_dry_run_and_nothing_else(admin, settings):
    settings.ALLOW_ACTIONS = True
    load(*b.two_teams())

    assert (act(admin, dry_run=True).status_code, act(admin).status_code) == (200, 409)


def test_a_setting_that_changed_since_the_dry_run_gives_409_but_a_new_status_does_not(fake, admin):
    expected = act(admin, dry_run=True).json()["expected"]
    fake.put(b.cluster_queue("research", stop="HoldAndDrain"))
    assert (act(admin, expected=expected).status_code, policy(fake)) == (409, "HoldAndDrain")

    fake.put(b.cluster_queue("research", status={"pendingWorkloads": 99}))
    assert (act(admin, expected=expected).status_code, policy(fake)) == (200, "Hold")


@pytest.mark.parametrize(
    ("meanwhile", "status", "result"),
    [
        ({"stop": "HoldAndDrain"}, 409, "HoldAndDrain"),
        ({"status": {"pendingWorkloads": 9}}, 200, "Hold"),
    ],
)
def test_a_write_between_our_read_and_our_patch_is_never_overwritten(
    fake, admin, meanwhile, status, result
):
    def write_first(handler, proceed):
        fake.put(b.cluster_queue("research", **meanwhile))
        proceed()

    fake.faults["PATCH"] = only_when_real(write_first)

    assert (act(admin).status_code, policy(fake)) == (status, result)


@pytest.mark.parametrize(
    "body", ['{"action": "pause", "\\ud800": 1}', "[" * 5000, "[]", "null"], ids=range(4)
)
def test_an_odd_body_gives_400(fake, admin, body):
    assert (
        admin.post(f"{CLUSTER_QUEUE}actions/", body, content_type="application/json").status_code
        == 400
    )


def test_a_queue_that_was_made_again_is_not_touched(fake, admin):
    again = b.cluster_queue("research")
    again["metadata"]["uid"] = "new"
    fake.put(again)

    assert (act(admin).status_code, fake.asked("PATCH")) == (409, [])


@pytest.mark.parametrize(
    ("fault", "status", "outcome", "words"),
    [
        pytest.param(refuse(403, "RBAC says no"), 502, "failed", "RBAC says no", id="forbidden"),
        pytest.param(
            refuse(500, "failed calling webhook"),
            502,
            "failed",
            "failed calling webhook",
            id="webhook down",
        ),
        pytest.param(hang, 502, "failed", "did not answer", id="no answer to the dry run"),
        pytest.param(
            only_when_real(refuse(500)), 502, "unknown", "may or may not", id="etcd timed out"
        ),
        pytest.param(only_when_real(refuse(409)), 409, "failed", "each time", id="always outdated"),
        pytest.param(only_when_real(hang), 502, "unknown", "may or may not", id="no answer"),
        pytest.param(
            only_when_real(send({})), 409, "failed", "put it back", id="accepted but undone"
        ),
    ],
)
def test_a_failure_is_told_and_audited(fake, admin, settings, fault, status, outcome, words):
    settings.TIMEOUT_SECONDS = 1
    fake.faults["PATCH"] = fault

    answer = act(admin)

    entry = AuditEntry.objects.get()
    assert (answer.status_code, entry.outcome, entry.message) == (
        status,
        outcome,
        answer.json()["detail"],
    )
    assert words in entry.message
