"""Tests a database that fills up while an action is prepared, and cannot record the failure."""

from contextlib import suppress

import pytest
from django.db import OperationalError, connection

from dashboard.models import AuditEntry
from tests.support.acting import act, changes, in_hours, pass_hours, tick, trail
from tests.support.two_teams import RESEARCH

pytestmark = pytest.mark.also_on_postgresql

ENTRY = 'UPDATE "dashboard_auditentry"'


def refusing(*statements):
    def execute(run, sql, *rest):
        if sql.startswith(statements):
            raise OperationalError("database or disk is full")
        return run(sql, *rest)

    return connection.execute_wrapper(execute)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("is_window", "first"),
    [
        (True, 'INSERT INTO "dashboard_actionstep"'),
        (True, ENTRY),
        (False, 'UPDATE "dashboard_actionstep" SET "queue_id"'),
    ],
)
def test_the_action_is_reported_as_failed_and_never_starts(fake, admin, is_window, first):
    times = {"starts_at": in_hours(1), "until": in_hours(3)} if is_window else {}
    with refusing(first, ENTRY), suppress(OperationalError):
        act(admin, RESEARCH, "maintenance" if is_window else "pause", **times)

    tick(fake)
    at_first = trail()
    pass_hours(2)
    tick(fake)

    assert (trail(), changes(fake)) == (at_first, [])
    entry = AuditEntry.objects.get()
    assert (entry.outcome, "before it had changed" in entry.message) == ("failed", True)
