"""Tests closing and opening a Volcano queue."""

import pytest

from dashboard.models import ActionStep, AuditEntry
from tests.support import volcano as v
from tests.support.dumps import rows
from tests.support.fake_cluster import refuse

MODELS = "/api/v1/cluster-queues/prod/volcano/models/"
SCIENCE = "/api/v1/cohorts/prod/volcano/science/"


def act(client, url=MODELS, **fields):
    body = {"action": "close", "reason": "team moves"} | fields
    return client.post(f"{url}actions/", body, content_type="application/json")


def commands(volcano):
    return [
        (command["action"], command["target"]["name"])
        for command in volcano.store.all("Command")[0]
    ]


def set_states(volcano, **states):
    for name, state in states.items():
        volcano.put(volcano.store.get("Queue", "", name) | {"status": {"state": state}})


def on_command(volcano, **states):
    """Have a Command put the queues into these states, as Volcano's controller would."""

    def carry_out(handler, proceed):
        if "dryRun" not in handler.path:
            set_states(volcano, **states)
        proceed()

    volcano.faults["/commands"] = carry_out


def outcome():
    entry = AuditEntry.objects.latest("pk")
    return entry.outcome, entry.before, entry.after


def test_closing_a_parent_sends_a_command_lists_its_children_and_shows_closing(volcano, admin):
    dry = act(admin, SCIENCE, dry_run=True).json()
    assert (dry["reaches"], commands(volcano)) == (["models", "secret-sibling"], [])

    on_command(volcano, science="Closed", models="Closing")
    answer = act(admin, SCIENCE, expected=dry["expected"])

    assert (answer.status_code, outcome()) == (200, ("succeeded", "Open", "Closed"))
    assert (commands(volcano), volcano.asked("PATCH")) == ([("CloseQueue", "science")], [])
    assert admin.get(MODELS).json()["state"] == "closing"


def test_a_queue_with_work_in_it_is_closing_and_can_be_opened(volcano, admin):
    on_command(volcano, models="Closing")
    assert (act(admin).status_code, outcome()) == (200, ("succeeded", "Open", "Closing"))
    assert (act(admin).status_code, outcome()[0]) == (200, "unchanged")

    on_command(volcano, models="Open")
    assert (act(admin, action="open").status_code, outcome()[0]) == (200, "succeeded")
    assert commands(volcano) == [("CloseQueue", "models"), ("OpenQueue", "models")]


def test_before_v1_11_a_closing_queue_is_marked_closed_and_then_opened(volcano, admin):
    """Its controller's own update of a Closing queue is refused by the webhook."""
    for queue in volcano.store.all("Queue")[0]:
        volcano.store.delete(queue)
    volcano.put(v.queue("models", parent="", state="Closing"))
    volcano.poll()

    def open_if_closed(handler, proceed):
        is_closed = volcano.store.get("Queue", "", "models")["status"]["state"] == "Closed"
        if is_closed and "dryRun" not in handler.path:
            set_states(volcano, models="Open")
        proceed()

    volcano.faults["/commands"] = open_if_closed

    assert (act(admin, action="open").status_code, outcome()[0]) == (200, "succeeded")
    assert admin.get(MODELS).json()["state"] == "open"


