"""Tests each of the three things that apply retention."""

import pytest

from tests.support import builders as b
from tests.support import servers
from tests.support.processes import Installation, until

pytestmark = pytest.mark.services


def with_an_old_day(folder, **environment):
    """Give the installation, and a check that the day has been folded."""
    installed = Installation(folder, **environment)
    for at in "2026-03-01T09:59:00Z", "2026-03-01T10:01:00Z":
        installed.load(b.two_teams(), "--cluster", "prod", "--at", at)

    def is_folded():
        return installed.query("SELECT 1 FROM dashboard_usageday")

    assert not is_folded()
    return installed, is_folded


def test_the_command_folds_the_hours_that_have_ended(tmp_path):
    installed, is_folded = with_an_old_day(tmp_path)

    assert installed.run("tidy").stdout == "prod: tidy.\n"
    assert is_folded()


def test_serve_does_so_by_itself(tmp_path):
    installed, is_folded = with_an_old_day(tmp_path)

    with installed.serving():
        assert until(is_folded)


def test_with_celery_beat_has_a_worker_do_so(tmp_path):
    with servers.redis(tmp_path) as port:
        installed, is_folded = with_an_old_day(
            tmp_path, REDIS_URL=f"redis://127.0.0.1:{port}", QUEUEDECK_CONTEXTS="absent"
        )
        celery = ("celery", "--app", "dashboard")

        with installed.start(*celery, "worker"), installed.start(*celery, "beat"):
            assert until(is_folded, 180)  # Its first tick comes after a minute.
