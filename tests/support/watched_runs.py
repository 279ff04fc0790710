"""Replays a watch of a real Kueue, and compares Queuedeck's runs and reports with what it shows.

The replay stretches each recorded second, so that a pause of some seconds is a long outage. All
other times here are recorded seconds since the watch began."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

from tests.support.builders import GPU
from tests.support.dumps import START, load, rows
from tests.support.history import report

STRETCH = 30
POLL_SECONDS = 2
_LAG = POLL_SECONDS + 1.5  # A poll sees a change at most so long after its rounded time.
# In these spans of seconds, the cluster is not polled.
SCHEDULES = {
    "throughout": [],
    "outages": [range(11, 40), range(47, 80)],
    "short-outages": [range(start, start + 11) for start in range(5, 80, 14)],
    "one-dump": [range(90)],
}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_ACCUMULATED = re.compile(r'(?<=cutionTimeSeconds": )\d+')


@dataclass
class TrueRun:
    """Describes one wait, and the time for which quota was then held."""

    job: str
    team: str
    waiting_since: float
    reserved_at: float | None = None
    admitted_at: float | None = None
    ended_at: float | None = None
    outcome: str | None = None
    flavor: str | None = None
    is_reactivated: bool = False  # Only a poll may have the time of that.
    sizes: list = field(default_factory=list)  # It holds so many GPUs from each time on.
    # Its wait may count from these times too, since Kueue's conditions soon forget the true one.
    other_starts: tuple = ()
    reclaim_lag: float = 0  # For so many GPU-seconds it held the quota of pods that had succeeded.

    def gpu_seconds(self, now):
        steps = [*self.sizes, (now if self.ended_at is None else self.ended_at, 0)]
        return sum(gpus * max(0, end - start) for (start, gpus), (end, _) in pairwise(steps))

    @property
    def leeway(self):
        """Return by how many GPU-seconds the changes that have no time of their own may be late."""
        gpus = [gpus for _, gpus in self.sizes] or [0]
        is_undated = self.outcome in ("deleted", "deactivated") or self.admitted_at is None
        changed = gpus[0] if is_undated else gpus[0] - gpus[-1]
        return _LAG * changed + self.reclaim_lag


class WatchedCluster:
    def __init__(self, recording):
        self._began, self.seconds = int(recording["began"]), recording["seconds"]
        self._objects = recording["objects"]
        offset = recording["began"] - self._began
        events = (event | {"second": event["second"] + offset} for event in recording["events"])
        self._events = [event for event in events if event["second"] <= self.seconds]
        versions = defaultdict(list)
        for event in self._events:
            if event["object"]["kind"] == "Workload":
                versions[event["object"]["metadata"]["uid"]].append(event)
        self.runs = {uid: self._follow(events) for uid, events in versions.items()}

    @property
    def counts_evictions(self):
        return any("schedulingStats" in event["object"].get("status", {}) for event in self._events)

    def objects_at(self, second):
        latest = {
            event["object"]["metadata"]["uid"]: event
            for event in self._events
            if event["second"] <= second
        }
        existing = (event["object"] for event in latest.values() if event["type"] != "DELETED")
        return [*self._objects, *existing]

    def load(self, second, cluster, with_pods):
        objects = [item for item in self.objects_at(second) if with_pods or item["kind"] != "Pod"]
        text = _TIME.sub(
            lambda time: f"{_stretched(self._second(time[0])):%FT%TZ}", json.dumps(objects)
        )
        text = _ACCUMULATED.sub(lambda seconds: str(int(seconds[0]) * STRETCH), text)
        load(*json.loads(text), cluster=cluster, at=_stretched(second))

    def _second(self, stamp):
        return datetime.fromisoformat(stamp).timestamp() - self._began

    def _follow(self, events):
        """Return a workload's runs. Unlike Queuedeck, this sees every version of its object."""
        first = events[0]["object"]
        names = first["metadata"]["ownerReferences"][0]["name"], first["spec"]["queueName"]
        runs = [TrueRun(*names, self._second(first["metadata"]["creationTimestamp"]))]
        was_active = True
        for event in events:
            run, workload, now = runs[-1], event["object"], event["second"]
            conditions = {
                condition["type"]: condition
                for condition in workload.get("status", {}).get("conditions", ())
            }
            since = {
                name: self._second(condition["lastTransitionTime"])
                for name, condition in conditions.items()
                if condition["status"] == "True"
            }
            is_active = workload["spec"].get("active", True)
            if is_active and not was_active:
                runs.append(TrueRun(*names, int(now), is_reactivated=True))
                if run.other_starts and run.reserved_at is None:
                    # The deactivation of a workload that is evicted already leaves no trace.
                    runs[-1].other_starts = run.waiting_since, *run.other_starts
            elif run.outcome:
                pass
            elif "Finished" in since:
                run.ended_at = since["Finished"]
                outcome = conditions["Finished"]["reason"].lower()
                if outcome == "failed" and {"Evicted", "QuotaReserved"} <= since.keys():
                    run.outcome = _eviction(conditions)  # Its eviction may have made it fail.
                    runs.append(TrueRun(*names, run.ended_at, ended_at=run.ended_at))
                runs[-1].outcome = outcome
            elif event["type"] == "DELETED":
                run.ended_at, run.outcome = now, "deleted"
            elif not is_active:  # Kueue frees the quota at once.
                run.ended_at, run.outcome = int(now), "deactivated"
            elif "QuotaReserved" in since:
                self._hold(run, workload, since, now)
            elif run.reserved_at is not None:
                run.ended_at = self._second(conditions["QuotaReserved"]["lastTransitionTime"])
                run.outcome, has_started = _eviction(conditions), run.admitted_at is not None
                runs.append(TrueRun(*names, since["Evicted"] if has_started else run.waiting_since))
                runs[-1].other_starts = (run.ended_at,) if has_started else run.other_starts
            was_active = is_active
        return runs

    def _hold(self, run, workload, since, now):
        (assignment,) = workload["status"]["admission"]["podSetAssignments"]
        (pod_set,) = workload["spec"]["podSets"]
        reclaimed = sum(pods["count"] for pods in workload["status"].get("reclaimablePods", ()))
        pods = min(assignment["count"], pod_set["count"] - reclaimed)
        gpus = int(assignment["resourceUsage"][GPU]) // assignment["count"] * pods
        if run.reserved_at is None:
            run.reserved_at, run.flavor = since["QuotaReserved"], assignment["flavors"][GPU]
            run.sizes.append((run.reserved_at, gpus))
        elif gpus != run.sizes[-1][1]:
            lag = now - self._successes(run.job)[reclaimed - 1]
            run.reclaim_lag += lag * (run.sizes[-1][1] - gpus)
            run.sizes.append((int(now), gpus))
        run.admitted_at = since.get("Admitted")

    def _successes(self, job):
        """Return the times at which the job's pods succeeded."""
        pods = (event["object"] for event in self._events if event["object"]["kind"] == "Pod")
        ends = {
            pod["metadata"]["uid"]: pod["status"]["containerStatuses"][0]["state"]["terminated"]
            for pod in pods
            if pod["metadata"]["labels"]["job-name"] == job
            and pod["status"]["phase"] == "Succeeded"
        }
        return sorted(self._second(end["finishedAt"]) for end in ends.values())

    def all_runs(self):
        return [run for runs in self.runs.values() for run in runs]

    def gpus_in_statuses(self, second):
        """Return the GPUs that Kueue itself says are reserved, by team."""
        queues = (item for item in self.objects_at(second) if item["kind"] == "ClusterQueue")
        return +Counter(
            {
                queue["metadata"]["name"].split("-", 2)[2]: sum(
                    int(flavor["resources"][0]["total"])
                    for flavor in queue["status"]["flavorsReservation"]
                )
                for queue in queues
            }
        )

    def gpus_in_runs(self, second):
        held = Counter()
        for run in self.all_runs():
            sizes = [gpus for start, gpus in run.sizes if start <= second]
            if sizes and (run.ended_at is None or second < run.ended_at):
                held[run.team] += sizes[-1]
        return +held

    def quiet_seconds(self):
        """Yield the moments at which a queue's status has had time to catch up, with its team."""
        changes = defaultdict(list)
        for run in self.all_runs():
            changes[run.team] += [*(start for start, _ in run.sizes), run.ended_at or 0]
        for team, times in changes.items():
            for second in range(3, self.seconds):
                if all(abs(second - time) > 2 for time in times):
                    yield second, team


