"""Shrinking, moving, and what becomes of a longer action that is cut off."""

import pytest

from dashboard.models import AuditEntry
from tests.support import builders as b
from tests.support.acting import (
    act,
    changes,
    closing_policies,
    crash_at,
    edit,
    in_hours,
    pass_hours,
    tick,
    trail,
)
from tests.support.dumps import rows
from tests.support.fake_cluster import hang, refuse
from tests.support.waiting import with_spec

RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
MODELS = "/api/v1/cluster-queues/prod/volcano/models/"
CPU, GPUS = {"flavor": "default", "resource": "cpu"}, {"resource": b.GPU}
MOVE = CPU | {"to": "secret-queue", "amount": "1"}


def kueue(fake, name="research"):
    spec = fake.store.get("ClusterQueue", "", name)["spec"]
    return spec["stopPolicy"], int(
        spec["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"]
    )


def models(volcano):
    queue = volcano.store.get("Queue", "", "models")
    return queue["status"]["state"], queue["spec"].get("deserved")


def end_the_running_job(fake):
    fake.store.delete(fake.store.get("Workload", "ours", "job-running"))


def hold_gpus(volcano, count):
    edit(
        volcano,
        "Queue",
        "models",
        lambda queue: queue["status"]["allocated"].update({b.GPU: count}),
    )


def set_closing(volcano):
    edit(volcano, "Queue", "models", lambda queue: queue["status"].update(state="Closing"))
    volcano.poll()


def on_real_patch(number, fault):
    count = iter(range(1, 100))
    return lambda handler, proceed: (
        fault(handler, proceed)
        if "dryRun" not in handler.path and next(count) == number
        else proceed()
    )


class TestAShrink:
    def test_on_kueue_it_pauses_lowers_waits_and_resumes(self, fake, admin):
        answer = act(admin, RESEARCH, "shrink", **CPU, nominal="1")
        tick(fake, 2)
        assert (answer.status_code, kueue(fake), trail()) == (
            202,
            ("Hold", 1),
            [("shrink", "running")],
        )

        end_the_running_job(fake)
        tick(fake)

        assert (kueue(fake), trail()) == (("None", 1), [("shrink", "succeeded")])

    def test_on_volcano_it_waits_until_allocation_is_down_to_the_new_quota(self, volcano, admin):
        act(admin, MODELS, "shrink", **GPUS, deserved="2", capability="3")
        hold_gpus(volcano, "3")
        tick(volcano)
        assert admin.get(MODELS).json()["state"] == "paused"

        hold_gpus(volcano, "2")
        tick(volcano)

        assert volcano.store.get("Queue", "", "models")["spec"] == {
            "parent": "science",
            "deserved": {b.GPU: "2"},
            "capability": {b.GPU: "3"},
        }

    def test_a_queue_that_fits_already_is_resumed_at_once(self, fake, admin):
        end_the_running_job(fake)

        assert (act(admin, RESEARCH, "shrink", **CPU, nominal="1").status_code, kueue(fake)) == (
            200,
            ("None", 1),
        )

    def test_it_does_not_resume_what_it_did_not_pause(self, fake, admin):
        act(admin, RESEARCH, "pause")
        act(admin, RESEARCH, "shrink", **CPU, nominal="1")
        end_the_running_job(fake)

        tick(fake)

        assert (kueue(fake), trail()[-1]) == (("Hold", 1), ("shrink", "succeeded"))

    def test_a_refused_quota_resumes_the_queue(self, fake, admin):
        fake.faults["PATCH"] = on_real_patch(2, refuse(403, "admission webhook denied the request"))

        answer = act(admin, RESEARCH, "shrink", **CPU, nominal="1")

        assert (answer.json()["code"], kueue(fake), trail()) == (
            "denied",
            ("None", 2),
            [("shrink", "failed")],
        )

    def test_cancelling_resumes_it_and_undoing_gives_the_quota_back(self, fake, admin):
        entry = act(admin, RESEARCH, "shrink", **CPU, nominal="1").json()["audit"]["url"]

        act(admin, entry, "cancel")
        assert (kueue(fake), trail()[0]) == (("None", 1), ("shrink", "cancelled"))

        act(admin, entry, "undo")
        assert (kueue(fake), len(changes(fake))) == (("None", 2), 4)

    def test_it_is_refused_where_it_would_get_something_evicted(self, fake, admin):
        """The reservation that the pause frees lets a peer fit, once it has preempted its own."""
        checks = [b.condition("Admitted", False)]
        fake.put(
            with_spec(
                b.cluster_queue("secret-queue", b.quota(5), cohort="root"),
                preemption={"withinClusterQueue": "LowerPriority"},
            ),
            b.cluster_queue("research", b.quota(2), cohort="root"),
            b.workload("running", requests={"cpu": "4"}, admitted_in="research", conditions=checks),
            b.workload(
                "secret-running",
                "secret-space",
                "secret-local",
                {"cpu": "3"},
                admitted_in="secret-queue",
            ),
            b.workload("secret-urgent", "secret-space", "secret-local", {"cpu": "5"}, priority=9),
        )
        fake.poll()

        answer = act(admin, RESEARCH, "shrink", **CPU, nominal="1")

        assert (answer.status_code, changes(fake)) == (409, [])
        assert "1 running workload evicted" in answer.json()["detail"]


