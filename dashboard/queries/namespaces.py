"""Finds the namespaces that a grant reaches, and those that it names but that do not exist."""

from collections.abc import Iterable, Mapping

from dashboard.domain.quantity import join_few
from dashboard.domain.spelling import NameSuggester
from dashboard.kube.kinds import NAMESPACE
from dashboard.models import Cluster, Grant, Installation, Queue, SupportObject, Workload
from dashboard.models.support import UnreadableObject
from dashboard.queries.consistency import per_data_version

_MAX_NAMED = 5


class NamespaceCheck:
    """Checks grants against these clusters, whose namespaces it reads only once."""

    def __init__(self, clusters: Iterable[Cluster]) -> None:
        self._clusters = list(clusters)
        self._known: dict[str, tuple[set[str], NameSuggester]] = {}  # By the cluster of a grant.

    def warning(self, grant: Grant) -> str:
        """Return a warning if the grant names namespaces that are on none of its clusters."""
        if not grant.namespaces:
            return ""
        if grant.cluster not in self._known:
            names = self._existing_namespaces(grant.cluster)
            self._known[grant.cluster] = names, NameSuggester(names)
        existing, speller = self._known[grant.cluster]
        missing = [name for name in grant.namespaces if name not in existing]
        if not existing or not missing:
            return ""
        listed = join_few((f"“{name}”" for name in missing), _MAX_NAMED)
        subject = f"namespace {listed} does" if len(missing) == 1 else f"namespaces {listed} do"
        where = f"the cluster {grant.cluster}" if grant.cluster else "any cluster"
        warning = f"The {subject} not exist on {where}."
        if similar := [near for name in missing[:_MAX_NAMED] if (near := speller.nearest(name))]:
            warning += f" Do you mean {join_few(similar, _MAX_NAMED)}?"
        return warning

    def _existing_namespaces(self, cluster_name: str) -> set[str]:
        """Return the namespaces of the named cluster, or of all, but none if any are unknown."""
        clusters = [cluster for cluster in self._clusters if cluster_name in ("", cluster.name)]
        names = [_polled_namespaces(cluster) for cluster in clusters]
        return set().union(*names) if all(names) else set()


def _polled_namespaces(cluster: Cluster) -> set[str]:
    """Return the namespaces of the last poll, or none if they are unknown or may be outdated."""
    current = (found for found in cluster.installations if found.state_of(NAMESPACE).is_current)
    schedulers = [installation.adapter.name for installation in current]
    if cluster.namespace or cluster.is_interrupted or cluster.is_stale or not schedulers:
        return set()
    names: set[str] = set()
    for model in (SupportObject, UnreadableObject):
        rows = model.objects.filter(cluster=cluster, scheduler__in=schedulers, kind=NAMESPACE.name)
        names.update(rows.values_list("name", flat=True))
    if names and cluster.is_dump:  # A dump may list only some of the namespaces that it uses.
        for namespaced in (Queue, Workload):
            used = namespaced.objects.filter(cluster=cluster).exclude(namespace="")
            names.update(used.values_list("namespace", flat=True).distinct())
    return names


def granted_namespaces(grant: Grant, cluster: Cluster) -> set[str]:
    """Return the namespaces that the grant names, and those that had its labels at the last poll.

    While Queuedeck may not list namespaces, their stored labels grant nothing."""
    labelled = (
        name
        for installation in cluster.installations
        if grant.labels and installation.state_of(NAMESPACE).is_usable
        for name, labels in _labels_by_namespace(installation).items()
        if grant.labels.items() <= labels.items()
    )
    return {*grant.namespaces, *labelled}


@per_data_version
def _labels_by_namespace(installation: Installation) -> Mapping[str, Mapping[str, str]]:
    rows = SupportObject.objects.filter(**installation.columns, kind=NAMESPACE.name)
    records = rows.values_list("record", flat=True)
    return {namespace.name: namespace.facts.get("labels", {}) for namespace in records}
