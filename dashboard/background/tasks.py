"""Polling with Redis: beat sends one task for each cluster, and any worker runs it."""

import logging
import os
import signal
import time
from contextlib import suppress
from threading import Thread
from typing import Any

from billiard.process import active_children
from billiard.util import get_logger
from celery import signals
from celery.apps import worker
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from dashboard import broker
from dashboard.background.periodic import logging_failures, poll_if_due, tidy_all
from dashboard.collect import lease
from dashboard.collect.clusters import Target
from dashboard.collect.poll import BUDGET_SECONDS
from dashboard.kube import exec_plugin

logger = logging.getLogger(__name__)

_MOST_SECONDS = 15
_WIND_DOWN = signal.SIGUSR2  # Celery has uses for SIGTERM and SIGUSR1 in a pool's processes.


def install() -> None:
    signals.worker_shutting_down.connect(_begin)
    signals.worker_process_init.connect(_listen)
    signals.worker_process_shutdown.connect(_end_sign_ins)
    if settings.LOG_FORMAT == "json":
        # It writes "Warm shutdown" past the log, even with --quiet, and no setting stops that.
        vars(worker)["safe_say"] = lambda *_: None


def _begin(**_: object) -> None:
    lease.wind_down()
    _tell_pool(_WIND_DOWN)
    Thread(target=_end_in_time, daemon=True).start()


def _listen(**_: object) -> None:
    signal.signal(_WIND_DOWN, lambda *_: lease.wind_down())


def _end_sign_ins(**_: object) -> None:
    exec_plugin.end_all()  # A pool's process skips `atexit`.


def _end_in_time() -> None:
    """Nothing is lost by it: a transaction rolls back, and a lease runs out."""
    time.sleep(_MOST_SECONDS)
    logger.warning("The worker has not ended in %d s, so it stops short.", _MOST_SECONDS)
    _tell_pool(signal.SIGKILL)
    os._exit(0)


def _tell_pool(what: signal.Signals) -> None:
    for pid in filter(None, (child.pid for child in active_children())):
        with suppress(ProcessLookupError):
            os.kill(pid, what)


if not settings.REDIS_URL:
    raise ImproperlyConfigured(
        "Celery needs REDIS_URL. Without Redis, `queuedeck serve` polls by itself."
    )

app = broker.celery_app()
app.conf.update(
    beat_scheduler="dashboard.background.beat:PollScheduler",
    broker_connection_max_retries=None,  # It waits out an outage of any length.
    broker_connection_retry_on_startup=True,
    task_ignore_result=True,
    task_soft_time_limit=2 * BUDGET_SECONDS,
    task_time_limit=2 * BUDGET_SECONDS + 60,
    # A cluster's lease lets it hold one process at most, so those that hang starve no other.
    worker_concurrency=max(1, len(settings.CONTEXTS)) + 1,
    worker_prefetch_multiplier=1,
)
install()


@signals.setup_logging.connect
def keep_our_logging(loglevel: int, **_: Any) -> None:
    """With a receiver here, Celery leaves the handlers of the settings in place."""
    logging.getLogger("celery").setLevel(loglevel)
    get_logger().propagate = True  # The pool's, which tells of processes that were killed.


@signals.worker_init.connect
def work_alone(sender: Any, **_: Any) -> None:
    """Workers have nothing to tell each other, and Celery's gossip fails when Redis goes away."""
    sender.options.update(without_gossip=True, without_mingle=True)


@signals.worker_init.connect
@signals.beat_init.connect
def check_tls(**_: Any) -> None:
    """Say what to do about a certificate. Celery only logs OpenSSL's error, and tries again."""
    if settings.REDIS_URL.startswith("rediss:") and (problem := broker.find_problem()):
        logger.error("Redis cannot be used: %s.", problem)


@signals.heartbeat_sent.connect
def note_heartbeat(**_: Any) -> None:
    (settings.HOME / "worker-alive").touch()  # For probes, at far less cost than a ping.


@app.task(name="queuedeck.poll")
def poll_cluster(name: str, context: str) -> None:
    with logging_failures(name):
        poll_if_due(Target(name, context))


@app.task(name="queuedeck.tidy")
def tidy_history() -> None:
    with logging_failures("history"):
        tidy_all()
