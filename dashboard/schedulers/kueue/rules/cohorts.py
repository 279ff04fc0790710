"""The tree of cohorts, and what its members borrow and lend."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from dashboard.domain.findings import FieldPath, FindingRecord, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import FlavorResource, Level, QueueKey, QueueRecord, Quota
from dashboard.domain.spelling import find_typo_pairs
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.policies import reclaim_policy
from dashboard.schedulers.kueue.rules.paths import about, parent_path, quota_paths
from dashboard.schedulers.rules import Rule, RuleContext

_MEMBERS = (kinds.CLUSTER_QUEUE, kinds.COHORT)


@Rule(
    "cohort-cycle",
    Severity.ERROR,
    "Cohorts form a cycle",
    "Kueue accepts it. Every ClusterQueue below looks active, and admits nothing.",
    "Remove or change the parent of one of these Cohorts.",
)
def cohort_cycle(scene: RuleContext) -> Iterator[FindingRecord]:
    for cohort in scene.queues(Level.COHORT):
        if cohort.key in scene.hierarchy.cycles:
            yield FindingRecord(
                about(cohort),
                parent_path(cohort),
                f"Through its parent {cohort.parent}, it is its own ancestor. No ClusterQueue "
                "below it admits any job, though each looks active.",
            )


@Rule(
    "cohort-name-typo",
    Severity.WARNING,
    "A cohort's name is one typo from another's",
    "A cohort exists once it is named, so a slip makes a new one, which shares nothing with the "
    "one that was meant. Names in a series, such as `team-a` and `team-b`, are left alone.",
    "Correct the name. If it is meant, create a Cohort of that name.",
    needs=_MEMBERS,
)
def cohort_name_typo(scene: RuleContext) -> Iterator[FindingRecord]:
    cohorts = {each.name: each for each in scene.queues(Level.COHORT)}
    members = {name: scene.hierarchy.children[each.key] for name, each in cohorts.items()}
    likelier: defaultdict[str, list[str]] = defaultdict(list)
    for name, other in find_typo_pairs(cohorts):
        if not cohorts[name].implicit or scene.cluster_state.may_hide(kinds.COHORT, name):
            continue
        sizes = len(members[name]), len(members[other])
        if not cohorts[other].implicit or sizes[0] == 1 or sizes[0] < sizes[1]:
            likelier[name].append(other)
    for name, others in likelier.items():
        for member in map(scene.cluster_state.queues.__getitem__, members[name]):
            yield FindingRecord(
                about(member),
                parent_path(member),
                f"The cohort {name} has no object, and its name is one typo from another's. The "
                "two share no quota.",
                aside=f"Did you mean {others[0]}?",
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
def limit_without_cohort(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        for field, path in {} if queue.parent else _first_limits(queue).items():
            yield FindingRecord(
                about(queue),
                path,
                f"It has a `{field}`, but no cohort above it. Kueue refuses the whole object.",
                f"Set `spec.{parent_path(queue)[-1]}`, or remove each `{field}`.",
                topic=field,
            )


@Rule(
    "limit-in-cohort-of-one",
    Severity.WARNING,
    "A limit in a cohort of one",
    "The ClusterQueue is alone in its tree, so there is nobody to lend to, and nothing to borrow "
    "unless a Cohort above has quota. Often the cohort's name is wrong, or a peer has left.",
    "Put it in one cohort with its peers, or remove the limits.",
    needs=_MEMBERS,
)
def limit_in_cohort_of_one(scene: RuleContext) -> Iterator[FindingRecord]:
    hierarchy, queues = scene.hierarchy, scene.cluster_state.queues
    for root in hierarchy.roots if scene.has_all(*_MEMBERS) else ():
        tree = [queues[key] for key in hierarchy.below([root]) if key.level != Level.LOCAL_QUEUE]
        members = [each for each in tree if each.level == Level.CLUSTER_QUEUE]
        if len(members) != 1 or not members[0].parent or root in hierarchy.cycles:
            continue
        (queue,) = members
        has_pool = any(quota.nominal for each in tree if each is not queue for quota in each.quotas)
        for field, path in _first_limits(queue).items():
            if field == "lendingLimit" or not has_pool:
                lack = "nobody to lend to" if field == "lendingLimit" else "nothing to borrow"
                yield FindingRecord(
                    about(queue),
                    path,
                    f"It is the only ClusterQueue under the cohort {queue.parent}, so it has "
                    f"{lack}, and its `{field}` does nothing.",
                    topic=field,
                    is_sure=False,
                )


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
def lent_without_reclaim(scene: RuleContext) -> Iterator[FindingRecord]:
    quotas = {
        queue.key: {(each.flavor, each.resource): each for each in queue.quotas}
        for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT)
    }
    takers = [each for each in scene.queues(Level.CLUSTER_QUEUE) if _takes_jobs(each, scene)]
    # How many cluster queues could borrow through each queue, from the cohort above it or from it.
    asking: Counter[tuple[QueueKey, FlavorResource]] = Counter()
    served: Counter[tuple[QueueKey, FlavorResource]] = Counter()
    for queue in takers:
        for flavor_resource in quotas[queue.key]:
            for below, above in _way_up(
                scene, quotas, queue.key, flavor_resource, "borrowing_limit"
            ):
                asking[below, flavor_resource] += 1
                served[above, flavor_resource] += 1
    in_use = {each.parent for each in scene.queues(Level.LOCAL_QUEUE)}
    for queue in takers:
        reclaims = reclaim_policy(queue) != "Never"
        if reclaims or (in_use and queue.name not in in_use):
            continue
        lent = [
            quota.flavor or ""
            for flavor_resource, quota in quotas[queue.key].items()
            if quota.nominal
            and any(
                served[above, flavor_resource] > asking[below, flavor_resource]
                for below, above in _way_up(
                    scene, quotas, queue.key, flavor_resource, "lending_limit"
                )
            )
        ]
        if lent:
            yield FindingRecord(
                about(queue),
                ("spec", "preemption", "reclaimWithinCohort"),
                f"Others can borrow its idle quota on {join_few(lent)}, and it never takes that "
                "back. Its own jobs may then wait, below its nominal quota, until theirs end.",
            )


def _takes_jobs(queue: QueueRecord, scene: RuleContext) -> bool:
    has_selector = queue.admission is not None and queue.admission.namespaces is not None
    return has_selector and queue.key not in scene.hierarchy.under_cycle


def _way_up(
    scene: RuleContext,
    quotas: Mapping[QueueKey, Mapping[FlavorResource, Quota]],
    key: QueueKey,
    flavor_resource: FlavorResource,
    limit: str,
) -> Iterator[tuple[QueueKey, QueueKey]]:
    """Each step from a queue to the cohort above it, until a limit of 0 bars the way."""
    while (above := scene.hierarchy.parent.get(key)) and (
        getattr(quotas[key].get(flavor_resource), limit, None) != 0
    ):
        yield key, above
        key = above


def _first_limits(queue: QueueRecord) -> dict[str, FieldPath]:
    found: dict[str, FieldPath] = {}
    for path, quota in quota_paths(queue):
        limits = {"borrowingLimit": quota.borrowing_limit, "lendingLimit": quota.lending_limit}
        for field in (name for name, limit in limits.items() if limit is not None):
            found.setdefault(field, (*path, field))
    return found
