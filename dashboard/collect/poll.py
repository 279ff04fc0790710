"""Runs one poll of one cluster. It remembers nothing, since the next may run in another process."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.db import DatabaseError, Error, OperationalError, transaction
from django.db.models import F

from dashboard.collect import fetch
from dashboard.collect.clocks import clock_warnings, date_poll
from dashboard.collect.commit import store
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.collect.storing.workloads import first_drafters
from dashboard.database.write_guard import WritesRefused
from dashboard.kube.discovery import cluster_uid
from dashboard.kube.errors import KubeError
from dashboard.kube.kinds import Kind
from dashboard.models import Cluster, unstored_errors

logger = logging.getLogger(__name__)

BUDGET_SECONDS = 300
_NO_TIME = timedelta()
_STOPPED = "The poll was stopped before it ended. The next one catches up."
_Versions = Mapping[Kind, int]


def poll(
    cluster: Cluster,
    *,
    wait: timedelta = _NO_TIME,
    rest: timedelta = _NO_TIME,
    at_least: Mapping[Kind, int] | None = None,
    budget: float | None = None,
) -> bool:
    """Poll the cluster, and set `cluster.error`. Return False if another poll has the cluster.

    It waits up to `wait` for that other poll, and does nothing if one began less than `rest` ago.
    `at_least` has the resourceVersions that it must reach, and `budget` is in seconds."""
    lease = Lease(Cluster.objects.filter(pk=cluster.pk))
    try:
        if not lease.acquire(wait, rest):
            return False
        has_polled = _poll_or_fail(cluster, lease, at_least or {}, budget or BUDGET_SECONDS)
    except WritesRefused:
        raise
    except DatabaseError:
        with suppress(Error):  # A database that cannot even be read has no page to tell it on.
            cluster.refresh_from_db()
            unstored_errors.mark_not_stored(cluster)
        raise
    if has_polled:
        unstored_errors.clear(cluster)
        cluster.refresh_from_db()
    return has_polled


def _poll_or_fail(cluster: Cluster, lease: Lease, at_least: _Versions, budget: float) -> bool:
    """Poll, and store any failure as the cluster's error. Return False if the lease was lost."""
    began = time.monotonic()
    try:
        cluster.refresh_from_db()
        _poll(cluster, lease, at_least, budget, began)
    except LeaseLost:
        lease.release()
        return False
    except KubeError as error:
        _fail(cluster, lease, began, str(error))
    except WritesRefused:
        raise
    except OperationalError as error:
        logger.error("The poll of %s could not be stored: %s", cluster.name, error)
        _fail(cluster, lease, began, unstored_errors.NOT_STORED)
    except Exception:
        logger.exception("The poll of %s failed", cluster.name)
        _fail(cluster, lease, began, "The poll failed inside Queuedeck. Its log has the details.")
    except BaseException:
        _fail(cluster, lease, began, _STOPPED)
        raise
    return True


def _poll(cluster: Cluster, lease: Lease, at_least: _Versions, budget: float, began: float) -> None:
    """Read the cluster while renewing the lease, then store it and release in one transaction."""
    with lease.during(partial(cluster.connect, budget)) as client:
        uid = lease.during(partial(cluster_uid, client))
        fetch.require_same_uid(cluster, uid)
        # What is read from here on is at least this recent.
        at = date_poll(cluster, lease, client.server_time)
        drafters = first_drafters(cluster, at)
        readings = lease.during(partial(fetch.fetch, client, cluster, at, at_least, drafters))
        warnings: list[str] = []
        if cluster.namespace:
            queues = fetch.local_queue_names(cluster, readings)
            ask = partial(fetch.fetch_positions, client, cluster.namespace, queues)
            cluster.positions, warnings = lease.during(ask)
    if not (uid and cluster.uid):
        fetch.require_same_queues(cluster, client.server, readings)
    cluster.uid = uid or cluster.uid
    with transaction.atomic():
        lease.renew()
        cluster.lease_holder, cluster.lease_ends_at = "", None
        store(cluster, readings, at)
        cluster.warnings += [*warnings, *clock_warnings(cluster)]
        cluster.polls += 1
        if cluster.error:
            cluster.failed_polls += 1
        cluster.poll_seconds = time.monotonic() - began
        cluster.save()


def _fail(cluster: Cluster, lease: Lease, began: float, error: str) -> None:
    lease.release(
        error=error,
        is_interrupted=True,
        clock_lead_seconds=cluster.clock_lead_seconds,
        clock_jumped_at=cluster.clock_jumped_at,
        polls=F("polls") + 1,
        failed_polls=F("failed_polls") + 1,
        poll_seconds=time.monotonic() - began,
    )
