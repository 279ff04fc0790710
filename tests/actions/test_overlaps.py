"""Tests temporary changes that overlap. Each queue starts with 100 GPUs."""

import pytest

from dashboard.actions import timers
from dashboard.models import Cluster
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act, changes, edit, in_hours, pass_hours, preview, tick, trail
from tests.support.dumps import rows
from tests.support.fake_cluster import on_real_patch, refuse
from tests.support.pages import text

AT_FIRST = (100, 100, 100)
on_kueue = pytest.mark.parametrize("queues", ["kueue"], indirect=True)
on_volcano = pytest.mark.parametrize("queues", ["volcano"], indirect=True)


def hourly(queues, hours, look=None):
    """Return what there is to see after each of these hours."""
    seen = []
    for _ in range(hours):
        pass_hours(1)
        tick(queues.fake)
        seen.append(look() if look else queues.quotas())
    return seen


def page_of(client, url):
    return text(client.get(url.replace("/api/v1", "")))


class TestLoans:
    @pytest.mark.also_on_postgresql
    def test_a_second_loan_with_an_earlier_end(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(2))
        queues.move("a", "c", 5, until=in_hours(1))

        assert [queues.quotas(), *hourly(queues, 2)] == [(85, 110, 105), (90, 110, 100), AT_FIRST]
        assert rows(admin, "audit", upcoming="true") == []
        assert trail()[2:] == [("undo", "succeeded")] * 2

    def test_a_second_loan_to_the_same_queue_with_a_later_end(self, queues):
        queues.move("a", "b", 10, until=in_hours(1))
        queues.move("a", "b", 5, until=in_hours(2))

        assert hourly(queues, 2) == [(95, 105, 100), AT_FIRST]

    def test_an_untimed_edit_sets_todays_value_and_the_loan_still_returns(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(1))
        foreseen = preview(admin, queues.url("a"), "set-quota", resource=b.GPU, nominal="50")
        queues.set_quota("a", 50)

        assert [queues.quotas(), *hourly(queues, 1)] == [(50, 110, 100), (60, 100, 100)]
        assert any(warning.endswith("of a is 60.") for warning in foreseen["warnings"])

    def test_a_loan_is_taken_from_a_timed_value(self, queues):
        queues.move("a", "b", 10, until=in_hours(1))
        queues.set_quota("a", 120, until=in_hours(2))

        assert [queues.quotas(), *hourly(queues, 2)] == [(110, 110, 100), (120, 100, 100), AT_FIRST]

    def test_a_move_for_good_outlasts_a_timed_value_and_does_not_end_it(self, queues):
        queues.set_quota("a", 120, until=in_hours(1))
        queues.move("a", "b", 5)

        assert [queues.quotas(), *hourly(queues, 1)] == [(115, 105, 100), (95, 105, 100)]

    def test_undoing_its_return_says_that_the_quota_then_stays_moved(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(1))
        hourly(queues, 1)

        foreseen = preview(admin, rows(admin, "audit")[0]["url"], "undo")

        assert any("the change then has no end" in warning for warning in foreseen["warnings"])

    @on_kueue
    def test_a_preview_gives_a_time_that_was_typed_in_another_zone_in_utc(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(1))
        day = in_hours(48)[:10]
        asked = {"amount": "1", "to": "c", "until": f"{day}T09:00", "zone": "Asia/Kolkata"}

        page = admin.get("/cluster-queues/prod/kueue/a/actions/", {"action": "move", **asked})

        assert f"At {day} 03:30 UTC, this ends." in text(page)

    def test_a_cancelled_loan_stays_and_the_other_returns(self, queues, admin):
        first = queues.move("a", "b", 10, until=in_hours(1))
        queues.move("a", "c", 5, until=in_hours(1))

        act(admin, first, "cancel")

        assert hourly(queues, 1) == [(90, 110, 100)]

    @pytest.mark.parametrize(
        ("action", "fields"),
        [
            ("set-quota", {"nominal": "5"}),
            ("move", {"to": "c", "amount": "105"}),
            ("move", {"to": "c", "amount": "105", "until": in_hours(48)}),
        ],
        ids=["set", "moved on", "lent on for longer"],
    )
    def test_what_is_borrowed_cannot_be_given_away(self, queues, action, fields):
        queues.move("a", "b", 10, until=in_hours(1))

        answer = queues.ask("b", action, resource=b.GPU, **fields)

        assert (answer.status_code, queues.quotas()) == (409, (90, 110, 100))
        assert "the loan by the-admin" in answer.json()["detail"]

    def test_it_can_be_lent_on_for_a_shorter_time_but_not_for_good_by_a_cancel(self, queues, admin):
        first = queues.move("a", "b", 10, until=in_hours(2))
        second = queues.move("b", "c", 105, until=in_hours(1))

        codes = act(admin, second, "cancel").status_code, act(admin, first, "undo").status_code

        assert (codes, hourly(queues, 2)[-1]) == ((409, 409), AT_FIRST)

    @on_kueue
    def test_the_form_takes_an_end_for_a_value_that_is_refused_for_good(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(2))
        form, asked = "/cluster-queues/prod/kueue/b/actions/", {"action": "set-quota", "nominal": 5}

        for_good = admin.get(form, asked)
        timed = admin.get(form, asked | {"until": in_hours(1)[:16]})

        assert ('name="until"' in for_good.text, 'name="reason"' in for_good.text) == (True, False)
        assert 'name="reason"' in timed.text

    @on_kueue
    def test_a_lending_limit_that_would_block_a_return_is_refused(self, queues):
        queues.move("a", "b", 10, until=in_hours(1))

        answer = queues.ask("b", "set-quota", resource=b.GPU, lending_limit="105")

        assert (answer.status_code, "lending limit of 105" in answer.json()["detail"]) == (
            409,
            True,
        )

    @on_volcano
    def test_a_queue_that_had_no_deserved_share_has_none_afterwards(self, queues):
        edit(queues.fake, "Queue", "b", lambda queue: queue["spec"].pop("deserved"))
        queues.fake.poll()
        queues.move("a", "b", 10, until=in_hours(1))

        pass_hours(1)
        tick(queues.fake)

        assert not queues.fake.store.get("Queue", "", "b")["spec"].get("deserved")

    @on_volcano
    @pytest.mark.parametrize("paused", [None, "a", "b", "c"])
    def test_under_a_full_parent_no_step_stalls_v1_12_or_takes_a_saved_share(self, queues, paused):
        deserved = {"deserved": {b.GPU: "300"}}
        edit(queues.fake, "Queue", "all", lambda queue: queue["spec"].update(deserved))
        queues.fake.put(v.deployment("v1.12.4"))
        queues.fake.poll()
        if paused:
            queues.do(paused, "pause", until=in_hours(2))

        queues.move("a", "b", 10, until=in_hours(1))

        assert [queues.quotas(), *hourly(queues, 2)] == [(90, 110, 100), AT_FIRST, AT_FIRST]
        assert {outcome for _, outcome in trail()} == {"succeeded"}

    @on_volcano
    def test_a_share_that_is_to_come_back_is_not_given_to_a_sibling(self, queues):
        deserved = {"deserved": {b.GPU: "300"}}
        edit(queues.fake, "Queue", "all", lambda queue: queue["spec"].update(deserved))
        queues.fake.poll()
        queues.set_quota("a", 80, until=in_hours(2))

        for_good = queues.ask("b", "set-quota", resource=b.GPU, deserved="120")
        queues.set_quota("b", 120, until=in_hours(1))

        assert (for_good.status_code, hourly(queues, 2)) == (409, [(80, 100, 100), AT_FIRST])

    @on_kueue
    def test_the_borrower_keeps_it_while_the_lender_cannot_be_raised(self, queues):
        queues.move("a", "b", 10, until=in_hours(1))
        queues.fake.faults["PATCH /apis/kueue.x-k8s.io/v1beta2/clusterqueues/a"] = refuse(403)
        assert hourly(queues, 2) == [(90, 110, 100)] * 2

        queues.move("b", "c", 1)
        queues.fake.faults.clear()

        assert hourly(queues, 1) == [(100, 99, 101)]

    @on_kueue
    @pytest.mark.parametrize(
        ("is_cancelled", "at_last"), [(False, AT_FIRST), (True, (90, 110, 100))]
    )
    def test_half_a_return_is_finished_or_by_a_cancel_put_back(
        self, queues, admin, is_cancelled, at_last
    ):
        queues.move("a", "b", 10, until=in_hours(1))
        queues.fake.faults["PATCH"] = on_real_patch(2, refuse(403))
        assert hourly(queues, 1) == [(90, 100, 100)]

        if is_cancelled:
            act(admin, rows(admin, "audit", upcoming="true")[0]["url"], "cancel")

        assert hourly(queues, 1) == [at_last]
        assert admin.get(queues.url("a")).json()["loans"] == []


