"""Tells whether a cluster's GPU utilization is collected. `Access` has read that with its row."""

from dashboard.domain.quantity import format_time
from dashboard.models import Cluster, GpuCollection, past
from dashboard.models.gpu_use import MAX_MEASUREMENT_AGE
from dashboard.queries.access import Access


def collection_of(cluster: Cluster) -> GpuCollection | None:
    """Return the state of collecting, or None if Prometheus has never been asked."""
    return getattr(cluster, "gpu_collection", None)


def has_current_use(cluster: Cluster) -> bool:
    """Tell whether the cluster's rows of `GpuUse` are recent. A past moment has none."""
    collection = collection_of(cluster)
    if past.shown() or not (collection and collection.measured_at):
        return False
    if cluster.is_dump and cluster.polled_at:
        return collection.measured_at >= cluster.polled_at - MAX_MEASUREMENT_AGE
    return abs(past.now() - collection.measured_at) <= MAX_MEASUREMENT_AGE


def why_outdated(access: Access, cluster: Cluster) -> str:
    """Say why a cluster that has been collected has no current use, or return an empty string."""
    collection = collection_of(cluster)
    if collection is None or past.shown() or has_current_use(cluster):
        return ""
    text = "Prometheus has not given a measurement yet."
    if collection.measured_at:
        text = f"The last measurement from Prometheus is of {format_time(collection.measured_at)}."
    # The error may name Prometheus's address, which is not for every team.
    return f"{text} {collection.error}".strip() if access.sees_all(cluster) else text


def shows_busy(cluster: Cluster) -> bool:
    """Tell whether pages have a place for busy GPUs. Otherwise it could only ever be unknown."""
    return collection_of(cluster) is not None and not past.shown()
