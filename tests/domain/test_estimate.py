import math
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.domain.estimate import (
    MIN_WAITS,
    TRIALS,
    JobTimes,
    RemainingWait,
    build_input,
    estimate,
    percentiles,
    simulated_waits,
)

NOW = 1_700_000_000.0
HOUR = 3600
DAY = 24 * HOUR


def waiting(age=0, size=0.25, **fields):
    return JobTimes(NOW - age, None, None, size, **fields)


def running(age=100, size=0.25, **fields):
    return JobTimes(NOW - age, NOW - age, None, size, **fields)


def history(count=100, wait=0, run=600, size=0.25, until=NOW - HOUR, **fields):
    """Return jobs that came one after the other, each to an empty queue."""
    times = [until - (number + 1) * (wait + run + 1) for number in range(count)]
    return [JobTimes(time, time + wait, time + wait + run, size, **fields) for time in times]


FULL = [running()] * 4  # All end in 500 s, if they run as long as those of history().


def test_too_few_known_waits_give_no_estimate():
    line = [waiting(age) for age in range(50)]
    assert estimate(waiting(), history(MIN_WAITS - 1) + line, NOW, free=1) is None
    assert estimate(waiting(), history(MIN_WAITS), NOW, free=1) == (0, 0, 0, MIN_WAITS, False)


def test_a_delay_that_every_job_had_is_expected_again():
    guess = estimate(waiting(), history(wait=90), NOW, free=1)
    assert (guess.likely, guess.latest, guess.simulated) == (90, 90, False)


def test_the_time_already_waited_is_taken_off():
    assert estimate(waiting(age=60), history(wait=90), NOW, free=1).likely == 30


@pytest.mark.parametrize(
    ("slow", "quick"),
    [
        ({"size": 0.9}, {"size": 0.1}),
        ({"limit": DAY}, {"limit": 700}),
        ({"owner": "vision"}, {"owner": "speech"}),
        ({"priority": 0}, {"priority": 100}),
    ],
    ids=["size", "limit", "owner", "priority"],
)
def test_a_job_is_judged_by_its_like(slow, quick):
    past = history(wait=HOUR, until=NOW - 9 * DAY, **slow) + history(wait=5, **quick)
    assert estimate(waiting(**slow), past, NOW, free=1).likely == HOUR
    assert estimate(waiting(**quick), past, NOW, free=1).likely == 5


@pytest.mark.parametrize(("place", "wait"), [(1, 500), (2, 500), (5, 1100), (500, 74_900)])
@pytest.mark.parametrize("strict", [False, True])
def test_a_sweep_starts_in_rounds_though_no_job_ever_waited(place, wait, strict):
    sweep = [waiting(age=1 - number / 1000) for number in range(500)]
    job = sweep.pop(place - 1)
    guess = estimate(job, history() + FULL + sweep, NOW, free=0, strict=strict)
    assert guess.likely == pytest.approx(wait, rel=0.01)
    assert guess.earliest < wait < guess.latest
    assert guess.simulated


def test_a_higher_priority_goes_before_an_earlier_submission():
    others = history() + FULL + [waiting(age=30)] * 8
    assert estimate(waiting(priority=1), others, NOW, free=0).likely == 500
    assert estimate(waiting(age=40, priority=-1), others, NOW, free=0).likely == 1700


def test_room_that_other_queues_hold_is_not_free():
    assert estimate(waiting(), history(), NOW, free=None).latest == 0
    assert estimate(waiting(), history(), NOW, free=0).likely == 600


@pytest.mark.parametrize(
    ("job", "live", "free"),
    [
        (waiting(age=2 * DAY), [], 1),
        (waiting(), [waiting(age=2 * DAY)], 1),
        (waiting(), [running(age=2 * DAY)] * 4, 0),
    ],
    ids=["itself stuck", "behind a stuck job", "behind hung jobs"],
)
def test_a_stalled_queue_promises_no_quick_start(job, live, free):
    guess = estimate(job, history(until=NOW - 2 * DAY) + live, NOW, free=free)
    assert guess.likely > 6 * HOUR
    assert guess.latest > 2 * DAY


