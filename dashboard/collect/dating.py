"""Gives a poll its time, with the API server's clock as a second witness."""

import logging
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from dashboard.collect.history.future_times import move_to_present, would_lose_folded_days
from dashboard.collect.lease import Lease
from dashboard.database import clock
from dashboard.models import Cluster, QueueSnapshot

logger = logging.getLogger(__name__)

_SHORT_RUN = timedelta(minutes=5)  # Polls within this span lose little if they get one time.
_STEADY_AFTER = timedelta(minutes=10)  # A clock that stays ahead for this long is believed.


def date_poll(cluster: Cluster, lease: Lease, server_time: datetime | None) -> datetime:
    """Return the time of a poll that is about to read. `server_time` has just been told."""
    now, earlier_lead = clock.now(), max(cluster.clock_lead, timedelta())
    lead = now - (server_time or now)
    cluster.clock_lead_seconds = round(lead.total_seconds()) if abs(lead) > clock.MOST_SKEW else 0
    if not cluster.polled_at:
        return now
    gain = cluster.clock_lead - earlier_lead
    _note_jump(cluster, now, now - cluster.polled_at, gain)
    if cluster.is_dated_in_future:
        clocks_agree = server_time is not None and not cluster.clock_lead
        was_ahead = clocks_agree and cluster.polled_at - earlier_lead <= now + clock.MOST_SKEW
        was_fast = was_ahead or _is_short_run_after_jump(cluster, cluster.polled_at, now)
        if was_fast and not would_lose_folded_days(cluster, now):
            logger.warning(
                "%s: the last poll is dated %s, by a clock that was fast. What is dated in the "
                "future is moved to the present.",
                cluster,
                cluster.polled_at.isoformat(timespec="seconds"),
            )
            with transaction.atomic():
                lease.renew()
                move_to_present(cluster, now)
    return max(now, cluster.polled_at + timedelta.resolution)  # History must run forwards.


def _note_jump(cluster: Cluster, now: datetime, elapsed: timedelta, gain: timedelta) -> None:
    """Note whether our clock has just jumped ahead. It has gained `gain` on the API server's."""
    # If it has gained more than has elapsed, it is the API server's clock that has gone back.
    if clock.MOST_SKEW < gain <= elapsed + clock.MOST_SKEW and not clock.is_confirmed():
        cluster.clock_jumped_at = now
    elif cluster.clock_jumped_at and abs(now - cluster.clock_jumped_at) > _STEADY_AFTER:
        cluster.clock_jumped_at = None


def _is_short_run_after_jump(cluster: Cluster, polled_at: datetime, now: datetime) -> bool:
    """Tell whether only the last few polls lie in the future, and none led up to them.

    Anything longer may well be true history, seen from a clock that is slow now."""
    future = now + clock.MOST_SKEW
    before_run = future, polled_at - _SHORT_RUN
    first_polled_at = cluster.first_polled_at or polled_at
    if (
        future < first_polled_at < polled_at - _SHORT_RUN
        or cluster.gaps.filter(Q(start__range=before_run) | Q(end__range=before_run)).exists()
        or QueueSnapshot.objects.filter(queue__cluster=cluster, at__range=before_run).exists()
    ):
        return False
    return (
        first_polled_at > future
        or cluster.gaps.filter(start__lte=future, end__gt=future).exists()
        # A quiet cluster stores nothing, but takes this many polls to get there without a gap.
        or cluster.polls < (polled_at - now).total_seconds() // settings.STALE_SECONDS
    )


def clock_warnings(cluster: Cluster) -> list[str]:
    warnings = []
    if lead := cluster.clock_lead_seconds:
        warning = (
            f"Queuedeck's clock is {round(abs(lead) / 60):,} min "
            f"{'ahead of' if lead > 0 else 'behind'} the API server's. Set the one that is wrong."
        )
        if lead > 0 and cluster.clock_jumped_at:
            warning += " It has just jumped, so for now timed actions go by the API server's."
        warnings.append(warning)
    if cluster.is_dated_in_future:
        warnings.append(
            f"History reaches to {cluster.polled_at:%Y-%m-%d %H:%M} UTC, which is in the future "
            "by Queuedeck's clock. That clock is slow, or was fast for a long time. Until it gets "
            "there, polls are stored under that time and the cluster counts as stale."
        )
    return warnings
