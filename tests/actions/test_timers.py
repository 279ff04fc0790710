"""Tests `until`, maintenance windows, and undoing from the audit trail."""

import pytest

from dashboard.models import ActionStep
from tests.support import builders as b
from tests.support.acting import (
    act,
    changes,
    closing_policies,
    edit,
    in_hours,
    pass_hours,
    preview,
    tick,
    trail,
)
from tests.support.dumps import rows
from tests.support.fake_cluster import refuse
from tests.support.pages import text
from tests.support.two_teams import set_closing

RESEARCH = "/api/v1/cluster-queues/prod/kueue/research/"
SECRET = "/api/v1/cluster-queues/prod/kueue/secret-queue/"
ROOT = "/api/v1/cohorts/prod/kueue/root/"
CPU = {"flavor": "default", "resource": "cpu"}


def states_and_quotas(client):
    """Return the state and the nominal quota of both cluster queues."""
    found = rows(client, "cluster-queues", ordering="name")
    return [(row["state"], row["quotas"][0]["nominal"]) for row in found]


def set_policy(fake, name, policy):
    edit(fake, "ClusterQueue", name, lambda queue: queue["spec"].update(stopPolicy=policy))


AT_FIRST = [("open", 2), ("open", 4)]
TIMED = [
    ("pause", {}, [("paused", 2), ("open", 4)]),
    ("close", {}, [("closed", 2), ("open", 4)]),
    ("set-quota", CPU | {"nominal": "9"}, [("open", 9), ("open", 4)]),
    ("move", CPU | {"to": "secret-queue", "amount": "500m"}, [("open", 1.5), ("open", 4.5)]),
]


@pytest.mark.parametrize(("action", "fields", "meanwhile"), TIMED, ids=[case[0] for case in TIMED])
def test_it_is_undone_at_that_time_and_no_sooner(fake, admin, action, fields, meanwhile):
    fake.put(*closing_policies())
    act(admin, RESEARCH, action, until=in_hours(2), **fields)
    pass_hours(1)
    tick(fake)
    assert (states_and_quotas(admin), len(rows(admin, "audit", upcoming="true"))) == (meanwhile, 1)

    pass_hours(1)
    tick(fake, 2)

    assert (states_and_quotas(admin), rows(admin, "audit", upcoming="true")) == (AT_FIRST, [])
    assert trail() == [(action, "succeeded"), ("undo", "succeeded")]
    assert rows(admin, "local-queues", state="closed") == []


@pytest.mark.parametrize(
    ("policies", "left"),
    [(["HoldAndDrain"], "HoldAndDrain"), (["None", "Hold"], "Hold")],
    ids=["changed", "changed and changed back"],
)
def test_what_someone_has_changed_meanwhile_is_left_alone(fake, admin, policies, left):
    act(admin, RESEARCH, "pause", until=in_hours(1))
    for policy in policies:
        set_policy(fake, "research", policy)
        fake.poll()
    assert rows(admin, "audit", upcoming="true") == []

    pass_hours(1)
    tick(fake)

    assert (admin.get(RESEARCH).json()["stop_policy"], trail()[-1]) == (left, ("undo", "skipped"))


@pytest.mark.also_on_postgresql
def test_a_change_that_no_poll_has_seen_yet_is_left_alone_too(fake, admin):
    act(admin, RESEARCH, "set-quota", **CPU, nominal="9", until=in_hours(1))
    pass_hours(1)
    fake.faults["GET /apis/kueue.x-k8s.io/v1beta2/clusterqueues/research"] = lambda _, proceed: (
        fake.put(b.cluster_queue("research", b.quota(7), cohort="root")),
        proceed(),
    )

    tick(fake, 2)

    assert (states_and_quotas(admin)[0], trail()[-1]) == (("open", 7), ("undo", "skipped"))


def test_an_undo_waits_for_a_scheduler_that_is_down_and_for_actions_to_be_on(fake, admin, settings):
    act(admin, RESEARCH, "pause", until=in_hours(1))
    pass_hours(2)
    settings.ALLOW_ACTIONS = False
    tick(fake)
    assert (len(changes(fake)), "That is overdue" in text(admin.get("/audit/"))) == (1, True)

    settings.ALLOW_ACTIONS = True
    fake.faults["PATCH"] = refuse(500, "failed calling webhook")
    tick(fake, 2)
    assert trail()[-1] == ("undo", "scheduled")

    fake.faults.clear()
    tick(fake)
    assert (states_and_quotas(admin), trail()[-1]) == (AT_FIRST, ("undo", "succeeded"))