class TestAMove:
    def test_it_lowers_first(self, fake, admin):
        act(admin, RESEARCH, "move", **MOVE)

        assert [each.partition("?")[0].rpartition("/")[2] for each in changes(fake)] == [
            "research",
            "secret-queue",
        ]
        assert (kueue(fake), kueue(fake, "secret-queue")) == (("None", 1), ("None", 5))

    def test_it_counts_from_the_quota_as_it_is_and_not_as_it_was_polled(self, fake, admin):
        fake.put(b.cluster_queue("research", b.quota(8), cohort="root"))

        act(admin, RESEARCH, "move", **MOVE)

        assert kueue(fake) == ("None", 7)

    def test_a_refused_raise_puts_the_quota_back(self, fake, admin):
        fake.faults["PATCH"] = on_real_patch(2, refuse(403))

        answer = act(admin, RESEARCH, "move", **MOVE)

        assert (answer.status_code, trail()) == (502, [("move", "failed")])
        assert (kueue(fake), kueue(fake, "secret-queue")) == (("None", 2), ("None", 4))

    def test_between_volcano_siblings_whose_parent_is_full(self, volcano, admin):
        answer = act(admin, MODELS, "move", **GPUS, to="secret-sibling", amount="3")

        sibling = volcano.store.get("Queue", "", "secret-sibling")["spec"]["deserved"]
        assert (answer.status_code, models(volcano)[1], sibling) == (
            200,
            {b.GPU: "1"},
            {b.GPU: "7"},
        )

    def test_to_a_volcano_queue_under_another_full_parent_lowers_nothing(self, volcano, admin):
        answer = act(
            admin, MODELS.replace("models", "secret-queue"), "move", **GPUS, to="models", amount="1"
        )

        assert (answer.json()["code"], changes(volcano)) == ("denied", [])

    @pytest.mark.parametrize("guard", ["request_id", "expected"])
    def test_a_double_click_moves_once(self, fake, admin, guard):
        expected = act(admin, RESEARCH, "move", **MOVE, dry_run=True).json()["expected"]

        codes = [
            act(admin, RESEARCH, "move", **MOVE, **{guard: expected}).status_code for _ in range(2)
        ]

        assert (codes, kueue(fake)) == ([200, 200 if guard == "request_id" else 409], ("None", 1))


