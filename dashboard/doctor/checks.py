"""Defines the result of a check, and checks the database, the broker and the ways to sign in."""

from collections.abc import Callable, Collection, Iterable, Iterator
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection

from dashboard.database.trial_write import try_to_write
from dashboard.domain.quantity import join_all
from dashboard.kube.errors import one_line
from dashboard.models import Cluster, unstored_errors

PING_SECONDS = 2  # How long workers get to answer.
_NO_WORKER = "No Celery worker answers. Until one runs, and beat too, only `queuedeck poll` polls."


class CheckStatus(StrEnum):
    OK = "ok"
    LIMITED = "limited"  # Polling works, and something else does not.
    FAILED = "FAILED"  # Polling cannot work.


class Check(NamedTuple):
    status: CheckStatus
    text: str


ok = partial(Check, CheckStatus.OK)
limited = partial(Check, CheckStatus.LIMITED)
failed = partial(Check, CheckStatus.FAILED)


def has_failed(checks: Iterable[Check]) -> bool:
    return any(check.status == CheckStatus.FAILED for check in checks)


def check_proxy() -> Iterator[Check]:
    """Say which headers sign a user in by proxy, and warn of unsafe or useless settings."""
    if not settings.PROXY_USER_HEADER:
        return
    groups, networks = settings.PROXY_GROUPS_HEADER, settings.TRUSTED_PROXIES
    groups_phrase = f"and their groups from {groups}" if groups else "with no groups"
    headers = f"the user from {settings.PROXY_USER_HEADER}, {groups_phrase}"
    senders = join_all(map(str, networks))
    yield ok(f"Sign-in by proxy takes {headers}, on connections from {senders}.")
    remote = (network for network in networks if not network.is_loopback)
    if wide_networks := [str(network) for network in remote if network.num_addresses > 1]:
        yield limited(
            f"Whatever can connect from {join_all(wide_networks)} can be any user. Narrow "
            "QUEUEDECK_TRUSTED_PROXIES to the proxy, unless a firewall or an enforced "
            "NetworkPolicy, such as the chart's, keeps all else out."
        )
    if settings.ADMIN_GROUPS and not groups:
        missing = "QUEUEDECK_PROXY_GROUPS_HEADER"
        yield limited(f"QUEUEDECK_ADMIN_GROUPS reaches no user of the proxy without {missing}.")


def check_cluster_names(polled: Collection[str], stored: Collection[str] = ()) -> Iterator[Check]:
    """Report settings for a misspelt cluster, whose users would get other names or no rights."""
    for name in ("RBAC", "RBAC_USERNAME_CLAIM", "RBAC_USERNAME_PREFIX", "RBAC_GROUPS_PREFIX"):
        if unknown := sorted(getattr(settings, name).keys() - {"", *polled}):
            clusters = join_all(unknown)
            yield limited(f"QUEUEDECK_{name} names {clusters}, but no such cluster is polled.")
    for name in ("URL", "TOKEN_FILE", "CA_FILE", "SELECTOR"):
        named = getattr(settings, f"PROMETHEUS_{name}").keys()
        if unknown := sorted(named - {"", *polled, *stored}):
            problem = f"names {join_all(unknown)}, but no such cluster is polled or loaded"
            yield limited(f"QUEUEDECK_PROMETHEUS_{name} {problem}.")


def check_database(prepare: Callable[[], None]) -> Check:
    """Try a write, after `prepare` has done what any command does before it uses the database."""
    config = connection.settings_dict
    host = f" on {config['HOST']}" if config["HOST"] else ""
    database = f"Database ({connection.display_name}, {config['NAME']}{host})"
    try:
        prepare()
        try_to_write()
    except (CommandError, OSError) as error:
        return failed(f"{database}: {error}")
    except DatabaseError as error:
        advice = "Check it, that its disk has room, and DATABASE_URL."
        return failed(f"{database} cannot be used ({one_line(str(error))}). {advice}")
    if unstored := [str(row) for row in Cluster.objects.all() if unstored_errors.error_of(row)]:
        poller = f"the one that polls {', '.join(unstored)}"
        problem = f"{database} takes this process's writes, but not those of {poller}."
        return failed(f"{problem} {unstored_errors.NOT_STORED}")
    return ok(f"{database} is up to date, and takes writes.")


def check_broker() -> list[Check]:
    if not settings.REDIS_URL:
        return [ok("No broker is set, so `queuedeck serve` polls by itself.")]
    import redis
    from celery.exceptions import OperationalError

    from dashboard import broker

    if problem := broker.find_problem():
        return [_no_broker(problem)]
    try:
        with broker.celery_app(set_as_current=False) as app:
            workers = len(app.control.ping(timeout=PING_SECONDS) or ())
    except (redis.RedisError, OperationalError) as error:  # A replica takes no writes, for one.
        return [_no_broker(one_line(str(error)).rstrip("."))]
    ping = ok(f"Celery workers that answer: {workers}.") if workers else limited(_NO_WORKER)
    return [ok("Broker (Redis) answers."), ping]


def _no_broker(why: str) -> Check:
    loss = "Until then no poll is scheduled; only `queuedeck poll` does without it."
    return failed(f"Broker (Redis) cannot be used ({why}). Check it, and REDIS_URL. {loss}")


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
        return [limited(f"{text} Check QUEUEDECK_OIDC_ISSUER.")]
    return [ok(f"Single sign-on is at {endpoint}. Only a sign-in tests the client.")]
