"""Tests reports on random histories, polled throughout and with outages, against plain sums."""

from collections import Counter, defaultdict
from itertools import pairwise
from math import ceil
from random import Random

import pytest

from dashboard.models import Gap, WorkloadRevision
from tests.support import builders as b
from tests.support.dumps import load
from tests.support.history import report, tidied
from tests.support.random_history import FLAVORS, POLL_SECONDS, RandomHistory, at

GROUPINGS = ("cohort", "cluster-queue", "local-queue", "namespace", "label", "submitter")
OF_QUEUES = ("quota_hours", "idle_hours")
CLUSTERS = ("steady", "flaky")
# An outage hides when the pods of an evicted run became ready, and whether quota was edited.
DIFFER_BY_OUTAGE = (
    "cluster",
    "runs",
    "running_hours",
    "running_unknown_hours",
    "carried_quota_hours",
)


def jobs_between(history, second, first, last):
    """Return the jobs that are, in this second, between two of their attempts' times."""
    return [
        job
        for job in history.jobs
        for attempt in job.attempts
        if getattr(attempt, first) <= second < getattr(attempt, last)
    ]


def idle(queues, holding, waiting, flavor):
    """What borrowers take comes out of each lender's unused quota in proportion."""
    unused = {queue: quota for queue, (_, quota) in queues.items()}
    for job in holding:
        unused[job.queue] -= job.cpu * (job.flavor == flavor)
    for queue, (cohort, _) in queues.items():
        if unused[queue] > 0 and any(
            job.flavor == flavor and job.queue != queue for job in waiting
        ):
            pool = [unused[sibling] for sibling in unused if queues[sibling][0] == cohort]
            left = max(0, sum(pool)) / sum(max(0, amount) for amount in pool) if cohort else 1
            yield queue, unused[queue] * left


def amounts_at(history, second):
    """Return what one second adds, by field, grouping, group and flavor."""
    (queues, teams), found = history.settings_at(second), Counter()

    def add(field, job, amount):
        space = job.namespace
        groups = queues[job.queue][0], job.queue, f"{space}/to-{job.queue}", space, teams[space]
        for place in zip(GROUPINGS, (*groups, job.submitter or None), strict=True):
            found[field, *place, job.flavor] += amount

    holding = jobs_between(history, second, "reserved", "ended")
    waiting = jobs_between(history, second, "pending", "reserved")
    for field, jobs in {
        "hours": holding,
        "admitted_hours": jobs_between(history, second, "admitted", "ended"),
        "running_hours": jobs_between(history, second, "ready", "ended"),
        "demand": waiting,
    }.items():
        for job in jobs:
            add(field, job, job.cpu)
    for job in holding:
        cohort, quota = queues[job.queue]
        used = sum(
            other.cpu for other in holding if (other.queue, other.flavor) == (job.queue, job.flavor)
        )
        add("borrowed_hours", job, max(0, used - quota) * job.cpu / used if cohort else 0)
    for flavor in FLAVORS:
        quotas = ((queue, quota) for queue, (_, quota) in queues.items())
        for field, amounts in zip(
            OF_QUEUES, (quotas, idle(queues, holding, waiting, flavor)), strict=True
        ):
            for queue, amount in amounts:
                found[field, "cohort", queues[queue][0], flavor] += amount
                found[field, "cluster-queue", queue, flavor] += amount
    return found


def expected_figures(history, start, end):
    """Go through every stretch in which nothing changes."""
    times = {time for job in history.jobs for attempt in job.attempts for time in attempt}
    edges = sorted({start, end, *(time for time in (*times, *history.polls) if start < time < end)})
    figures, levels = Counter(), defaultdict(list)
    for first, last in pairwise(edges):
        for (field, *place), amount in amounts_at(history, first).items():
            figures[field, *place] += amount * (last - first) / 3600
            if field in ("hours", "demand"):
                levels["" if field == "hours" else "_demand", *place] += [amount] * (last - first)
    for (suffix, *place), amounts in levels.items():
        every_second = sorted(amounts + [0] * (end - start - len(amounts)))
        figures[f"peak{suffix}", *place] = every_second[-1]
        figures[f"p95{suffix}", *place] = every_second[ceil(len(every_second) * 0.95) - 1]
    return figures