def test_a_closing_queue_is_closing_again_after_a_refused_edit(volcano, admin):
    set_closing(volcano)

    answer = act(admin, MODELS, "set-quota", **GPUS, deserved="7")

    assert (answer.json()["code"], models(volcano)) == ("denied", ("Closing", {b.GPU: "4"}))
    assert trail() == [("set-quota", "failed")]


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_time_out_is_unknown_until_a_poll_settles_it(fake, admin, settings, has_arrived):
    def lose_the_answer(handler, proceed):
        if has_arrived:
            handler.send = lambda *_: None
            proceed()
        hang(handler, proceed)

    settings.TIMEOUT_SECONDS = 0.5
    fake.faults["PATCH"] = on_real_patch(1, lose_the_answer)
    answer = act(admin, RESEARCH, "pause", until=in_hours(1))
    assert (answer.json()["code"], trail()) == ("outcome-unknown", [("pause", "unknown")])

    settings.TIMEOUT_SECONDS = 15
    tick(fake)

    assert trail() == [("pause", "succeeded" if has_arrived else "failed")]
    assert len(rows(admin, "audit", upcoming="true")) == has_arrived


def crashes(count):
    """At each real request. One that never sent its first is reported, and not finished."""
    cases = [
        (number, has_arrived) for number in range(1, count + 1) for has_arrived in (False, True)
    ]
    return pytest.mark.parametrize(("number", "has_arrived"), cases)


def is_finished(number, has_arrived):
    outcome = AuditEntry.objects.earliest("pk").outcome
    assert outcome == ("succeeded" if number > 1 or has_arrived else "failed")
    return outcome == "succeeded"


class TestAfterACrash:
    @crashes(3)
    def test_a_kueue_shrink(self, fake, admin, number, has_arrived):
        end_the_running_job(fake)
        with crash_at(number, has_arrived):
            act(admin, RESEARCH, "shrink", **CPU, nominal="1")
        assert kueue(fake) in [("None", 2), ("Hold", 2), ("Hold", 1)] or number == 3

        tick(fake, 3)

        assert kueue(fake) == ("None", 1 if is_finished(number, has_arrived) else 2)

    @crashes(3)
    def test_a_volcano_shrink(self, volcano, admin, number, has_arrived):
        hold_gpus(volcano, "1")
        with crash_at(number, has_arrived):
            act(admin, MODELS, "shrink", **GPUS, deserved="2")

        tick(volcano, 3)

        deserved = "2" if is_finished(number, has_arrived) else "4"
        assert volcano.store.get("Queue", "", "models")["spec"] == {
            "parent": "science",
            "deserved": {b.GPU: deserved},
        }

    @crashes(2)
    def test_a_move(self, fake, admin, number, has_arrived):
        with crash_at(number, has_arrived):
            act(admin, RESEARCH, "move", **MOVE)
        assert kueue(fake)[1] + kueue(fake, "secret-queue")[1] <= 6

        tick(fake, 2)

        quotas = kueue(fake)[1], kueue(fake, "secret-queue")[1]
        assert quotas == ((1, 5) if is_finished(number, has_arrived) else (2, 4))

    @crashes(4)
    def test_an_edit_of_a_closing_queue(self, volcano, admin, number, has_arrived):
        set_closing(volcano)
        with crash_at(number, has_arrived):
            act(admin, MODELS, "set-quota", **GPUS, deserved="3")
        assert models(volcano)[0] in ("Closing", "Closed")

        tick(volcano, 2)

        assert models(volcano) == (
            "Closing",
            {b.GPU: "3" if is_finished(number, has_arrived) else "4"},
        )

    @crashes(3)
    def test_closing_a_cluster_queue(self, fake, admin, number, has_arrived):
        fake.put(*closing_policies())
        with crash_at(number, has_arrived):
            act(admin, RESEARCH, "close")

        tick(fake, 2)

        assert len(rows(admin, "local-queues", state="closed")) == 2 * is_finished(
            number, has_arrived
        )

    @crashes(4)
    def test_a_window_and_its_end(self, fake, admin, number, has_arrived):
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

        with crash_at(number, has_arrived):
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
