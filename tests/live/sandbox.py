"""Gives each test its own part of the cluster."""

import secrets
import time
from contextlib import ExitStack, suppress

from kubernetes.dynamic.exceptions import NotFoundError, ResourceNotFoundError

from tests.support.processes import until

LABEL = "queuedeck-live"
_QUIET_SECONDS = 3  # Both schedulers work in rounds of up to a second.
_PLAIN = {"serializer": lambda _, answer: answer}


class Sandbox:
    """A sandbox has its own namespace. On exit it deletes all that it made, the newest first."""

    def __init__(self, kubernetes):
        self.kubernetes = kubernetes
        self.namespace = f"live-{secrets.token_hex(3)}"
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

    def create(self, version, kind, name, labels=None, annotations=None, **fields):
        metadata = {"name": name, "labels": (labels or {}) | {LABEL: self.namespace}}
        metadata |= {"annotations": annotations} if annotations else {}
        body = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        api = self._api(version, kind)
        made = api.create(body, namespace=self.namespace, **_PLAIN)
        self.delete_on_leaving(version, kind, name)
        return made

    def delete_on_leaving(self, version, kind, name):
        self._made.callback(self.delete, version, kind, name)

    def get(self, version, kind, name):
        """Return the object, or None if there is none."""
        with suppress(NotFoundError):
            return self._api(version, kind).get(name, self.namespace, **_PLAIN)

    def list(self, version, kind):
        return self._api(version, kind).get(namespace=self.namespace, **_PLAIN)["items"]

    def patch(self, version, kind, name, **fields):
        api = self._api(version, kind)
        api = api.status if "status" in fields else api
        api.patch(fields, name, self.namespace, content_type="application/merge-patch+json")

    def delete(self, version, kind, name):
        with suppress(NotFoundError):
            self._api(version, kind).delete(name, self.namespace, propagation_policy="Background")
        if not self._api(version, kind).namespaced and kind != "Namespace":
            until(lambda: not self.get(version, kind, name))

    def _api(self, version, kind):
        return self.kubernetes.resources.get(api_version=version, kind=kind)


def at_rest(look):
    """Return what `look` gives once that is not None and has stopped changing."""
    seen, since = None, time.monotonic()

    def has_rested():
        nonlocal seen, since
        if (now := look()) is None or now != seen:
            seen, since = now, time.monotonic()
        return time.monotonic() - since > _QUIET_SECONDS

    until(has_rested)
    return seen