def _eviction(conditions):
    return "preempted" if conditions["Evicted"]["reason"] == "Preempted" else "evicted"


def _stretched(second):
    return START + timedelta(seconds=round(second * STRETCH))


def _recorded(stamp):
    return stamp and (datetime.fromisoformat(stamp) - START).total_seconds() / STRETCH


def _gpu_seconds(hours):
    return (hours or 0) * 3600 / STRETCH


class Comparison:
    """Polls a watched cluster on a schedule, and lists the figures that are wrong and unmarked."""

    def __init__(self, watched, client, schedule, with_pods, cluster="prod"):
        seconds, outages = range(0, watched.seconds + 1, POLL_SECONDS), SCHEDULES[schedule]
        polls = [second for second in seconds if not any(second in gap for gap in outages)]
        self._client, self._cluster, self._now = client, cluster, polls[-1]
        self._may_lack_runs, seen = bool(outages) and not watched.counts_evictions, set()
        for second in polls:
            watched.load(second, cluster, with_pods)
            seen |= {item["metadata"]["uid"] for item in watched.objects_at(second)}
        # Nothing can tell of a workload that came and went between two polls.
        self._truth = {uid: runs for uid, runs in watched.runs.items() if uid in seen}
        self.rows = rows(client, "runs", cluster=cluster, show="all", ordering="id")
        self.faults, self.figures = [], {}
        for uid, runs in self._truth.items():
            self._compare_runs(runs, [row for row in self.rows if row["uid"] == uid])
        self._compare_reports()

    def _compare_runs(self, runs, listed):
        job, held = runs[0].job, [run for run in runs if run.reserved_at is not None]
        for row in listed:
            is_exact = row["reserved_at"] and not (row["incomplete"] or row["estimated"])
            if is_exact and not any(self._is_same_run(run, row) for run in held):
                self.faults.append(f"{job} had no such run: {_brief(row)}")
            if row["wait"] == "started":
                waits = (run for run in held if run.admitted_at is not None)
                if not any(self._is_same_wait(run, row) for run in waits):
                    self.faults.append(f"{job} had no such wait: {_brief(row)}")
        found = sum(_gpu_seconds(row["gpu_hours"]) for row in listed)
        marks = {mark: any(row[mark] for row in listed) for mark in ("incomplete", "estimated")}
        self._compare_hours(f"{job}'s runs", found, runs, **marks)

    def _is_same_run(self, run, row):
        for name in ("reserved_at", "admitted_at", "ended_at"):
            true, found = getattr(run, name), _recorded(row[name])
            leeway = _LAG if name in row["polled_times"] else run.outcome == "deactivated"
            if (true is None) != (found is None) or (true and abs(true - found) > leeway):
                return False
        is_deactivation = (row["reason"] or "").startswith("Deactivated")
        outcome = "deactivated" if is_deactivation else row["outcome"]
        lacks_reason = row["outcome"] == "evicted" and not row["reason"]
        if (outcome != run.outcome and not lacks_reason) or row["flavors"] not in (
            [],
            [run.flavor],
        ):
            return False
        error = _gpu_seconds(row["gpu_hours"]) - run.gpu_seconds(self._now)
        return abs(error) <= run.leeway + 0.01

    def _is_same_wait(self, run, row):
        start = run.admitted_at - row["wait_seconds"] / STRETCH
        leeway = _LAG if run.is_reactivated else 0
        starts = run.waiting_since, *run.other_starts
        is_same_start = any(abs(start - true) <= leeway for true in starts)
        return is_same_start and run.admitted_at == _recorded(row["admitted_at"])

    def _compare_hours(self, title, found, runs, incomplete, estimated):
        true = sum(run.gpu_seconds(self._now) for run in runs)
        leeway = 0.01 + sum(run.leeway for run in runs)
        mark = "≈" if estimated else "≥" if incomplete else ""
        self.figures[title] = f"{mark}{found:.0f} of {true:.0f}"
        is_too_small = found < true - leeway and not incomplete
        if not estimated and (is_too_small or found > true + leeway):
            self.faults.append(f"{title}: {self.figures[title]} GPU-seconds")

    def _compare_reports(self):
        period = START, _stretched(self._now + 1)
        query = {"cluster": self._cluster, "group": "local-queue"}
        usage = report(self._client, "usage", *period, **query, flavors="together")
        by_flavor = report(self._client, "usage", *period, **query)
        waits = report(self._client, "waits", *period, **query, by="none")
        outcomes = report(self._client, "outcomes", *period, **query)
        for answer, compare in (
            (usage, self._compare_usage),
            (by_flavor, self._compare_usage),
            (waits, self._compare_waits),
            (outcomes, self._compare_outcomes),
        ):
            runs = [run for runs in self._truth.values() for run in runs]
            for row in answer["results"]:
                if team := (row["group"] or "").rpartition("/")[2]:
                    compare(team, row, [run for run in runs if run.team == team])
            for row in answer["totals"]:
                compare("all", row, runs)

    def _compare_usage(self, team, row, runs):
        if row["flavor"] is None and row["flavor_unknown"]:
            return
        if row["flavor"] not in (None, "all flavors"):
            if self._may_lack_runs:  # Their time is then on the flavor of a run that was seen.
                return
            team = f"{team} on {row['flavor']}"
            runs = [run for run in runs if run.flavor == row["flavor"]]
        marks = row["incomplete"], row["estimated"]
        self._compare_hours(f"{team}: held", _gpu_seconds(row["hours"]), runs, *marks)

    def _compare_waits(self, team, row, runs):
        lengths = [
            run.admitted_at - run.waiting_since for run in runs if run.admitted_at is not None
        ]
        found = row["started"] + row["unmeasured"]
        self.figures[f"{team}: waits"] = f"{row['started']} + {row['unmeasured']} of {len(lengths)}"
        if found != len(lengths) and not row["incomplete"]:
            self.faults.append(f"{team}: {found} waits started, and not {len(lengths)}")

    def _compare_outcomes(self, team, row, runs):
        ends = ("succeeded", "failed", "deleted")
        if row["outcomes"] != Counter(run.outcome for run in runs if run.outcome in ends):
            self.faults.append(f"{team} has the outcomes {row['outcomes']}")
        preempted = [run for run in runs if run.outcome == "preempted"]
        evicted = [run for run in runs if run.sizes and run.outcome not in (*ends, None)]
        found = sum(row["evictions"].values())
        self.figures[f"{team}: evictions"] = f"{found} of {len(evicted)}"
        if found != len(evicted) and not (row["incomplete"] or row["estimated"]):
            self.faults.append(f"{team} has {found} evictions, and not {len(evicted)}")
        for name, lost in (("preemption", preempted), ("evictions", evicted)):
            hours = sum(part["hours"] for part in row[f"lost_to_{name}"] or ())
            is_partial = row[f"unmeasured_{name.removesuffix('s')}s"]
            title = f"{team}: lost to {name}"
            self._compare_hours(title, _gpu_seconds(hours), lost, is_partial, row["estimated"])


def _brief(row):
    times = "waiting_since", "reserved_at", "admitted_at", "ended_at"
    marks = [mark for mark in ("incomplete", "estimated") if row[mark]]
    facts = row["outcome"], row["reason"], row["wait"], round(_gpu_seconds(row["gpu_hours"]))
    return *(_recorded(row[name]) for name in times), *facts, *marks, *row["polled_times"]
