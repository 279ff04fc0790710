"""A change that has not begun needs its author's right. Putting one back does not."""

import pytest
from django.contrib.auth.models import User

from dashboard.models import AuditEntry
from tests.support.acting import act, in_hours, pass_hours, tick, trail
from tests.support.dumps import rows
from tests.support.granting import give, page_of, removal_of
from tests.support.people import signed_in
from tests.support.two_teams import RESEARCH, end_the_running_job, kueue


@pytest.fixture
def leaver(fake, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    return signed_in("leaver", "admin", "prod")


REMOVALS = {
    "grant": lambda admin: admin.post(removal_of("leaver"), {"confirmed": "true"}),
    "disable": lambda admin: admin.post(page_of("leaver"), {"action": "disable", "confirmed": "1"}),
    "delete": lambda admin: admin.post(page_of("leaver"), {"action": "delete", "confirmed": "1"}),
    "command line": lambda admin: signed_in("leaver", "viewer"),
}


@pytest.mark.parametrize("way", REMOVALS)
def test_a_scheduled_action_does_not_outlive_its_owners_right(admin, leaver, fake, way):
    window = act(leaver, RESEARCH, "maintenance", starts_at=in_hours(1), until=in_hours(3))
    assert window.status_code == 202

    REMOVALS[way](admin)
    pass_hours(2)
    tick(fake, 2)

    assert kueue(fake) == ("None", 2)
    assert trail() == [("maintenance", "cancelled"), ("cancel", "succeeded")]
    assert rows(admin, "audit")[0]["why"] == "leaver no longer has the right to do it."


def plan_window(client):
    return act(client, RESEARCH, "maintenance", starts_at=in_hours(1), until=in_hours(3))


@pytest.mark.parametrize("way", REMOVALS)
def test_a_timed_pause_ends_on_time_after_its_author_has_lost_their_right(admin, leaver, fake, way):
    act(leaver, RESEARCH, "pause", until=in_hours(1))
    assert "will be cancelled" not in admin.post(removal_of("leaver")).text

    REMOVALS[way](admin)
    tick(fake)
    assert kueue(fake) == ("Hold", 2)
    pass_hours(2)
    tick(fake)

    assert (kueue(fake), trail()) == (("None", 2), [("pause", "succeeded"), ("undo", "succeeded")])


def test_a_shrink_is_finished_after_its_author_has_lost_their_right(admin, leaver, fake):
    act(leaver, RESEARCH, "shrink", resource="cpu", nominal="1")
    REMOVALS["grant"](admin)

    end_the_running_job(fake)
    tick(fake)

    assert (kueue(fake), trail()) == (("None", 1), [("shrink", "succeeded")])


def test_a_window_that_would_be_cancelled_is_named_beforehand(admin, leaver):
    plan_window(leaver)

    assert "will be cancelled" in admin.post(removal_of("leaver")).text
    assert len(rows(admin, "audit", upcoming="true")) == 1
    REMOVALS["grant"](admin)
    assert rows(admin, "audit", upcoming="true") == []


@pytest.mark.also_on_postgresql
def test_a_new_user_of_the_same_name_inherits_no_window(admin, leaver, fake):
    plan_window(leaver)
    User.objects.filter(username="leaver").delete()
    signed_in("leaver", "admin")

    pass_hours(2)
    tick(fake)

    assert (kueue(fake), AuditEntry.objects.latest("pk").what) == (("None", 2), "cancel")


def test_another_grant_keeps_a_window(admin, leaver, fake):
    plan_window(leaver)
    removal = removal_of("leaver")
    give(admin, "leaver", role="admin")

    admin.post(removal, {"confirmed": "true"})
    pass_hours(2)
    tick(fake)

    assert kueue(fake) == ("Hold", 2)


def test_one_that_cannot_be_cancelled_yet_is_not_run_meanwhile(leaver, fake, monkeypatch):
    plan_window(leaver)
    signed_in("leaver", "viewer")
    pass_hours(2)
    monkeypatch.setattr("dashboard.actions.timers.cancel_unauthorized", lambda cluster: False)

    tick(fake)

    assert (kueue(fake), trail()) == (("None", 2), [("maintenance", "scheduled")])


def test_a_process_that_only_reads_cancels_nothing(leaver, fake, settings):
    """It may lack the setting by which someone is an admin."""
    plan_window(leaver)
    signed_in("leaver", "viewer")
    settings.ALLOW_ACTIONS = False

    tick(fake)

    assert trail() == [("maintenance", "scheduled")]


def test_a_confirmation_names_no_action_on_another_admins_cluster(admin, outsider, leaver):
    plan_window(leaver)
    give(admin, "leaver", role="viewer", cluster="elsewhere")
    User.objects.get(username="leaver").grants.filter(cluster="prod").delete()

    page = outsider.post(removal_of("leaver")).text

    assert ("Remove this grant?" in page, "research" in page) == (True, False)