def test_withdrawn_jobs_are_evidence():
    started = history(count=15, wait=60, until=NOW - 9 * DAY)
    withdrawn = [JobTimes(job.submitted, None, job.started, 0.25) for job in history(35, wait=HOUR)]
    assert estimate(waiting(), started, NOW, free=1).latest == 60
    assert estimate(waiting(), started + withdrawn, NOW, free=1).likely > HOUR


def test_waits_that_go_on_are_evidence():
    started = [*history(count=15, wait=60, size=0, until=NOW - DAY), running(age=1, size=0)]
    stuck = [waiting(age=HOUR + number, size=0, owner=f"team-{number}") for number in range(30)]
    job = waiting(size=0, owner="new")
    assert estimate(job, started, NOW, free=1).latest == 60
    assert estimate(job, started + stuck, NOW, free=1).latest > HOUR


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([(wait, False, 1) for wait in range(1, 11)], [1, 5, 9]),
        ([(1, False, 1), (2, False, 18), (3, False, 1)], [2, 2, 2]),
        # 1/4 start at 1, and the censored quarter goes to 3 and 4 alike.
        ([(1, False, 1), (2, True, 1), (3, False, 1), (4, False, 1)], [1, 3, 4]),
        # Half are left at 10, and a fifth of those after another 10 ln 5.
        ([(1, False, 1), (10, True, 1)], [1, 1, 10 + 10 * math.log(5)]),
    ],
    ids=["plain", "weighted", "censored", "censored last"],
)
def test_percentiles_equal_those_worked_out_by_hand(outcomes, expected):
    assert percentiles([RemainingWait(*outcome) for outcome in outcomes]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("job", "line", "strict", "wait"),
    [
        (waiting(), [waiting(age=9, size=1)], False, 0),
        (waiting(), [waiting(age=9, size=1)], True, 500 + 600),
        (waiting(), [waiting(age=9, size=1)] * 5000, False, 0),
        (waiting(), [waiting(age=9, size=1)] * 5000, True, 500 + 5000 * 600),
        (waiting(age=9, size=1), [waiting()], False, 600),
        (waiting(age=9, size=1), [waiting()], True, 500),
    ],
    ids=["passes", "held up", "passes 5000", "held up by 5000", "is passed", "is not passed"],
)
def test_only_a_strict_line_keeps_its_order(job, line, strict, wait):
    queue = build_input(job, history() + FULL[:3] + line, NOW, 0.25, strict)
    assert simulated_waits(queue) == pytest.approx([wait] * TRIALS)


def test_a_job_of_an_unseen_kind_ends_within_its_limit():
    queue = build_input(waiting(), [*history(), running(size=1, limit=130)], NOW, 0, False)
    assert all(0 < wait <= 30 for wait in simulated_waits(queue))


def test_jobs_with_equal_times_and_no_size_give_no_wait():
    same = [JobTimes(NOW, NOW, NOW, 0)] * 20 + [JobTimes(NOW, None, None, 0)] * 20
    assert estimate(waiting(size=0), same, NOW, free=0)[:3] == (0, 0, 0)


@st.composite
def jobs(draw):
    """Clocks may disagree, so a start may precede its submission or follow NOW."""
    times = st.sampled_from([NOW - age for age in (-2, 0, 1, 60, HOUR, 30 * DAY)])
    return JobTimes(
        submitted=draw(times),
        started=draw(st.none() | times),
        ended=draw(st.none() | times),
        size=draw(st.sampled_from([0, 1e-6, 0.1, 1 / 3, 1])),
        priority=draw(st.integers(-1, 1)),
        limit=draw(st.sampled_from([None, 0, 1, DAY])),
        owner=draw(st.sampled_from(["", "vision"])),
    )


@settings(derandomize=True, deadline=None, max_examples=100)
@given(jobs(), st.lists(jobs(), max_size=12), st.sampled_from([None, 0, 0.3, 1]), st.booleans())
def test_any_queue_gets_an_ordered_range_whatever_the_order_of_its_jobs(job, others, free, strict):
    job = job._replace(started=None, ended=None)
    others = others * 7 + history(MIN_WAITS)
    guess = estimate(job, others, NOW, free=free, strict=strict)
    assert 0 <= guess.earliest <= guess.likely <= guess.latest < math.inf
    assert guess.evidence > 0
    Random(0).shuffle(others)
    assert estimate(job, others, NOW, free=free, strict=strict) == guess
