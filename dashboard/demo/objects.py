"""Builds the parts of Kubernetes objects that all simulated clusters have in common."""

import uuid
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from dashboard.demo.store import Json
from dashboard.kube.discovery import GET_KUBE_SYSTEM
from dashboard.kube.kinds import DEPLOYMENT, NAMESPACE
from dashboard.schedulers.base import Scheduler

GPU = "nvidia.com/gpu"
GIB = 2**30
# The simulations follow these releases.
_IMAGES = {"kueue": "example.com/kueue:v0.19.2", "volcano": "example.com/vc-scheduler:v1.15.1"}


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace(name: str, **labels: str) -> Json:
    return manifest("v1", NAMESPACE.name, name) | {"metadata": {"name": name, "labels": labels}}


def quantity(resource: str, amount: Decimal | int) -> str:
    return f"{amount // GIB}Gi" if resource == "memory" and amount else str(amount)


def stable_uid(name: str) -> str:
    """Return a UID that is the same at every start of the demo."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def system_objects(scheduler: Scheduler) -> Iterator[Json]:
    """Yield the objects that tell which cluster this is, and which release it runs."""
    identity = manifest("v1", NAMESPACE.name, GET_KUBE_SYSTEM.name)
    identity["metadata"]["uid"] = stable_uid(scheduler.name)
    yield identity
    installed_in, name = scheduler.deployment.default.split("/")
    pod = {"containers": [{"name": "main", "image": _IMAGES[scheduler.name]}]}
    yield namespace(installed_in)
    yield manifest("apps/v1", DEPLOYMENT.name, name, installed_in, spec={"template": {"spec": pod}})
