"""Tests every action. `volcano.act` checks each preview against what Volcano then does."""

import pytest
from kubernetes.dynamic.exceptions import DynamicApiError

from tests.live.client import in_seconds
from tests.live.volcano.controller import effects
from tests.support.processes import until
from tests.support.volcano import BATCH


@pytest.fixture
def busy(volcano):
    """The queue main has a cap of 4 of the 16 GPUs. One job holds those, and one waits for 2."""
    volcano.nodes(16)
    volcano.queue("main", 4)
    volcano.start("holder", "main", 4)
    volcano.submit("next", "main", 2)
    volcano.rest()
    return volcano


def cap(volcano, queue="main"):
    return volcano.gpus_in(volcano.spec(queue)["capability"])


def set_quota(volcano, queue="main", **values):
    return volcano.act(volcano.our_queue(queue), "set-quota", resource=volcano.gpu, **values)


def test_a_paused_queue_accepts_jobs_and_starts_them_at_the_resume(busy):
    spec = busy.spec("main")

    assert busy.act(busy.our_queue("main"), "pause") == effects()
    busy.finish("holder")
    busy.submit("late", "main", 1)

    assert busy.rest() == {"holder": "finished", "next": "pending", "late": "pending"}
    assert busy.our_causes() == {"next": "queue-paused", "late": "queue-paused"}
    ours = busy.our_queue("main")
    assert (ours["state"], busy.our_gpus(ours)["capability_limit"]) == ("paused", 4)

    assert busy.act(ours, "resume") == effects(starts=["next", "late"])
    assert busy.spec("main") == spec


def test_a_pause_holds_an_inqueue_job_too(volcano):
    volcano.nodes(4, 4)
    volcano.queue("main")
    volcano.start("holder", "main", 3, pods=2)
    volcano.submit("next", "main", 2)
    assert volcano.rest()["next"] == "reserved"

    assert volcano.act(volcano.our_queue("main"), "pause") == effects()
    volcano.finish("holder")

    assert volcano.rest()["next"] == "reserved"
    assert volcano.our_causes() == {"next": "queue-paused"}
    assert volcano.act(volcano.our_queue("main"), "resume") == effects(starts=["next"])


def test_quota_that_is_set_while_paused_counts_from_the_resume(busy):
    busy.act(busy.our_queue("main"), "pause")

    assert set_quota(busy, capability="6") == effects()
    assert cap(busy) == 0

    assert busy.act(busy.our_queue("main"), "resume") == effects(starts=["next"])
    assert cap(busy) == 6


def test_a_higher_cap_starts_a_job_and_its_undo_evicts_none(busy):
    assert set_quota(busy, capability="6") == effects(starts=["next"])

    assert busy.act(busy.entry, "undo") == effects()
    assert cap(busy) == 4


def test_a_cap_can_be_removed(busy):
    assert set_quota(busy, capability=None) == effects(starts=["next"])
    assert busy.gpu not in busy.spec("main").get("capability", {})


def test_a_closed_queue_refuses_jobs_until_it_is_opened(busy):
    assert busy.act(busy.our_queue("main"), "close") == effects()

    assert (busy.status("main")["state"], busy.our_queue("main")["state"]) == ("Closing", "closing")
    with pytest.raises(DynamicApiError, match="Open"):
        busy.submit("late", "main")

    busy.finish("holder")
    starts = busy.rest()["next"] == "admitted"  # It does before v1.12.
    assert busy.our_causes() == ({} if starts else {"next": "queue-closed"})

    assert busy.act(busy.our_queue("main"), "open") == effects(starts=[] if starts else ["next"])
    busy.start("late", "main")


def test_quota_is_set_while_closing_and_the_queue_still_closes_and_opens(busy):
    busy.act(busy.our_queue("main"), "close")

    assert set_quota(busy, capability="5") == effects()
    assert (busy.status("main")["state"], cap(busy)) == ("Closing", 5)

    busy.sandbox.delete(BATCH, "Job", "next")
    busy.finish("holder")
    busy.rest()
    assert (busy.status("main")["state"], busy.our_queue("main")["state"]) == ("Closed", "closed")

    busy.act(busy.our_queue("main"), "open")
    busy.start("large", "main", 5)


