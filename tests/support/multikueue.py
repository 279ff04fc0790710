"""Loads the recorded MultiKueue manager and worker, and variations of them."""

import json
from datetime import UTC, datetime, timedelta

from tests.support.dumps import load, rows
from tests.support.processes import ROOT

RECORDED_AT = datetime(2026, 12, 31, 12, 58, 15, tzinfo=UTC)
ORIGIN = "kueue.x-k8s.io/multikueue-origin"


def recorded(name):
    """Return the objects of the manager or the worker. Only `fed` has MultiKueue jobs."""
    dump = json.loads((ROOT / f"tests/cases/kueue-multikueue/{name}.json").read_text())
    return [
        item
        for item in dump["items"]
        if item["kind"] not in ("ClusterQueue", "LocalQueue", "Workload")
        or "fed" in (item["metadata"].get("namespace"), item["metadata"]["name"])
    ]


def of_kind(objects, kind):
    return [item for item in objects if item["kind"] == kind]


def without(objects, *kinds):
    return [item for item in objects if item["kind"] not in kinds]


def with_new_uids(objects):
    for item in objects:
        item["metadata"]["uid"] = "2" + item["metadata"]["uid"]
    return objects


def worker_with(gpus):
    """Return a second worker, which has a copy of each job that waits."""
    objects = [item for item in recorded("worker") if "runs" not in item["metadata"]["name"]]
    (queue,) = of_kind(objects, "ClusterQueue")
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = str(gpus)
    for workload in of_kind(objects, "Workload"):
        del workload["status"]
    return with_new_uids(objects)


def manager_of_two():
    objects = recorded("manager")
    of_kind(objects, "MultiKueueConfig")[0]["spec"]["clusters"].append("worker2")
    return objects


def with_origin(manager, origin):
    (config_map,) = of_kind(manager, "ConfigMap")
    config_map["data"]["controller_manager_config.yaml"] += f"multiKueue:\n  origin: {origin}\n"
    return manager


def disconnected(manager, message="dial tcp 10.1.2.3:6443: connect: connection refused"):
    (active,) = of_kind(manager, "MultiKueueCluster")[0]["status"]["conditions"]
    active.update(status="False", reason="ClientConnectionFailed", message=message)
    return manager


def later(seconds):
    return RECORDED_AT + timedelta(seconds=seconds)


def load_as(cluster, objects, seconds=0):
    return load(*objects, cluster=cluster, at=later(seconds))


def load_both(seconds=0):
    load_as("hub", recorded("manager"), seconds)
    load_as("east", recorded("worker"), seconds)


def jobs(client, cluster="hub", **query):
    """Return a cluster's workloads by the name of their job, which the workload's name holds."""
    listed = rows(client, "workloads", cluster=cluster, **query)
    return {row["name"][len("job-") : -len("-9a07f")]: row for row in listed}


def detail(client, job, cluster="hub"):
    return client.get(jobs(client, cluster)[job]["url"]).json()


def page_url(row):
    return row["url"].replace("/api/v1", "")
