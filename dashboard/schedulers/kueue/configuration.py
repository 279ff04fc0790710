"""Kueue's Configuration: whether fair sharing is on, and which resources it ignores."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dashboard.domain.queues import Level
from dashboard.domain.records import Setup
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.schedulers.cluster_state import ClusterState

EXCLUDED = "excludeResourcePrefixes"
_ON, _OFF = "fair-sharing", "classic"
_CONFIG_GROUP = "config.kueue.x-k8s.io"


def shares_fairly(cluster_state: ClusterState) -> bool | None:
    """While it is on, Kueue gives every ClusterQueue a share in its status. None is unknown."""
    if cluster_state.setup.policy:
        return cluster_state.setup.policy == _ON
    told = {
        queue.reported.shares_fairly
        for queue in cluster_state.queues.values()
        if queue.level == Level.CLUSTER_QUEUE
        and (queue.reported.active is not None or queue.reported.shares_fairly)
    }
    return told.pop() if len(told) == 1 else None


def configure(flag: str, configurations: Sequence[Mapping[str, Any]], support: object) -> Setup:
    told = {True} if flag else set(map(_is_on, configurations))
    prefixes = [prefix for each in configurations for prefix in _excluded_by(each)]
    return Setup(
        policy=(_ON if told.pop() else _OFF) if len(told) == 1 else None,
        tuning={EXCLUDED: " ".join(prefixes)},
    )


def configurations_in(found: Any) -> list[Mapping[str, Any]]:
    """Kueue's own file, alone or in its ConfigMap."""
    match found:
        case {"kind": "Configuration", "apiVersion": str(api)} if api.startswith(_CONFIG_GROUP):
            return [found]
        case {"kind": "ConfigMap", "data": dict(data)}:
            with suppress(DumpError):
                return [
                    each
                    for text in data.values()
                    if isinstance(text, str) and _CONFIG_GROUP in text
                    for document in parse_documents(text, is_json=False)
                    for each in configurations_in(document.content)
                ]
    return []


def _excluded_by(configuration: Mapping[str, Any]) -> list[str]:
    match configuration:
        case {"resources": {"excludeResourcePrefixes": list(prefixes)}}:
            return list(map(str, prefixes))
    return []


def _is_on(configuration: Mapping[str, Any]) -> bool:
    """From v1beta2, the key alone switches it on."""
    setting = configuration.get("fairSharing")
    is_on_by_default = not configuration["apiVersion"].endswith("/v1beta1")
    return isinstance(setting, dict) and bool(setting.get("enable", is_on_by_default))