def test_a_queue_that_was_made_again_is_not_touched_by_the_undo(fake, admin):
    act(admin, RESEARCH, "pause", until=in_hours(1))
    edit(fake, "ClusterQueue", "research", lambda queue: queue["metadata"].update(uid="new"))

    pass_hours(1)
    tick(fake)

    assert (states_and_quotas(admin)[0], len(changes(fake))) == (("paused", 2), 1)


@pytest.mark.also_on_postgresql
def test_a_cancelled_undo_does_not_happen(fake, admin, viewer):
    entry = act(admin, RESEARCH, "pause", until=in_hours(1)).json()["audit"]["url"]

    codes = [act(client, entry, "cancel").status_code for client in (viewer, admin, admin)]
    pass_hours(1)
    tick(fake)

    assert (codes, states_and_quotas(admin)[0]) == ([403, 200, 409], ("paused", 2))
    assert trail() == [("pause", "succeeded"), ("cancel", "succeeded")]


@pytest.mark.parametrize(("hours", "ends_after"), [(3, 3), (0.5, 1), (None, None)])
def test_pausing_again_can_only_make_the_pause_longer(fake, admin, hours, ends_after):
    act(admin, RESEARCH, "pause", until=in_hours(1))
    act(admin, RESEARCH, "pause", until=hours and in_hours(hours))

    states = []
    for _ in range(3):
        pass_hours(1)
        tick(fake)
        states.append(states_and_quotas(admin)[0][0])

    assert (states.index("open") + 1 if "open" in states else None) == ends_after


@pytest.mark.parametrize(
    ("request_line", "code"), [("PATCH", 409), ("PATCH", 403), ("clusterqueues/research", 404)]
)
def test_an_undo_outlasts_a_passing_refusal(fake, admin, request_line, code):
    act(admin, ROOT, "maintenance", until=in_hours(1))
    pass_hours(1)
    fake.faults[request_line] = refuse(code)
    tick(fake)
    assert (states_and_quotas(admin)[0], len(rows(admin, "audit", upcoming="true"))) == (
        ("paused", 2),
        1,
    )

    fake.faults.clear()
    tick(fake)

    assert (states_and_quotas(admin), trail()[-1]) == (AT_FIRST, ("undo", "succeeded"))


def test_closing_again_for_good_keeps_the_local_queues_closed_too(fake, admin):
    fake.put(*closing_policies())
    act(admin, RESEARCH, "close", until=in_hours(1))
    act(admin, RESEARCH, "close")

    pass_hours(1)
    tick(fake)

    assert len(rows(admin, "local-queues", state="closed")) == 2


def test_a_local_queue_opens_once_its_cluster_queue_has(fake, admin):
    fake.put(*closing_policies())
    act(admin, "/api/v1/local-queues/prod/kueue/ours/main/", "close", until=in_hours(1))
    act(admin, RESEARCH, "close", until=in_hours(2))

    counts = []
    for _ in range(2):
        pass_hours(1)
        tick(fake, 2)
        counts.append(len(rows(admin, "local-queues", state="closed")))

    assert counts == [2, 0]


def test_a_close_that_volcano_carries_out_late_is_still_undone(volcano, admin):
    act(admin, "/api/v1/cluster-queues/prod/volcano/models/", "close", until=in_hours(2))
    ActionStep.objects.update(changed_at=in_hours(-1))
    volcano.poll()
    set_closing(volcano)

    pass_hours(2)
    tick(volcano)

    assert [command["action"] for command in volcano.store.all("Command")[0]] == [
        "CloseQueue",
        "OpenQueue",
    ]


def test_setting_what_a_move_has_set_does_not_split_its_undo(fake, admin):
    act(admin, RESEARCH, "move", **CPU, to="secret-queue", amount="1", until=in_hours(1))
    act(admin, RESEARCH, "set-quota", **CPU, nominal="1")

    pass_hours(1)
    tick(fake)

    assert states_and_quotas(admin) == AT_FIRST


def test_an_until_that_would_do_nothing_is_refused_or_warned_of(fake, admin):
    set_policy(fake, "research", "HoldAndDrain")
    set_policy(fake, "secret-queue", "Hold")
    fake.poll()

    assert list(act(admin, RESEARCH, "pause", until=in_hours(1)).json()) == ["until"]
    assert (
        "nothing will be undone"
        in preview(admin, SECRET, "pause", until=in_hours(1))["warnings"][-1]
    )


