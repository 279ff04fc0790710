"""Polling without Redis: one thread for each cluster, so that a slow one delays no other."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from django.conf import settings
from django.db import close_old_connections, connection

from dashboard.background.ticks import poll_if_due
from dashboard.collect.poll import Target

logger = logging.getLogger(__name__)


@contextmanager
def polling(targets: Iterable[Target]) -> Iterator[None]:
    stop = Event()
    threads = [Thread(target=_keep_polling, args=(target, stop), daemon=True) for target in targets]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            # A poll that is cut off commits nothing, and its lease runs out.
            thread.join(timeout=2)


def _keep_polling(target: Target, stop: Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        try:
            close_old_connections()
            poll_if_due(target)
        except Exception:
            logger.exception("Could not poll %s", target.name)
        stop.wait(max(1, settings.POLL_SECONDS - (time.monotonic() - started)))
    connection.close()
