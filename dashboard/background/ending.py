"""How a worker ends. Left to itself, Celery waits for a poll that hangs, or for a silent Redis."""

import logging
import os
import signal
import time
from contextlib import suppress
from threading import Thread

from billiard.process import active_children
from celery import signals
from celery.apps import worker
from django.conf import settings

from dashboard.collect import lease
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
