"""Beat's schedule. It never reads the time of day, which may step or differ from a worker's."""

import logging
import signal
import sys
import time
from typing import Any

from celery.beat import ScheduleEntry, Scheduler, SchedulingError
from django.conf import settings
from redis import RedisError

from dashboard.background.periodic import TIDY_SECONDS
from dashboard.background.tasks import poll_cluster, tidy_history
from dashboard.broker import QUEUE
from dashboard.collect.clusters import Target, targets
from dashboard.kube.errors import KubeError

logger = logging.getLogger(__name__)

MOST_WAITING_ROUNDS = 10


class PollScheduler(Scheduler):
    """The schedule comes from the settings alone, so it is not saved."""

    def setup_schedule(self) -> None:
        # To save the schedule, Celery's handler would set it up again, in the middle of this.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        self._intervals: dict[str, float] = {}
        self._due_at: dict[str, float] = {}
        self._repeat("tidy", tidy_history.name, (), TIDY_SECONDS, first_after=TIDY_SECONDS)
        interval, polled = settings.POLL_SECONDS, _targets()
        for place, target in enumerate(polled):  # Clusters take turns, which spreads the load.
            delay = interval * (1 - place / len(polled))
            self._repeat(f"poll {target.name}", poll_cluster.name, tuple(target), interval, delay)

    def tick(self, *_: Any, **__: Any) -> float:
        """Send what is due, and return the seconds until the next task is."""
        for name, interval in self._intervals.items():
            if not 0 < self._due_at[name] - time.monotonic() <= interval:
                self._due_at[name] = time.monotonic() + interval
                self.apply_entry(self.schedule[name], self.producer)
        wait = min(self._due_at.values()) - time.monotonic()
        return max(0, min(wait, *self._intervals.values()))

    def apply_entry(self, entry: ScheduleEntry, producer: Any = None) -> None:
        """Send one task. If that fails, its next turn is the retry."""
        try:
            self._drop_backlog(producer.channel)
            self.apply_async(entry, producer=producer, advance=False)
            logging.getLogger("celery.beat").info("Sent the task %s.", entry.name)
        except (SchedulingError, RedisError) as error:  # Celery would log two tracebacks for each.
            logger.error("%s Check Redis.", error)
        (settings.HOME / "beat-alive").touch()  # For health checks: beat has no port.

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
        waiting = channel.queue_declare(QUEUE).message_count
        if waiting >= MOST_WAITING_ROUNDS * len(self.schedule):
            channel.queue_purge(QUEUE)


def _targets() -> list[Target]:
    try:
        return targets()
    except KubeError as error:
        logger.error("Beat has no cluster to poll. %s", error)
        sys.exit(1)
