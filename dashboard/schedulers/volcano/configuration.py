"""Reads what no Queue shows: the scheduler's plugins and actions, nodes and priority classes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Raw, json

from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import (
    Priorities,
    Releases,
    Setup,
    SupportRecord,
    before,
    releases_for_tag,
    since,
)
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.kube.kinds import CONFIG_MAP, NODE, PRIORITY_CLASS, Kind
from dashboard.schedulers.base import NAMED_OBJECT, Option, Options
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.deployments import release_in
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.wire import Metadata, Wire


class Policy(StrEnum):
    PROPORTION = "proportion"
    CAPACITY_TREE = "capacity"
    CAPACITY_FLAT = "capacity-flat"
    NEITHER = "neither"


CAPACITY = (Policy.CAPACITY_TREE, Policy.CAPACITY_FLAT)
DEFAULT_OVERCOMMIT = "1.2"

PLUGIN = Option("plugin", "auto", "|".join(["auto", *Policy]), f"{', '.join(Policy)} or auto")
CONFIG_MAP_NAME = Option("configmap", "volcano-system/volcano-scheduler-configmap", *NAMED_OBJECT)

_KEY = "volcano-scheduler.conf"
_TUNING = ("actions", "overcommit", "priority", "plugins", "preempt", "reclaim", "drf")
_POLICY_WORDS = {
    Policy.PROPORTION: "proportion",
    Policy.CAPACITY_TREE: "capacity, with hierarchy",
    Policy.CAPACITY_FLAT: "capacity, without hierarchy",
    Policy.NEITHER: "neither proportion nor capacity",
}


class _Data(Wire, frozen=True, rename={"text": _KEY}):
    text: str | None = None


class _ConfigMap(Wire, frozen=True):
    metadata: Metadata
    data: _Data | None = None


class _Plugin(Wire, frozen=True):
    name: str
    enable_hierarchy: bool | None = None
    enable_job_order: bool | None = None
    enable_preemptable: bool | None = None
    enable_reclaimable: bool | None = None
    arguments: dict[str, Any] | None = None


class _Tier(Wire, frozen=True):
    plugins: tuple[_Plugin, ...] | None = None


class _Configuration(Wire, frozen=True):
    tiers: tuple[_Tier, ...]
    actions: str | None = None


def parse_config_map(raw: bytes | Raw) -> SupportRecord:
    """Report a broken one as such: Volcano keeps its last good one only until it restarts."""
    config_map = json.decode(raw, type=_ConfigMap)
    return SupportRecord(config_map.metadata.name, _read((config_map.data or _Data()).text))


def set_up(options: Options, found: Mapping[Kind, Sequence[SupportRecord]]) -> Setup:
    config = _config(options[CONFIG_MAP_NAME.name], found.get(CONFIG_MAP))
    named = options[PLUGIN.name]
    policy = config.get("policy") if named == PLUGIN.default else named
    facts = {
        "Plugin": _POLICY_WORDS[Policy(policy)] if policy else "",
        "Actions": config.get("actions", ""),
    }
    capacity = _capacity(found.get(NODE, ()))
    listed = {name for node in found.get(NODE, ()) for name in node.facts}
    return Setup(
        release=release_in(options, found),
        policy=policy,
        policy_fault=""
        if policy
        else f"Volcano's plugin is unknown: {config['fault']}. QUEUEDECK_VOLCANO_PLUGIN can name "
        "the plugin, and QUEUEDECK_VOLCANO_CONFIGMAP another ConfigMap.",
        capacity=capacity,
        listed_at_zero=tuple(sorted(listed.difference(capacity or ()))),
        priorities=_priorities(found[PRIORITY_CLASS]) if PRIORITY_CLASS in found else None,
        tuning=_tuning(config),
        facts={title: words for title, words in facts.items() if words},
    )


def configurations_in(found: Any) -> list[dict[str, str]]:
    """In files, the ConfigMap goes by its key: its name and namespace are often still to come."""
    match found:
        case {"kind": CONFIG_MAP.name, "data": {"volcano-scheduler.conf": str(text)}}:
            return [_read(text)]
    return []


def configure(
    flag: str, configs: Sequence[dict[str, str]], support: Mapping[str, Mapping[str, SupportRecord]]
) -> Setup:
    config = configs[0] if configs and configs.count(configs[0]) == len(configs) else {}
    return Setup(
        policy=flag or config.get("policy"),
        capacity=_capacity(support.get(NODE.name, {}).values()),
        tuning=_tuning(config),
    )


def _capacity(nodes: Iterable[SupportRecord]) -> dict[str, Decimal] | None:
    offers = ({name: Decimal(amount) for name, amount in node.facts.items()} for node in nodes)
    return {name: total for name, total in add_up(offers).items() if total} or None


def _tuning(config: Mapping[str, str]) -> dict[str, str]:
    return {name: config[name] for name in _TUNING if name in config}


def _config(name: str, found: Sequence[SupportRecord] | None) -> dict[str, str]:
    if "/" not in name:
        return {"fault": "its ConfigMap is not to be read"}
    facts = {"fault": "has not been read" if found is None else "was not found"}
    facts = next((read.facts for read in found or () if name.endswith(f"/{read.name}")), facts)
    return facts | {"fault": f"the ConfigMap {name} {facts.get('fault')}"}


def _read(text: str | None) -> dict[str, str]:
    if text is None:
        return {"fault": f"has no key {_KEY}"}
    try:
        # Its arguments may hold credentials, which the parser's own message could quote.
        document = next((parsed.content for parsed in parse_documents(text, is_json=False)), None)
        config = msgspec.convert(document, _Configuration)
    except (DumpError, msgspec.ValidationError):
        return {"fault": "does not parse"}
    plugins = {plugin.name: plugin for tier in config.tiers for plugin in tier.plugins or ()}
    priority = plugins.get("priority")
    facts = {
        "actions": ", ".join((config.actions or "").replace(",", " ").split())[:200],
        "overcommit": _overcommit(plugins["overcommit"]) if "overcommit" in plugins else "",
        "priority": "on" if priority and priority.enable_job_order is not False else "off",
        "plugins": " ".join(plugins)[:500],
        "preempt": _tiers(config, lambda plugin: plugin.enable_preemptable),
        "reclaim": _tiers(config, lambda plugin: plugin.enable_reclaimable),
    }
    if "drf" in plugins and plugins["drf"].enable_hierarchy:
        facts["drf"] = "hierarchy"
    match plugins.get("capacity"), "proportion" in plugins:
        case None, has_proportion:
            return facts | {"policy": Policy.PROPORTION if has_proportion else Policy.NEITHER}
        case _Plugin(enable_hierarchy=is_tree), False:
            return facts | {"policy": Policy.CAPACITY_TREE if is_tree else Policy.CAPACITY_FLAT}
    return facts | {"fault": "has both proportion and capacity, which conflict"}


def _tiers(config: _Configuration, switch: Callable[[_Plugin], bool | None]) -> str:
    """Return the plugins that have a say in who is evicted, with commas between tiers."""
    return ", ".join(
        " ".join(plugin.name for plugin in tier.plugins or () if switch(plugin) is not False)
        for tier in config.tiers
    )[:500]


def _overcommit(plugin: _Plugin) -> str:
    factor = (plugin.arguments or {}).get("overcommit-factor")
    return (
        str(factor)
        if isinstance(factor, int | float) and 1 <= factor < 1e9 and factor is not True
        else DEFAULT_OVERCOMMIT
    )


def _priorities(classes: Sequence[SupportRecord]) -> Priorities:
    defaults = (record.facts["value"] for record in classes if record.facts["is_default"])
    return Priorities(
        {record.name: record.facts["value"] for record in classes}, min(defaults, default=0)
    )


def possible_releases(cluster_state: ClusterState) -> Releases:
    if told := releases_for_tag(cluster_state.setup.release):
        return told
    queues = cluster_state.queues
    if root := queues.get(QueueKey(Level.COHORT, ROOT)):
        return _by_root(root, cluster_state)
    if has_tree(queues.values()):
        return since(1, 11)
    if all(queue.reported.allocated is None for queue in queues.values()):
        return before(1, 7)
    return since(1, 7) & before(1, 11)


def has_tree(queues: Iterable[QueueRecord]) -> bool:
    """From v1.11, Volcano makes the root queue and gives every other a parent."""
    return any(queue.parent or queue.name == ROOT for queue in queues)


def _by_root(root: QueueRecord, cluster_state: ClusterState) -> Releases:
    """Up to v1.14.1 the scheduler writes the root's `deserved` whenever it writes its status.

    An upgrade leaves that value in place, so it rules out no later release.
    """
    deserved = [bounds.deserved for bounds in root.bounds if bounds.deserved is not None]
    if not deserved:
        return since(1, 11) if root.reported.allocated is None else since(1, 14, 2)
    # Before v1.13 it is always the nodes' total.
    return since(1, 13) if cluster_state.setup.capacity and not any(deserved) else since(1, 11)
