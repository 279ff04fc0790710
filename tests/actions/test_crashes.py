"""Tests what becomes of an action with several steps that is interrupted at each of them."""

import pytest

from dashboard.models import AuditEntry
from tests.support import builders as b
from tests.support.acting import (
    act,
    changes,
    closing_policies,
    crash_at,
    in_hours,
    pass_hours,
    tick,
    trail,
)
from tests.support.dumps import rows
from tests.support.fake_cluster import on_real_patch, refuse
from tests.support.two_teams import (
    CPU,
    GPUS,
    MODELS,
    MOVE,
    RESEARCH,
    end_the_running_job,
    hold_gpus,
    kueue,
    models,
    set_closing,
)


def crashes(count):
    moments = ("before sending", "before the answer", "after the step")
    cases = [(number, moment) for number in range(1, count + 1) for moment in moments]
    return pytest.mark.parametrize(("number", "moment"), cases)


def is_finished(number, moment):
    """Check that the action succeeded, or failed if it never sent its first request."""
    outcome = AuditEntry.objects.earliest("pk").outcome
    assert outcome == ("failed" if (number, moment) == (1, "before sending") else "succeeded")
    return outcome == "succeeded"


class TestAfterACrash:
    @crashes(3)
    def test_a_kueue_shrink_is_finished_and_its_queue_resumed(self, fake, admin, number, moment):
        end_the_running_job(fake)
        with crash_at(number, moment):
            act(admin, RESEARCH, "shrink", **CPU, nominal="1")
        assert kueue(fake) in [("None", 2), ("Hold", 2), ("Hold", 1)] or number == 3

        tick(fake, 3)

        assert kueue(fake) == ("None", 1 if is_finished(number, moment) else 2)

    @crashes(3)
    def test_a_volcano_shrink_is_finished_and_its_pause_lifted(
        self, volcano, admin, number, moment
    ):
        hold_gpus(volcano, "1")
        with crash_at(number, moment):
            act(admin, MODELS, "shrink", **GPUS, deserved="2")

        tick(volcano, 3)

        deserved = "2" if is_finished(number, moment) else "4"
        assert volcano.store.get("Queue", "", "models")["spec"] == {
            "parent": "science",
            "deserved": {b.GPU: deserved},
        }

    @crashes(2)
    @pytest.mark.also_on_postgresql
    def test_a_move_neither_makes_quota_nor_loses_any(self, fake, admin, number, moment):
        with crash_at(number, moment):
            act(admin, RESEARCH, "move", **MOVE)
        assert kueue(fake)[1] + kueue(fake, "secret-queue")[1] <= 6

        tick(fake, 2)

        quotas = kueue(fake)[1], kueue(fake, "secret-queue")[1]
        assert quotas == ((1, 5) if is_finished(number, moment) else (2, 4))

    @crashes(4)
    def test_an_edited_queue_is_closing_again(self, volcano, admin, number, moment):
        set_closing(volcano)
        with crash_at(number, moment):
            act(admin, MODELS, "set-quota", **GPUS, deserved="3")
        assert models(volcano)[0] in ("Closing", "Closed")

        tick(volcano, 2)

        assert models(volcano) == (
            "Closing",
            {b.GPU: "3" if is_finished(number, moment) else "4"},
        )

    @crashes(3)
    def test_closing_a_cluster_queue_reaches_all_its_local_queues(
        self, fake, admin, number, moment
    ):
        fake.put(*closing_policies())
        with crash_at(number, moment):
            act(admin, RESEARCH, "close")

        tick(fake, 2)

        assert len(rows(admin, "local-queues", state="closed")) == 2 * is_finished(number, moment)

    @crashes(4)
    def test_a_window_still_begins_and_ends_once(self, fake, admin, number, moment):
        act(
            admin,
            "/api/v1/cohorts/prod/kueue/root/",
            "maintenance",
            starts_at=in_hours(1),
            until=in_hours(2),
        )

        def run_both():
            for _ in range(2):
                pass_hours(1)
                tick(fake)

        with crash_at(number, moment):
            run_both()
        tick(fake, 2)
        assert {kueue(fake)[0], kueue(fake, "secret-queue")[0]} == {
            "Hold" if number < 3 else "None"
        }

        run_both()
        assert {kueue(fake)[0], kueue(fake, "secret-queue")[0]} == {"None"}
        assert trail() == [("maintenance", "succeeded"), ("undo", "succeeded")]

    def test_an_action_that_had_sent_nothing_is_reported_and_not_started(
        self, fake, admin, monkeypatch
    ):
        monkeypatch.setattr("dashboard.actions.running.ActionRunner.advance", lambda run: None)
        act(admin, RESEARCH, "drain")
        monkeypatch.undo()

        tick(fake)

        assert (trail(), changes(fake)) == ([("drain", "failed")], [])