class TestAnOutsideEdit:
    @pytest.mark.parametrize("is_polled", [True, False])
    @pytest.mark.parametrize(("name", "left"), [("a", (70, 110, 100)), ("b", (90, 70, 100))])
    def test_it_is_left_alone_and_the_entry_says_what_is_owed(
        self, queues, admin, name, left, is_polled
    ):
        loan = queues.move("a", "b", 10, until=in_hours(1))
        pass_hours(1)
        queues.edit_quota(name, 70)

        tick(queues.fake) if is_polled else catch_up_unpolled()

        undo = rows(admin, "audit")[0]
        assert (queues.quotas(), undo["what"], undo["outcome"]) == (left, "undo", "skipped")
        assert undo["message"].startswith("Someone has changed the nvidia.com/gpu ")
        assert f" of {name} from {90 if name == 'a' else 110} to 70 " in undo["message"]
        assert undo["message"].endswith("b still owes a 10 GPUs.")
        assert admin.get(loan).json()["message"] == undo["message"]
        assert "b still owes a 10 GPUs." in page_of(admin, loan)

    def test_the_loans_between_other_queues_still_return(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(1))
        queues.move("b", "c", 5, until=in_hours(1))

        queues.edit_quota("a", 70)
        queues.fake.poll()

        assert len(rows(admin, "audit", upcoming="true")) == 1
        assert hourly(queues, 1) == [(70, 110, 100)]

    def test_a_timed_value_says_what_it_was_to_go_back_to(self, queues, admin):
        queues.set_quota("a", 120, until=in_hours(1))
        queues.edit_quota("a", 70)

        assert hourly(queues, 1) == [(70, 100, 100)]
        assert rows(admin, "audit")[0]["message"].endswith("It was to go back to 100.")

    @on_kueue
    def test_the_other_fields_of_a_timed_edit_still_come_back(self, queues):
        queues.set_quota("a", 120, borrowing_limit="5", until=in_hours(1))
        queues.edit_quota("a", "7", "borrowingLimit")
        queues.fake.poll()
        assert hourly(queues, 1) == [AT_FIRST]

        queues.move("a", "b", 10)

        assert queues.quotas() == (90, 110, 100)

    def test_a_deleted_borrower_is_named(self, queues, admin):
        queues.move("a", "b", 10, until=in_hours(1))
        queues.fake.store.delete(queues.fake.store.get(queues.kind, "", "b"))

        assert hourly(queues, 1, lambda: queues.quota("a")) == [90]
        assert rows(admin, "audit")[0]["message"].startswith(
            "b was deleted. a is still owed 10 GPUs."
        )