class TestAWindow:
    @pytest.mark.also_on_postgresql
    def test_a_delayed_end_does_not_cut_into_the_next(self, fake, admin):
        act(admin, RESEARCH, "maintenance", until=in_hours(1))
        act(admin, RESEARCH, "maintenance", starts_at=in_hours(2), until=in_hours(4))
        fake.faults["PATCH"] = refuse(500, "failed calling webhook")
        for _ in range(2):
            pass_hours(1)
            tick(fake)

        fake.faults.clear()
        tick(fake)

        assert states_and_quotas(admin)[0] == ("paused", 2)

    def test_it_pauses_a_cohort_from_one_time_to_another(self, fake, admin, member):
        answer = act(admin, ROOT, "maintenance", starts_at=in_hours(1), until=in_hours(2))
        tick(fake)
        assert (answer.status_code, states_and_quotas(admin)) == (202, AT_FIRST)
        assert "A maintenance window by the-admin pauses it from" in text(
            member.get(RESEARCH.removeprefix("/api/v1"))
        )

        pass_hours(1)
        tick(fake)
        assert states_and_quotas(admin) == [("paused", 2), ("paused", 4)]

        pass_hours(1)
        tick(fake)
        assert (states_and_quotas(admin), trail()) == (
            AT_FIRST,
            [("maintenance", "succeeded"), ("undo", "succeeded")],
        )

    @pytest.mark.parametrize("policy", ["Hold", "HoldAndDrain"])
    def test_it_resumes_only_those_that_it_paused(self, fake, admin, policy):
        act(
            admin,
            RESEARCH,
            "maintenance",
            queues=["secret-queue"],
            starts_at=in_hours(1),
            until=in_hours(2),
        )
        set_policy(fake, "secret-queue", policy)

        for _ in range(2):
            pass_hours(1)
            tick(fake)

        assert [row["stop_policy"] for row in rows(admin, "cluster-queues", ordering="name")] == [
            "None",
            policy,
        ]
        assert len(changes(fake)) == 2

    def test_one_that_overlaps_another_keeps_the_queue_paused(self, fake, admin):
        act(admin, RESEARCH, "maintenance", until=in_hours(2))
        act(admin, RESEARCH, "maintenance", starts_at=in_hours(1), until=in_hours(3))

        states = []
        for _ in range(3):
            pass_hours(1)
            tick(fake)
            states.append(states_and_quotas(admin)[0][0])

        assert states == ["paused", "paused", "open"]

    @pytest.mark.parametrize("why", ["cancelled", "skipped"])
    @pytest.mark.also_on_postgresql
    def test_one_that_is_cancelled_or_missed_pauses_nothing(self, fake, admin, why):
        entry = act(admin, ROOT, "maintenance", starts_at=in_hours(1), until=in_hours(2)).json()[
            "audit"
        ]
        if why == "cancelled":
            act(admin, entry["url"], "cancel")

        pass_hours(1 if why == "cancelled" else 3)
        tick(fake, 2)

        assert (changes(fake), trail()[0]) == ([], ("maintenance", why))

    def test_a_queue_that_refuses_stops_no_other(self, fake, admin):
        act(admin, ROOT, "maintenance", starts_at=in_hours(1), until=in_hours(2))
        fake.faults["PATCH /apis/kueue.x-k8s.io/v1beta2/clusterqueues/research"] = refuse(403)

        pass_hours(1)
        tick(fake)

        assert (states_and_quotas(admin), trail()) == (
            [("open", 2), ("paused", 4)],
            [("maintenance", "partial")],
        )

    def test_on_volcano_it_pauses_the_leaves_of_a_parent(self, volcano, admin):
        act(admin, "/api/v1/cohorts/prod/volcano/science/", "maintenance", until=in_hours(1))
        paused = [row["name"] for row in rows(admin, "cluster-queues", state="paused")]

        pass_hours(1)
        tick(volcano)

        assert (paused, rows(admin, "cluster-queues", state="paused")) == (
            ["models", "secret-sibling"],
            [],
        )


class TestUndoFromTheRow:
    def test_it_has_a_preview_and_works_once(self, fake, admin):
        entry = act(admin, RESEARCH, "move", **CPU, to="secret-queue", amount="1").json()["audit"]
        foreseen = preview(admin, entry["url"], "undo")

        first, second = (act(admin, entry["url"], "undo") for _ in range(2))

        assert [command.split()[5] for command in foreseen["kubectl"]] == [
            "secret-queue",
            "research",
        ]
        assert (first.status_code, second.status_code, states_and_quotas(admin)) == (
            200,
            409,
            AT_FIRST,
        )
        assert first.json()["audit"]["concerns"] == entry["url"]

    def test_it_never_drains(self, fake, admin):
        act(admin, SECRET, "drain")
        entry = act(admin, SECRET, "resume").json()["audit"]

        act(admin, entry["url"], "undo")

        assert admin.get(SECRET).json()["stop_policy"] == "Hold"

    def test_it_refuses_what_has_changed_since_the_last_poll(self, fake, admin):
        entry = act(admin, RESEARCH, "pause").json()["audit"]
        set_policy(fake, "research", "HoldAndDrain")

        assert (act(admin, entry["url"], "undo").status_code, len(changes(fake))) == (409, 1)
