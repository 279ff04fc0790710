"""Reads the stalls of a cluster for one user. The workloads of other teams are only counted."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from dashboard.domain.stalls import Stall, StallingWorkload, lasting
from dashboard.models import Cluster
from dashboard.queries.access import Access
from dashboard.schedulers.stalls import describe, visible_workloads


class VisibleStall(NamedTuple):
    cluster: Cluster
    scheduler: str
    stall: Stall  # Its own `workloads` are every team's, and must not be shown.
    text: str  # This names the workloads too.
    named: Sequence[StallingWorkload]
    others: int
    first_eviction: datetime | None


def visible_stalls(access: Access, cluster: Cluster) -> list[VisibleStall]:
    """Return the cluster's lasting stalls, which come with its row and so need no query."""
    sees = partial(access.sees, cluster)
    return [
        VisibleStall(
            cluster,
            installation.adapter.name,
            stall,
            describe(stall, sees),
            *visible_workloads(stall, sees),
        )
        for installation in cluster.installations
        for stall in lasting(installation.setup.stalls)
    ]
