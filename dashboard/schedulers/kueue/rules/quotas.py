"""The resource groups of one queue."""

from collections import defaultdict
from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.quantity import as_quantity, join_few
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.spelling import NameSuggester
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.configuration import EXCLUDED
from dashboard.schedulers.kueue.eligibility import QueueRules
from dashboard.schedulers.kueue.rules.paths import GROUPS, about, flavors_in, quota_paths
from dashboard.schedulers.rules import (
    IMPLAUSIBLE_UNIT,
    Rule,
    RuleContext,
    implausible_units,
    say_name,
)


@Rule(
    "lending-limit-above-nominal",
    Severity.ERROR,
    "A lending limit is above the nominal quota",
    "Kueue refuses such a ClusterQueue. A Cohort may have one: it also lends its members' quota.",
    "Lower the `lendingLimit`, or remove it to lend everything.",
)
def lending_limit_above_nominal(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE):
        for path, quota in quota_paths(queue):
            if quota.lending_limit is not None and quota.lending_limit > quota.nominal:
                limit, nominal = (
                    as_quantity(quota.resource, each)
                    for each in (quota.lending_limit, quota.nominal)
                )
                yield FindingRecord(
                    about(queue),
                    (*path, "lendingLimit"),
                    f"Its `lendingLimit` of {limit} for {quota.resource} on {quota.flavor} is "
                    f"above its `nominalQuota` of {nominal}. Kueue refuses the whole object.",
                    topic=f"{quota.flavor} {quota.resource}",
                )


@Rule(
    "covered-resources-mismatch",
    Severity.ERROR,
    "A flavor's resources differ from the covered ones",
    "Each flavor of a resource group must list exactly its `coveredResources`, in the same order. "
    "Kueue refuses any other.",
    "List the same resources in both places, in the same order. A `nominalQuota` of 0 is allowed.",
)
def covered_resources_mismatch(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        for group, path, own in flavors_in(queue) if "covered" in queue.written else ():
            covered, listed = queue.written["covered"][group], [each.resource for each in own]
            if covered == listed:
                continue
            lacking, extra = (
                sorted({*a} - {*b}) for a, b in ((covered, listed), (listed, covered))
            )
            ways = (
                f"lacks {join_few(lacking)}" * bool(lacking),
                f"has {join_few(extra)} as well" * bool(extra),
                "repeats a resource" * (not (lacking or extra) and len(listed) != len(covered)),
            )
            flavor = f"the flavor {own[0].flavor}" if own else "a flavor"
            yield FindingRecord(
                about(queue),
                (*path, "resources"),
                f"Against its group's `coveredResources`, {flavor} "
                f"{' and '.join(filter(None, ways)) or 'has another order'}. Kueue refuses the "
                "whole object.",
                topic=f"{group} {flavor}",
            )


@Rule(
    "resource-not-covered",
    Severity.WARNING,
    "Workloads ask for a resource that their queue does not cover",
    "They never start, however idle the queue is.",
    "Add the resource to `spec.resourceGroups`, or have those jobs leave it out. To have Kueue "
    "ignore it, add it to `resources.excludeResourcePrefixes` in Kueue's Configuration.",
    needs=(kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE, kinds.WORKLOAD),
    reads_work=True,
)
def resource_not_covered(scene: RuleContext) -> Iterator[FindingRecord]:
    work: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
    for group in scene.cluster_state.workloads:
        work[group.cluster_queue].append(group)
    excluded = tuple(scene.cluster_state.setup.tuning.get(EXCLUDED, "").split())
    for name, groups in work.items():
        if not (queue := scene.cluster_state.queues.get(QueueKey(Level.CLUSTER_QUEUE, name))):
            continue
        rules = QueueRules(queue, groups, scene.cluster_state)
        senders: defaultdict[str, set[str]] = defaultdict(set)
        for group in (each for each in groups if each.state == WorkloadState.PENDING):
            for resource in rules.uncovered(rules.adjusted_resources(group)):
                if not resource.startswith(excluded):
                    senders[resource].add(say_name(group.namespace, group.local_queue))
        speller = NameSuggester(rules.covered)
        for resource, local_queues in senders.items():
            near = speller.nearest(resource)
            yield FindingRecord(
                about(queue),
                GROUPS,
                f"Workloads ask for {resource}, for which it has no quota at all, so they never "
                f"start.{f' It does cover {near}.' * bool(near)}",
                aside=f"They wait in {join_few(sorted(local_queues))}.",
                topic=resource,
                is_sure=False,  # Kueue has yet to say whether it counts the resource.
                queue=name,
            )


@IMPLAUSIBLE_UNIT
def implausible_unit(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        if odd := queue.written.get("odd_amounts"):
            places = list(quota_paths(queue))
            yield from implausible_units(
                scene,
                about(queue),
                (
                    (
                        (*path, field),
                        f"{quota.flavor} {quota.resource} {field}",
                        quota.resource,
                        text,
                    )
                    for index, field, text in odd
                    for path, quota in [places[index]]
                ),
            )