def catch_up_unpolled():
    timers.run_due_actions(Cluster.objects.get())


class TestTimedValues:
    @pytest.mark.parametrize(("ends", "between"), [((1, 2), 150), ((2, 1), 120)])
    def test_whichever_ends_first_the_original_comes_back(self, queues, ends, between):
        queues.set_quota("a", 120, until=in_hours(ends[0]))
        queues.set_quota("a", 150, until=in_hours(ends[1]))

        assert hourly(queues, 2, lambda: queues.quota("a")) == [between, 100]

    def test_an_untimed_edit_ends_them_and_its_preview_says_so(self, queues, admin):
        queues.set_quota("a", 120, until=in_hours(1))
        foreseen = preview(admin, queues.url("a"), "set-quota", resource=b.GPU, nominal="80")

        queues.set_quota("a", 80)

        assert any(
            "this ends the set-quota by the-admin" in warning for warning in foreseen["warnings"]
        )
        assert (rows(admin, "audit", upcoming="true"), hourly(queues, 1)) == ([], [(80, 100, 100)])

    @pytest.mark.parametrize(("hours", "after_undo"), [(0, 120), (1, 100)])
    def test_undoing_that_edit_brings_back_those_whose_time_is_not_over(
        self, queues, admin, hours, after_undo
    ):
        queues.set_quota("a", 120, until=in_hours(1))
        untimed = queues.set_quota("a", 80)
        hourly(queues, hours)

        act(admin, untimed, "undo")

        assert (queues.quota("a"), hourly(queues, 1)) == (after_undo, [AT_FIRST])

    @pytest.mark.parametrize(("cancelled", "at_last"), [(0, 120), (1, 150)])
    def test_a_cancelled_one_stays(self, queues, admin, cancelled, at_last):
        entries = [queues.set_quota("a", amount, until=in_hours(1)) for amount in (120, 150)]

        act(admin, entries[cancelled], "cancel")

        assert (queues.quota("a"), hourly(queues, 1)) == (150, [(at_last, 100, 100)])

    @on_kueue
    def test_each_field_has_its_own_stack(self, queues):
        queues.set_quota("a", 120, borrowing_limit="7", until=in_hours(1))
        queues.set_quota("a", 80)

        hourly(queues, 1)

        (group,) = queues.fake.store.get("ClusterQueue", "", "a")["spec"]["resourceGroups"]
        assert group["flavors"][0]["resources"] == [{"name": b.GPU, "nominalQuota": "80"}]

    @on_volcano
    def test_a_timed_weight_comes_back(self, queues):
        queues.set_quota("a", 120, weight="5", until=in_hours(2))
        queues.do("a", "set-quota", weight="9", until=in_hours(1))

        spec = lambda: queues.fake.store.get("Queue", "", "a")["spec"]  # noqa: E731
        assert hourly(queues, 2, lambda: (spec()["weight"], queues.quota("a"))) == [
            (5, 120),
            (1, 100),
        ]


