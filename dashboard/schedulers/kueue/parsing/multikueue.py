"""Parses MultiKueueClusters and MultiKueueConfigs, and joins them with the admission checks."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Raw, json

from dashboard.domain.dispatch import DispatchSetup, WorkerStatus
from dashboard.domain.records import SupportRecord, storable
from dashboard.kube.kinds import Kind, Name
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.wire import Condition, Metadata, Wire, find_condition

_MAX_REASON = 100
_WORKER_IN_MESSAGE = re.compile(
    r'The workload (?:got reservation|was admitted) on "([\w.-]{1,253})"'
)


class _MultiKueueClusterStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _MultiKueueCluster(Wire, frozen=True):
    metadata: Metadata
    status: _MultiKueueClusterStatus | None = None


def parse_cluster(raw: bytes | Raw) -> SupportRecord:
    """Keep only the status and the reason of the Active condition.

    Its message can name a kubeconfig or a server, and changes with each attempt to connect."""
    cluster = json.decode(raw, type=_MultiKueueCluster)
    active = find_condition(cluster.status.conditions if cluster.status else (), "Active")
    if active is None or active.status == "Unknown":
        return SupportRecord(cluster.metadata.name)
    reason = "" if active.holds else storable(active.reason, _MAX_REASON)
    return SupportRecord(cluster.metadata.name, {"active": active.holds, "reason": reason})


class _MultiKueueConfigSpec(Wire, frozen=True):
    clusters: tuple[Name, ...] = ()


class _MultiKueueConfig(Wire, frozen=True):
    metadata: Metadata
    spec: _MultiKueueConfigSpec = _MultiKueueConfigSpec()


def parse_config(raw: bytes | Raw) -> SupportRecord:
    config = json.decode(raw, type=_MultiKueueConfig)
    return SupportRecord(config.metadata.name, {"clusters": list(config.spec.clusters)})


def worker_named_in(check_messages: Iterable[str]) -> str:
    """Return the worker that an admission check names. Old releases have no `clusterName`."""
    matches = filter(None, map(_WORKER_IN_MESSAGE.match, check_messages))
    return next((match[1] for match in matches), "")


def dispatch_setup(
    objects: Mapping[Kind, Sequence[SupportRecord]], origin: str | None
) -> DispatchSetup:
    """Work out the workers of each admission check, and which of them are connected."""
    configs = {
        config.name: tuple(config.facts["clusters"])
        for config in objects.get(kinds.MULTIKUEUE_CONFIG, ())
    }
    workers_by_check, other_checks = {}, []
    for check in objects.get(kinds.ADMISSION_CHECK, ()):
        if check.facts.get("is_multikueue"):
            workers_by_check[check.name] = configs.get(check.facts.get("config", ""))
        else:
            other_checks.append(check.name)
    workers = {
        worker.name: WorkerStatus(worker.name, worker.facts["active"], worker.facts["reason"])
        for worker in objects.get(kinds.MULTIKUEUE_CLUSTER, ())
        if worker.facts
    }
    return DispatchSetup(origin, workers_by_check, tuple(sorted(other_checks)), workers)
