"""Tests shrinking, moving quota, and requests that get no answer."""

import pytest

from tests.support import builders as b
from tests.support.acting import (
    act,
    changes,
    in_hours,
    pass_hours,
    preview,
    tick,
    trail,
)
from tests.support.dumps import rows
from tests.support.fake_cluster import hang, on_real_patch, refuse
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
from tests.support.waiting import with_spec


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

    @pytest.mark.also_on_postgresql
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

    def test_its_commands_do_not_resume_at_once(self, fake, admin):
        *_, wait, resume = preview(admin, RESEARCH, "shrink", **CPU, nominal="1")["kubectl"]

        assert (wait[:12], resume[:9]) == ("# Wait until", "# kubectl")

    def test_a_cap_below_the_deserved_share_is_told_at_that_field(self, volcano, admin):
        assert list(act(admin, MODELS, "shrink", **GPUS, capability="3").json()) == ["deserved"]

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

    def test_cancelling_leaves_it_paused_and_undoing_gives_all_back(self, fake, admin):
        entry = act(admin, RESEARCH, "shrink", **CPU, nominal="1").json()["audit"]["url"]

        act(admin, entry, "cancel")
        assert (kueue(fake), trail()[0]) == (("Hold", 1), ("shrink", "cancelled"))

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

        assert [request.partition("?")[0].rpartition("/")[2] for request in changes(fake)] == [
            "research",
            "secret-queue",
        ]
        assert (kueue(fake), kueue(fake, "secret-queue")) == (("None", 1), ("None", 5))

    def test_it_counts_from_the_quota_as_it_is_and_not_as_it_was_polled(self, fake, admin):
        fake.put(b.cluster_queue("research", b.quota(8), cohort="root"))

        act(admin, RESEARCH, "move", **MOVE)

        assert kueue(fake) == ("None", 7)

    @pytest.mark.also_on_postgresql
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
@pytest.mark.also_on_postgresql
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


def test_a_retry_after_a_lost_request_is_not_put_down_to_the_first(fake, admin):
    fake.faults["PATCH"] = on_real_patch(1, refuse(504))
    act(admin, RESEARCH, "pause")
    tick(fake)

    act(admin, RESEARCH, "pause", until=in_hours(1))
    pass_hours(1)
    tick(fake)

    assert kueue(fake) == ("None", 2)
    assert trail() == [("pause", "failed"), ("pause", "succeeded"), ("undo", "succeeded")]


@pytest.mark.also_on_postgresql
def test_half_a_move_that_arrives_late_is_rolled_back(fake, admin):
    fake.faults["PATCH"] = on_real_patch(1, refuse(504))
    act(admin, RESEARCH, "move", **MOVE)
    tick(fake)

    fake.put(b.cluster_queue("research", b.quota(1), cohort="root"))
    tick(fake)

    assert (trail(), kueue(fake), kueue(fake, "secret-queue")) == (
        [("move", "failed")],
        ("None", 2),
        ("None", 4),
    )


def test_a_request_id_that_is_used_for_another_queue_is_another_request(fake, admin):
    for url in (RESEARCH, RESEARCH.replace("research", "secret-queue")):
        act(admin, url, "pause", request_id="nightly")

    assert len(changes(fake)) == 2


def test_a_shrink_that_someone_resumes_early_does_not_claim_success(fake, admin):
    act(admin, RESEARCH, "shrink", **CPU, nominal="1")
    act(admin, RESEARCH, "resume")

    tick(fake)

    assert trail()[0] == ("shrink", "cancelled")