def check_usage(client, history, start, end, groupings):
    """Compare one cluster with the plain sums, and the other with that. Return the totals."""
    expected, totals = expected_figures(history, start, end), []
    fields = {key[0] for key in expected} - {"demand"}
    for grouping in groupings:
        steady, flaky = (
            report(client, "usage", at(start), at(end), group=grouping, label="team", cluster=name)
            for name in CLUSTERS
        )
        for field in fields if grouping in GROUPINGS[:2] else fields.difference(OF_QUEUES):
            ours = {(row["group"], row["flavor"]): row[field] for row in steady["results"]}
            plain = {key[2:]: expected[key] for key in expected if key[:2] == (field, grouping)}
            keys = {*ours, *plain}
            # A share of what is borrowed is a whole number of thousandths.
            error = 0.01 if field == "borrowed_hours" else 1e-6
            assert {key: ours.get(key) or 0 for key in keys} == pytest.approx(
                {key: plain.get(key, 0) for key in keys}, abs=error
            ), (field, grouping)
        for part in ("results", "totals"):
            assert comparable(flaky[part]) == comparable(steady[part]), grouping
        for known, partly in zip(steady["results"], flaky["results"], strict=True):
            at_least = partly["running_hours"] or 0
            at_most = at_least + partly["running_unknown_hours"] + 1e-5
            assert at_least <= (known["running_hours"] or 0) <= at_most
        totals.append([row["hours"] for row in steady["totals"]])
    assert all(total == totals[0] for total in totals)
    return comparable(steady["totals"])


def comparable(rows):
    return [{name: row[name] for name in row if name not in DIFFER_BY_OUTAGE} for row in rows]


def poll_both(history):
    for cluster, polls in zip(CLUSTERS, (history.polls, history.polls_with_outages), strict=True):
        for number, second in enumerate(polls):
            load(*history.objects_at(second), at=at(second), cluster=cluster)
            if number in (3, 8):
                tidied(cluster)


@pytest.mark.parametrize("seed", range(3))
def test_outages_change_no_total_and_each_equals_a_plain_sum(viewer, settings, seed):
    settings.STALE_SECONDS, random = POLL_SECONDS, Random(seed)
    history = RandomHistory(random)
    last = history.polls[-1]
    poll_both(history)
    whole, ragged = (0, last - last % 900), sorted(random.sample(range(last), 2))

    totals = check_usage(viewer, history, *whole, GROUPINGS)
    check_usage(viewer, history, *ragged, GROUPINGS[:1])
    for name, fields in (
        ("outcomes", ("outcomes", "evictions", "lost_to_preemption", "incomplete")),
        ("waits", ("started", "still_waiting", "unmeasured")),
    ):
        steady, flaky = (
            [
                row[field]
                for row in report(viewer, name, at(0), at(last), cluster=cluster)["totals"]
                for field in fields
            ]
            for cluster in CLUSTERS
        )
        assert steady == flaky
    settings.DETAIL_DAYS = 0
    for cluster in CLUSTERS:
        load(b.flavor(), at=at(last + 7200), cluster=cluster)
        tidied(cluster)

    assert check_usage(viewer, history, *whole, GROUPINGS[-1:]) == totals
    assert (
        list(Gap.objects.filter(end__lte=at(last)).values_list("cluster__name")) == [("flaky",)] * 2
    )
    assert all(row["hours"] > 1 and not row["incomplete"] for row in totals)
    assert any(row["borrowed_hours"] and row["idle_hours"] for row in totals)
    assert not WorkloadRevision.objects.filter(until__lt=at(last).timestamp() * 10**6).exists()
