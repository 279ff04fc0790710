"""Polls through Redis: Celery beat sends one task for each cluster, and any worker runs it."""

import logging
import os
import signal
import sys
import time
from contextlib import suppress
from threading import Thread
from typing import Any

from billiard.process import active_children
from billiard.util import get_logger
from celery import signals
from celery.apps import worker
from celery.beat import ScheduleEntry, Scheduler, SchedulingError
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from redis import RedisError

from dashboard import broker
from dashboard.background.periodic import (
    TIDY_SECONDS,
    collect_all_gpu_use,
    logging_failures,
    poll_if_due,
    tidy_all,
)
from dashboard.collect import lease
from dashboard.collect.clusters import PollTarget, poll_targets
from dashboard.collect.poll import BUDGET_SECONDS
from dashboard.kube import exec_plugin
from dashboard.kube.errors import KubeError

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 15
_WIND_DOWN = signal.SIGUSR2  # Celery has uses for SIGTERM and SIGUSR1 in a pool's processes.
MAX_WAITING_ROUNDS = 10  # Beat drops the tasks that no worker has taken after so many rounds.
_GPU_USE_SECONDS = 65  # This is longer than a collection takes, so those hold one process in all.


@signals.worker_shutting_down.connect
def begin_shutdown(**_: object) -> None:
    lease.wind_down()
    _signal_pool(_WIND_DOWN)
    Thread(target=_exit_after_timeout, daemon=True).start()


@signals.worker_process_init.connect
def listen_for_shutdown(**_: object) -> None:
    signal.signal(_WIND_DOWN, lambda *_: lease.wind_down())


@signals.worker_process_shutdown.connect
def kill_exec_plugins(**_: object) -> None:
    exec_plugin.kill_running_plugins()  # A pool's process skips `atexit`.


def _exit_after_timeout() -> None:
    """End a worker that hangs. Nothing is lost: a transaction rolls back, and a lease runs out."""
    time.sleep(_SHUTDOWN_SECONDS)
    logger.warning("The worker has not ended in %d s, so it stops short.", _SHUTDOWN_SECONDS)
    _signal_pool(signal.SIGKILL)
    os._exit(0)


def _signal_pool(number: signal.Signals) -> None:
    for pid in filter(None, (child.pid for child in active_children())):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


if not settings.REDIS_URL:
    problem = "Celery needs REDIS_URL. Without Redis, `queuedeck serve` polls by itself."
    raise ImproperlyConfigured(problem)

app = broker.celery_app()
app.conf.update(
    beat_scheduler="dashboard.background.tasks:PollScheduler",
    broker_connection_max_retries=None,  # It waits out an outage of any length.
    broker_connection_retry_on_startup=True,
    task_ignore_result=True,
    task_soft_time_limit=2 * BUDGET_SECONDS,
    task_time_limit=2 * BUDGET_SECONDS + 60,
    # A cluster's lease lets it hold one process at most, so those that hang starve no other.
    worker_concurrency=max(1, len(settings.CONTEXTS)) + (2 if settings.PROMETHEUS_URL else 1),
    worker_prefetch_multiplier=1,
)
if settings.LOG_FORMAT == "json":
    # Celery writes "Warm shutdown" past the log, even with --quiet, and no setting stops that.
    vars(worker)["safe_say"] = lambda *_: None


@signals.setup_logging.connect
def keep_our_logging(loglevel: int, **_: Any) -> None:
    """Keep Django's log handlers, which Celery replaces unless this signal has a receiver."""
    logging.getLogger("celery").setLevel(loglevel)
    get_logger().propagate = True  # The pool's logger tells of processes that were killed.


@signals.worker_init.connect
def disable_gossip(sender: Any, **_: Any) -> None:
    """Workers have nothing to tell each other, and Celery's gossip fails when Redis goes away."""
    sender.options.update(without_gossip=True, without_mingle=True)


@signals.worker_init.connect
@signals.beat_init.connect
def check_tls(**_: Any) -> None:
    """Say what to do about a certificate. Celery only logs OpenSSL's error, and tries again."""
    if settings.REDIS_URL.startswith("rediss:") and (problem := broker.find_problem()):
        logger.error("Redis cannot be used: %s.", problem)


@signals.heartbeat_sent.connect
def touch_heartbeat_file(**_: Any) -> None:
    (settings.HOME / "worker-alive").touch()  # Probes check this, as a ping costs far more.


@app.task(name="queuedeck.poll")
def poll_cluster(name: str, context: str) -> None:
    with logging_failures(name):
        poll_if_due(PollTarget(name, context))


@app.task(name="queuedeck.tidy")
def tidy_history() -> None:
    with logging_failures("history"):
        tidy_all()


@app.task(name="queuedeck.gpu-use")
def collect_gpu_use() -> None:
    with logging_failures("GPU use"):
        collect_all_gpu_use()


class PollScheduler(Scheduler):
    """Schedules from the settings alone, and so saves nothing.

    It never reads the time of day, which may step or differ from a worker's."""

    def setup_schedule(self) -> None:
        # To save the schedule, Celery's handler would set it up again, in the middle of this.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        self._intervals: dict[str, float] = {}
        self._due_at: dict[str, float] = {}
        self._repeat("tidy", tidy_history.name, (), TIDY_SECONDS, first_after=TIDY_SECONDS)
        if settings.PROMETHEUS_URL:
            after_polls = min(_GPU_USE_SECONDS, 2 * settings.POLL_SECONDS)
            self._repeat("GPU use", collect_gpu_use.name, (), _GPU_USE_SECONDS, after_polls)
        try:
            interval, targets = settings.POLL_SECONDS, poll_targets()
        except KubeError as error:
            logger.error("Beat has no cluster to poll. %s", error)
            sys.exit(1)
        for index, target in enumerate(targets):  # Clusters take turns, which spreads the load.
            delay = interval * (1 - index / len(targets))
            self._repeat(f"poll {target.name}", poll_cluster.name, tuple(target), interval, delay)

    def tick(self, *_: Any, **__: Any) -> float:
        """Send the tasks that are due, and return the seconds until the next one is."""
        for name, interval in self._intervals.items():
            if not 0 < self._due_at[name] - time.monotonic() <= interval:
                self._due_at[name] = time.monotonic() + interval
                self.apply_entry(self.schedule[name], self.producer)
        wait = min(self._due_at.values()) - time.monotonic()
        return max(0, min(wait, *self._intervals.values()))

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        """Send one task. If that fails, its next run is the retry."""
        try:
            self._drop_backlog(producer.channel)
            self.apply_async(entry, producer=producer, advance=False)
            logging.getLogger("celery.beat").info("Sent the task %s.", entry.name)
        except (SchedulingError, RedisError) as error:  # Celery would log two tracebacks for each.
            logger.error("%s Check Redis.", error)
        (settings.HOME / "beat-alive").touch()  # Probes check this, as beat has no port.

    def _repeat(
        self, name: str, task: str, args: tuple[str, ...], interval: float, first_after: float
    ) -> None:
        self.add(name=name, task=task, args=args, schedule=interval)
        self._intervals[name] = interval
        self._due_at[name] = time.monotonic() + first_after

    def _drop_backlog(self, channel: Any) -> None:
        """Keep tasks from piling up while no worker runs.

        Celery's `expires` is a time of day, so a worker whose clock is ahead of beat's would
        discard every task."""
        waiting = channel.queue_declare(broker.QUEUE).message_count
        if waiting >= MAX_WAITING_ROUNDS * len(self.schedule):
            channel.queue_purge(broker.QUEUE)
