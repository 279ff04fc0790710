"""Decodes the JSON that all kinds have in common. A field that no struct names is never decoded."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field, json

from dashboard.domain.placement import Requirement
from dashboard.domain.quantity import parse_quantity
from dashboard.domain.records import SupportRecord, storable
from dashboard.kube.kinds import Name, Time

Quantity = str | int | float
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

MAX_MESSAGE = 2000
# These put the types that a decoder's error names into plain words.
TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "nothing",
}
ARGO_CD, FLUX, HELM = "Argo CD", "Flux", "Helm"

# A Deployment's pod ends in its template's hash and a random part, and a CronJob's Job in a minute.
_GENERATED_NAMES = {
    "Pod": re.compile(r"(.+)-[4-9bcdf]{6,10}-[a-z0-9]{5}"),
    "Job": re.compile(r"(.+)-[0-9]{8}"),
}
_SETTINGS = ("spec.", "metadata.labels.queuedeck/")
_FLUX_OWNERS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")
_ARGO_OWNERS = ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance")


class Wire(Struct, rename="camel", frozen=True, gc=False):
    """A subclass lists the fields to decode from Kubernetes' JSON, where they are camelCase."""


def without_nulls(value: Any) -> Any:
    """Drop the keys that have no value, which Kubernetes takes as unset."""
    if isinstance(value, dict):
        return {key: without_nulls(child) for key, child in value.items() if child is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] | None = None

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        labels = sorted((self.match_labels or {}).items())
        by_label = tuple(Requirement(key, "In", (value,)) for key, value in labels)
        return by_label + (self.match_expressions or ())


class Metadata(Wire, frozen=True):
    name: Name
    namespace: Name = ""
    uid: Name = ""
    generation: int = 1
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None

    @property
    def namespaced_name(self) -> str:
        """Return NAMESPACE/NAME, which names the `SupportRecord` of an object in a namespace."""
        return f"{self.namespace}/{self.name}"


class OwnerReference(Wire, frozen=True):
    kind: Name
    name: Name
    api_version: Name = ""
    uid: Name = ""
    controller: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def names(self) -> list[str]:
        """Return its own name, and that of the Deployment or CronJob that seems to have made it."""
        generated = _GENERATED_NAMES.get(self.kind)
        match = generated.fullmatch(self.name) if generated else None
        return [self.name, match[1]] if match else [self.name]


class OwnedMetadata(Metadata, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()


class Condition(Wire, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: Time | None = None

    @property
    def holds(self) -> bool:
        return self.status == "True"


def find_condition(conditions: Iterable[Condition], name: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == name), None)


def in_utc(time: datetime | None) -> datetime | None:
    return time.astimezone(UTC) if time else None


def parse_amounts(quantities: Mapping[str, Quantity]) -> dict[str, Decimal]:
    return {name: parse_quantity(quantity) for name, quantity in quantities.items()}


def amounts_as_text(quantities: Mapping[str, Quantity]) -> dict[str, str]:
    """Return the amounts as plain decimals, which the facts of a `SupportRecord` can hold."""
    return {name: str(amount) for name, amount in parse_amounts(quantities).items()}


class _LabelledMetadata(Metadata, frozen=True):
    labels: dict[str, str] = {}


class _Namespace(Wire, frozen=True):
    metadata: _LabelledMetadata


def parse_namespace(raw: bytes | Raw) -> SupportRecord:
    metadata = json.decode(raw, type=_Namespace).metadata
    created_at = metadata.creation_timestamp
    # These tell it from an earlier namespace of the same name.
    identity = {"uid": metadata.uid, "created_at": created_at and created_at.isoformat()}
    known = {name: value for name, value in identity.items() if value}
    return SupportRecord(metadata.name, {"labels": metadata.labels, **known})


class _ManagedFieldsEntry(Wire, frozen=True):
    manager: str = ""
    time: str | None = None
    subresource: str = ""
    fields: Raw = field(name="fieldsV1", default=Raw(b"null"))


class ManagedMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    managed_fields: tuple[_ManagedFieldsEntry, ...] | None = None

    @property
    def manager(self) -> str:
        """Name the tool that deploys it. Argo CD and Flux render Helm charts, so Helm is last."""
        marks = {**(self.labels or {}), **(self.annotations or {})}
        managers = (entry.manager for entry in self.managed_fields or ())
        if any(key in marks for key in _ARGO_OWNERS) or "argocd-controller" in managers:
            return ARGO_CD
        if any(key in marks for key in _FLUX_OWNERS):
            return "" if marks.get("kustomize.toolkit.fluxcd.io/reconcile") == "disabled" else FLUX
        has_helm_label = marks.get("app.kubernetes.io/managed-by") == "Helm"
        return HELM if has_helm_label or "meta.helm.sh/release-name" in marks else ""

    @property
    def writers(self) -> dict[str, str]:
        """Return the last field manager to write each setting. `kubectl get` leaves those out."""
        entries = (entry for entry in self.managed_fields or () if not entry.subresource)
        return {
            path: storable(entry.manager, 128)
            for entry in sorted(entries, key=lambda entry: entry.time or "")
            for path in _settings_in(bytes(entry.fields))
        }


@lru_cache(maxsize=64)
def _settings_in(fields: bytes) -> list[str]:
    """Return the paths in a manager's `fieldsV1` that lie in the spec, or are our own labels."""
    return [path for path in _paths(json.decode(fields)) if path.startswith(_SETTINGS)]


def _paths(fields: Any, prefix: str = "", depth: int = 4) -> Iterator[str]:
    """Yield the dotted path of each innermost field in `fieldsV1`, down to that depth."""
    inner = [name for name in fields if name.startswith("f:")] if isinstance(fields, dict) else []
    if inner and depth:
        for name in inner:
            yield from _paths(fields[name], f"{prefix}{name[2:]}.", depth - 1)
    else:
        yield prefix[:-1]
