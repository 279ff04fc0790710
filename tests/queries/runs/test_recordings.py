"""Checks runs against what real releases of Kueue did."""

import gzip
import json
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

import pytest

from tests.support.dumps import RECORDINGS, load_bytes, rows
from tests.support.history import report
from tests.support.watched_runs import Comparison, WatchedCluster

CASES = RECORDINGS.parent.parent / "cases"
_TIMES = "created_at", "reserved_at", "admitted_at", "ready_at", "ended_at"


@pytest.mark.parametrize(
    ("release", "schedule", "with_pods"),
    [
        ("v0.19.2", "throughout", False),
        ("v0.19.2", "outages", True),
        ("v0.19.2", "one-dump", False),
        ("v0.11.9", "outages", True),
        ("v0.11.9", "one-dump", True),
    ],
)
def test_each_figure_of_a_watched_stream_is_true_or_marked(admin, release, schedule, with_pods):
    path = RECORDINGS.with_name("kueue-runs") / f"{release}.json.gz"
    watched = WatchedCluster(json.loads(gzip.decompress(path.read_bytes())))

    comparison = Comparison(watched, admin, schedule, with_pods)

    assert comparison.faults == []
    if schedule == "throughout":
        assert not any(row["estimated"] for row in comparison.rows)


def steps_of(scenario):
    """Return the dumps of a recorded scenario, each after its time."""
    steps = []
    for path in (RECORDINGS / scenario).glob("*.truth.json.gz"):
        at = datetime.fromisoformat(json.loads(gzip.decompress(path.read_bytes()))["recordedAt"])
        dump = path.with_name(path.name.replace(".truth", ""))
        steps.append((at, gzip.decompress(dump.read_bytes())))
    return sorted(steps)


def check_runs(client, cluster, dump):
    by_uid, held = defaultdict(list), Counter()
    for run in rows(client, "runs", cluster=cluster, show="all"):
        by_uid[run["uid"]].append(run)
        times = [run[name] for name in _TIMES if run[name]]
        assert times == sorted(times, key=datetime.fromisoformat), run
        if run["reserved_at"] and not run["outcome"]:
            for part in run["holds"]:
                held[run["cluster_queue"], part["flavor"], part["resource"]] += part["allocated"]
    for runs in by_uid.values():
        spans = [(run["reserved_at"], run["ended_at"]) for run in runs if run["reserved_at"]]
        assert all(end and end[:19] <= start[:19] for (_, end), (start, _) in pairwise(spans)), runs
    workloads = [item for item in json.loads(dump)["items"] if item["kind"] == "Workload"]
    for workload in workloads:
        counts = workload.get("status", {}).get("schedulingStats", {}).get("evictions", ())
        runs = by_uid[workload["metadata"]["uid"]]
        ended = sum(run["outcome"] in ("preempted", "evicted", "deactivated") for run in runs)
        conditions = workload.get("status", {}).get("conditions", ())
        true = {condition["type"] for condition in conditions if condition["status"] == "True"}
        is_stopping = {"Evicted", "QuotaReserved"} <= true and workload["spec"].get("active", True)
        if counts and runs:
            assert ended + is_stopping == sum(count["count"] for count in counts), runs
    # `holds` is what a run had before Kueue reclaimed any of it.
    if not any(workload.get("status", {}).get("reclaimablePods") for workload in workloads):
        allocated = {
            (queue["name"], quota["flavor"], quota["resource"]): quota["allocated"]
            for queue in rows(client, "cluster-queues", cluster=cluster)
            for quota in queue["quotas"]
            if quota["allocated"]
        }
        assert dict(held) == pytest.approx(allocated)
    for name in ("usage", "waits", "outcomes"):
        report(client, name, cluster=cluster)


@pytest.mark.parametrize("scenario", ["04-stop-cluster-queue", "06-preemption", "07-priority"])
def test_recorded_runs_agree_with_their_workloads_and_queues(admin, scenario):
    steps = steps_of(scenario)
    for at, dump in steps:
        load_bytes(dump, "stepped", at)
        check_runs(admin, "stepped", dump)
    load_bytes(dump, "last", at)
    check_runs(admin, "last", dump)


@pytest.mark.parametrize(
    "case", ["elastic-slice", "eviction-keeps-quota", "group-lacks-pods", "multikueue"]
)
def test_the_runs_of_a_case_agree_with_its_workloads_and_queues(admin, case):
    folder = CASES / f"kueue-{case}"
    at = datetime.fromisoformat(json.loads((folder / "expect.json").read_text())["at"])
    for path in sorted(set(folder.glob("*.json")) - {folder / "expect.json"}):
        load_bytes(path.read_bytes(), path.stem, at)
        check_runs(admin, path.stem, path.read_bytes())
