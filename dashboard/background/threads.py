"""What `serve` does again and again: one thread for each cluster, so that none delays another."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from django.conf import settings
from django.db import close_old_connections, connection

from dashboard.collect.poll import Target

logger = logging.getLogger(__name__)


@contextmanager
def repeating(tick: Callable[[Target], None], targets: Iterable[Target]) -> Iterator[None]:
    stop = Event()
    threads = [Thread(target=_repeat, args=(tick, target, stop), daemon=True) for target in targets]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            # A poll that is cut off commits nothing, and its lease runs out.
            thread.join(timeout=2)


def _repeat(tick: Callable[[Target], None], target: Target, stop: Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        try:
            close_old_connections()
            tick(target)
        except Exception:
            logger.exception("The background work on %s failed", target.name)
        stop.wait(max(1, settings.POLL_SECONDS - (time.monotonic() - started)))
    connection.close()
