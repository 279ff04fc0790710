"""Connects workers, beat and `doctor` to Redis, which other applications may use too."""

from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import redis
from celery import Celery
from django.conf import settings

from dashboard.kube.errors import one_line

QUEUE = "queuedeck"
KEY_PREFIX = "queuedeck:"

_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def celery_app(*, set_as_current: bool = True) -> Celery:
    """Return an app whose keys and channels in Redis all begin with our prefix."""
    app = Celery("queuedeck", broker=settings.REDIS_URL, set_as_current=set_as_current)
    app.conf.broker_transport_options = {"global_keyprefix": KEY_PREFIX}
    app.conf.task_default_queue = QUEUE
    return app


def find_problem() -> str:
    """Ping Redis, and return why it cannot be used, or an empty string if it can."""
    seconds = settings.TIMEOUT_SECONDS
    try:
        options = dict(parse_qsl(urlsplit(settings.REDIS_URL).query))
        for name in _FILE_OPTIONS:
            if name in options and not Path(options[name]).is_file():
                return f"{name} in REDIS_URL names {options[name]}, which is not a file"
        timeouts = {"socket_timeout": seconds, "socket_connect_timeout": seconds}
        with redis.Redis.from_url(settings.REDIS_URL, **timeouts) as client:
            client.ping()
    except ValueError:  # Its message may quote the password.
        return "REDIS_URL is malformed; percent-encode its password"
    except (redis.RedisError, OSError) as error:
        problem = one_line(str(error)).rstrip(".")
        if "CERTIFICATE_VERIFY_FAILED" in problem:
            rule = "Its certificate must be for the host in REDIS_URL, and from a trusted CA."
            return f"{problem}. {rule} For a private CA, add ?ssl_ca_certs=FILE to REDIS_URL"
        return problem
    return ""
