"""Makes clocks wrong."""

import time
from contextlib import contextmanager
from datetime import timedelta
from email.utils import formatdate
from pathlib import Path
from unittest import mock

import pytest
from django.utils import timezone

from dashboard.demo.server import Handler


@contextmanager
def clock_off_by(**span):
    """Make this process's clock fast, or with a negative span slow."""
    real_now = timezone.now
    with mock.patch.object(timezone, "now", side_effect=lambda: real_now() + timedelta(**span)):
        yield


def server_clock_off_by(**span):
    """Make the Date header of the fake API server fast or slow."""
    seconds = timedelta(**span).total_seconds()
    return mock.patch.object(
        Handler,
        "date_time_string",
        side_effect=lambda: formatdate(time.time() + seconds, usegmt=True),
    )


def server_without_clock():
    return mock.patch.object(Handler, "date_time_string", return_value="")


@contextmanager
def every_clock_off_by(**span):
    """Move the clocks of this process, PostgreSQL and the fake API server together."""
    with (
        clock_off_by(**span),
        server_clock_off_by(**span),
        mock.patch("dashboard.database.clock._postgresql_time", side_effect=lambda: timezone.now()),
    ):
        yield


class FakeTime:
    """Sets the clock of the processes that get `environment`, through libfaketime.

    That breaks Python's timed locks if it moves the monotonic clock too, and `time.sleep` if it
    does not. So choose by what the process uses."""

    def __init__(self, folder, *, moves_monotonic):
        library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
        if library is None:
            pytest.skip("libfaketime is not installed.")
        self._file = folder / "faketime"
        self.set("+0")
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "0" if moves_monotonic else "1",
        }

    def set(self, offset):
        draft = self._file.with_suffix(".new")
        draft.write_text(offset)
        draft.replace(self._file)