def test_a_cap_that_is_raised_while_closing_is_previewed_for_this_version(busy):
    busy.act(busy.our_queue("main"), "close")
    cause = busy.our_causes()["next"]

    starts = set_quota(busy, capability="6")["starts"]

    assert cause == ("queue-at-capability" if starts else "queue-closed")
    assert starts ^ busy.act(busy.our_queue("main"), "open")["starts"] == {"next"}


def test_a_closing_queue_is_paused_opened_and_resumed(busy):
    busy.act(busy.our_queue("main"), "close")
    spec = busy.spec("main")

    assert busy.act(busy.our_queue("main"), "pause") == effects()
    busy.finish("holder")
    assert busy.rest()["next"] == "pending"
    assert busy.act(busy.our_queue("main"), "open") == effects()
    assert busy.our_queue("main")["state"] == "paused"

    assert busy.act(busy.our_queue("main"), "resume") == effects(starts=["next"])
    assert busy.spec("main") == spec


def test_closing_a_parent_reaches_its_children_and_opening_those_it_closed(volcano):
    volcano.needs("tree")
    volcano.nodes(8)
    volcano.queue("lab")
    for name in ("vision", "speech"):
        volcano.queue(name, parent="lab")
    volcano.rest()

    def states():
        ours = [volcano.our_queue(name)["state"] for name in ("vision", "speech")]
        assert ours == [volcano.status(name)["state"].lower() for name in ("vision", "speech")]
        return ours

    volcano.act(volcano.our_queue("speech"), "close")
    volcano.act(volcano.our_parent("lab"), "close")
    assert states() == ["closed", "closed"]
    assert volcano.queuedeck.ask(volcano.our_queue("vision"), "open").status == 409

    volcano.act(volcano.our_parent("lab"), "open")
    assert states() == ["open", "closed"]


def test_a_higher_priority_starts_first(busy):
    busy.submit("urgent", "main", 4)
    high = busy.priority_class(100)
    busy.rest()

    assert busy.act(busy.our_jobs()["urgent"], "set-priority", priority_class=high) == effects()

    ours = busy.our_jobs()["urgent"]
    assert (ours["priority"], ours["position"]) == (100, 1)
    busy.finish("holder")
    assert busy.rest() == {"holder": "finished", "urgent": "admitted", "next": "pending"}


def test_a_priority_is_undone(busy):
    high = busy.priority_class(100)
    busy.rest()
    busy.act(busy.our_jobs()["next"], "set-priority", priority_class=high)
    assert busy.groups()["next"]["spec"]["priorityClassName"] == high

    busy.act(busy.entry, "undo")

    assert "priorityClassName" not in busy.groups()["next"]["spec"]
    assert busy.our_jobs()["next"]["priority"] == 0


def test_a_shrink_waits_for_the_work_to_end_and_kills_none(busy):
    busy.needs("allocated")
    before = busy.scheduling_statuses()

    preview, entry = busy.queuedeck.act(
        busy.our_queue("main"), "shrink", resource=busy.gpu, capability="2"
    )

    assert (busy.changes_since(before), preview["evicts"]) == (effects(), [])
    assert busy.queuedeck.get(entry["url"])["outcome"] == "running"
    busy.finish("holder")
    assert busy.queuedeck.outcome(entry) == "succeeded"
    assert busy.rest() == {"holder": "finished", "next": "admitted"}
    assert busy.spec("main")["capability"] == {busy.gpu: "2"}


def test_quota_is_moved_for_a_while(busy):
    busy.queue("spare", 8)
    busy.rest()
    move = {"resource": busy.gpu, "amount": "2", "setting": "capability"}

    started = busy.act(
        busy.our_queue("spare"), "move", **move, to=busy.unique("main"), until=in_seconds(30)
    )

    assert (started, cap(busy, "spare"), cap(busy)) == (effects(starts=["next"]), 6, 6)
    until(lambda: (cap(busy, "spare"), cap(busy)) == (8, 4))
    assert busy.rest() == {"holder": "admitted", "next": "admitted"}


def test_a_close_ends_at_its_time(busy):
    busy.act(busy.our_queue("main"), "close", until=in_seconds(20))

    assert busy.status("main")["state"] == "Closing"
    until(lambda: busy.status("main")["state"] == "Open")


