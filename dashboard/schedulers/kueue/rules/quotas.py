"""Checks the tree of cohorts, what its members borrow and lend, and their resource groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from dashboard.domain.findings import FieldPath, FindingRecord, Severity
from dashboard.domain.quantity import as_quantity, join_few
from dashboard.domain.queues import FlavorResource, Level, QueueKey, QueueRecord
from dashboard.domain.spelling import NameSuggester, find_typo_pairs
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers import rules
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.adjustments import ClusterCounting
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.coverage import ResourceCoverage
from dashboard.schedulers.kueue.policies import reclaim_policy
from dashboard.schedulers.kueue.rules import paths
from dashboard.schedulers.kueue.rules.paths import object_name, parent_path
from dashboard.schedulers.rules import IMPLAUSIBLE_UNIT, Rule, RuleContext, full_name

_MEMBERS = (kinds.CLUSTER_QUEUE, kinds.COHORT)
_ChildAndParent = tuple[QueueKey, QueueKey]


@Rule(
    "cohort-cycle",
    Severity.ERROR,
    "Cohorts form a cycle",
    "Kueue accepts it. Every ClusterQueue below looks active, and admits nothing.",
    "Remove or change the parent of one of these Cohorts.",
)
def cohort_cycle(context: RuleContext) -> Iterator[FindingRecord]:
    for cohort in context.queues(Level.COHORT):
        if cohort.key in context.hierarchy.cycles:
            message = (
                f"Through its parent {cohort.parent}, it is its own ancestor. No ClusterQueue "
                "below it admits any job, though each looks active."
            )
            yield FindingRecord(object_name(cohort), parent_path(cohort), message)


@Rule(
    "cohort-name-typo",
    Severity.WARNING,
    "A cohort's name is one typo from another's",
    "A cohort exists once it is named, so a slip makes a new one, which shares nothing with the "
    "one that was meant. Names in a series, such as `team-a` and `team-b`, are left alone.",
    "Correct the name. If it is meant, create a Cohort of that name.",
    needs=_MEMBERS,
)
def cohort_name_typo(context: RuleContext) -> Iterator[FindingRecord]:
    cohorts = {cohort.name: cohort for cohort in context.queues(Level.COHORT)}
    members = {name: context.hierarchy.children[cohort.key] for name, cohort in cohorts.items()}
    likely_meant: dict[str, str] = {}
    for name, meant in find_typo_pairs(cohorts):
        if cohorts[name].implicit and not context.cluster_state.may_hide(kinds.COHORT, name):
            size = len(members[name])
            if not cohorts[meant].implicit or size == 1 or size < len(members[meant]):
                likely_meant.setdefault(name, meant)
    for name, meant in likely_meant.items():
        for member in (context.cluster_state.queues[key] for key in members[name]):
            yield FindingRecord(
                object_name(member),
                parent_path(member),
                f"The cohort {name} has no object, and its name is one typo from another's. The "
                "two share no quota.",
                aside=f"Did you mean {meant}?",
                is_sure=False,
            )


@Rule(
    "limit-without-cohort",
    Severity.ERROR,
    "A borrowing or lending limit with no cohort",
    "Kueue refuses a ClusterQueue that has such a limit and no cohort, and a Cohort that has one "
    "and no parent.",
    "Name the cohort above it, or remove the limits.",
)
def limit_without_cohort(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        if queue.parent:
            continue
        for field, path in _first_limits(queue).items():
            message = f"It has a `{field}`, but no cohort above it. Kueue refuses the whole object."
            fix = f"Set `spec.{parent_path(queue)[-1]}`, or remove each `{field}`."
            about, rests_on = object_name(queue), (parent_path(queue),)
            yield FindingRecord(about, path, message, fix, topic=field, rests_on=rests_on)


@Rule(
    "limit-in-cohort-of-one",
    Severity.WARNING,
    "A limit in a cohort of one",
    "The ClusterQueue is alone in its tree, so there is nobody to lend to, and nothing to borrow "
    "unless a Cohort above has quota. Often the cohort's name is wrong, or a peer has left.",
    "Put it in one cohort with its peers, or remove the limits.",
    needs=_MEMBERS,
)
def limit_in_cohort_of_one(context: RuleContext) -> Iterator[FindingRecord]:
    if not context.has_all(*_MEMBERS):
        return
    hierarchy, queues = context.hierarchy, context.cluster_state.queues
    for root in hierarchy.roots:
        tree = [queues[key] for key in hierarchy.below([root]) if key.level != Level.LOCAL_QUEUE]
        members = [queue for queue in tree if queue.level == Level.CLUSTER_QUEUE]
        if len(members) != 1 or not members[0].parent or root in hierarchy.cycles:
            continue
        (queue,) = members
        pooled = [quota.nominal for other in tree if other is not queue for quota in other.quotas]
        for field, path in _first_limits(queue).items():
            if field == "lendingLimit" or not any(pooled):
                lack = "nobody to lend to" if field == "lendingLimit" else "nothing to borrow"
                message = (
                    f"It is the only ClusterQueue under the cohort {queue.parent}, so it has "
                    f"{lack}, and its `{field}` does nothing."
                )
                yield FindingRecord(object_name(queue), path, message, topic=field, is_sure=False)


@Rule(
    "lent-without-reclaim",
    Severity.INFO,
    "Quota is lent with no way to reclaim it",
    "Others can borrow the ClusterQueue's idle quota, and `reclaimWithinCohort` is `Never`, the "
    "default. Its own jobs then wait until the borrowers end. A queue that only lends is fine.",
    "Set `spec.preemption.reclaimWithinCohort` to `Any` or `LowerPriority`, or keep some back with "
    "a `lendingLimit`.",
    needs=_MEMBERS,
)
def lent_without_reclaim(context: RuleContext) -> Iterator[FindingRecord]:
    quotas = {
        queue.key: {(quota.flavor, quota.resource): quota for quota in queue.quotas}
        for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT)
    }

    def steps_up(key: QueueKey, resource: FlavorResource, limit: str) -> Iterator[_ChildAndParent]:
        """Yield each step from a queue to the cohort above it, until a limit of 0 bars the way."""
        parents = context.hierarchy.parent
        while (parent := parents.get(key)) and getattr(quotas[key].get(resource), limit, None) != 0:
            yield key, parent
            key = parent

    active = [queue for queue in context.queues(Level.CLUSTER_QUEUE) if _takes_jobs(queue, context)]
    # These count the cluster queues that could borrow through a queue, and from a cohort.
    borrowers_through: Counter[tuple[QueueKey, FlavorResource]] = Counter()
    borrowers_from: Counter[tuple[QueueKey, FlavorResource]] = Counter()
    for queue in active:
        for resource in quotas[queue.key]:
            for child, parent in steps_up(queue.key, resource, "borrowing_limit"):
                borrowers_through[child, resource] += 1
                borrowers_from[parent, resource] += 1
    in_use = {local_queue.parent for local_queue in context.queues(Level.LOCAL_QUEUE)}
    for queue in active:
        if reclaim_policy(queue) != "Never" or (in_use and queue.name not in in_use):
            continue
        lent = [
            quota.flavor or ""
            for resource, quota in quotas[queue.key].items()
            if quota.nominal
            for child, parent in steps_up(queue.key, resource, "lending_limit")
            if borrowers_from[parent, resource] > borrowers_through[child, resource]
        ]
        if lent:
            message = (
                f"Others can borrow its idle quota on {join_few(lent)}, and it never takes that "
                "back. Its own jobs may then wait, below its nominal quota, until theirs end."
            )
            yield FindingRecord(object_name(queue), paths.RECLAIM_POLICY, message)


@Rule(
    "lending-limit-above-nominal",
    Severity.ERROR,
    "A lending limit is above the nominal quota",
    "Kueue refuses such a ClusterQueue. A Cohort may have one: it also lends its members' quota.",
    "Lower the `lendingLimit`, or remove it to lend everything.",
)
def lending_limit_above_nominal(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in context.queues(Level.CLUSTER_QUEUE):
        for path, quota in paths.quota_paths(queue):
            if quota.lending_limit is not None and quota.lending_limit > quota.nominal:
                limit = as_quantity(quota.resource, quota.lending_limit)
                nominal = as_quantity(quota.resource, quota.nominal)
                yield FindingRecord(
                    object_name(queue),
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
def covered_resources_mismatch(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        if not (covered := queue.raw_fields.get("covered")):
            continue
        for group, path, quotas in paths.flavors_in(queue):
            if difference := _difference(covered[group], [quota.resource for quota in quotas]):
                flavor = f"the flavor {quotas[0].flavor}" if quotas else "a flavor"
                message = f"Against its group's `coveredResources`, {flavor} {difference}."
                message += " Kueue refuses the whole object."
                field, topic = (*path, "resources"), f"{group} {flavor}"
                about, rests_on = object_name(queue), (field, (*path[:3], "coveredResources"))
                yield FindingRecord(about, field, message, topic=topic, rests_on=rests_on)


@Rule(
    "resource-not-covered",
    Severity.WARNING,
    "Workloads ask for a resource that their queue does not cover",
    "They never start, however idle the queue is.",
    "Add the resource to `spec.resourceGroups`, or have those jobs leave it out. To have Kueue "
    "ignore it, add it to `resources.excludeResourcePrefixes` in Kueue's Configuration.",
    needs=(kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE, kinds.WORKLOAD),
    reads_workloads=True,
)
def resource_not_covered(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    groups_by_queue: defaultdict[str, list[WorkloadGroup]] = defaultdict(list)
    for group in state.workloads:
        groups_by_queue[group.cluster_queue].append(group)
    counting = ClusterCounting(state)
    for name, groups in groups_by_queue.items():
        if not (queue := state.queues.get(QueueKey(Level.CLUSTER_QUEUE, name))):
            continue
        coverage = ResourceCoverage(queue.quotas, groups, counting)
        local_queues: defaultdict[str, set[str]] = defaultdict(set)
        for group in (group for group in groups if group.state == WorkloadState.PENDING):
            for resource in coverage.uncovered(group).refused:
                local_queues[resource].add(full_name(group.namespace, group.local_queue))
        suggester = NameSuggester(coverage.covered)
        for resource, names in local_queues.items():
            hint = f" It does cover {similar}." if (similar := suggester.nearest(resource)) else ""
            yield FindingRecord(
                object_name(queue),
                paths.RESOURCE_GROUPS,
                f"Workloads ask for {resource}, for which it has no quota at all, so they never "
                f"start.{hint}",
                aside=f"They wait in {join_few(sorted(names))}.",
                topic=resource,
                is_sure=False,  # Kueue has yet to say whether it counts the resource.
                queue=name,
            )


@IMPLAUSIBLE_UNIT
def implausible_unit(context: RuleContext) -> Iterator[FindingRecord]:
    configuration = configuration_of(context.cluster_state.setup) or Configuration()
    # A DRA mapping may charge a device's memory, in bytes, under a name that ends in `gpu`.
    classes = configuration.measured_device_classes
    measured = {configuration.device_resources[device_class] for device_class in classes}
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        if suspects := queue.raw_fields.get("odd_amounts"):
            quotas = list(paths.quota_paths(queue))
            for index, field, text in suspects:
                path, quota = quotas[index]
                if quota.resource in measured:
                    continue
                topic = f"{quota.flavor} {quota.resource} {field}"
                amount = (*path, field), topic, quota.resource, text
                yield from rules.implausible_units(context, object_name(queue), [amount])


def _takes_jobs(queue: QueueRecord, context: RuleContext) -> bool:
    has_selector = queue.admission is not None and queue.admission.namespaces is not None
    return has_selector and queue.key not in context.hierarchy.under_cycle


def _first_limits(queue: QueueRecord) -> dict[str, FieldPath]:
    """Return the paths of the queue's first `borrowingLimit` and its first `lendingLimit`."""
    first: dict[str, FieldPath] = {}
    for path, quota in paths.quota_paths(queue):
        if quota.borrowing_limit is not None:
            first.setdefault("borrowingLimit", (*path, "borrowingLimit"))
        if quota.lending_limit is not None:
            first.setdefault("lendingLimit", (*path, "lendingLimit"))
    return first


def _difference(covered: list[str], listed: list[str]) -> str:
    """Say how the resources that a flavor lists differ from those that its group covers."""
    differences = []
    if lacking := sorted({*covered} - {*listed}):
        differences.append(f"lacks {join_few(lacking)}")
    if extra := sorted({*listed} - {*covered}):
        differences.append(f"has {join_few(extra)} as well")
    if differences or listed == covered:
        return " and ".join(differences)
    return "has another order" if len(listed) == len(covered) else "repeats a resource"
