"""Runs one collection of one cluster's GPU utilization, under a lease that no poll waits for."""

import logging
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.db import Error

from dashboard.collect.gpu_use import exporters
from dashboard.collect.gpu_use.attribution import read_gpu_runs
from dashboard.collect.gpu_use.exporters import read_series
from dashboard.collect.gpu_use.prometheus import Prometheus, PrometheusError
from dashboard.collect.gpu_use.shared_servers import AMBIGUOUS, OwnSeries
from dashboard.collect.gpu_use.storing import store_gpu_use
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.database import clock
from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import DAY, HOUR, from_epoch, round_down, to_epoch
from dashboard.models import Cluster, GpuCollection
from dashboard.models.data_versions import renew_data_version

logger = logging.getLogger(__name__)

INTERVAL = timedelta(minutes=2)
BUDGET_SECONDS = 45
# The commands `load` and `poll` give up on a Prometheus whose first answer takes longer.
MAX_COMMAND_WAIT_SECONDS = 5
MAX_BACKFILL_SECONDS = DAY
_MAX_QUERY_SECONDS = 6 * HOUR  # One query covers no more time than this.
_MAX_QUERY_SAMPLES = 100_000
_INGESTION_SECONDS = 30  # A scrape's samples may take this long to arrive by remote write.
_USUAL_SCRAPE_SECONDS = 60  # If the newest sample is older than this, all are arriving late.
_WARNED = "Prometheus warns that its answer may be incomplete."


def collect_gpu_use(
    cluster: Cluster, rest: timedelta = INTERVAL, *, is_command: bool = False
) -> None:
    """Collect what is new up to the cluster's last poll, unless that was tried within `rest`.

    If Prometheus fails, that is stored and logged, and not raised."""
    if not (cluster.polled_at and cluster.setting(settings.PROMETHEUS_URL)):
        return
    if cluster.is_stale:  # An attempt now would only put off the one after the next good poll.
        return
    collection, _ = GpuCollection.objects.get_or_create(cluster=cluster)
    now, end = clock.now(), _latest_moment(to_epoch(cluster.polled_at))
    # The lease would refuse too, but only by a write.
    is_resting = collection.attempted_at and now - rest < collection.attempted_at <= now
    if is_resting or _has_reached(collection, end):
        return
    lease = Lease(GpuCollection.objects.filter(cluster=cluster))
    if not lease.acquire(timedelta(), rest):
        return
    try:
        collection.refresh_from_db()
        max_wait = MAX_COMMAND_WAIT_SECONDS if is_command else BUDGET_SECONDS
        problem = _collect_or_fail(cluster, collection, end, lease, max_wait)
        summary = problem.summary if problem else ""
        lease.renew(error=summary)
    except LeaseLost:
        return
    finally:
        lease.release()
    if summary != collection.error:
        renew_data_version(cluster)
        if problem:
            logger.warning("%s: GPU use: %s", cluster, problem)
        else:
            logger.info("%s: GPU use is collected again.", cluster)


def _has_reached(collection: GpuCollection, end: int) -> bool:
    """Tell whether the steps up to this Unix time, and the use at that time, are stored."""
    has_steps = collection.collected_until >= round_down(end, STEP_SECONDS)
    return has_steps and collection.measured_at == from_epoch(end)


def _latest_moment(polled_at: int) -> int:
    """Return the Unix time to collect up to. A step is stored once, so it must be complete."""
    now = to_epoch(clock.now())
    end = min(now, polled_at)
    last_step = round_down(end, STEP_SECONDS)
    return last_step - 1 if now - last_step < _INGESTION_SECONDS else end


def _collect_or_fail(
    cluster: Cluster, collection: GpuCollection, end: int, lease: Lease, max_wait: float
) -> PrometheusError | None:
    try:
        with Prometheus(cluster, BUDGET_SECONDS) as prometheus:
            ask = partial(prometheus.query, exporters.newest_sample_query(cluster), end, max_wait)
            newest = exporters.read_newest_time(lease.during(ask), end)
            if newest < end - _USUAL_SCRAPE_SECONDS:
                # The samples that are still to come would look like holes, which end an idle hour.
                measured_at = to_epoch(collection.measured_at) if collection.measured_at else 0
                end = min(end, max(newest, measured_at))
            if _has_reached(collection, end):
                return None
            return _collect(cluster, collection, end, prometheus, lease)
    except PrometheusError as error:
        return error
    except (LeaseLost, Error):
        raise
    except Exception:
        logger.exception("Collecting the GPU use of %s failed", cluster)
        return PrometheusError("Collecting failed inside Queuedeck. Its log has the details.")


def _collect(
    cluster: Cluster, collection: GpuCollection, end: int, prometheus: Prometheus, lease: Lease
) -> PrometheusError | None:
    """Store the missing steps, the oldest first, and then the latest use. Return any doubt.

    A series that an answer lacks only makes a job's use unknown, so a partial answer is stored.
    After an empty one the steps are asked for again, since the URL or the selector may be wrong."""
    query, last_step = exporters.utilization_query(cluster), round_down(end, STEP_SECONDS)
    latest = read_series(lease.during(partial(prometheus.query, query, end)), [end])
    start = max(collection.collected_until, last_step - MAX_BACKFILL_SECONDS)
    first_run = min((run.start for run in read_gpu_runs(cluster, start, end)), default=end)
    start = max(start, round_down(first_run, STEP_SECONDS))
    own = OwnSeries(cluster, start - STEP_SECONDS, end)
    # The last attempt may have failed because its query was too much for Prometheus.
    longest = HOUR if collection.error else _MAX_QUERY_SECONDS
    length = min(longest, max(1, _MAX_QUERY_SAMPLES // max(1, len(latest))) * STEP_SECONDS)
    for first in range(start, last_step, length):
        steps = range(first + STEP_SECONDS, min(first + length, last_step) + 1, STEP_SECONDS)
        ask = partial(prometheus.query_range, query, steps[0], steps[-1], STEP_SECONDS)
        if found := read_series(lease.during(ask), steps):
            store_gpu_use(cluster, own.samples_among(found), until=steps[-1], lease=lease)
    until = last_step if latest else 0
    store_gpu_use(cluster, own.samples_among(latest), end, until=until, lease=lease)
    if prometheus.warning:
        return PrometheusError(_WARNED, prometheus.warning)
    return PrometheusError(AMBIGUOUS) if own.has_doubts else None
