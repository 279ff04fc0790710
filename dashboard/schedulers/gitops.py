"""Which tool keeps an object as its manifest has it, and so would put a change back."""

from collections.abc import Iterable, Mapping

from dashboard.schedulers.wire import Metadata, Wire

ARGO_CD, FLUX, HELM = "Argo CD", "Flux", "Helm"

_FLUX_OWNERS = ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name")
_ARGO_OWNERS = ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance")


class _FieldOwner(Wire, frozen=True):
    manager: str = ""


class MarkedMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    managed_fields: tuple[_FieldOwner, ...] | None = None

    @property
    def manager(self) -> str:
        marks = {**(self.labels or {}), **(self.annotations or {})}
        return _manager(marks, (each.manager for each in self.managed_fields or ()))


def _manager(marks: Mapping[str, str], writers: Iterable[str]) -> str:
    """Argo CD and Flux both render Helm charts, so Helm comes last."""
    if any(key in marks for key in _ARGO_OWNERS) or "argocd-controller" in writers:
        return ARGO_CD
    if any(key in marks for key in _FLUX_OWNERS):
        return "" if marks.get("kustomize.toolkit.fluxcd.io/reconcile") == "disabled" else FLUX
    is_helms = marks.get("app.kubernetes.io/managed-by") == "Helm"
    return HELM if is_helms or "meta.helm.sh/release-name" in marks else ""
