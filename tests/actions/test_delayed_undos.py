"""Tests that a change is reverted even if its undo is refused, meets an outage, or is late."""

from datetime import timedelta

import pytest
from django.db.models import F

from dashboard.models import ActionStep
from tests.support import builders as b
from tests.support.acting import act, crash_at, in_hours, pass_hours, tick
from tests.support.dumps import rows
from tests.support.fake_cluster import on_real_patch, refuse

AT_FIRST = (100, 100, 100)
on_kueue = pytest.mark.parametrize("queues", ["kueue"], indirect=True)
on_volcano = pytest.mark.parametrize("queues", ["volcano"], indirect=True)


def refusing_patches(after=0):
    """Let reads, dry runs and the first `after` real patches pass, and refuse the rest."""
    count = iter(range(1000))

    def fault(handler, proceed):
        is_real = handler.command == "PATCH" and "dryRun" not in handler.path
        return refuse(403)(handler, proceed) if is_real and next(count) >= after else proceed()

    return fault


def pass_minutes(minutes):
    ActionStep.objects.update(changed_at=F("changed_at") - timedelta(minutes=minutes))


@on_kueue
def test_the_closes_of_a_queue_and_of_its_parent_both_end_during_an_outage(queues, admin):
    act(admin, queues.local_url, "close", until=in_hours(1))
    queues.do("a", "close", until=in_hours(2))
    queues.fake.faults["/apis/kueue"] = refuse(503)
    pass_hours(2)
    tick(queues.fake)

    del queues.fake.faults["/apis/kueue"]
    tick(queues.fake)

    assert (queues.is_closed("a"), queues.is_closed("main")) == (False, False)


def test_a_value_whose_undo_was_overtaken_by_an_edit_is_not_revived_with_it(queues, admin):
    queues.set_quota("a", 120, until=in_hours(1))
    pass_hours(1)
    queues.fake.faults["PATCH"] = refuse(403)
    tick(queues.fake)
    del queues.fake.faults["PATCH"]
    later = queues.set_quota("a", 50)
    tick(queues.fake)

    act(admin, later, "undo")

    assert queues.quota("a") == 100


def test_the_rollback_of_half_a_move_cannot_be_cancelled(queues, admin):
    queues.fake.faults["PATCH"] = refusing_patches(after=1)
    queues.ask("a", "move", resource=b.GPU, to="b", amount="5")
    del queues.fake.faults["PATCH"]

    answer = act(admin, rows(admin, "audit")[0]["url"], "cancel")
    tick(queues.fake)

    assert (answer.status_code, queues.quotas()) == (409, AT_FIRST)


def test_a_loan_whose_lender_was_edited_between_its_halves_is_counted_as_it_is(queues):
    with crash_at(1, "after the step"):
        queues.move("a", "b", 10, until=in_hours(1))
    queues.edit_quota("a", 70)
    tick(queues.fake)
    pass_hours(1)
    tick(queues.fake)

    queues.move("b", "c", 1)

    assert queues.quotas() == (70, 109, 101)


def test_a_loan_returns_though_an_undo_by_hand_was_rolled_back_after_its_end(queues, admin):
    loan = queues.move("a", "b", 10, until=in_hours(1))
    with crash_at(1, "after the step"):
        act(admin, loan, "undo")
    queues.fake.faults["PATCH"] = refuse(503)
    pass_hours(1)
    tick(queues.fake)

    queues.fake.faults["PATCH"] = on_real_patch(1, refuse(403))
    tick(queues.fake)
    pass_minutes(2)  # By then, the request that got no answer can no longer arrive.
    tick(queues.fake)

    assert queues.quotas() == AT_FIRST


@on_volcano
class TestOnAClosingQueue:
    @pytest.mark.parametrize("what", ["lends", "borrows", "is paused"])
    def test_a_refused_undo_is_tried_again_and_leaves_the_queue_closing(self, queues, what):
        if what == "is paused":
            queues.do("c", "pause", until=in_hours(1))
        else:
            queues.move(*("cb" if what == "lends" else "bc"), 10, until=in_hours(1))
        queues.do("c", "close")
        pass_hours(1)
        queues.fake.faults["queues/c?"] = refusing_patches()
        tick(queues.fake, 2)
        assert queues.fake.store.get("Queue", "", "c")["status"]["state"] == "Closing"
        assert sum(queues.quotas()) <= 300

        del queues.fake.faults["queues/c?"]
        tick(queues.fake)

        assert (queues.quotas(), queues.is_paused("c")) == (AT_FIRST, False)

    def test_many_tries_do_not_fill_the_audit_trail(self, queues):
        queues.do("c", "pause", until=in_hours(1))
        queues.do("c", "close")
        pass_hours(1)
        queues.fake.faults["queues/c?"] = refusing_patches()

        tick(queues.fake, 12)

        assert ActionStep.objects.filter(is_workaround=True).count() == 30

    def test_a_refused_rollback_is_tried_again(self, queues):
        queues.do("c", "close")
        queues.fake.faults["queues/b?"] = refusing_patches()
        queues.fake.faults["queues/c?"] = refusing_patches(after=1)
        queues.ask("c", "move", resource=b.GPU, to="b", amount="5")
        assert queues.quotas() == (100, 100, 95)

        del queues.fake.faults["queues/c?"]
        tick(queues.fake)

        assert queues.quotas() == AT_FIRST


@on_volcano
class TestACommandThatActsLate:
    def test_an_open_does_not_end_a_close_that_came_after_it(self, queues):
        queues.do("a", "close")
        with queues.controller_down():
            queues.do("a", "open")
            queues.do("a", "close", until=in_hours(1))

        tick(queues.fake)
        assert queues.is_closed("a")

        pass_hours(1)
        tick(queues.fake)
        assert not queues.is_closed("a")

    def test_a_timed_close_that_seemed_lost_still_ends(self, queues):
        with queues.controller_down():
            with crash_at(1, "before the answer"):
                queues.do("a", "close", until=in_hours(1))
            tick(queues.fake)
            pass_minutes(2)
            tick(queues.fake)
            queues.set_quota("a", 90)
        tick(queues.fake)
        assert queues.is_closed("a")

        pass_hours(1)
        tick(queues.fake)

        assert not queues.is_closed("a")

    def test_a_timers_open_that_is_lost_is_sent_again(self, queues):
        queues.do("a", "close", until=in_hours(1))
        with queues.controller_down(loses_commands=True):
            pass_hours(1)
            tick(queues.fake)

        pass_minutes(11)
        tick(queues.fake)

        assert not queues.is_closed("a")
