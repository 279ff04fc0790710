"""Binds roles on a real API server."""

import uuid

from tests.support.processes import until

_API = "/apis/rbac.authorization.k8s.io/v1"


def rule(verb, resource, *names):
    """`resource` is written as kubectl takes it, such as `queues.scheduling.volcano.sh`."""
    plural, _, group = resource.partition(".")
    return {"verbs": [verb], "apiGroups": [group], "resources": [plural], "resourceNames": names}


class Binding:
    """Of a new role, to `User NAME` or `Group NAME`. With no namespace, in the whole cluster."""

    def __init__(self, plane, subject, *rules, namespace=""):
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

    def remove(self):
        self._plane.call("DELETE", f"{self._path}/{self.name}")
        until(lambda: not self._is_in_force())

    def _is_in_force(self):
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
        who = {"user": name} if self._subject["kind"] == "User" else {"groups": [name]}
        review = {"spec": who | {"resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self._plane.call("POST", path, review)["status"]["allowed"]
