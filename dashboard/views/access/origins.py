"""Describes which rights a user has, and where each of them comes from."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from django.conf import settings

from dashboard.domain.quantity import say_all, say_count, say_some
from dashboard.kube.about import UserInfo
from dashboard.kube.kinds import Right
from dashboard.models import Cluster, Grant
from dashboard.queries import rbac
from dashboard.queries.access import Access

_MAX_ROWS = 20  # The limit for each cluster.
_MAX_NAMED = 8
_MAX_QUEUES = 50


class RightOrigin(NamedTuple):
    right: str
    source: str
    detail: str = ""


def grant_origins(access: Access) -> list[RightOrigin]:
    return [RightOrigin(str(grant), _grant_source(access, grant)) for grant in access.own_grants]


def rbac_origins(access: Access) -> list[RightOrigin]:
    """Describe the rights from Kubernetes RBAC, naming only clusters that the user can see."""
    origins: list[RightOrigin] = []
    for cluster in access.rbac_clusters:
        if not access.may_act(cluster):
            origins += _cluster_origins(access, cluster)
    return list(dict.fromkeys(origins))


def _grant_source(access: Access, grant: Grant) -> str:
    if grant.group:
        return f"A grant to the group {grant.group}"
    if grant.pk:
        return "A grant to this user"
    if access.user.is_superuser:
        return "Being a superuser"
    groups = access.user.groups.filter(name__in=settings.ADMIN_GROUPS).order_by("name")
    return f"QUEUEDECK_ADMIN_GROUPS, which names {say_all(map(str, groups))}"


def _cluster_origins(access: Access, cluster: Cluster) -> Iterator[RightOrigin]:
    is_seen = cluster in access.visible_clusters
    nothing = f"no further namespace on cluster {cluster}" if is_seen else "nothing"
    if (user := access.kubernetes_user(cluster)) is None:
        claim = rbac.username_claim(cluster)
        yield RightOrigin(
            nothing,
            "Kubernetes RBAC, which was not asked",
            f"The last sign-in gave no {claim} claim that the API server would take for a name. "
            "An email address must be verified, and no name may begin with system:.",
        )
        return
    source = f"Kubernetes RBAC, for the user {user.username}"
    visibility = access.rbac_visibility.get(cluster, rbac.Visibility())
    if visibility.has_failed:
        yield RightOrigin(nothing, source, "The cluster could not be asked.")
        return
    if cluster in access.rbac_visibility and not visibility.reasons:
        groups = f"Its groups there: {say_some(user.groups, _MAX_NAMED)}."
        yield RightOrigin(nothing, source, f"It may not list workloads in any namespace. {groups}")
    yield from _binding_origins(cluster, visibility, source)
    if is_seen and settings.ALLOW_ACTIONS:
        yield from _action_origins(access, cluster, user, source)


def _action_origins(
    access: Access, cluster: Cluster, user: UserInfo, source: str
) -> Iterator[RightOrigin]:
    try:
        granted = rbac.granted_rights(cluster, user, _rights_of_actions(access, cluster))
    except rbac.ReviewFailed:
        no_actions = f"no actions on cluster {cluster}"
        yield RightOrigin(no_actions, source, "The cluster could not be asked.")
        return
    by_reason = defaultdict(list)
    for right, reason in granted.items():
        # A right on one object or namespace is left out if the user has it everywhere.
        if (general := right._replace(namespace="", name="")) == right or general not in granted:
            by_reason[reason.removeprefix("RBAC: ")].append(str(right))
    for reason, rights in by_reason.items():
        summary = f"actions on cluster {cluster} that take {say_some(rights)}"
        yield RightOrigin(summary, source, reason)


def _rights_of_actions(access: Access, cluster: Cluster) -> list[Right]:
    """Return the rights that actions take: on all objects, in some namespaces, on some queues."""
    namespaces = ["", *sorted(access.namespaces_on(cluster))[:_MAX_NAMED]]
    rights = [
        right._replace(namespace=right.namespace or namespace)
        for installation in cluster.installations
        for right in installation.adapter.actor.rights(cluster.options(installation.adapter))
        for namespace in (namespaces if right.kind.namespaced else [""])
        if right.verb in ("patch", "create")
    ]
    queues = access.queues().filter(cluster=cluster, namespace="").order_by("name")[:_MAX_QUEUES]
    rights += (Right("patch", *queue.adapter.actor.place(queue.record)) for queue in queues)
    return list(dict.fromkeys(rights))


def _binding_origins(
    cluster: Cluster, visibility: rbac.Visibility, source: str
) -> Iterator[RightOrigin]:
    by_reason = defaultdict(list)
    for namespace, reason in sorted(visibility.reasons.items()):
        by_reason[reason.removeprefix("RBAC: ")].append(namespace)
    rows = list(by_reason.items())
    for reason, namespaces in rows[:_MAX_ROWS]:
        is_viewer = rbac.EVERYWHERE in namespaces
        role = "viewer" if is_viewer else f"member of {say_some(namespaces, _MAX_NAMED)}"
        yield RightOrigin(f"{role} on cluster {cluster}", source, reason)
    if more := sum(len(namespaces) for _, namespaces in rows[_MAX_ROWS:]):
        summary = f"member of {say_count(more, 'more namespace')} on cluster {cluster}"
        yield RightOrigin(summary, source)
