"""Parses ResourceFlavors, and the other kinds that queues and workloads refer to."""

from msgspec import Raw, json

from dashboard.domain.placement import Taint, Toleration
from dashboard.domain.records import FlavorRecord, SupportRecord
from dashboard.schedulers.wire import Condition, Metadata, Wire, find_condition


class _FlavorSpec(Wire, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class _ResourceFlavor(Wire, frozen=True):
    metadata: Metadata
    spec: _FlavorSpec | None = None


def parse_flavor(raw: bytes | Raw) -> FlavorRecord:
    flavor = json.decode(raw, type=_ResourceFlavor)
    spec = flavor.spec or _FlavorSpec()
    return FlavorRecord(
        name=flavor.metadata.name,
        created_at=flavor.metadata.creation_timestamp,
        terminating=flavor.metadata.deletion_timestamp is not None,
        node_labels=spec.node_labels,
        taints=spec.node_taints,
        tolerations=spec.tolerations,
        topology=spec.topology_name,
        was_edited=flavor.metadata.generation > 1,
    )


class _AdmissionCheckStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _CheckParameters(Wire, frozen=True):
    name: str = ""


class _AdmissionCheckSpec(Wire, frozen=True):
    controller_name: str = ""
    parameters: _CheckParameters | None = None


class _AdmissionCheck(Wire, frozen=True):
    metadata: Metadata
    spec: _AdmissionCheckSpec | None = None
    status: _AdmissionCheckStatus = _AdmissionCheckStatus()


def parse_admission_check(raw: bytes | Raw) -> SupportRecord:
    check = json.decode(raw, type=_AdmissionCheck)
    active = find_condition(check.status.conditions, "Active")
    facts: dict[str, object] = {
        "active": bool(active and active.holds),
        "is_told": active is not None,
    }
    if check.spec:
        facts["controller"] = check.spec.controller_name
    if check.spec and check.spec.controller_name == "kueue.x-k8s.io/multikueue":
        facts["is_multikueue"] = True
        facts["config"] = check.spec.parameters.name if check.spec.parameters else ""
    return SupportRecord(check.metadata.name, facts)


class _PriorityClass(Wire, frozen=True):
    metadata: Metadata
    value: int = 0


def parse_priority_class(raw: bytes | Raw) -> SupportRecord:
    priority_class = json.decode(raw, type=_PriorityClass)
    return SupportRecord(priority_class.metadata.name, {"value": priority_class.value})


class _TopologyLevel(Wire, frozen=True):
    node_label: str


class _TopologySpec(Wire, frozen=True):
    levels: tuple[_TopologyLevel, ...] = ()


class _Topology(Wire, frozen=True):
    metadata: Metadata
    spec: _TopologySpec = _TopologySpec()


def parse_topology(raw: bytes | Raw) -> SupportRecord:
    topology = json.decode(raw, type=_Topology)
    levels = [level.node_label for level in topology.spec.levels]
    return SupportRecord(topology.metadata.name, {"levels": levels})
