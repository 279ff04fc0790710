"""Clocks that are wrong."""

from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from django.utils import timezone


@contextmanager
def clock_off_by(**span):
    """Make this process's clock fast, or with a negative span slow."""
    real_now = timezone.now
    with mock.patch.object(timezone, "now", side_effect=lambda: real_now() + timedelta(**span)):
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
