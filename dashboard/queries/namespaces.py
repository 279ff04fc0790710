"""The namespaces that a member's grant reaches."""

from django.db.models import Q

from dashboard.kube.kinds import NAMESPACE
from dashboard.models import Cluster, Grant, SupportObject
from dashboard.models.fields import as_stored


def namespaces_of(grant: Grant, cluster: Cluster) -> set[str]:
    return {*grant.namespaces, *(_labelled(cluster, grant.labels) if grant.labels else ())}


def _labelled(cluster: Cluster, wanted: dict[str, str]) -> set[str]:
    """By the last poll. While namespaces are forbidden to us, their old labels open nothing."""
    known = [each.adapter.name for each in cluster.installations if each.state_of(NAMESPACE).stands]
    records = SupportObject.objects.filter(
        *(Q(record__contains=as_stored(dict([pair]))[1:-1]) for pair in wanted.items()),
        cluster=cluster,
        scheduler__in=known,
        kind=NAMESPACE.name,
    ).values_list("record", flat=True)
    return {each.name for each in records if wanted.items() <= each.facts["labels"].items()}
