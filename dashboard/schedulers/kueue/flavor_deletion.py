"""Says what deleting a ResourceFlavor does. Its finalizer waits only for ClusterQueues."""

from collections.abc import Mapping

from dashboard.domain.quantity import pluralize
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.records import FlavorRecord
from dashboard.domain.stats import QueueStats


def flavor_deletion(flavor: FlavorRecord, users: Mapping[QueueKey, QueueStats]) -> str:
    """Describe the deletion, given the queues that list the flavor or hold some of it."""
    listing = [
        key.level
        for key, stats in users.items()
        if any(row.flavor == flavor.name and row.own_nominal is not None for row in stats.usage)
    ]
    if queues := listing.count(Level.CLUSTER_QUEUE):
        held = f"Terminating until it is taken out of {pluralize(queues, 'cluster queue')}"
        if flavor.terminating:
            return f"It stays {held}. Jobs are still admitted to it, and none is evicted."
        return (
            f"It would stay {held}. Jobs would still be admitted to it, and none evicted. The "
            "deletion could not be taken back."
        )
    if flavor.terminating:
        return "No cluster queue lists it, so it goes as soon as Kueue's controller notices."
    effects = []
    if cohorts := len(listing):
        effects.append(
            f"The quota that {pluralize(cohorts, 'cohort')} {'sets' if cohorts == 1 else 'set'} "
            "on it, which no cluster queue can use now, would stay unusable."
        )
    if len(users) > len(listing):
        effects.append("Workloads that still hold it would run on.")
    rest = " ".join(effects) or "No queue or job would notice."
    return f"It would go at once, since no cluster queue lists it. {rest}"
