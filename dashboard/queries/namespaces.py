"""Finds the namespaces that a member's grant reaches."""

from collections.abc import Mapping

from dashboard.kube.kinds import NAMESPACE
from dashboard.models import Cluster, Grant, Installation, SupportObject
from dashboard.queries.consistency import per_data_version


def granted_namespaces(grant: Grant, cluster: Cluster) -> set[str]:
    """Return the namespaces that the grant names, and those that had its labels at the last poll.

    While namespaces are forbidden to us, their old labels open nothing."""
    labelled = (
        name
        for installation in cluster.installations
        if grant.labels and installation.state_of(NAMESPACE).stands
        for name, labels in _labels_by_namespace(installation).items()
        if grant.labels.items() <= labels.items()
    )
    return {*grant.namespaces, *labelled}


@per_data_version
def _labels_by_namespace(installation: Installation) -> Mapping[str, Mapping[str, str]]:
    rows = SupportObject.objects.filter(**installation.columns, kind=NAMESPACE.name)
    records = rows.values_list("record", flat=True)
    return {namespace.name: namespace.facts.get("labels", {}) for namespace in records}
