"""Who writes an object, and which tool keeps it as its manifest has it and so undoes a change."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Raw, field, json

from dashboard.domain.records import storable
from dashboard.schedulers.wire import Metadata, Wire

ARGO_CD, FLUX, HELM = "Argo CD", "Flux", "Helm"

_SETTINGS = ("spec.", "metadata.labels.queuedeck/")
_FLUX_OWNERS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")
_ARGO_OWNERS = ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance")


class _FieldOwner(Wire, frozen=True):
    manager: str = ""
    time: str | None = None
    subresource: str = ""
    fields: Raw = field(name="fieldsV1", default=Raw(b"null"))


class ManagedMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    managed_fields: tuple[_FieldOwner, ...] | None = None

    @property
    def manager(self) -> str:
        marks = {**(self.labels or {}), **(self.annotations or {})}
        return _manager(marks, (each.manager for each in self.managed_fields or ()))

    @property
    def writers(self) -> dict[str, str]:
        """Where several own a field, the last to write. `kubectl get` leaves owners out."""
        owners = (each for each in self.managed_fields or () if not each.subresource)
        return {
            path: storable(owner.manager, 128)
            for owner in sorted(owners, key=lambda each: each.time or "")
            for path in _settings_in(bytes(owner.fields))
        }


@lru_cache(maxsize=64)
def _settings_in(fields: bytes) -> list[str]:
    return [path for path in _paths(json.decode(fields)) if path.startswith(_SETTINGS)]


def _paths(fields: Any, prefix: str = "", depth: int = 4) -> Iterator[str]:
    """Of the innermost fields that it names."""
    inner = [name for name in fields if name.startswith("f:")] if isinstance(fields, dict) else []
    if not (inner and depth):
        yield prefix[:-1]
    for name in inner if depth else ():
        yield from _paths(fields[name], f"{prefix}{name[2:]}.", depth - 1)


def _manager(marks: Mapping[str, str], writers: Iterable[str]) -> str:
    """Argo CD and Flux both render Helm charts, so Helm comes last."""
    if any(key in marks for key in _ARGO_OWNERS) or "argocd-controller" in writers:
        return ARGO_CD
    if any(key in marks for key in _FLUX_OWNERS):
        return "" if marks.get("kustomize.toolkit.fluxcd.io/reconcile") == "disabled" else FLUX
    is_helms = marks.get("app.kubernetes.io/managed-by") == "Helm"
    return HELM if is_helms or "meta.helm.sh/release-name" in marks else ""