class TestHolds:
    def test_undoing_the_longer_of_two_windows_leaves_the_shorter(self, queues, admin):
        queues.do("a", "maintenance", until=in_hours(1))
        longer = queues.do("a", "maintenance", until=in_hours(2))
        foreseen = preview(admin, longer, "undo")

        answer = act(admin, longer, "undo")

        assert (answer.json()["audit"]["outcome"], queues.is_paused("a")) == ("succeeded", True)
        assert any("a will be paused afterwards" in warning for warning in foreseen["warnings"])
        assert hourly(queues, 1, lambda: queues.is_paused("a")) == [False]

    def shrink(self, queues):
        queues.hold_gpus("a", 16)
        queues.fake.poll()
        return queues.do("a", "shrink", resource=b.GPU, nominal="8")

    @pytest.mark.also_on_postgresql
    def test_a_window_over_a_waiting_shrink_does_not_resume_the_queue(self, queues, admin):
        shrink = self.shrink(queues)
        queues.do("a", "maintenance", until=in_hours(1 / 30))

        assert hourly(queues, 2, lambda: queues.is_paused("a")) == [True, True]
        assert admin.get(shrink).json()["outcome"] == "running"

        queues.hold_gpus("a", 8)
        tick(queues.fake)
        assert (queues.is_paused("a"), admin.get(shrink).json()["outcome"]) == (False, "succeeded")

    def test_a_shrink_that_ends_in_a_window_does_not_resume_it_either(self, queues):
        queues.do("a", "maintenance", until=in_hours(2))
        self.shrink(queues)
        queues.hold_gpus("a", 0)

        assert hourly(queues, 2, lambda: queues.is_paused("a")) == [True, False]

    @pytest.mark.parametrize("action", ["shrink", "pause"])
    def test_a_cancelled_one_is_a_hold_with_no_end(self, queues, admin, action):
        is_shrink = action == "shrink"
        entry = self.shrink(queues) if is_shrink else queues.do("a", "pause", until=in_hours(1))
        act(admin, entry, "cancel")
        queues.do("a", "maintenance", until=in_hours(1))
        queues.hold_gpus("a", 0)

        assert hourly(queues, 2, lambda: queues.is_paused("a")) == [True, True]
        (hold,) = admin.get(queues.url("a")).json()["holds"]
        assert (hold["audit"], hold["until"], hold["shrink"]) == (entry, None, False)

    def test_a_resume_lists_the_holds_that_it_ends(self, queues, admin):
        self.shrink(queues)
        queues.do("a", "maintenance", until=in_hours(1), reason="drivers")

        warnings = " ".join(preview(admin, queues.url("a"), "resume")["warnings"])

        assert "this ends the shrink by the-admin" in warnings
        assert "this ends the maintenance by the-admin (until " in warnings
        assert "drivers" in warnings

    def test_a_hold_that_came_after_the_preview_is_previewed_first(self, queues):
        queues.do("a", "pause")
        expected = queues.ask("a", "resume", dry_run=True).json()["expected"]
        queues.do("a", "maintenance", until=in_hours(1))

        refused = queues.ask("a", "resume", expected=expected)
        assert (refused.json()["code"], queues.is_paused("a")) == ("changed", True)

        queues.do("a", "resume", expected=refused.json()["expected"])
        assert not queues.is_paused("a")

    def test_undoing_a_resume_brings_the_holds_back_with_their_ends(self, queues, admin):
        queues.do("a", "maintenance", until=in_hours(2))

        answer = act(admin, queues.do("a", "resume"), "undo").json()

        assert any(
            "because of the maintenance by" in warning for warning in answer["preview"]["warnings"]
        )
        assert hourly(queues, 2, lambda: queues.is_paused("a")) == [True, False]

    def test_the_home_page_offers_no_resume_during_a_shrink(self, queues, admin):
        shrink = self.shrink(queues)
        assert "Resume it" not in text(admin.get("/"))

        act(admin, shrink, "cancel")
        assert "Resume it" in text(admin.get("/"))

    @on_kueue
    def test_undoing_a_drain_leaves_the_pause_below_it(self, queues, admin):
        queues.do("a", "pause", until=in_hours(1))

        act(admin, queues.do("a", "drain"), "undo")

        policy = lambda: admin.get(queues.url("a")).json()["stop_policy"]  # noqa: E731
        assert [policy(), *hourly(queues, 1, policy)] == ["Hold", "None"]


