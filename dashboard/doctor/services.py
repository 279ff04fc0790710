"""Checks the database, the broker, and the ways in which users sign in and get their rights."""

from collections.abc import Callable, Collection, Iterator

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection

from dashboard.database.trial_write import try_to_write
from dashboard.doctor.checks import Check, CheckStatus
from dashboard.doctor.rights import check_right
from dashboard.domain.quantity import say_all
from dashboard.kube import about
from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError, one_line
from dashboard.kube.kinds import NAMESPACE, Right
from dashboard.models import Cluster, unstored_errors
from dashboard.queries import rbac
from dashboard.schedulers.base import Scheduler

_ANYONE = about.UserInfo("queuedeck-doctor-has-no-such-user", ("system:authenticated",))
PING_SECONDS = 2  # How long workers get to answer.
_NO_WORKER = "No Celery worker answers. Until one runs, and beat too, only `queuedeck poll` polls."


def check_proxy() -> Iterator[Check]:
    if not settings.PROXY_USER_HEADER:
        return
    groups = settings.PROXY_GROUPS_HEADER
    taken = f"and their groups from {groups}" if groups else "with no groups"
    yield Check(
        CheckStatus.OK,
        f"Sign-in by proxy takes the user from {settings.PROXY_USER_HEADER}, {taken}, on "
        f"connections from {say_all(map(str, settings.TRUSTED_PROXIES))}.",
    )
    networks = settings.TRUSTED_PROXIES
    if wide := [str(net) for net in networks if net.num_addresses > 1 and not net.is_loopback]:
        yield Check(
            CheckStatus.LIMITED,
            f"Whatever can connect from {say_all(wide)} can be any user. Narrow "
            "QUEUEDECK_TRUSTED_PROXIES to the proxy, unless a firewall or an enforced "
            "NetworkPolicy, such as the chart's, keeps all else out.",
        )
    if settings.ADMIN_GROUPS and not groups:
        yield Check(
            CheckStatus.LIMITED,
            "QUEUEDECK_ADMIN_GROUPS reaches no user of the proxy without "
            "QUEUEDECK_PROXY_GROUPS_HEADER.",
        )


def check_cluster_names(polled: Collection[str]) -> Iterator[Check]:
    """A value for a misspelt cluster is ignored, so its users get other names or no rights."""
    for name in ("RBAC", "RBAC_USERNAME_CLAIM", "RBAC_USERNAME_PREFIX", "RBAC_GROUPS_PREFIX"):
        if unknown := sorted(getattr(settings, name).keys() - {"", *polled}):
            yield Check(
                CheckStatus.LIMITED,
                f"QUEUEDECK_{name} names {say_all(unknown)}, but no such cluster is polled.",
            )


def check_rbac(client: Client, cluster: Cluster, served: list[Scheduler]) -> Iterator[Check]:
    """Send a real review, for a user who has only what everyone has."""
    if not rbac.is_on(cluster):
        return
    try:
        open_to_all = [
            kind.full_plural
            for kind in rbac.workload_kinds(served)
            if about.review(client, _ANYONE, Right("list", kind, cluster.namespace)).allowed
        ]
    except KubeError as error:
        cause = f"Missing: {about.REVIEWING}." if isinstance(error, Forbidden) else str(error)
        yield Check(
            CheckStatus.LIMITED, f"{cause} Lost without it: all rights that RBAC gives users."
        )
        return
    yield Check(
        CheckStatus.OK, f"Granted: {about.REVIEWING}, for the rights that RBAC gives users."
    )
    yield check_right(client, about.LISTING_BINDINGS, "finding a user's namespaces quickly")
    yield check_right(client, Right("list", NAMESPACE), "the rights of users in single namespaces")
    if open_to_all:
        yield Check(
            CheckStatus.LIMITED,
            f"RBAC lets system:authenticated list {say_all(open_to_all)}, so everyone whom the "
            "provider or proxy lets in sees all of this cluster.",
        )
    yield from _check_names(cluster)


def _check_names(cluster: Cluster) -> Iterator[Check]:
    names = {}
    if settings.OIDC_CLIENT:
        issuer = settings.OIDC_CLIENT["settings"]["server_url"]
        claim = rbac.username_claim(cluster)
        names["provider"] = f"{rbac.username_prefix(cluster, issuer)}<the claim {claim}>"
    if settings.PROXY_USER_HEADER:
        names["proxy"] = f"{rbac.username_prefix(cluster, '')}<{settings.PROXY_USER_HEADER}>"
    for source, name in names.items():
        yield Check(
            CheckStatus.OK,
            f"RBAC is asked about a user of the {source} as {name}, in the groups "
            f"{rbac.groups_prefix(cluster)}<group>. That must match their `kubectl auth whoami`.",
        )
    if not names:
        yield Check(
            CheckStatus.LIMITED,
            "RBAC gives rights only to users of a provider or a proxy, and neither is set up. "
            "Set QUEUEDECK_OIDC_ISSUER or QUEUEDECK_PROXY_USER_HEADER.",
        )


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
