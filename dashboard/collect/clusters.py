"""Decides which clusters a process polls, and finds or creates the row of each."""

from typing import NamedTuple

from django.conf import settings
from django.db import transaction

from dashboard.kube.credentials import default_context, require_context
from dashboard.kube.errors import NotConfigured
from dashboard.models import Cluster


class PollTarget(NamedTuple):
    """Names a cluster to poll, and the kubeconfig's context that leads to it."""

    name: str
    context: str


def poll_targets(contexts: list[str] | None = None) -> list[PollTarget]:
    """Return the given contexts, or else those of the setting, or else the default one."""
    names = {context: name for name, context in settings.CONTEXTS.items()}
    chosen = contexts or list(names) or [default_context(settings.KUBECONFIG)]
    return [PollTarget(names.get(context, context), context) for context in dict.fromkeys(chosen)]


def require_polled(cluster: Cluster, context: str) -> None:
    if cluster.is_dump:
        raise NotConfigured(
            f"The cluster {cluster} holds loaded dumps. To poll this context, "
            f"give it another name: QUEUEDECK_CONTEXTS=NAME={context}"
        )


def cluster_for(target: PollTarget) -> Cluster:
    """Return the target's row, which is created if need be."""
    defaults = {"context": target.context, "namespace": settings.NAMESPACE}
    cluster, _ = Cluster.objects.get_or_create(name=_stored_name(target.name), defaults=defaults)
    require_polled(cluster, target.context)
    if cluster.namespace != settings.NAMESPACE:
        _free_name(cluster)
        return cluster_for(target)
    if cluster.context != target.context:
        Cluster.objects.filter(pk=cluster.pk).update(context=target.context)
    return cluster


def enrol(target: PollTarget) -> Cluster:
    """Return the row for a context that someone has typed. A wrong one leaves no cluster behind."""
    if target.context not in settings.CONTEXTS.values():
        require_context(settings.KUBECONFIG, target.context)
    return cluster_for(target)


def _stored_name(name: str) -> str:
    """Return the cluster row's name: NAME/NAMESPACE if NAME has another namespace's data."""
    if not settings.NAMESPACE:
        return name
    qualified = f"{name}/{settings.NAMESPACE}"
    of_other_scope = Cluster.objects.filter(name=name).exclude(namespace=settings.NAMESPACE)
    has_own = Cluster.objects.filter(name=qualified).exists()
    return qualified if has_own or of_other_scope.exclude(kinds={}).exists() else name


@transaction.atomic
def _free_name(earlier: Cluster) -> None:
    """Free the row's name for a poll of another namespace. An empty row is simply taken over."""
    row = Cluster.objects.filter(pk=earlier.pk, namespace=earlier.namespace)
    if earlier.kinds:
        row.update(name=f"{earlier.name}/{earlier.namespace}")
    else:
        row.update(namespace=settings.NAMESPACE, error="")
