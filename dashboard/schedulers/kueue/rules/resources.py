"""Finds quota for a resource that Kueue never counts: a replaced, excluded or misspelt one."""

from collections.abc import Iterator

from dashboard.domain.findings import FieldPath, FindingRecord, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.resource_names import ResourceNames
from dashboard.kube.kinds import CONFIG_MAP
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.rules.paths import object_name, quota_paths
from dashboard.schedulers.rules import MISSPELT_RESOURCE, Rule, RuleContext


@Rule(
    "resource-not-counted",
    Severity.ERROR,
    "A quota for a resource that Kueue's configuration replaces or excludes",
    "Kueue takes such a resource out of every request, so the quota limits nothing. It is a "
    "warning if the queue also has quota for what replaces it. The output of a transformation and "
    "the name of a DRA device mapping are always counted. Files tell this only if they have "
    "Kueue's Configuration.",
    "Remove the quota, or change `resources` in Kueue's Configuration and restart Kueue.",
    needs_once_read=(CONFIG_MAP,),
)
def resource_not_counted(context: RuleContext) -> Iterator[FindingRecord]:
    if not (configuration := configuration_of(context.cluster_state.setup)):
        return
    counted = {"pods", *_generated_resources(configuration)}
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        covered = _resource_paths(queue)
        for resource, path in covered.items():
            if resource in counted:
                continue
            finding = FindingRecord(object_name(queue), path, "", topic=resource)
            transformation = configuration.transformations.get(resource)
            if resource.startswith(configuration.excluded_prefixes):
                prefix = next(filter(resource.startswith, configuration.excluded_prefixes))
                yield finding._replace(
                    message=f"Kueue's configuration excludes resources that start with `{prefix}`, "
                    f"so its quota for {resource} limits nothing."
                )
            elif transformation and transformation.replaces:
                outputs = join_few(transformation.outputs) or "nothing"
                message = (
                    f"Kueue's configuration replaces {resource} with {outputs}, so its quota for "
                    f"{resource} limits nothing."
                )
                if transformation.outputs.keys() <= covered.keys():
                    yield finding._replace(message=message, severity=Severity.WARNING)
                else:
                    fix = f"Give it quota for {outputs}, or change the strategy to `Retain`."
                    yield finding._replace(message=message, fix=fix)


@MISSPELT_RESOURCE
def misspelt_resource(context: RuleContext) -> Iterator[FindingRecord]:
    queues = context.queues(Level.CLUSTER_QUEUE, Level.COHORT)
    allocations = (held for queue in queues for held in queue.reported.allocated or ())
    existing = {held.resource for held in allocations if held.amount}
    caveat = "It is fine if a transformation or a DRA mapping in Kueue's configuration has it."
    if configuration := configuration_of(context.cluster_state.setup):
        existing |= {*configuration.transformations, *_generated_resources(configuration)}
        caveat = ""
    names = ResourceNames(existing)
    for queue in queues:
        for resource, path in _resource_paths(queue).items():
            if meant := names.meant_by(resource):
                message = f"{resource} looks like a misspelling of {meant}, and is no quota for it."
                about, fix = object_name(queue), f"Write `{meant}`, also in `coveredResources`."
                yield FindingRecord(about, path, message, fix, caveat, topic=resource)


def _generated_resources(configuration: Configuration) -> Iterator[str]:
    """Yield the resources that Kueue adds to requests after it has dropped the excluded ones."""
    yield from configuration.device_resources.values()
    for resource, transformation in configuration.transformations.items():
        if not resource.startswith(configuration.excluded_prefixes):
            yield from transformation.outputs


def _resource_paths(queue: QueueRecord) -> dict[str, FieldPath]:
    """Return where each resource is first named in the queue's flavors."""
    first: dict[str, FieldPath] = {}
    for path, quota in quota_paths(queue):
        first.setdefault(quota.resource, (*path, "name"))
    return first
