"""Gives a poll its time, with the API server's clock as a second witness."""

import logging
from datetime import datetime, timedelta

from django.db import transaction

from dashboard.collect.history.future_times import move_to_present
from dashboard.collect.lease import Lease
from dashboard.database import clock
from dashboard.models import Cluster

logger = logging.getLogger(__name__)


def date_poll(cluster: Cluster, lease: Lease, server_time: datetime | None) -> datetime:
    """Return the time of a poll that is about to read. `server_time` has just been told."""
    now = clock.now()
    lead = now - (server_time or now)
    cluster.clock_lead_seconds = int(lead.total_seconds()) if lead > clock.MOST_SKEW else 0
    if not cluster.polled_at:
        return now
    if cluster.polled_at > now + clock.MOST_SKEW:
        if server_time and cluster.polled_at <= server_time + clock.MOST_SKEW:
            now = server_time  # The last poll was dated rightly, and our own clock is slow.
        else:
            logger.warning(
                "%s: the last poll is dated %s, by a clock that was fast. What is dated in the "
                "future is moved to the present.",
                cluster,
                cluster.polled_at.isoformat(timespec="seconds"),
            )
            if server_time and lead < -clock.MOST_SKEW:
                now = server_time  # Of two clocks that disagree, the later moves less history.
            with transaction.atomic():
                lease.renew()
                move_to_present(cluster, now)
    return max(now, cluster.polled_at + timedelta.resolution)  # History must run forwards.


def clock_warnings(cluster: Cluster) -> list[str]:
    if not cluster.clock_lead_seconds:
        return []
    return [
        f"Queuedeck's clock is {cluster.clock_lead_seconds // 60:,} min ahead of the API server's. "
        "Timed actions and retention go by the API server's until the two agree."
    ]
