"""Keeps one namespace's view of a cluster apart from the whole, and from another namespace's."""

from django.conf import settings
from django.db import transaction

from dashboard.models import Cluster


def stored_name(name: str) -> str:
    """Under which this process polls it. The plain name, unless other data has that."""
    if not settings.NAMESPACE:
        return name
    apart = f"{name}/{settings.NAMESPACE}"
    is_taken = Cluster.objects.filter(name=name).exclude(namespace=settings.NAMESPACE)
    has_own = Cluster.objects.filter(name=apart)
    return apart if has_own.exists() or is_taken.exclude(kinds={}).exists() else name


@transaction.atomic
def make_way(earlier: Cluster) -> None:
    """For a poll with another reach. A cluster that nothing was stored of is simply taken over."""
    row = Cluster.objects.filter(pk=earlier.pk, namespace=earlier.namespace)
    if earlier.kinds:
        row.update(name=f"{earlier.name}/{earlier.namespace}")
    else:
        row.update(namespace=settings.NAMESPACE, error="")
