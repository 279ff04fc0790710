"""Polling with Redis: beat sends one task for each cluster, and any worker runs it."""

import logging
import signal
import sys
from datetime import timedelta
from typing import Any

from billiard.util import get_logger
from celery import Celery, signals
from celery.beat import ScheduleEntry, Scheduler, SchedulingError
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from dashboard.background import ending
from dashboard.background.ticks import TIDY_SECONDS, logging_failures, poll_if_due, tidy_all
from dashboard.collect.clusters import Target, targets
from dashboard.collect.poll import BUDGET_SECONDS
from dashboard.kube.errors import KubeError

logger = logging.getLogger(__name__)

if not settings.REDIS_URL:
    raise ImproperlyConfigured(
        "Celery needs REDIS_URL. Without Redis, `queuedeck serve` polls by itself."
    )

app = Celery("queuedeck", broker=settings.REDIS_URL)
app.conf.update(
    beat_scheduler=f"{__name__}:PollScheduler",
    broker_connection_max_retries=None,  # It waits out an outage of any length.
    broker_connection_retry_on_startup=True,
    task_ignore_result=True,
    task_soft_time_limit=2 * BUDGET_SECONDS,
    task_time_limit=2 * BUDGET_SECONDS + 60,
    # A cluster's lease lets it hold one process at most, so those that hang starve no other.
    worker_concurrency=max(1, len(settings.CONTEXTS)) + 1,
    worker_prefetch_multiplier=1,
)
ending.install()


@signals.setup_logging.connect
def keep_our_logging(loglevel: int, **_: Any) -> None:
    """With a receiver here, Celery leaves the handlers of the settings in place."""
    logging.getLogger("celery").setLevel(loglevel)
    get_logger().propagate = True  # The pool's, which tells of processes that were killed.


@signals.worker_init.connect
def work_alone(sender: Any, **_: Any) -> None:
    """Workers have nothing to tell each other, and Celery's gossip fails when Redis goes away."""
    sender.options.update(without_gossip=True, without_mingle=True)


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


class PollScheduler(Scheduler):
    """Beat's schedule comes from the settings alone, so it is not saved."""

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        try:
            self.apply_async(entry, producer=producer, advance=False)
            logging.getLogger("celery.beat").info("Sent the task %s.", entry.name)
        except SchedulingError as error:  # Celery would log two tracebacks at each tick.
            logger.error("%s Check Redis.", error)
        (settings.HOME / "beat-alive").touch()  # For health checks: beat has no port.

    def setup_schedule(self) -> None:
        # To save the schedule, Celery's handler would set it up again, in the middle of this.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        self.add(
            name="tidy",
            task=tidy_history.name,
            schedule=TIDY_SECONDS,
            options={"expires": TIDY_SECONDS},
        )
        every = settings.POLL_SECONDS
        # The next tick is the retry, and ticks that piled up while workers were down expire.
        # Clusters take turns: sent together, the same last ones would expire on busy workers.
        polled = _targets()
        for place, target in enumerate(polled):
            self.add(
                name=f"poll {target.name}",
                task=poll_cluster.name,
                args=tuple(target),
                schedule=every,
                options={"expires": every},
                last_run_at=self.app.now() - timedelta(seconds=every * place / len(polled)),
            )


def _targets() -> list[Target]:
    try:
        return targets()
    except KubeError as error:
        logger.error("Beat has no cluster to poll. %s", error)
        sys.exit(1)
