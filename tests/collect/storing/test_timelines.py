"""Steps that only several polls together show."""

from tests.support import builders as b
from tests.support.dumps import load, minute, stamp
from tests.support.waiting import detail, holds, one_queue, with_spec, with_status


def at(kind, minutes, holds=True, reason=None):
    return b.condition(kind, holds, reason, at=stamp(minutes))


def life(client, *states):
    """Each state is polled a minute after the one before. Gives what follows the first run."""
    for number, made in enumerate(states):
        load(*one_queue(b.quota(4)), made, at=minute(number))
    return [
        (step["event"], step["at"], step["exact"]) for step in detail(client, "w")["timeline"][3:]
    ]


def evicted_once(made, reason):
    return with_status(made, schedulingStats={"evictions": [{"reason": reason, "count": 1}]})


def test_a_drained_workload_is_back_in_line_only_at_the_resume(viewer):
    reason = "LocalQueueStopped"
    evicted = at("Evicted", 0.5, reason=reason)

    def pending(requeued):
        conditions = [evicted, at("QuotaReserved", 1.5, False), requeued]
        return evicted_once(b.workload("w", conditions=conditions), reason)

    assert life(
        viewer,
        holds("w", 1),
        evicted_once(holds("w", 1, conditions=[evicted]), reason),
        pending(at("Requeued", 1.5, False, reason)),
        pending(at("Requeued", 2.5)),
    ) == [("evicted", stamp(0.5), True), ("requeued", stamp(2.5), True)]


def test_switching_off_what_is_already_evicted_is_seen_by_the_poll(viewer):
    conditions = [at("Evicted", 0.5, reason="Preempted"), at("Requeued", 0.5)]
    pending = evicted_once(b.workload("w", conditions=conditions), "Preempted")

    steps = life(viewer, holds("w", 1), pending, with_spec(pending, active=False), pending)

    assert steps[2:] == [("deactivated", stamp(2), False), ("requeued", stamp(3), False)]
