"""What `serve` does again and again: one thread for each cluster, so that none delays another."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, Thread

from django.db import close_old_connections, connection

from dashboard.background.ticks import logging_failures
from dashboard.collect import lease


@contextmanager
def repeating(ticks: Mapping[str, Callable[[], None]], seconds: int) -> Iterator[None]:
    """Each is named by what it works on. Leaving it winds the whole process down."""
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
        lease.wind_down()
        give_up = time.monotonic() + lease.LAST_SECONDS + 2
        for thread in threads:
            # A poll that is cut off commits nothing, and its lease runs out.
            thread.join(give_up - time.monotonic())


def _repeat(name: str, tick: Callable[[], None], seconds: int, stop: Event) -> None:
    while not stop.is_set():
        started = time.monotonic()
        with logging_failures(name):
            close_old_connections()
            tick()
        stop.wait(max(1, seconds - (time.monotonic() - started)))
    connection.close()