class TestCloses:
    def test_undoing_the_longer_of_two_leaves_the_shorter(self, queues, admin):
        queues.do("a", "close", until=in_hours(1))
        act(admin, queues.do("a", "close", until=in_hours(2)), "undo")

        assert [queues.is_closed("a"), *hourly(queues, 1, lambda: queues.is_closed("a"))] == [
            True,
            False,
        ]

    @pytest.mark.parametrize("parent_first", [True, False])
    @pytest.mark.parametrize("parent_hours", [1, 3])
    def test_a_queue_is_closed_while_it_or_its_parent_has_a_close(
        self, queues, admin, parent_first, parent_hours
    ):
        is_kueue = queues.scheduler == "kueue"
        parent = queues.url("a") if is_kueue else queues.parent_url
        child, name = (queues.local_url, "main") if is_kueue else (queues.url("c"), "c")
        closes = [(parent, parent_hours), (child, 2)]
        for url, hours in closes if parent_first else reversed(closes):
            assert act(admin, url, "close", until=in_hours(hours)).status_code == 200

        states = hourly(queues, 3, lambda: queues.is_closed(name))

        assert states == [True, parent_hours == 3, False]
        assert {outcome for _, outcome in trail()} == {"succeeded"}

    @on_kueue
    def test_a_queue_that_is_paused_too_is_not_said_to_accept_jobs(self, queues, admin):
        for action in ("pause", "close"):
            queues.do("a", action)

        assert admin.get(queues.url("a")).json()["state_reason"] == (
            "No waiting workload starts. Running ones carry on. "
            "It is also closed, and refuses new jobs."
        )

    @on_kueue
    def test_job_owners_are_told_the_reason_of_a_close_that_is_in_force(self, queues, admin):
        act(admin, queues.local_url, "close", until=in_hours(1), reason="own")
        for hours in (2, 3):
            queues.do("a", "close", until=in_hours(hours), reason=f"parent for {hours} h")

        def reason():
            metadata = queues.fake.store.get("LocalQueue", "ours", "main")["metadata"]
            return metadata.get("annotations", {}).get("queuedeck/closed-reason")

        assert [reason(), *hourly(queues, 3, reason)] == [
            "own",
            "parent for 2 h",
            "parent for 3 h",
            None,
        ]


