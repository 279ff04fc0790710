"""Gives each test its own part of the cluster."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import yaml
from kubernetes.dynamic.exceptions import NotFoundError, ResourceNotFoundError

from tests.support.processes import until

LABEL = "queuedeck-live"
_RBAC = "rbac.authorization.k8s.io"
_QUIET_SECONDS = 3  # Both schedulers work in rounds of up to a second.
_PLAIN = {"serializer": lambda _, answer: answer}


class Sandbox:
    """A sandbox has its own namespace. On exit it deletes all that it made, the newest first."""

    def __init__(self, kubernetes, namespace=None):
        self.kubernetes = kubernetes
        self.namespace = namespace or f"live-{secrets.token_hex(3)}"
        self._made = ExitStack()

    def __enter__(self):
        self.create("v1", "Namespace", self.namespace)
        return self

    def __exit__(self, *_):
        self._made.close()

    def unique(self, name):
        """Return a name that no other test uses, for an object that is in no namespace."""
        return f"{self.namespace}-{name}"

    def serves(self, version, kind):
        try:
            return bool(self._api(version, kind))
        except ResourceNotFoundError:
            return False

    def create(self, version, kind, name, labels=None, annotations=None, namespace=None, **fields):
        metadata = {"name": name, "labels": (labels or {}) | {LABEL: self.namespace}}
        metadata |= {"annotations": annotations} if annotations else {}
        body = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        api = self._api(version, kind)
        made = api.create(body, namespace=namespace or self.namespace, **_PLAIN)
        self.delete_on_leaving(version, kind, name, namespace)
        return made

    def create_object(self, manifest):
        metadata = manifest["metadata"]
        identity = manifest["apiVersion"], manifest["kind"], metadata["name"]
        labels, annotations = metadata.get("labels"), metadata.get("annotations")
        return self.create(*identity, labels, annotations, spec=manifest["spec"])

    def bind(self, pod, node):
        """Put a pod on a node, as a scheduler does."""
        body = {"metadata": {"name": pod}, "target": {"name": node}}
        self._api("v1", "Binding").create(body, namespace=self.namespace, **_PLAIN)

    def delete_on_leaving(self, version, kind, name, namespace=None):
        self._made.callback(self.delete, version, kind, name, namespace)

    def on_leaving(self, callback):
        self._made.callback(callback)

    def get(self, version, kind, name, namespace=None):
        """Return the object, or None if there is none."""
        with suppress(NotFoundError):
            return self._api(version, kind).get(name, namespace or self.namespace, **_PLAIN)

    def list(self, version, kind):
        return self._api(version, kind).get(namespace=self.namespace, **_PLAIN)["items"]

    def list_all(self, version, kind):
        """List the objects of the whole cluster, each with its kind, as kubectl does."""
        found = self._api(version, kind).get(**_PLAIN)["items"]
        return [{"apiVersion": version, "kind": kind} | item for item in found]

    def list_in(self, namespaces, version, kind):
        """List the objects of many namespaces, in one request."""
        found = self.list_all(version, kind)
        return [item for item in found if item["metadata"]["namespace"] in namespaces]

    def patch(self, version, kind, name, **fields):
        api = self._api(version, kind)
        api = api.status if "status" in fields else api
        api.patch(fields, name, self.namespace, content_type="application/merge-patch+json")

    def delete(self, version, kind, name, namespace=None):
        api = self._api(version, kind)
        with suppress(NotFoundError):
            api.delete(name, namespace or self.namespace, propagation_policy="Background")
        if not api.namespaced and kind != "Namespace":
            until(lambda: not self.get(version, kind, name))

    def readers_kubeconfig(self, admins, folder, role_kind, groups, resources):
        """Write a kubeconfig of a user who may only read these, through a Role or a ClusterRole."""
        rule = {"apiGroups": groups, "resources": resources, "verbs": ["get", "list", "watch"]}
        return self._users_kubeconfig("reader", admins, folder, role_kind, [rule])

    def kubeconfig_without_nodes(self, admins, folder):
        """Write a kubeconfig of a user who may do anything, except with nodes."""
        groups = self.kubernetes.request("get", "/apis", **_PLAIN)["groups"]
        core = self.kubernetes.request("get", "/api/v1", **_PLAIN)["resources"]
        resources = [entry["name"] for entry in core if not entry["name"].startswith("nodes")]
        rules = [
            {"apiGroups": [group["name"] for group in groups], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": resources, "verbs": ["*"]},
        ]
        return self._users_kubeconfig("operator", admins, folder, "ClusterRole", rules)

    def _users_kubeconfig(self, user, admins, folder, role_kind, rules):
        name = self.unique(user)
        self.create(f"{_RBAC}/v1", role_kind, name, rules=rules)
        self.create(
            f"{_RBAC}/v1",
            f"{role_kind}Binding",
            name,
            roleRef={"apiGroup": _RBAC, "kind": role_kind, "name": name},
            subjects=[{"apiGroup": _RBAC, "kind": "User", "name": name}],
        )
        config = yaml.safe_load(admins.read_text())
        for entry in config["users"]:
            entry["user"]["as"] = name
        path = folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def _api(self, version, kind):
        return self.kubernetes.resources.get(api_version=version, kind=kind)


def side_by_side(function, *arguments):
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(function, *arguments))


def at_rest(look, pause=0.2, **patience):
    """Return what `look` gives once that is not None and has stopped changing."""
    seen, since = None, time.monotonic()

    def has_rested():
        nonlocal seen, since
        if (now := look()) is None or now != seen:
            seen, since = now, time.monotonic()
        return time.monotonic() - since > _QUIET_SECONDS

    until(has_rested, pause=pause, **patience)
    return seen
