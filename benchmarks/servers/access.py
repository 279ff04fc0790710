"""Gives users their rights: binds roles on a real API server, and stands in for a proxy."""

import uuid

from benchmarks.servers.control_plane import ControlPlane, Json
from benchmarks.servers.programs import until

_API = "/apis/rbac.authorization.k8s.io/v1"
PROXY_SETTINGS = {
    "QUEUEDECK_TRUSTED_PROXIES": "127.0.0.1",
    "QUEUEDECK_PROXY_USER_HEADER": "X-Forwarded-User",
    "QUEUEDECK_PROXY_GROUPS_HEADER": "X-Forwarded-Groups",
}


def proxy_headers(name: str, *groups: str) -> dict[str, str]:
    return {"X-Forwarded-User": name, "X-Forwarded-Groups": ",".join(groups)}


def rule(verb: str, resource: str, *names: str) -> Json:
    """`resource` is written as kubectl takes it, such as `queues.scheduling.volcano.sh`."""
    plural, _, group = resource.partition(".")
    return {"verbs": [verb], "apiGroups": [group], "resources": [plural], "resourceNames": names}


class Binding:
    """Binds a new role to `User NAME` or `Group NAME`, in one namespace or the whole cluster."""

    def __init__(
        self, plane: ControlPlane, subject: str, *rules: Json, namespace: str = ""
    ) -> None:
        self._plane, self._namespace, self._rule = plane, namespace, rules[0]
        self._subject = dict(zip(("kind", "name"), subject.split(" ", 1), strict=True))
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        metadata = {"name": self.name}
        plane.call("POST", f"{_API}/clusterroles", {"metadata": metadata, "rules": rules})
        self._path = (
            f"{_API}/namespaces/{namespace}/rolebindings"
            if namespace
            else f"{_API}/clusterrolebindings"
        )
        reference = {"kind": "ClusterRole", "name": self.name}
        body = {"metadata": metadata, "roleRef": reference, "subjects": [self._subject]}
        plane.call("POST", self._path, body)
        until(self._is_in_force)

    def remove(self) -> None:
        self._plane.call("DELETE", f"{self._path}/{self.name}")
        until(lambda: not self._is_in_force())

    def _is_in_force(self) -> bool:
        """The API server learns of a binding a moment after it is written."""
        resource, _, subresource = self._rule["resources"][0].partition("/")
        attributes = {
            "verb": self._rule["verbs"][0],
            "group": self._rule["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "name": "".join(self._rule["resourceNames"][:1]),
            "namespace": self._namespace,
        }
        name = self._subject["name"]
        who: Json = {"user": name} if self._subject["kind"] == "User" else {"groups": [name]}
        review = {"spec": who | {"resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return bool(self._plane.call("POST", path, review)["status"]["allowed"])
