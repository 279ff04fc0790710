"""What becomes of a longer action that is cut off at each of its steps."""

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
    """One that never sent its first request is reported instead."""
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
        monkeypatch.setattr("dashboard.actions.running.Run.advance", lambda run: None)
        act(admin, RESEARCH, "drain")
        monkeypatch.undo()

        tick(fake)

        assert (trail(), changes(fake)) == ([("drain", "failed")], [])
