"""Tests the forms of actions, the audit trail, and what a queue tells its users."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest

from dashboard.models import AuditEntry
from dashboard.queries.routes import object_url
from tests.support import builders as b
from tests.support.acting import act, changes, in_hours, trail
from tests.support.dumps import workload
from tests.support.pages import text

RESEARCH = "/cluster-queues/prod/kueue/research/"
FORM = f"{RESEARCH}actions/"


def hidden(page):
    pairs = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
    return {name: unescape(value) for name, value in pairs}


def confirm(client, action, asked=(), **more):
    page = client.get(FORM, {"action": action, **dict(asked)})
    return hidden(page) | dict(asked) | {"reason": "upgrade"} | more


def test_a_drain_needs_the_queues_name(fake, admin):
    wrong = admin.post(FORM, confirm(admin, "drain", confirm=""))
    assert (wrong.status_code, changes(fake)) == (400, [])
    assert "Type the queue's name, research." in text(wrong)

    admin.post(FORM, hidden(wrong) | {"reason": "upgrade", "confirm": "research"})
    assert trail() == [("drain", "succeeded")]


@pytest.mark.also_on_postgresql
def test_a_value_that_was_edited_after_the_preview_is_previewed_and_not_applied(fake, admin):
    again = admin.post(
        FORM, confirm(admin, "set-quota", {"nominal": "5"}, nominal="50"), follow=True
    )
    assert (changes(fake), "2 → 50" in text(again)) == ([], True)
    assert "Nothing was changed yet" in text(again)

    admin.post(FORM, hidden(again) | {"nominal": "50", "reason": "upgrade"})
    assert AuditEntry.objects.get().after == "50"


def test_a_job_that_waits_for_a_shrink_is_not_told_that_it_never_starts(fake, admin):
    act(admin, f"/api/v1{RESEARCH}", "shrink", resource="cpu", nominal="1")
    fake.put(b.workload("small"))
    fake.settle()

    page = admin.get(object_url(workload("small")))

    assert "Until it has shrunk" in text(page)
    assert "alone will not start" not in text(page)
    assert ("action=resume" in page.text, "Admin Resume the" in text(page)) == (False, False)


def test_a_change_with_an_end_says_so_before_and_tells_its_values_after(fake, admin):
    asked = {"nominal": "5", "until": in_hours(2)[:16]}
    planned = admin.get(FORM, {"action": "set-quota", **asked})
    assert "Put it back" in text(planned)

    done = admin.post(FORM, hidden(planned) | asked | {"reason": "a loan"}, follow=True)

    assert re.search(r"Quota set \(.*: 2 → 5\) by the-admin", text(done))


def test_only_the_queue_that_was_paused_is_said_to_stay_so(fake, admin):
    act(admin, f"/api/v1{RESEARCH}", "pause")
    page = admin.get(
        f"/workloads/prod/{workload('waiting').uid}/actions/", {"action": "deactivate"}
    )

    assert re.findall(r"Its (\w+ queue) \S+ is paused, and stays so", text(page)) == [
        "cluster queue"
    ]


def test_a_bad_value_is_told_at_its_field(fake, admin):
    page = admin.get(FORM, {"action": "set-quota", "borrowing_limit": "<b>"})

    assert (page.status_code, list(page.context["form"].errors)) == (400, ["borrowing_limit"])
    assert "<b>" not in page.text


def test_a_double_click_acts_once(fake, admin):
    form = confirm(admin, "move", {"to": "secret-queue", "amount": "1"})

    codes = [admin.post(FORM, form).status_code for _ in range(2)]

    assert (codes, trail()) == ([302, 302], [("move", "succeeded")])


def test_a_conflict_shows_a_fresh_preview_and_keeps_the_reason(fake, admin):
    form = confirm(admin, "set-quota", {"nominal": "5"})
    fake.put(b.cluster_queue("research", b.quota(3), cohort="root"))

    page = admin.post(FORM, form)

    assert (page.status_code, "3 → 5" in text(page), 'value="upgrade"' in page.text) == (
        409,
        True,
        True,
    )
    assert admin.post(FORM, form | hidden(page)).status_code == 302


def test_a_time_is_typed_on_the_readers_clock(fake, admin):
    day = datetime.now(UTC).date() + timedelta(days=2)

    admin.post(FORM, confirm(admin, "pause", until=f"{day}T09:00", zone="Asia/Kolkata"))

    assert AuditEntry.objects.get().until.isoformat() == f"{day}T03:30:00+00:00"


@pytest.mark.also_on_postgresql
def test_a_time_in_the_past_keeps_the_form(fake, admin):
    page = admin.post(FORM, confirm(admin, "pause", until="2020-01-01T09:00"))

    assert (page.status_code, "That time is in the past" in text(page)) == (400, True)
    assert admin.post(FORM, hidden(page) | {"reason": "upgrade"}).status_code == 302


def test_a_paused_queue_tells_its_users_who_why_and_until_when(fake, admin, member):
    until = datetime.fromisoformat(in_hours(5))
    act(admin, f"/api/v1{RESEARCH}", "pause", reason="<i>New drivers</i>", until=until.isoformat())

    page = member.get("/local-queues/prod/kueue/ours/main/")

    assert re.search(
        rf"Paused \(research\) by the-admin .*, until {until:%F %H:%M} UTC .*New drivers",
        text(page),
    )
    assert "<i>New" not in page.text


@pytest.mark.also_on_postgresql
def test_the_trail_lists_what_is_to_come_and_each_request(fake, admin, viewer):
    entry = act(admin, f"/api/v1{RESEARCH}", "pause", until=in_hours(5)).json()["audit"]

    listed, page = admin.get("/audit/"), viewer.get(entry["url"].replace("/api/v1", ""))

    assert re.search(
        "Still to come Pause of research .*To be undone .*Undo now ?Cancel the undo", text(listed)
    )
    assert "clusterqueues/research (dry run): accepted" in text(page)
    assert "clusterqueues/research: accepted" in text(page)
    assert "?action=" not in page.text


def test_an_action_is_marked_on_the_queues_charts(fake, admin):
    for action in ("pause", "resume"):
        act(admin, f"/api/v1{RESEARCH}", action)

    charts = admin.get(f"{RESEARCH}charts/", {"quota": "default:cpu"}).json()

    assert [charts[name]["data"][-1]["text"] for name in ("quota", "counts")] == [
        ["Paused", "Resumed"]
    ] * 2


def test_the_action_may_be_in_the_url_of_a_post(fake, admin):
    assert admin.post(f"{FORM}?action=pause", {"reason": "upgrade"}).status_code == 302


def test_a_job_in_a_pause_with_an_end_is_not_told_that_waiting_is_useless(fake, admin, member):
    page = f"/workloads/prod/{workload('waiting').uid}/"
    act(admin, f"/api/v1{RESEARCH}", "pause", until=in_hours(5))
    assert "Waiting alone" not in verdict(member, page)

    act(admin, "/api/v1/local-queues/prod/kueue/ours/main/", "pause")
    assert "Waiting alone" in verdict(member, page)


def verdict(client, page):
    return re.search(r'class="card verdict.*?</h2>', client.get(page).text, re.DOTALL)[0]
