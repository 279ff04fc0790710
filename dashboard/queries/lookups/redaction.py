"""Removes secrets and other teams' names from what a cluster says, before a user sees it.

A secret can be in any text of a kind that we have never seen. So text is hidden unless its field
is known to be harmless, and not the other way round.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import yaml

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
MAX_CHARACTERS = 100_000
_MAX_DEPTH = 40
_MAX_VALUES = 20_000
_MAX_TEXT = 2000
_CUT = "(cut)"

_DROPPED = ("managedFields", "kubectl.kubernetes.io/last-applied-configuration")
_OWN_ANNOTATIONS = tuple(
    prefix for each in SCHEDULERS.values() for prefix in each.lookups.own_annotations
)
# Users choose the keys or the words below these, so even a harmless name proves nothing there.
_FREE_FORM = re.compile(
    r"env(?!From$).*|.*Env(Vars|YAML)?|command|args|arguments|entrypoint|(string|binary)?[dD]ata"
    r"|.*([cC]onf|[cC]onfig|[pP]arams|[pP]arameters|[oO]ptions|Attributes|Headers|[pP]roperties)"
)
# All below these is shown.
_HARMLESS_TREES = re.compile(
    r"labels|matchLabels|nodeSelector|selector|affinity|tolerations|topologySpreadConstraints"
    r"|requests|limits|overhead|minResources|resourceUsage|flavors|resourceRequests|finalizers"
    r"|topologyRequest|topologyAssignment|ownerReferences|securityContext|accessModes"
    r"|schedulingStats|requeueState|policies|valueFrom|envFrom|imagePullSecrets"
)
_HARMLESS_TEXT = re.compile(
    r"name|namespace|uid|kind|apiVersion|apiGroup|group|resourceVersion|image|queue|clusterQueue"
    r"|type|status|state|phase|reason|protocol|medium|sizeLimit|mountPath|workingDir|managedBy"
    r"|serviceAccount|subdomain|rayVersion|jobStatus|jobDeploymentStatus|priorityClassSource"
    r"|(generate|queue|Class|scheduler|serviceAccount|node|claim|[sS]ecret|group|rayCluster)Name"
    r"|terminationMessagePath|transitionID|.*(ClassName|Policy|Mode|Time|Timestamp|Duration)"
)
_WITH_MESSAGES = ("conditions", "admissionChecks")  # Elsewhere a message may be the job's own log.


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


def redacted_yaml(body: Mapping[str, Any], say: Callable[[str], str]) -> str:
    """`say` takes out of a message what its reader may not know."""
    safe = _ManifestRedactor(say).value(dict(body), "", "", 0)
    text = yaml.dump(safe, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=200)
    if len(text) <= MAX_CHARACTERS:
        return text
    return text[:MAX_CHARACTERS].rpartition("\n")[0] + f"\n# {_CUT}\n"


class _ManifestRedactor:
    def __init__(self, say: Callable[[str], str]) -> None:
        self._say = say
        self._values_left = _MAX_VALUES

    def value(self, node: Any, key: str, above: str, depth: int, is_harmless: bool = False) -> Any:
        self._values_left -= 1
        if depth > _MAX_DEPTH or self._values_left < 0:
            return _CUT
        if not (is_harmless and isinstance(node, str)):  # A label may be called env.
            if key == "annotations" and isinstance(node, dict):
                return _annotations(node)
            if key == "env" and isinstance(node, list):
                return [self._variable(each, depth) for each in self._some(node)]
            if _FREE_FORM.fullmatch(key):
                return dict.fromkeys(node, HIDDEN) if isinstance(node, dict) else HIDDEN
            is_harmless |= isinstance(node, dict | list) and bool(_HARMLESS_TREES.fullmatch(key))
        if isinstance(node, dict):
            return {
                name: self.value(node[name], name, key, depth + 1, is_harmless)
                for name in self._some([*node])
                if name not in _DROPPED
            }
        if isinstance(node, list):
            return [
                self.value(each, key, above, depth + 1, is_harmless) for each in self._some(node)
            ]
        if not (node and isinstance(node, str)):
            return node
        if key == "message" and above in _WITH_MESSAGES:
            return self._say(node[:_MAX_TEXT])
        return node[:_MAX_TEXT] if is_harmless or _HARMLESS_TEXT.fullmatch(key) else HIDDEN

    def _variable(self, variable: Any, depth: int) -> Any:
        if not isinstance(variable, dict):
            return HIDDEN
        return {
            key: self.value(value, key, "", depth + 1) if key in ("name", "valueFrom") else HIDDEN
            for key, value in variable.items()
        }

    def _some(self, items: list[Any]) -> list[Any]:
        return items[: max(1, self._values_left + 1)]


def _annotations(annotations: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if key.startswith(_OWN_ANNOTATIONS) and isinstance(value, str) else HIDDEN
        for key, value in annotations.items()
        if key not in _DROPPED
    }
