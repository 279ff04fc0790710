"""The database, the broker and the sign-on provider."""

from collections.abc import Callable

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection

from dashboard.database.trial_write import try_to_write
from dashboard.doctor.checks import Check, CheckStatus
from dashboard.kube.errors import one_line
from dashboard.models import Cluster, unstored_errors

PING_SECONDS = 2  # How long workers get to answer.
_NO_WORKER = "No Celery worker answers. Until one runs, and beat too, only `queuedeck poll` polls."


def check_database(prepare: Callable[[], None]) -> Check:
    """`prepare` does what any command does before it uses the database."""
    config = connection.settings_dict
    host = f" on {config['HOST']}" if config["HOST"] else ""
    where = f"{connection.display_name}, {config['NAME']}{host}"
    try:
        prepare()
        try_to_write()
    except (CommandError, OSError) as error:
        return Check(CheckStatus.FAILED, f"Database ({where}): {error}")
    except DatabaseError as error:
        return Check(
            CheckStatus.FAILED,
            f"Database ({where}) cannot be used ({one_line(str(error))}). "
            "Check it, that its disk has room, and DATABASE_URL.",
        )
    if unstored := [str(row) for row in Cluster.objects.all() if unstored_errors.error_of(row)]:
        return Check(
            CheckStatus.FAILED,
            f"Database ({where}) takes this process's writes, but not those of the one that "
            f"polls {', '.join(unstored)}. {unstored_errors.NOT_STORED}",
        )
    return Check(CheckStatus.OK, f"Database ({where}) is up to date, and takes writes.")


def check_broker() -> list[Check]:
    if not settings.REDIS_URL:
        return [Check(CheckStatus.OK, "No broker is set, so `queuedeck serve` polls by itself.")]
    import redis
    from celery.exceptions import OperationalError

    from dashboard import broker

    if problem := broker.find_problem():
        return [_no_broker(problem)]
    try:
        with broker.celery_app(set_as_current=False) as app:
            workers = len(app.control.ping(timeout=PING_SECONDS) or ())
    except (redis.RedisError, OperationalError) as error:  # As on a replica, which takes no writes.
        return [_no_broker(one_line(str(error)).rstrip("."))]
    return [
        Check(CheckStatus.OK, "Broker (Redis) answers."),
        Check(CheckStatus.OK, f"Celery workers that answer: {workers}.")
        if workers
        else Check(CheckStatus.LIMITED, _NO_WORKER),
    ]


def _no_broker(why: str) -> Check:
    return Check(
        CheckStatus.FAILED,
        f"Broker (Redis) cannot be used ({why}). Check it, and REDIS_URL. "
        "Until then no poll is scheduled; only `queuedeck poll` does without it.",
    )


def check_provider() -> list[Check]:
    if not settings.OIDC_CLIENT:
        return []
    import requests

    issuer = settings.OIDC_CLIENT["settings"]["server_url"]
    url = issuer if "/.well-known/" in issuer else f"{issuer}/.well-known/openid-configuration"
    try:
        answer = requests.get(url, timeout=settings.SOCIALACCOUNT_REQUESTS_TIMEOUT)
        answer.raise_for_status()
        endpoint = answer.json()["authorization_endpoint"]
    except (requests.RequestException, KeyError, TypeError) as error:
        text = f"Single sign-on cannot use {url} ({one_line(repr(error))})."
        return [Check(CheckStatus.LIMITED, f"{text} Check QUEUEDECK_OIDC_ISSUER.")]
    return [
        Check(CheckStatus.OK, f"Single sign-on is at {endpoint}. Only a sign-in tests the client.")
    ]
