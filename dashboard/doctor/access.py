"""Sign-in by proxy, and rights from Kubernetes RBAC."""

from collections.abc import Collection, Iterator

from django.conf import settings

from dashboard.doctor.checks import Check, CheckStatus
from dashboard.doctor.rights import check_right
from dashboard.domain.units import say_all
from dashboard.kube import about
from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError
from dashboard.kube.kinds import NAMESPACE, Right
from dashboard.models import Cluster
from dashboard.queries import rbac
from dashboard.schedulers.protocol import Scheduler

_ANYONE = about.UserInfo("queuedeck-doctor-has-no-such-user", ("system:authenticated",))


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
