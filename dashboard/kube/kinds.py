"""Defines kinds of object, their API paths, and the metadata that every object has."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, NamedTuple
from urllib.parse import quote

from msgspec import Meta, Struct

# The limit is above any name that Kubernetes allows. PostgreSQL cannot store NUL.
Name = Annotated[str, Meta(max_length=300, pattern=r"^[^\x00]*$")]
Time = Annotated[datetime, Meta(tz=True)]

NAMESPACE_NAME = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_OBJECT_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


@dataclass(frozen=True)
class Kind:
    group: str
    name: str
    plural: str
    versions: tuple[str, ...]  # Those that we can read, newest first.
    namespaced: bool = False
    is_add_on: bool = False  # It has a CRD, which belongs to no scheduler.
    # Objects that are kept apart from the others of their kind have a `name` of their own. This
    # is then the kind that they really have.
    real_name: str = ""

    @property
    def is_generic(self) -> bool:
        """Tell whether a cluster may have this kind without any scheduler."""
        return self.is_built_in or self.is_add_on

    @property
    def is_built_in(self) -> bool:
        if self.group == "sparkoperator.k8s.io":  # This add-on uses Kubernetes' own domain.
            return False
        return self.group in ("", "apps", "batch") or self.group.endswith(".k8s.io")

    @property
    def full_plural(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def collection_path(self, version: str, namespace: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{api_path(self.group, version)}{scope}/{self.plural}"

    def object_path(self, version: str, namespace: str, name: str) -> str:
        # An empty name or namespace would address many objects.
        if not name or self.namespaced != bool(namespace):
            raise ValueError(f"{namespace!r}/{name!r} does not name one {self.name}")
        return f"{self.collection_path(version, namespace)}/{quote(name, safe='')}"


def is_object_name(text: str) -> bool:
    """Tell whether this is a valid name for a job, pod or namespace, and so safe in a selector."""
    return bool(_OBJECT_NAME.fullmatch(text))


def api_path(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


NAMESPACE = Kind("", "Namespace", "namespaces", ("v1",))
NODE = Kind("", "Node", "nodes", ("v1",))
CONFIG_MAP = Kind("", "ConfigMap", "configmaps", ("v1",), namespaced=True)
AUTOSCALER_STATUS = replace(CONFIG_MAP, name="AutoscalerStatus", real_name=CONFIG_MAP.name)
NODE_POOL = Kind("karpenter.sh", "NodePool", "nodepools", ("v1", "v1beta1"), is_add_on=True)
POD = Kind("", "Pod", "pods", ("v1",), namespaced=True)
EVENT = Kind("", "Event", "events", ("v1",), namespaced=True)
BATCH_JOB = Kind("batch", "Job", "jobs", ("v1",), namespaced=True)
DEPLOYMENT = Kind("apps", "Deployment", "deployments", ("v1",), namespaced=True)
PRIORITY_CLASS = Kind("scheduling.k8s.io", "PriorityClass", "priorityclasses", ("v1",))
LIMIT_RANGE = Kind("", "LimitRange", "limitranges", ("v1",), namespaced=True)
RESOURCE_QUOTA = Kind("", "ResourceQuota", "resourcequotas", ("v1",), namespaced=True)
RUNTIME_CLASS = Kind("node.k8s.io", "RuntimeClass", "runtimeclasses", ("v1",))
DRA_GROUP, _DRA_VERSIONS = "resource.k8s.io", ("v1", "v1beta2", "v1beta1")
DEVICE_CLASS = Kind(DRA_GROUP, "DeviceClass", "deviceclasses", _DRA_VERSIONS)
RESOURCE_SLICE = Kind(DRA_GROUP, "ResourceSlice", "resourceslices", _DRA_VERSIONS)
RESOURCE_CLAIM = Kind(DRA_GROUP, "ResourceClaim", "resourceclaims", _DRA_VERSIONS, namespaced=True)
RESOURCE_CLAIM_TEMPLATE = Kind(
    DRA_GROUP, "ResourceClaimTemplate", "resourceclaimtemplates", _DRA_VERSIONS, namespaced=True
)


class Right(NamedTuple):
    """Describes a permission as RBAC grants it. An empty namespace or name stands for all."""

    verb: str
    kind: Kind
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        which = f" named {self.name}" if self.name else ""
        where = f" in the namespace {self.namespace}" if self.namespace else ""
        part = f"/{self.subresource}" if self.subresource else ""
        return f"{self.verb} on {self.kind.full_plural}{part}{which}{where}"


class ObjectIdentity(Struct, rename="camel"):
    name: Name = ""
    namespace: Name = ""
    uid: Name = ""
    resource_version: str = ""


class PartialObjectMetadata(Struct):
    metadata: ObjectIdentity
