"""Picks one cluster's series from a Prometheus that may hold several, where no selector does.

Pods of two clusters can have the same name, so a series that could be of either counts for none."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cached_property

from django.conf import settings

from dashboard.collect.gpu_use.attribution import PodAttribution, read_gpu_runs
from dashboard.collect.gpu_use.exporters import GpuSeries, selector_of
from dashboard.domain.gpu_use import GpuSample
from dashboard.models import Cluster, Node

AMBIGUOUS = (
    "Prometheus may hold several clusters, and some of its series could be of any. "
    "Set QUEUEDECK_PROMETHEUS_SELECTOR, or give QUEUEDECK_PROMETHEUS_URL as CLUSTER=URL."
)
_MAX_SILENCE = timedelta(days=7)  # A cluster that was not polled for longer is no longer in use.


class OwnSeries:
    """Filters the series of a span between two Unix times."""

    def __init__(self, cluster: Cluster, start: int, end: int) -> None:
        self._cluster, self._span = cluster, (start, end)
        self.has_doubts = False  # It has left out a series that may be the cluster's.

    def samples_among(self, found: Sequence[GpuSeries]) -> list[GpuSample]:
        return [sample for series in self._among(found) for sample in series.samples]

    def _among(self, found: Sequence[GpuSeries]) -> list[GpuSeries]:
        labels = {series.cluster for series in found} - {""}
        of_pods = [series for series in found if series.pod]
        if selector_of(self._cluster) or not (self._neighbours or len(labels) > 1):
            return of_pods
        verdicts = [self._is_own(series, labels) for series in of_pods]
        self.has_doubts |= None in verdicts
        return [series for series, is_own in zip(of_pods, verdicts, strict=True) if is_own]

    def _is_own(self, series: GpuSeries, labels: set[str]) -> bool | None:
        """Go by the label `cluster`, else by the node, else by the pod. None is unknown."""
        if series.cluster and self._cluster.name in labels:
            return series.cluster == self._cluster.name
        if any(series.cluster == neighbour.name for neighbour in self._neighbours):
            return False
        is_on_own, is_on_other = series.node in self._own_nodes, series.node in self._other_nodes
        if is_on_own != is_on_other:
            return is_on_own
        if len(labels) > 1 or (series.node and self._own_nodes and not is_on_own):
            return None
        pod = series.namespace, series.pod
        return None if any(other.could_have(pod) for other in self._other_pods) else True

    @cached_property
    def _neighbours(self) -> list[Cluster]:
        """Return the other clusters that have the same URL. A dump cannot disturb a polled one."""
        cluster = self._cluster
        others = Cluster.objects.exclude(name=cluster.name)
        if not cluster.is_dump:
            in_use = others.filter(attempted_at__gt=cluster.earliest_now() - _MAX_SILENCE)
            others = in_use.exclude(context="")
        if cluster.uid:  # One cluster has a second row if one of its namespaces was read alone.
            others = others.exclude(uid=cluster.uid)
        url = cluster.setting(settings.PROMETHEUS_URL)
        return [other for other in others if other.setting(settings.PROMETHEUS_URL) == url]

    @cached_property
    def _own_nodes(self) -> set[str]:
        return _node_names([self._cluster])

    @cached_property
    def _other_nodes(self) -> set[str]:
        return _node_names(self._neighbours)

    @cached_property
    def _other_pods(self) -> list[PodAttribution]:
        return [
            PodAttribution(other, read_gpu_runs(other, *self._span)) for other in self._neighbours
        ]


def _node_names(clusters: Sequence[Cluster]) -> set[str]:
    return set(Node.objects.filter(cluster__in=clusters).values_list("name", flat=True))