def test_a_window_pauses_its_queues_and_resumes_them(busy):
    busy.queue("other", 2)
    busy.rest()
    specs = [busy.spec(name) for name in ("main", "other")]

    window = {"queues": [busy.unique("other")], "starts_at": in_seconds(5), "until": in_seconds(30)}
    busy.queuedeck.act(busy.our_queue("main"), "maintenance", **window)
    until(lambda: cap(busy) == cap(busy, "other") == 0)
    busy.submit("late", "other")

    assert busy.rest()["late"] == "pending"
    until(lambda: [busy.spec(name) for name in ("main", "other")] == specs)
    assert busy.rest()["late"] == "admitted"


def test_a_weight_gives_a_queue_its_share(volcano):
    volcano.needs("proportion")
    volcano.nodes(8)
    volcano.queue("light")
    volcano.queue("heavy")
    volcano.submit("stuck", "heavy", 1, pods=8, needs=1, pod={"nodeSelector": {volcano.gpu: "no"}})
    volcano.rest()
    volcano.start("holder", "light", 4)
    volcano.submit("next", "light", 2)

    assert volcano.rest()["next"] == "reserved"  # Each of the two has a share of 4.
    assert volcano.our_causes()["next"] == "queue-at-share"
    assert volcano.act(volcano.our_queue("light"), "set-quota", weight="3") == effects(["next"])


@pytest.fixture
def borrowing(volcano):
    """The queue guest holds all 8 GPUs, which it deserves, and a job of owner waits for 1."""
    volcano.needs("capacity", "reclaim")
    volcano.nodes(8)
    volcano.queue("guest", deserved=8)
    volcano.queue("owner", deserved=0)
    volcano.start("sweep", "guest", pods=8, needs=1)
    volcano.submit("claim", "owner")
    assert volcano.rest()["claim"] == "reserved"
    return volcano


def test_moving_deserved_quota_has_jobs_reclaimed(borrowing):
    move = {"resource": borrowing.gpu, "amount": "1", "to": borrowing.unique("owner")}

    happened = borrowing.act(borrowing.our_queue("guest"), "move", **move)

    assert happened == effects(starts=["claim"], evicts=["sweep"])


def test_nothing_is_reclaimed_from_a_paused_queue(borrowing):
    assert borrowing.act(borrowing.our_queue("guest"), "pause") == effects()
    assert set_quota(borrowing, "owner", deserved="4") == effects()


def test_a_busy_queue_is_halved_without_being_reclaimed_from(borrowing):
    halves = {"resource": borrowing.gpu, "deserved": "4"}
    before = borrowing.scheduling_statuses()

    _, entry = borrowing.queuedeck.act(borrowing.our_queue("guest"), "shrink", **halves)

    assert set_quota(borrowing, "owner", deserved="4") == effects()
    borrowing.finish("sweep", pods=4)
    assert borrowing.queuedeck.outcome(entry) == "succeeded"
    assert borrowing.rest() == {"sweep": "admitted", "claim": "admitted"}
    kept = borrowing.scheduling_statuses()["sweep"].placed
    assert (len(kept), kept <= before["sweep"].placed) == (4, True)
    assert borrowing.spec("guest")["deserved"] == {borrowing.gpu: "4"}


def test_a_window_on_a_parent_gives_each_leaf_its_whole_quota_back(volcano):
    volcano.needs("tree")
    volcano.nodes(16)
    volcano.queue("lab", capability=12, deserved=8, guarantee=2)
    volcano.queue("vision", capability=8, deserved=4, guarantee=2, parent="lab")
    volcano.queue("speech", deserved=4, parent="lab", reclaimable=False)
    volcano.rest()
    specs = [volcano.spec(name) for name in ("vision", "speech")]

    assert volcano.act(volcano.our_parent("lab"), "maintenance", until=in_seconds(600)) == effects()
    window = volcano.entry
    volcano.submit("see", "vision")
    volcano.submit("hear", "speech")

    assert volcano.rest() == {"see": "pending", "hear": "pending"}
    assert volcano.act(window, "undo") == effects(starts=["see", "hear"])
    assert [volcano.spec(name) for name in ("vision", "speech")] == specs


def test_what_volcano_refuses_is_passed_on_and_changes_nothing(volcano):
    volcano.needs("tree")
    volcano.nodes(8)
    volcano.queue("lab", 4)
    volcano.queue("main", 2, parent="lab")
    volcano.rest()

    answer = volcano.queuedeck.ask(
        volcano.our_queue("main"), "set-quota", resource=volcano.gpu, capability="6"
    )

    assert (answer.status, answer.json()["code"], cap(volcano)) == (502, "denied", 2)
    assert "capability" in answer.json()["detail"]
