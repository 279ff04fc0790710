"""What deleting a ResourceFlavor does: its finalizer waits for ClusterQueues, and nothing else."""

from collections.abc import Mapping

from dashboard.domain.quantity import say_count
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.records import FlavorRecord
from dashboard.domain.stats import QueueStats


def flavor_deletion(flavor: FlavorRecord, users: Mapping[QueueKey, QueueStats]) -> str:
    listing = [
        key
        for key, stats in users.items()
        if any(row.flavor == flavor.name and row.own_nominal is not None for row in stats.usage)
    ]
    queues = sum(each.level == Level.CLUSTER_QUEUE for each in listing)
    cohorts = len(listing) - queues
    if queues:
        held = f"Terminating until it is taken out of {say_count(queues, 'cluster queue')}"
        if flavor.terminating:
            return f"It stays {held}. Jobs are still admitted to it, and none is evicted."
        return (
            f"It would stay {held}. Jobs would still be admitted to it, and none evicted. The "
            "deletion could not be taken back."
        )
    if flavor.terminating:
        return "No cluster queue lists it, so it goes as soon as Kueue's controller notices."
    effects = (
        f"The quota that {say_count(cohorts, 'cohort')} set{'s' * (cohorts == 1)} on it, which no "
        "cluster queue can use now, would stay unusable." * bool(cohorts),
        "Workloads that still hold it would run on." * (len(users) > len(listing)),
    )
    rest = " ".join(filter(None, effects)) or "No queue or job would notice."
    return f"It would go at once, since no cluster queue lists it. {rest}"
