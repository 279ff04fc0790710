"""The database and the broker."""

from collections.abc import Callable

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection

from dashboard.doctor.checks import Check, Verdict
from dashboard.kube.errors import one_line


def check_database(prepare: Callable[[], None]) -> Check:
    """`prepare` does what any command does before it uses the database."""
    config = connection.settings_dict
    host = f" on {config['HOST']}" if config["HOST"] else ""
    where = f"{connection.display_name}, {config['NAME']}{host}"
    try:
        prepare()
    except (DatabaseError, CommandError) as error:
        return Check(Verdict.FAILED, f"Database ({where}): {one_line(str(error))}")
    return Check(Verdict.OK, f"Database ({where}) is up to date.")


def check_broker() -> list[Check]:
    if not settings.REDIS_URL:
        return [Check(Verdict.OK, "No broker is set, so `queuedeck serve` polls by itself.")]
    import redis
    from celery import Celery

    seconds = settings.TIMEOUT_SECONDS
    try:
        with redis.Redis.from_url(
            settings.REDIS_URL, socket_timeout=seconds, socket_connect_timeout=seconds
        ) as broker:
            broker.ping()
    except (redis.RedisError, ValueError) as error:
        return [Check(Verdict.FAILED, f"Broker: {one_line(str(error))} Check REDIS_URL.")]
    with Celery(broker=settings.REDIS_URL, set_as_current=False) as app:
        workers = len(app.control.ping(timeout=2) or ())
    return [
        Check(Verdict.OK, "Broker (Redis) answers."),
        Check(Verdict.OK, f"Celery workers that answer: {workers}.")
        if workers
        else Check(Verdict.LIMITED, "No Celery worker answers. Nothing is polled until one runs."),
    ]
