"""Takes other teams' names and UIDs out of what a cluster says, for those who may not see them."""

import re
from collections.abc import Collection
from functools import cached_property

from dashboard.models import Cluster, Queue, Workload
from dashboard.queries.access import Access
from dashboard.schedulers.registry import SCHEDULERS

HIDDEN = "(hidden)"

_NAME = r"[a-z0-9](?:[-.a-z0-9]*[a-z0-9])?"
_UID = re.compile(r"(?<![\w-])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_QUEUE = re.compile(rf"""(?P<before>(?i:queue|cohort)s?:? [<"']?)(?P<name>{_NAME})""")
# NAMESPACE/NAME. Resources, labels and images look the same, so the word before it tells.
_OBJECT = re.compile(
    rf"""(?P<before>\b(?i:image|workload|podgroup|pod|job|task|by) [<"']?)?"""
    rf"(?<![\w./-])(?P<namespace>[a-z0-9][-a-z0-9]*)/{_NAME}"
)
_WORD = re.compile(rf"(?<![\w-]){_NAME}(?:/{_NAME})?(?!\w)")
# Nodes are often tainted with the name of the team that they are kept for.
_TAINT = re.compile(r"(?<=taint )\{([^:{}]*): [^{}]+\}")


class Discretion:
    """What one user may read of the words of one cluster about one namespace."""

    def __init__(self, access: Access, cluster: Cluster, namespace: str) -> None:
        self.sees_all = access.sees_all(cluster)
        self._access, self._cluster, self._namespace = access, cluster, namespace

    @cached_property
    def _hidden_queues(self) -> set[str]:
        every = Queue.objects.filter(cluster=self._cluster).values_list("name", flat=True)
        visible = self._access.queues_ever().filter(cluster=self._cluster)
        return {*every} - {*visible.values_list("name", flat=True)}

    @cached_property
    def _namespaces(self) -> set[str]:
        return {
            name
            for rows in (Queue.objects, Workload.objects)
            for name in rows.filter(cluster=self._cluster)
            .values_list("namespace", flat=True)
            .distinct()
        }

    def say(self, message: str, own_uids: Collection[str]) -> str:
        if self.sees_all:
            return message
        for scheduler in SCHEDULERS.values():
            message = scheduler.lookups.without_others(message)
        message = _OBJECT.sub(self._object, message)
        message = _QUEUE.sub(self._queue, message)
        message = _TAINT.sub(rf"{{\1: {HIDDEN}}}", message)
        return _UID.sub(lambda uid: uid[0] if uid[0] in own_uids else HIDDEN, message)

    def without_queues(self, text: str) -> str:
        """Hide the queues that the user does not see, in a sentence of Queuedeck's own."""
        if self.sees_all:
            return text
        return _WORD.sub(lambda word: HIDDEN if word[0] in self._hidden_names else word[0], text)

    @cached_property
    def _hidden_names(self) -> set[str]:
        """Return them as pages print them. A flavor such as `default` may share a queue's name."""
        every = Queue.objects.filter(cluster=self._cluster)
        seen = self._access.queues_ever().filter(cluster=self._cluster)
        hidden, shown = (
            {"/".join(filter(None, names)) for names in rows.values_list("namespace", "name")}
            for rows in (every, seen)
        )
        return hidden - shown - set(self._access.flavors().values_list("name", flat=True))

    def _object(self, found: re.Match[str]) -> str:
        before, namespace = found["before"] or "", found["namespace"]
        is_object = not before.lower().startswith("image") and (
            before or namespace in self._namespaces
        )
        return before + HIDDEN if is_object and namespace != self._namespace else found[0]

    def _queue(self, found: re.Match[str]) -> str:
        return found["before"] + HIDDEN if found["name"] in self._hidden_queues else found[0]