class TestA201ProvesNothing:
    def test_it_says_not_yet_and_a_later_poll_settles_it(self, volcano, admin):
        answer = act(admin)

        assert (answer.status_code, outcome()[0]) == (202, "pending")
        assert "models is not closed yet" in answer.json()["audit"]["message"]
        assert admin.get(MODELS).json()["state"] == "open"

        set_states(volcano, models="Closing")
        volcano.poll()
        assert outcome() == ("succeeded", "Open", "Closing")

    @pytest.mark.also_on_postgresql
    def test_the_next_action_is_told_that_it_can_still_take_effect(self, volcano, admin):
        act(admin)

        answer = act(admin, action="open").json()

        assert answer["audit"]["outcome"] == "unchanged"
        assert answer["audit"]["message"] == answer["effects"][0]
        assert "The close that the-admin asked for" in answer["effects"][0]

    def test_a_change_long_after_is_not_put_down_to_it(self, volcano, admin):
        act(admin)
        ActionStep.objects.update(changed_at="2020-01-01T00:00:00Z")
        set_states(volcano, models="Closing")

        volcano.poll()

        assert outcome()[0] == "unknown"

    @pytest.mark.parametrize("fault", ["forbidden", "unreadable", "deleted", "made again"])
    def test_a_record_that_is_not_of_that_queue_now_settles_nothing(self, volcano, admin, fault):
        """What is stored says Open all along."""
        was_open = volcano.store.get("Queue", "", "models")
        set_states(volcano, models="Closed")
        volcano.faults["/queues?"] = refuse(403)
        assert act(admin, action="open").status_code == 202

        if fault != "forbidden":
            volcano.faults.clear()
        if fault == "unreadable":
            volcano.put(was_open | {"spec": {"weight": "heavy"}})
        if fault == "deleted":
            volcano.store.delete(was_open)
        if fault == "made again":
            later = {"uid": "another", "creationTimestamp": "2999-01-01T00:00:00Z"}
            volcano.put(was_open | {"metadata": was_open["metadata"] | later})
        volcano.poll()

        assert outcome()[0] == "pending"

    def test_the_page_does_not_claim_success(self, volcano, admin):
        form = {"action": "close", "reason": "team moves"}
        page = admin.post(f"{MODELS.removeprefix('/api/v1')}actions/", form, follow=True)

        (message,) = page.context["messages"]
        assert (message.level_tag, "not closed yet" in message.message) == ("warning", True)


def test_what_volcano_would_take_and_ignore_is_refused(volcano, admin):
    set_states(volcano, science="Closed", models="Closed")
    volcano.poll()

    root = act(admin, "/api/v1/cohorts/prod/volcano/root/")
    child = act(admin, action="open")

    assert (root.status_code, child.status_code, commands(volcano)) == (409, 409, [])
    assert child.json()["detail"] == "Its parent science is Closed. Open that first."


def test_opening_a_parent_reaches_only_the_children_that_it_closed(admin):
    """In the recording, audit had been closed by itself, and stayed so."""
    v.load_step("close-open/06-parent-closed")
    closed = {row["name"] for row in rows(admin, "cluster-queues") if row["state"] != "open"}
    url = "/api/v1/cohorts/prod/volcano/finance/"

    reaches = act(admin, url, action="open", dry_run=True).json()["reaches"]

    after = {
        obj["metadata"]["name"]
        for obj in v.objects_of("close-open/07-parent-opened")
        if obj["kind"] == "Queue" and obj["status"]["state"] != "Open"
    }
    assert set(reaches) == closed - after != set()


def test_a_missing_right_is_named_with_the_namespace_of_the_setting(volcano, admin, settings):
    settings.SCHEDULER_OPTIONS = {("volcano", "command_namespace"): {"": "ops"}}
    volcano.faults["/namespaces/ops/commands"] = refuse(403)

    answer = act(admin)

    assert "create on commands.bus.volcano.sh in the namespace ops" in answer.json()["detail"]
    assert (answer.status_code, outcome()[0]) == (502, "failed")


def test_a_missing_namespace_points_to_the_setting(volcano, admin):
    volcano.faults["/commands"] = refuse(404, 'namespaces "default" not found')

    assert "QUEUEDECK_VOLCANO_COMMAND_NAMESPACE" in act(admin).json()["detail"]


def test_only_an_admin_closes_and_only_with_actions_on(volcano, admin, viewer, member, settings):
    codes = [act(client).status_code for client in (viewer, member)]
    settings.ALLOW_ACTIONS = False

    assert [*codes, act(admin).status_code] == [403] * 3
    assert not volcano.asked("commands")