class TestTheNextAction:
    """No poll comes between the crash and the next action."""

    @crashes(2)
    @pytest.mark.also_on_postgresql
    def test_it_first_finishes_a_half_done_move(self, queues, number, moment):
        with crash_at(number, moment):
            queues.move("a", "b", 5)

        queues.move("a", "b", 3)

        assert queues.quotas() == (
            (92, 108, 100) if is_finished(number, moment) else (97, 103, 100)
        )

    def test_it_finishes_one_between_other_queues_too(self, queues):
        with crash_at(1, "before the answer"):
            queues.move("a", "b", 5)

        queues.do("c", "pause")

        assert queues.quotas() == (95, 105, 100)

    def test_it_rolls_back_a_move_whose_taker_has_been_edited_since(self, queues):
        with crash_at(1, "before the answer"):
            queues.move("a", "b", 5)
        queues.edit_quota("b", 70)

        queues.move("a", "c", 3)

        assert (queues.quotas(), trail()[0]) == ((97, 70, 103), ("move", "failed"))

    @crashes(2)
    def test_a_loan_that_was_half_returned_returns_once(self, queues, number, moment):
        queues.move("a", "b", 10, until=in_hours(1))
        pass_hours(1)
        with crash_at(number, moment):
            tick(queues.fake)

        queues.move("a", "b", 3)
        assert sum(queues.quotas()) == 300
        tick(queues.fake)

        assert queues.quotas() == (97, 103, 100)

    def test_a_first_request_that_arrives_after_it_was_given_up_is_rolled_back(self, queues):
        queues.fake.faults["PATCH"] = on_real_patch(1, refuse(504))
        queues.ask("a", "move", **GPUS, to="b", amount="5")
        tick(queues.fake)
        queues.edit_quota("a", 95)

        queues.move("a", "b", 3)
        tick(queues.fake)

        assert (queues.quotas(), trail()[0]) == ((97, 103, 100), ("move", "failed"))

    def test_a_cancel_while_the_first_half_is_in_doubt_loses_nothing(self, queues, admin):
        with crash_at(1, "before the answer"):
            queues.move("a", "b", 5, until=in_hours(1))

        assert act(admin, rows(admin, "audit")[0]["url"], "cancel").status_code == 200
        tick(queues.fake)

        assert queues.quotas() == (100, 100, 100)

    def test_a_waiting_shrink_and_a_refused_undo_hold_nothing_up(self, queues):
        queues.hold_gpus("a", 16)
        queues.fake.poll()
        queues.do("a", "shrink", **GPUS, nominal="8")
        queues.do("b", "pause", until=in_hours(1))
        pass_hours(1)
        queues.fake.faults["queues/b?"] = refuse(403)
        tick(queues.fake)
        queues.fake.requests.clear()

        queues.set_quota("c", 50)

        assert (queues.quota("c"), queues.fake.asked("queues/b")) == (50, [])
        assert trail() == [
            ("shrink", "running"),
            ("pause", "succeeded"),
            ("undo", "scheduled"),
            ("set-quota", "succeeded"),
        ]
