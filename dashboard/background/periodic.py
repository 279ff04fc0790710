"""Defines the work that is repeated for each cluster, and the threads that run it under `serve`."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import wait as wait_for
from contextlib import closing, contextmanager
from datetime import timedelta
from threading import Event, Thread

from django import db
from django.conf import settings
from django.contrib.sessions.models import Session

from dashboard.actions.timers import run_due_actions
from dashboard.collect import lease
from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.gpu_use.collecting import collect_gpu_use
from dashboard.collect.history.retention import tidy
from dashboard.collect.poll import poll
from dashboard.database import clock
from dashboard.database.trial_write import try_to_write
from dashboard.database.write_guard import WritesRefused
from dashboard.heap import collecting_afterwards
from dashboard.kube.errors import one_line
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster, unstored_errors

logger = logging.getLogger(__name__)

TIDY_SECONDS = 60


@contextmanager
def logging_failures(name: str) -> Iterator[None]:
    """Log an exception and go on. The next run is the retry."""
    try:
        yield
    except (db.OperationalError, db.InterfaceError) as error:
        logger.error("The work on %s cannot use the database: %s", name, one_line(str(error)))
    except Exception:
        logger.exception("The background work on %s failed", name)


def poll_if_due(target: PollTarget) -> None:
    """Poll a cluster and run its timed actions, unless it was polled just before."""
    cluster = cluster_for(target)
    earlier_error = cluster.error
    with _explaining_refusal(cluster), collecting_afterwards():
        has_polled = poll(cluster, rest=timedelta(seconds=settings.POLL_SECONDS / 2))
    if cluster.error and cluster.error != earlier_error:
        logger.warning("%s: %s", cluster, cluster.error)
    elif earlier_error and not cluster.error:
        logger.info("%s: polling works again.", cluster)
    if has_polled:
        run_due_actions(cluster)


def act_if_due(target: PollTarget) -> None:
    """Run a cluster's timed actions in `serve`, as Celery's workers may have actions off."""
    cluster = cluster_for(target)
    if _is_not_current(cluster):
        _look_for_write_failure(cluster)
    run_due_actions(cluster)


def _is_not_current(cluster: Cluster) -> bool:
    return cluster.is_stale or not cluster.polled_at


def _look_for_write_failure(cluster: Cluster) -> None:
    """Try a database write, since a worker that cannot write has no way to report that."""
    with _explaining_refusal(cluster):
        try:
            try_to_write()
        except WritesRefused:
            raise
        except db.DatabaseError:
            cluster.refresh_from_db()  # This fails if the database is down altogether.
            unstored_errors.remember(cluster, unstored_errors.NOT_STORED)
        else:
            unstored_errors.forget(cluster)


@contextmanager
def _explaining_refusal(cluster: Cluster) -> Iterator[None]:
    """Show a refused database write as the cluster's error, unless a later release polls it."""
    try:
        yield
    except WritesRefused as refusal:
        if _is_not_current(cluster):
            unstored_errors.remember(cluster, str(refusal))
        raise


def tidy_all() -> None:
    """Delete expired sessions, and tidy the history of every cluster for as long as time allows."""
    clusters = list(Cluster.objects.all())
    now = min((cluster.earliest_now() for cluster in clusters), default=clock.now())
    if (expired := Session.objects.filter(expire_date__lt=now)).exists():
        expired.delete()
    for cluster in clusters:
        with logging_failures(f"the history of {cluster}"):
            tidy(cluster, TIDY_SECONDS / 2 / len(clusters))


def collect_all_gpu_use(
    clusters: Iterable[Cluster] | None = None, *, is_command: bool = False
) -> None:
    """Collect for all clusters at once, so that one slow Prometheus delays no other."""
    clusters = Cluster.objects.all() if clusters is None else clusters
    wanted = (cluster for cluster in clusters if cluster.setting(settings.PROMETHEUS_URL))
    wait_for([in_thread(_collect_in_thread, cluster, is_command) for cluster in wanted])


def _collect_in_thread(cluster: Cluster, is_command: bool) -> None:
    with logging_failures(f"the GPU use of {cluster}"), closing(db.connection):
        collect_gpu_use(cluster, is_command=is_command)


@contextmanager
def run_periodically(tasks: Mapping[str, Callable[[], None]], seconds: int) -> Iterator[None]:
    """Repeat each task in a thread of its own. Its key names it in the log.

    Leaving the block winds down all polls and actions of this process."""
    stop = Event()
    threads = []
    for name, task in tasks.items():
        threads.append(Thread(target=_repeat, args=(name, task, seconds, stop), daemon=True))
        threads[-1].start()
    try:
        yield
    finally:
        stop.set()
        lease.wind_down()
        deadline = time.monotonic() + lease.LAST_SECONDS + 2
        for thread in threads:
            # A poll that is cut off commits nothing, and its lease runs out.
            thread.join(deadline - time.monotonic())


def _repeat(name: str, task: Callable[[], None], seconds: int, stop: Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        with logging_failures(name):
            db.close_old_connections()
            task()
        stop.wait(max(1, seconds - (time.monotonic() - started)))
    db.connection.close()