@on_kueue
class TestWhatIsShown:
    @pytest.fixture
    def busy(self, queues):
        queues.move("a", "b", 10, until=in_hours(5), reason="deadline")
        queues.set_quota("a", 120, until=in_hours(6))
        queues.do("a", "pause", until=in_hours(7))
        return queues

    @pytest.mark.also_on_postgresql
    def test_each_queue_lists_its_loans_holds_and_timed_values(self, busy, admin):
        lender, borrower = (admin.get(busy.url(name)).json() for name in "ab")

        assert [
            (loan["lent"], loan["queue"], loan["amount"], loan["resource"], loan["why"])
            for loan in (*lender["loans"], *borrower["loans"])
        ] == [(True, "b", 10, b.GPU, "deadline"), (False, "a", 10, b.GPU, "deadline")]
        assert [(timed["value"], timed["original"]) for timed in lender["timed_values"]] == [
            ("120", "100")
        ]
        assert [(hold["state"], hold["who"]) for hold in lender["holds"]] == [
            ("paused", "the-admin")
        ]
        until = lender["loans"][0]["until"][:16].replace("T", " ")
        assert "Loan of 10 GPUs to b by the-admin" in page_of(admin, busy.url("a"))
        assert f"until {until} UTC" in page_of(admin, busy.url("b"))

    @pytest.mark.also_on_postgresql
    def test_a_loans_entry_names_both_queues_and_is_found_by_either(self, busy, admin):
        hourly(busy, 5)

        for query in ({"name": "b"}, {"search": "deadline b"}):
            found = rows(admin, "audit", **query)
            assert [(row["what"], row["name"], row["to"]) for row in found] == [
                ("undo", "a", "b"),
                ("move", "a", "b"),
            ]
        assert "Loan from a to b" in text(admin.get("/audit/", {"search": "b"}))

    def test_a_member_is_not_told_the_other_teams_queue(self, busy, member):
        (loan,) = member.get(busy.url("a")).json()["loans"]
        (entry,) = rows(member, "audit", what="move")

        assert (loan["queue"], loan["audit"], entry["to"]) == (None, None, None)
        assert rows(member, "audit", name="b") == []
        assert "Loan of 10 GPUs to another team's queue" in page_of(member, busy.url("a"))
        assert "a to another team's queue" in page_of(member, entry["url"])


def test_an_overlap_sends_no_request_that_changes_nothing(queues):
    for hours in (1, 2):
        queues.do("a", "maintenance", until=in_hours(hours))

    hourly(queues, 2)

    assert len(changes(queues.fake)) == 2
