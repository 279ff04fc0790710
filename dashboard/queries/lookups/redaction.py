"""Removes secrets and other teams' names from what a cluster says, before a user sees it.

A secret can be in any text of a kind that we have never seen. So text is hidden unless its field
is known to be harmless, and not the other way round.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import yaml

from dashboard.models import Cluster, Node, Queue, Workload
from dashboard.queries.access import Access
from dashboard.schedulers.registry import SCHEDULERS

HIDDEN = "(hidden)"

_NAME = r"[a-z0-9](?:[-.a-z0-9]*[a-z0-9])?"
_UID = re.compile(r"(?<![\w-])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_QUEUE = re.compile(rf"""(?P<before>(?i:queue|cohort)s?:? [<"']?)(?P<name>{_NAME})""")
# This matches NAMESPACE/NAME. Resources, labels and images look alike, so the word before decides.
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
    prefix for scheduler in SCHEDULERS.values() for prefix in scheduler.lookups.safe_prefixes
)
# Users choose the keys or the words below these, so even a harmless name proves nothing there.
_FREE_FORM = re.compile(
    r"env(?!From$).*|.*Env(Vars|YAML)?|command|args|arguments|entrypoint|(string|binary)?[dD]ata"
    r"|.*([cC]onf|[cC]onfig|[pP]arams|[pP]arameters|[oO]ptions|Attributes|Headers|[pP]roperties)"
)
# Everything below these keys is shown.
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


class Redactor:
    """Hides what one user may not see in a cluster's messages about one namespace."""

    def __init__(self, access: Access, cluster: Cluster, namespace: str) -> None:
        self.sees_all = access.sees_all(cluster)
        self._access, self._cluster, self._namespace = access, cluster, namespace

    @cached_property
    def _hidden_queues(self) -> set[str]:
        every = Queue.objects.filter(cluster=self._cluster).values_list("name", flat=True)
        visible = self._access.queues_with_deleted().filter(cluster=self._cluster)
        return {*every} - {*visible.values_list("name", flat=True)}

    @cached_property
    def _namespaces(self) -> set[str]:
        names: set[str] = set()
        for model in (Queue, Workload):
            rows = model.objects.filter(cluster=self._cluster)
            names.update(rows.values_list("namespace", flat=True).distinct())
        return names

    def redact(self, message: str, own_uids: Collection[str]) -> str:
        """Hide other teams' objects and queues, the values of taints, and all but `own_uids`."""
        if self.sees_all:
            return message
        for scheduler in SCHEDULERS.values():
            if hide := scheduler.lookups.hide_other_workloads:
                message = hide(message)
        message = _OBJECT.sub(self._hide_object, message)
        message = _QUEUE.sub(self._hide_queue, message)
        message = _TAINT.sub(rf"{{\1: {HIDDEN}}}", message)
        return _UID.sub(lambda uid: uid[0] if uid[0] in own_uids else HIDDEN, message)

    def without_nodes(self, message: str) -> str:
        """Hide the names of nodes, which some of a scheduler's reasons have."""
        if self.sees_all or "node" not in message.lower():
            return message
        nodes = Node.objects.filter(cluster=self._cluster, name__in={*_WORD.findall(message)})
        names = set(nodes.values_list("name", flat=True))
        return _WORD.sub(lambda word: HIDDEN if word[0] in names else word[0], message)

    def without_queues(self, text: str) -> str:
        """Hide the queues that the user does not see, in a sentence of Queuedeck's own."""
        if self.sees_all:
            return text
        return _WORD.sub(lambda word: HIDDEN if word[0] in self._hidden_names else word[0], text)

    @cached_property
    def _hidden_names(self) -> set[str]:
        """Return hidden queues' names as pages print them, except those that a flavor shares."""
        all_queues = Queue.objects.filter(cluster=self._cluster)
        visible_queues = self._access.queues_with_deleted().filter(cluster=self._cluster)
        hidden, shown = (
            {"/".join(filter(None, names)) for names in rows.values_list("namespace", "name")}
            for rows in (all_queues, visible_queues)
        )
        return hidden - shown - set(self._access.flavors().values_list("name", flat=True))

    def _hide_object(self, match: re.Match[str]) -> str:
        before, namespace = match["before"] or "", match["namespace"]
        is_image = before.lower().startswith("image")
        is_object = not is_image and (before or namespace in self._namespaces)
        return before + HIDDEN if is_object and namespace != self._namespace else match[0]

    def _hide_queue(self, match: re.Match[str]) -> str:
        return match["before"] + HIDDEN if match["name"] in self._hidden_queues else match[0]


def redacted_yaml(body: Mapping[str, Any], redact: Callable[[str], str]) -> str:
    """Return the manifest with its secrets hidden. `redact` cleans the messages in its status."""
    safe = _ManifestRedactor(redact).visit(dict(body), "", "", 0)
    text = yaml.dump(safe, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=200)
    if len(text) <= MAX_CHARACTERS:
        return text
    return text[:MAX_CHARACTERS].rpartition("\n")[0] + f"\n# {_CUT}\n"


class _ManifestRedactor:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact_message = redact
        self._values_left = _MAX_VALUES

    def visit(self, node: Any, key: str, above: str, depth: int, is_harmless: bool = False) -> Any:
        """Return a safe copy of the node, which is under `key`, which is under `above`."""
        self._values_left -= 1
        if depth > _MAX_DEPTH or self._values_left < 0:
            return _CUT
        if not (is_harmless and isinstance(node, str)):  # A label may be called env.
            if key == "annotations" and isinstance(node, dict):
                return _redact_annotations(node)
            if key == "env" and isinstance(node, list):
                return [self._env_variable(child, depth) for child in self._within_budget(node)]
            if _FREE_FORM.fullmatch(key):
                return dict.fromkeys(node, HIDDEN) if isinstance(node, dict) else HIDDEN
            is_harmless |= isinstance(node, dict | list) and bool(_HARMLESS_TREES.fullmatch(key))
        if isinstance(node, dict):
            return {
                name: self.visit(node[name], name, key, depth + 1, is_harmless)
                for name in self._within_budget([*node])
                if name not in _DROPPED
            }
        if isinstance(node, list):
            children = self._within_budget(node)
            return [self.visit(child, key, above, depth + 1, is_harmless) for child in children]
        if not (node and isinstance(node, str)):
            return node
        if key == "message" and above in _WITH_MESSAGES:
            return self._redact_message(node[:_MAX_TEXT])
        return node[:_MAX_TEXT] if is_harmless or _HARMLESS_TEXT.fullmatch(key) else HIDDEN

    def _env_variable(self, variable: Any, depth: int) -> Any:
        if not isinstance(variable, dict):
            return HIDDEN
        return {
            key: self.visit(value, key, "", depth + 1) if key in ("name", "valueFrom") else HIDDEN
            for key, value in variable.items()
        }

    def _within_budget(self, items: list[Any]) -> list[Any]:
        return items[: max(1, self._values_left + 1)]


def _redact_annotations(annotations: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if key.startswith(_OWN_ANNOTATIONS) and isinstance(value, str) else HIDDEN
        for key, value in annotations.items()
        if key not in _DROPPED
    }
