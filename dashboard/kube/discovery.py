"""Asks a cluster what it serves, who we are and who may do what. None of this stores anything."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, NotFound
from dashboard.kube.kinds import NAMESPACE, Kind, PartialObjectMetadata, Right, api_path

# The UID of kube-system identifies a cluster: it is made with the cluster, and cannot be deleted.
GET_KUBE_SYSTEM = Right("get", NAMESPACE, name="kube-system")
_AUTHORIZATION = "authorization.k8s.io"
_ACCESS_REVIEW = Kind(_AUTHORIZATION, "SubjectAccessReview", "subjectaccessreviews", ("v1",))
CREATE_ACCESS_REVIEWS = Right("create", _ACCESS_REVIEW)
_ROLE_BINDING = Kind("rbac.authorization.k8s.io", "RoleBinding", "rolebindings", ("v1",), True)
LIST_ROLE_BINDINGS = Right("list", _ROLE_BINDING)


class _GroupVersion(Struct):
    version: str


class _APIGroup(Struct, rename={"preferred": "preferredVersion"}):
    name: str
    versions: list[_GroupVersion]
    preferred: _GroupVersion | None = None


class _APIGroupList(Struct):
    groups: list[_APIGroup]


class _APIResource(Struct):
    name: str


class _APIResourceList(Struct):
    resources: list[_APIResource]


def served_versions(client: Client, kinds: Collection[Kind]) -> dict[Kind, str]:
    """Return, for each served kind, the server's preferred version among those we can read."""
    # Every cluster has the built-in kinds, except for those that only recent releases serve as v1.
    served = {kind: "v1" for kind in kinds if kind.is_built_in and kind.versions == ("v1",)}
    for group in client.get(_APIGroupList, "/apis").groups:
        in_group = [kind for kind in kinds if kind.group == group.name]
        for version in (entry.version for entry in (group.preferred, *group.versions) if entry):
            wanted = [kind for kind in in_group if version in kind.versions and kind not in served]
            if wanted:
                resources = client.get(_APIResourceList, api_path(group.name, version)).resources
                plurals = {resource.name for resource in resources}
                served |= {kind: version for kind in wanted if kind.plural in plurals}
    return served


class UserInfo(NamedTuple):
    """Describes a user as the API server knows them once they have signed in."""

    username: str
    groups: tuple[str, ...]


class AccessReviewStatus(Struct, frozen=True):
    allowed: bool = False
    reason: str = ""  # RBAC names the binding and the role here.


class _AccessReview(Struct):
    status: AccessReviewStatus


class _Subject(Struct, frozen=True):
    kind: str
    name: str


class _RoleBinding(PartialObjectMetadata):
    subjects: list[_Subject] | None = None


class _RoleBindingList(Struct):
    items: list[_RoleBinding] | None = None


class _UserInfo(Struct):
    username: str


class _SelfReviewStatus(Struct, rename="camel"):
    user_info: _UserInfo | None = None
    allowed: bool = False


class _SelfReview(Struct):
    status: _SelfReviewStatus


class _Version(Struct, rename="camel"):
    git_version: str


def whoami(client: Client) -> str | None:
    """Return our user name, or None if the server does not tell, as before Kubernetes 1.28."""
    status = _review_self(client, "authentication.k8s.io/v1", "SelfSubjectReview")
    return status.user_info.username if status and status.user_info else None


def can_i(client: Client, right: Right) -> bool | None:
    """Tell whether we have the right. Return None if the server does not tell."""
    spec = {"resourceAttributes": _attributes(right)}
    status = _review_self(client, f"{_AUTHORIZATION}/v1", "SelfSubjectAccessReview", spec=spec)
    return status.allowed if status else None


def review_access(client: Client, user: UserInfo, right: Right) -> AccessReviewStatus:
    """Ask whether someone else has a right. To ask, we need the right `CREATE_ACCESS_REVIEWS`."""
    spec = {"user": user.username, "groups": user.groups, "resourceAttributes": _attributes(right)}
    body = {"apiVersion": f"{_AUTHORIZATION}/v1", "kind": _ACCESS_REVIEW.name, "spec": spec}
    return client.create(_AccessReview, _ACCESS_REVIEW.collection_path("v1"), body).status


def bound_namespaces(client: Client) -> dict[tuple[str, str], set[str]]:
    """Return the namespaces in which a RoleBinding names a subject, by its kind and name."""
    path = _ROLE_BINDING.collection_path("v1")
    namespaces = defaultdict(set)
    for binding in client.get(_RoleBindingList, path, {"resourceVersion": 0}).items or ():
        for subject in binding.subjects or ():
            namespaces[subject.kind, subject.name].add(binding.metadata.namespace)
    return dict(namespaces)


def cluster_uid(client: Client) -> str:
    return namespace_uid(client, GET_KUBE_SYSTEM.name)


def namespace_uid(client: Client, name: str) -> str:
    """Return the namespace's UID, or an empty string if it is absent or we may not read it."""
    with suppress(NotFound, Forbidden):
        return client.get(PartialObjectMetadata, NAMESPACE.object_path("v1", "", name)).metadata.uid
    return ""


def server_version(client: Client) -> str | None:
    with suppress(NotFound, Forbidden):
        return client.get(_Version, "/version").git_version
    return None


def _review_self(client: Client, api: str, kind: str, **fields: object) -> _SelfReviewStatus | None:
    with suppress(NotFound, Forbidden):
        body = {"apiVersion": api, "kind": kind, **fields}
        return client.create(_SelfReview, f"/apis/{api}/{kind.lower()}s", body).status
    return None


def _attributes(right: Right) -> dict[str, str]:
    verb, kind, namespace, name, subresource = right
    if kind == NAMESPACE:  # RBAC takes a request for a namespace to be inside that namespace.
        namespace = name
    resource = {"group": kind.group, "resource": kind.plural, "subresource": subresource}
    return {"verb": verb, **resource, "namespace": namespace, "name": name}
