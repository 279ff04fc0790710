"""What `serve` does again and again: one thread for each cluster, so that none delays another."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, Thread

from django.db import OperationalError, close_old_connections, connection

logger = logging.getLogger(__name__)


@contextmanager
def repeating(ticks: Mapping[str, Callable[[], None]], seconds: int) -> Iterator[None]:
    """Each is named by what it works on."""
    stop = Event()
    threads = [
        Thread(target=_repeat, args=(name, tick, seconds, stop), daemon=True)
        for name, tick in ticks.items()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            # A poll that is cut off commits nothing, and its lease runs out.
            thread.join(timeout=2)


def _repeat(name: str, tick: Callable[[], None], seconds: int, stop: Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        try:
            close_old_connections()
            tick()
        except OperationalError as error:
            logger.error("The work on %s cannot use the database: %s", name, error)
        except Exception:
            logger.exception("The background work on %s failed", name)
        stop.wait(max(1, seconds - (time.monotonic() - started)))
    connection.close()
