"""Keeps a cluster's error while the database takes no writes, and so cannot hold it.

An error is kept for the cluster as it was last stored. It lapses when any poll is stored."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings

from dashboard.domain.history.series import micros

if TYPE_CHECKING:
    from dashboard.models.clusters import Cluster

NOT_STORED = (
    "The poll could not be stored. Check that the database has room: "
    "its disk may be full, or it may be read-only."
)

_in_memory: dict[int, tuple[Path, str]] = {}  # By cluster.


def remember(cluster: "Cluster", error: str) -> None:
    """Keep the error for this process alone."""
    _in_memory[cluster.pk] = _marker(cluster), error


def forget(cluster: "Cluster") -> None:
    _in_memory.pop(cluster.pk, None)


def mark_not_stored(cluster: "Cluster") -> None:
    """Tell every process that shares QUEUEDECK_HOME. A full disk still takes an empty file."""
    remember(cluster, NOT_STORED)
    with suppress(OSError):
        _marker(cluster).touch()


def clear(cluster: "Cluster") -> None:
    forget(cluster)
    with suppress(OSError):
        for marker in settings.HOME.glob(f"poll-not-stored-{cluster.pk}-*"):
            marker.unlink()


def error_of(cluster: "Cluster") -> str:
    marker = _marker(cluster)
    remembered_for, error = _in_memory.get(cluster.pk, (None, ""))
    if remembered_for == marker:
        return error
    return NOT_STORED if marker.exists() else ""


def _marker(cluster: "Cluster") -> Path:
    polled_at = micros(cluster.polled_at) if cluster.polled_at else 0
    return settings.HOME / f"poll-not-stored-{cluster.pk}-{cluster.polls}-{polled_at}"
