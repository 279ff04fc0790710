"""Reads the signs of an autoscaler: the cluster autoscaler's status, and Karpenter's NodePools."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import msgspec
from msgspec import Raw, json

from dashboard.domain.autoscaling import Autoscaling, NodePool
from dashboard.domain.placement import Requirement, Taint
from dashboard.domain.quantity import ZERO
from dashboard.domain.records import Record, SupportRecord
from dashboard.kube.kinds import AUTOSCALER_STATUS, NODE_POOL, Kind
from dashboard.schedulers.base import NAMED_OBJECT, GetObject, Option, Options, Source, Table
from dashboard.schedulers.wire import Metadata, Quantity, Wire, parse_amounts

STATUS_NAME = "cluster-autoscaler-status"
STATUS_OPTION = Option("autoscaler", f"kube-system/{STATUS_NAME}", *NAMED_OBJECT)
_LOSS = "whether an autoscaler could add the nodes that a job lacks"
# The status is YAML from release 1.30 on, and text for people before that. This reads both.
_GROUP_SIZES = re.compile(
    r"cloudProviderTarget[:=] ?(\d{1,9})\W{1,40}minSize[:=] ?\d{1,9}\W{1,40}maxSize[:=] ?(\d{1,9})"
)


def _locate_status(options: Options, get: GetObject) -> str:
    """Look also where the autoscaler's chart is often installed, and where OpenShift runs it."""
    namespaces = "kube-system", "cluster-autoscaler", "openshift-machine-api"
    places = (f"{namespace}/{STATUS_NAME}" for namespace in namespaces)
    return next((place for place in places if get(AUTOSCALER_STATUS, place)), STATUS_OPTION.default)


def _is_status(record: SupportRecord) -> bool:
    return record.name.endswith(f"/{STATUS_NAME}")


STATUS_SOURCE = Source(
    AUTOSCALER_STATUS,
    Table.SETUP,
    _LOSS,
    named_by=STATUS_OPTION,
    locate=_locate_status,
    recognizes=_is_status,
    is_quiet=True,
)
SOURCES = (
    STATUS_SOURCE,
    Source(NODE_POOL, Table.SETUP, _LOSS, is_quiet=True, is_optional_in_dumps=True),
)


class _StatusData(Wire, frozen=True):
    status: str = ""


class _StatusConfigMap(Wire, frozen=True):
    metadata: Metadata
    data: _StatusData | None = None


def parse_status(raw: bytes | Raw) -> SupportRecord:
    """Keep only whether the cluster can grow, since the rest changes every few seconds."""
    config_map = json.decode(raw, type=_StatusConfigMap)
    status = (config_map.data or _StatusData()).status
    at_maximum = [int(size) >= int(most) for size, most in _GROUP_SIZES.findall(status)]
    is_at_maximum = bool(at_maximum) and all(at_maximum) and "InProgress" not in status
    return SupportRecord(config_map.metadata.namespaced_name, {"is_at_maximum": is_at_maximum})


class _NodeClaimMetadata(Wire, frozen=True):
    labels: dict[str, str] | None = None


class _NodeClaimSpec(Wire, frozen=True):
    requirements: tuple[Requirement, ...] | None = None
    taints: tuple[Taint, ...] | None = None


class _NodeClaimTemplate(Wire, frozen=True):
    metadata: _NodeClaimMetadata = _NodeClaimMetadata()
    spec: _NodeClaimSpec = _NodeClaimSpec()


class _NodePoolSpec(Wire, frozen=True):
    template: _NodeClaimTemplate = _NodeClaimTemplate()
    limits: dict[str, Quantity] | None = None


class _NodePoolStatus(Wire, frozen=True):
    resources: dict[str, Quantity] | None = None


class _NodePool(Wire, frozen=True):
    metadata: Metadata
    spec: _NodePoolSpec = _NodePoolSpec()
    status: _NodePoolStatus = _NodePoolStatus()


def parse_node_pool(raw: bytes | Raw) -> SupportRecord:
    pool = json.decode(raw, type=_NodePool)
    name, template = pool.metadata.name, pool.spec.template
    labels = (template.metadata.labels or {}) | {"karpenter.sh/nodepool": name}
    by_label = (Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))
    # `Requirement` knows the operators of a node affinity, and Karpenter has more.
    written = template.spec.requirements or ()
    known = (entry for entry in written if entry.operator not in ("Gte", "Lte"))
    limits, used = parse_amounts(pool.spec.limits or {}), parse_amounts(pool.status.resources or {})
    exhausted = sorted(
        resource for resource in limits if used.get(resource, ZERO) >= limits[resource]
    )
    record = NodePool(name, (*by_label, *known), template.spec.taints or (), tuple(exhausted))
    return SupportRecord(name, json.decode(json.encode(record)))


def autoscaling_in(
    objects: Mapping[Kind, Sequence[SupportRecord]], forbidden: Collection[Kind] = ()
) -> Autoscaling:
    rights = {AUTOSCALER_STATUS: f"get the ConfigMap {STATUS_NAME}", NODE_POOL: "list NodePools"}
    statuses = objects.get(AUTOSCALER_STATUS, ())
    pools = sorted(objects.get(NODE_POOL, ()), key=lambda record: record.name)
    return Autoscaling(
        bool(statuses),
        bool(statuses) and all(status.facts["is_at_maximum"] for status in statuses),
        tuple(msgspec.convert(pool.facts, NodePool) for pool in pools),
        " or ".join(right for kind, right in rights.items() if kind in forbidden),
    )


PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    AUTOSCALER_STATUS: parse_status,
    NODE_POOL: parse_node_pool,
}
