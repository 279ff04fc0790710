"""Builds Kueue's configuration, and the workloads that it has counted or refused."""

import json

from tests.support import builders as b
from tests.support.dumps import rows
from tests.support.waiting import detail, with_status

CREDITS, SLICE = "example.com/credits", "nvidia.com/mig-3g.40gb"
CLAIM = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "two"}]}
SELECTS = {"nodeSelector": {"net": "eth"}}
AFFINITY = "flavor default doesn't match node affinity"
SPOT = {"key": "spot", "effect": "NoSchedule"}
TAINT = "untolerated taint {spot  NoSchedule <nil>} in flavor default"
NO_ROOM = 'topology "tree" doesn\'t allow to fit any of 1 pod(s). Total nodes: 4; excluded: '


def built_in(api_version, kind, name, namespace="ours", **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def configured(**resources):
    kind = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
    data = {"controller_manager_config.yaml": json.dumps(kind | {"resources": resources})}
    return built_in("v1", "ConfigMap", "kueue-manager-config", "kueue-system", data=data)


def limit_range(name="limits", namespace="ours", **item):
    spec = {"limits": [{"type": "Container"} | item]}
    return built_in("v1", "LimitRange", name, namespace, spec=spec)


def containers(*resources):
    return {"containers": [{"name": f"c{n}", "resources": its} for n, its in enumerate(resources)]}


def charged(name, written, counted, **more):
    """Build a running workload that Kueue has charged otherwise than it is written."""
    status = b.workload(name, requests=counted, admitted_in="cq")["status"]
    return with_status(b.workload(name, requests=written, **more), **status)


def demand(client):
    (queue,) = rows(client, "cluster-queues")
    return queue["demand"]


def refused(name, *reasons, prefix="couldn't assign flavors to pod set main: ", **more):
    refusal = b.condition("QuotaReserved", False, "Pending", prefix + ", ".join(reasons))
    return b.workload(name, conditions=[refusal], **more)


def verdict(client, name="w"):
    workload = detail(client, name)
    return workload["cause"], workload["blocked"]
