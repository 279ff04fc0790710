"""Builds the parts of Kubernetes objects that all simulated clusters have in common."""

import json
import uuid
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from dashboard.demo.store import Json
from dashboard.kube.discovery import GET_KUBE_SYSTEM
from dashboard.kube.kinds import CONFIG_MAP, DEPLOYMENT, NAMESPACE
from dashboard.schedulers.base import Scheduler

Amounts = dict[str, int]

GPU = "nvidia.com/gpu"
GIB = 2**30
# The simulations follow these releases.
_IMAGES = {"kueue": "example.com/kueue:v0.19.2", "volcano": "example.com/vc-scheduler:v1.15.1"}
_KUEUE_CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "integrations": {
        "frameworks": [
            *("batch/job", "jobset.x-k8s.io/jobset", "kubeflow.org/pytorchjob", "ray.io/rayjob"),
            *("ray.io/raycluster", "pod", "deployment", "statefulset"),
        ]
    },
    "resources": {"excludeResourcePrefixes": ["ephemeral-storage"]},
}


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace(name: str, **labels: str) -> Json:
    return manifest("v1", NAMESPACE.name, name) | {"metadata": {"name": name, "labels": labels}}


def quantity(resource: str, amount: Decimal | int) -> str:
    return f"{amount // GIB}Gi" if resource == "memory" and amount else str(amount)


def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: quantity(resource, amount) for resource, amount in amounts.items()}


def cores(count: int) -> Amounts:
    return {"cpu": count, "memory": count * 8 * GIB}


def gpus(count: int, cores_each: int = 12) -> Amounts:
    """Return that many GPUs, with the cores and memory that go with them."""
    return {**cores(count * cores_each), GPU: count}


def stable_uid(name: str) -> str:
    """Return a UID that is the same at every start of the demo."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def system_objects(scheduler: Scheduler) -> Iterator[Json]:
    """Yield the objects that tell which cluster this is, and how its scheduler is set up."""
    identity = manifest("v1", NAMESPACE.name, GET_KUBE_SYSTEM.name)
    identity["metadata"]["uid"] = stable_uid(scheduler.name)
    yield identity
    installed_in, name = scheduler.deployment.default.split("/")
    pod = {"containers": [{"name": "main", "image": _IMAGES[scheduler.name]}]}
    yield namespace(installed_in)
    yield manifest("apps/v1", DEPLOYMENT.name, name, installed_in, spec={"template": {"spec": pod}})
    if scheduler.name == "kueue":
        data = {"controller_manager_config.yaml": json.dumps(_KUEUE_CONFIGURATION)}
        yield manifest("v1", CONFIG_MAP.name, "kueue-manager-config", installed_in, data=data)
