"""Reads Volcano's setup: its release, plugins and actions, and the nodes and priority classes."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Raw, json
from msgspec.structs import replace

from dashboard.domain.nodes import NodeRecord
from dashboard.domain.quantity import add_up
from dashboard.domain.records import Priorities, Setup, SupportRecord
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.kube.kinds import CONFIG_MAP, PRIORITY_CLASS, Kind
from dashboard.schedulers.base import NAMED_OBJECT, Option, Options
from dashboard.schedulers.deployments import named_deployment, release_in, status_of
from dashboard.schedulers.wire import Metadata, Wire


class Policy(StrEnum):
    """Names the plugin that shares resources among queues."""

    PROPORTION = "proportion"
    CAPACITY_TREE = "capacity"
    CAPACITY_FLAT = "capacity-flat"
    NEITHER = "neither"


CAPACITY_POLICIES = (Policy.CAPACITY_TREE, Policy.CAPACITY_FLAT)
DEFAULT_OVERCOMMIT = "1.2"

PLUGIN = Option("plugin", "auto", "|".join(["auto", *Policy]), f"{', '.join(Policy)} or auto")
CONFIG_MAP_NAME = Option("configmap", "volcano-system/volcano-scheduler-configmap", *NAMED_OBJECT)

_CONF_KEY = "volcano-scheduler.conf"
_TUNING_KEYS = (
    "nodegroup",
    "actions",
    "overcommit",
    "priority",
    "plugins",
    "preempt",
    "reclaim",
    "drf",
    "skipped_at_enqueue",
)
# Each of these permits or rejects every job, where others may abstain.
_DECIDING_AT_ENQUEUE = frozenset(["overcommit", "proportion", "capacity", "resourcequota"])
_POLICY_TITLES = {
    Policy.PROPORTION: "proportion",
    Policy.CAPACITY_TREE: "capacity, with hierarchy",
    Policy.CAPACITY_FLAT: "capacity, without hierarchy",
    Policy.NEITHER: "neither proportion nor capacity",
}


class _ConfigMapData(Wire, frozen=True, rename={"text": _CONF_KEY}):
    text: str | None = None


class _ConfigMap(Wire, frozen=True):
    metadata: Metadata
    data: _ConfigMapData | None = None


class _Plugin(Wire, frozen=True):
    name: str
    enable_hierarchy: bool | None = None
    enable_job_enqueued: bool | None = None
    enable_job_order: bool | None = None
    enable_predicate: bool | None = None
    enable_preemptable: bool | None = None
    enable_reclaimable: bool | None = None
    arguments: dict[str, Any] | None = None


class _Tier(Wire, frozen=True):
    plugins: tuple[_Plugin, ...] | None = None


class _SchedulerConf(Wire, frozen=True):
    tiers: tuple[_Tier, ...]
    actions: str | None = None


def parse_config_map(raw: bytes | Raw) -> SupportRecord:
    """Record a broken ConfigMap as such: Volcano keeps its last good one only until a restart."""
    config_map = json.decode(raw, type=_ConfigMap)
    conf_text = (config_map.data or _ConfigMapData()).text
    return SupportRecord(config_map.metadata.name, _parse_conf(conf_text))


def set_up(options: Options, found: Mapping[Kind, Sequence[SupportRecord]]) -> Setup:
    """Build the setup of a cluster. `found` lacks the kinds that have not been read."""
    config = _named_config(options[CONFIG_MAP_NAME.name], found.get(CONFIG_MAP))
    plugin = options[PLUGIN.name]
    policy = config.get("policy") if plugin == PLUGIN.default else plugin
    title = _POLICY_TITLES[Policy(policy)] if policy else ""
    facts = {"Plugin": title, "Actions": config.get("actions", "")}
    fault = (
        f"Volcano's plugin is unknown: {config['fault']}. QUEUEDECK_VOLCANO_PLUGIN can name "
        "the plugin, and QUEUEDECK_VOLCANO_CONFIGMAP another ConfigMap."
    )
    return Setup(
        release=release_in(options, found),
        deployment=status_of(named_deployment(options, found)),
        policy=policy,
        policy_fault="" if policy else fault,
        priorities=_priorities(found[PRIORITY_CLASS]) if PRIORITY_CLASS in found else None,
        tuning=_tuning_in(config),
        facts={name: text for name, text in facts.items() if text},
    )


def configs_in_manifest(manifest: Any) -> list[dict[str, str]]:
    """Recognise the ConfigMap by its key, as files often leave its name and namespace to a tool."""
    match manifest:
        case {"kind": CONFIG_MAP.name, "data": {"volcano-scheduler.conf": str(text)}}:
            return [_parse_conf(text)]
    return []


def lint_setup(flag: str, configs: Sequence[dict[str, str]]) -> Setup:
    """Build the setup for `lint`. Configurations that differ from each other are not used."""
    config = configs[0] if configs and configs.count(configs[0]) == len(configs) else {}
    return Setup(policy=flag or config.get("policy"), tuning=_tuning_in(config))


def has_gang_plugin(setup: Setup) -> bool:
    """Tell whether Volcano runs the gang plugin, as it does by default."""
    return "gang" in setup.tuning.get("plugins", "gang").split()


def is_skipped_at_enqueue(setup: Setup, *plugins: str) -> bool:
    """Tell whether one of these plugins is configured, but has no say in the enqueue action."""
    return not set(plugins).isdisjoint(setup.tuning.get("skipped_at_enqueue", "").split())


def with_nodes(setup: Setup, nodes: Sequence[NodeRecord]) -> Setup:
    totals = add_up(node.allocatable for node in nodes)
    return replace(
        setup,
        capacity={name: total for name, total in totals.items() if total} or None,
        listed_at_zero=tuple(sorted(name for name, total in totals.items() if not total)),
    )


def _tuning_in(config: Mapping[str, str]) -> dict[str, str]:
    return {name: config[name] for name in _TUNING_KEYS if name in config}


def _named_config(name: str, config_maps: Sequence[SupportRecord] | None) -> dict[str, str]:
    """Return the facts of the ConfigMap of that name. If they lack a policy, `fault` says why."""
    if "/" not in name:
        return {"fault": "its ConfigMap is not to be read"}
    missing = {"fault": "has not been read" if config_maps is None else "was not found"}
    matches = (record.facts for record in config_maps or () if name.endswith(f"/{record.name}"))
    facts = next(matches, missing)
    return facts | {"fault": f"the ConfigMap {name} {facts.get('fault')}"}


def _parse_conf(text: str | None) -> dict[str, str]:
    """Return the facts that Queuedeck uses from the text of volcano-scheduler.conf."""
    if text is None:
        return {"fault": f"has no key {_CONF_KEY}"}
    try:
        document = next((parsed.content for parsed in parse_documents(text, is_json=False)), None)
        config = msgspec.convert(document, _SchedulerConf)
    except (DumpError, msgspec.ValidationError):
        # The parser's own message could quote a plugin's arguments, which may hold credentials.
        return {"fault": "does not parse"}
    plugins = {plugin.name: plugin for tier in config.tiers for plugin in tier.plugins or ()}
    priority = plugins.get("priority")
    facts = {
        "actions": ", ".join((config.actions or "").replace(",", " ").split())[:200],
        "overcommit": _overcommit_factor(plugins["overcommit"]) if "overcommit" in plugins else "",
        "priority": "on" if priority and priority.enable_job_order is not False else "off",
        "plugins": " ".join(plugins)[:500],
        "preempt": _enabled_plugins(config, lambda plugin: plugin.enable_preemptable),
        "reclaim": _enabled_plugins(config, lambda plugin: plugin.enable_reclaimable),
    }
    if "drf" in plugins and plugins["drf"].enable_hierarchy:
        facts["drf"] = "hierarchy"
    if skipped := (_DECIDING_AT_ENQUEUE & plugins.keys()) - _asked_at_enqueue(config):
        facts["skipped_at_enqueue"] = " ".join(sorted(skipped))
    if "nodegroup" in plugins:
        facts["nodegroup"] = _nodegroup_options(plugins["nodegroup"])
    match plugins.get("capacity"), "proportion" in plugins:
        case None, has_proportion:
            return facts | {"policy": Policy.PROPORTION if has_proportion else Policy.NEITHER}
        case _Plugin(enable_hierarchy=is_tree), False:
            return facts | {"policy": Policy.CAPACITY_TREE if is_tree else Policy.CAPACITY_FLAT}
    return facts | {"fault": "has both proportion and capacity, which conflict"}


def _enabled_plugins(config: _SchedulerConf, is_on: Callable[[_Plugin], bool | None]) -> str:
    """Return the plugins that have a say in who is evicted, with commas between tiers."""
    return ", ".join(
        " ".join(plugin.name for plugin in tier.plugins or () if is_on(plugin) is not False)
        for tier in config.tiers
    )[:500]


def _asked_at_enqueue(config: _SchedulerConf) -> set[str]:
    """Return the plugins of the first tier that decides. Volcano asks no tier after that one."""
    for tier in config.tiers:
        enabled = (
            plugin for plugin in tier.plugins or () if plugin.enable_job_enqueued is not False
        )
        if deciding := {plugin.name for plugin in enabled} & _DECIDING_AT_ENQUEUE:
            return deciding
    return set()


def _nodegroup_options(plugin: _Plugin) -> str:
    """Return the names of the options that are on. Volcano ignores a `strict` that is no bool."""
    strict = (plugin.arguments or {}).get("strict")
    options = {
        "predicate": plugin.enable_predicate is not False,
        "strict": strict is not False and strict not in ("false", "False", "FALSE", "f", "F", "0"),
        "hierarchy": plugin.enable_hierarchy,
    }
    return " ".join(name for name, is_on in options.items() if is_on)


def _overcommit_factor(plugin: _Plugin) -> str:
    factor = (plugin.arguments or {}).get("overcommit-factor")
    is_valid = isinstance(factor, int | float) and 1 <= factor < 1e9 and factor is not True
    return str(factor) if is_valid else DEFAULT_OVERCOMMIT


def _priorities(classes: Sequence[SupportRecord]) -> Priorities:
    values = {record.name: record.facts["value"] for record in classes}
    defaults = (record.facts["value"] for record in classes if record.facts["is_default"])
    return Priorities(values, min(defaults, default=0))
