import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import InterfaceError, OperationalError
from django.utils import timezone

from dashboard.actions.timers import catch_up
from dashboard.collect.clusters import Target, cluster_for
from dashboard.collect.history.tidying import tidy
from dashboard.collect.poll import poll
from dashboard.kube.errors import one_line
from dashboard.models import Cluster

logger = logging.getLogger(__name__)

TIDY_SECONDS = 60


@contextmanager
def logging_failures(name: str) -> Iterator[None]:
    """The next tick is the retry."""
    try:
        yield
    except (OperationalError, InterfaceError) as error:
        logger.error("The work on %s cannot use the database: %s", name, one_line(str(error)))
    except Exception:
        logger.exception("The background work on %s failed", name)


def poll_if_due(target: Target) -> None:
    """Ticks may come twice, as from two beats; the second is skipped."""
    cluster = cluster_for(target)
    earlier_error = cluster.error
    has_polled = poll(cluster, rest=timedelta(seconds=settings.POLL_SECONDS / 2))
    if cluster.error and cluster.error != earlier_error:
        logger.warning("%s: %s", cluster, cluster.error)
    elif earlier_error and not cluster.error:
        logger.info("%s: polling works again.", cluster)
    if has_polled:
        catch_up(cluster)


def act_if_due(target: Target) -> None:
    """Where workers poll. They may not have actions switched on, though this process has."""
    catch_up(cluster_for(target))


def tidy_all() -> None:
    """Also the clusters that are not polled. What is left waits for the next tick."""
    if (ended := Session.objects.filter(expire_date__lt=timezone.now())).exists():
        ended.delete()
    clusters = list(Cluster.objects.all())
    for cluster in clusters:
        with logging_failures(f"the history of {cluster}"):
            tidy(cluster, TIDY_SECONDS / 2 / len(clusters))
