"""With Celery, the web process tries a write to learn why workers store nothing."""

from unittest import mock

import pytest
from django.db import OperationalError

from dashboard.background import periodic
from dashboard.collect.clusters import PollTarget
from dashboard.models import Cluster, unstored_errors
from tests.support.clocks import clock_off_by


@pytest.mark.parametrize("was_polled", [True, False])
def test_the_error_lasts_only_as_long_as_writes_fail(fake, monkeypatch, was_polled):
    monkeypatch.setattr(unstored_errors, "_in_memory", {})
    if was_polled:
        fake.poll()

    with clock_off_by(minutes=10):
        with mock.patch.object(periodic, "try_to_write", side_effect=OperationalError("locked")):
            periodic.act_if_due(PollTarget("prod", "prod"))
        assert "has room" in Cluster.objects.get().error

        periodic.act_if_due(PollTarget("prod", "prod"))
        assert Cluster.objects.get().error == ""
