"""Lists what differs between Volcano's releases, and tells what holds on a cluster.

The ranges come from the source of each tag from v1.7.0 to v1.15.1. No other module compares
releases. A test keeps the table in docs/volcano.md equal to this one."""

from collections.abc import Iterable

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import Releases, Setup, before, releases_for_tag, since
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.releases import ReleaseBehavior
from dashboard.schedulers.volcano.kinds import ROOT

VGPU_RESOURCES = frozenset(
    f"volcano.sh/vgpu-{part}" for part in ("memory", "memory-percentage", "cores")
)


class VolcanoBehavior(ReleaseBehavior):
    """Describes something that one unbroken range of Volcano's releases does."""

    def __init__(self, description: str, span: Releases) -> None:
        super().__init__(description, span)
        self.span = span

    def applies(self, cluster_state: ClusterState) -> bool | None:
        """Tell whether Volcano does this, or return None if its possible releases disagree."""
        return self.applies_in(possible_releases(cluster_state))

    def applies_in(self, possible: Releases) -> bool | None:
        answers = set(self.answers(possible, {}))
        return answers.pop() if len(answers) == 1 else None

    def assumption(self, is_assumed: bool) -> str:
        return self.word_assumption("Volcano", is_assumed)


# What is counted against a queue.
REPORTS_ALLOCATED = VolcanoBehavior("write a Queue's `status.allocated`", since(1, 7))
IGNORES_VGPU = VolcanoBehavior(
    "leave vGPU memory and cores out of every sum", since(1, 8) & before(1, 13)
)
ENQUEUE_CHECKS_EVERY_RESOURCE = VolcanoBehavior(
    "keep a job Pending while a resource that it does not request is overbooked", before(1, 10)
)
SKIPS_UNREADY_NODES = VolcanoBehavior(
    "leave the nodes that are not ready out of what queues share", before(1, 11)
)
CAPS_UNLISTED_DEVICES = VolcanoBehavior(
    "give a queue no share of a device if its `capability` lists only other devices",
    before(1, 8, 2),
)
HAS_CAPACITY_PLUGIN = VolcanoBehavior("have the capacity plugin and `spec.deserved`", since(1, 9))
HAS_QUEUE_TREE = VolcanoBehavior(
    "make the `root` queue, and leave the counts out of a Queue's status", since(1, 11)
)
WRITES_ROOT_DESERVED = VolcanoBehavior(
    "write the root's `spec.deserved`, and cap the root at the nodes' total",
    since(1, 11) & before(1, 14, 2),
)
READS_GROUP_MIN_MEMBER = VolcanoBehavior(
    "take `minMember` from the annotation `group-min-member`", since(1, 12)
)

# What the scheduler does, and what it says.
SAYS_IF_NODES_WERE_TRIED = VolcanoBehavior(
    "tell in a PodGroup's message why the nodes refused its pod", since(1, 10)
)
SAYS_UNDETERMINED = VolcanoBehavior(
    "call a pod `Undetermined` if no node was tried for it", before(1, 7)
)
HAS_NODEGROUP_PLUGIN = VolcanoBehavior("have the nodegroup plugin", since(1, 9))
NODEGROUP_HAS_OPTIONS = VolcanoBehavior(
    "follow the nodegroup plugin's `strict` and `enableHierarchy`", since(1, 13)
)
RECLAIMS_FOR_ANY_POD = VolcanoBehavior(
    "reclaim for any pending pod, even if its gang is ready", before(1, 11)
)
TRIES_NOMINATED_NODE = VolcanoBehavior(
    "first try the node on which others were evicted for a pod", since(1, 12)
)
PREEMPTS_ONCE = VolcanoBehavior("preempt no more for a pod that has such a node", since(1, 13))
HEEDS_CLOSING = VolcanoBehavior("start no waiting job in a Closing or Closed queue", since(1, 12))
REOPENS_CLOSING = VolcanoBehavior("open a queue that is still Closing", since(1, 11))
# v1.15.0 alone does not.
MOVES_RUNNING_TIME = VolcanoBehavior(
    "date a vcjob's `Running` condition anew whenever one of its pods changes", since(1, 14, 3)
)

# How the capacity plugin checks the tree of queues.
STALLS_ON_BAD_QUOTA = VolcanoBehavior(
    "stop all scheduling if a quota is above its parent's", since(1, 11) & before(1, 14)
)
TREE_CHECK_GOES_BY_DEMAND = VolcanoBehavior(
    "cut `deserved` to what a queue's pods request before that check", since(1, 11) & before(1, 12)
)
TREE_CHECK_DROPS_ZEROES = VolcanoBehavior(
    "take a parent's `deserved` of 0 as unlisted in that check", since(1, 11) & before(1, 12, 3)
)
TREE_CHECK_INHERITS_ALL = VolcanoBehavior(
    "let a child inherit all of its parent's caps in that check", since(1, 13) & before(1, 14)
)

# What the webhook refuses in a Queue.
WEBHOOK_COMPARES_FIELDS = VolcanoBehavior(
    "refuse a Queue unless guarantee ≤ deserved ≤ capability", since(1, 13)
)
WEBHOOK_CHECKS_TREE = VolcanoBehavior("refuse a quota that is above its parent's", since(1, 14))
WEBHOOK_CHECKS_EACH_RESOURCE = VolcanoBehavior(
    "make both of the webhook's checks resource by resource", since(1, 14, 2)
)


def tree_check_releases() -> list[Releases]:
    """Split the releases that check the tree into the ranges that check it alike."""
    return _split(
        STALLS_ON_BAD_QUOTA,
        [TREE_CHECK_GOES_BY_DEMAND, TREE_CHECK_DROPS_ZEROES, TREE_CHECK_INHERITS_ALL, IGNORES_VGPU],
    )


def webhook_releases() -> list[Releases]:
    """Split the releases whose webhook checks quota into the ranges that check it alike."""
    return _split(WEBHOOK_COMPARES_FIELDS, [WEBHOOK_CHECKS_TREE, WEBHOOK_CHECKS_EACH_RESOURCE])


def _split(whole: VolcanoBehavior, details: Iterable[VolcanoBehavior]) -> list[Releases]:
    spans = [behavior.span for behavior in (whole, *details)]
    edges = sorted({edge for span in spans for edge in (span.first, span.end)})
    parts = map(Releases, edges, edges[1:])
    return [part for part in parts if part.is_within(whole.span)]


def ignores_vgpu(cluster_state: ClusterState) -> bool | None:
    """Tell whether `IGNORES_VGPU` applies. Such an amount in a Queue's status disproves it."""
    if (verdict := IGNORES_VGPU.applies(cluster_state)) is not None:
        return verdict
    for queue in cluster_state.queues.values():
        for held in queue.reported.allocated or ():
            if held.amount and held.resource in VGPU_RESOURCES:
                return False
    return None


def ignored_resources(cluster_state: ClusterState) -> frozenset[str]:
    """Return what the model leaves out of its sums. In doubt it does, so as to block no job."""
    return frozenset() if ignores_vgpu(cluster_state) is False else VGPU_RESOURCES


def possible_releases(cluster_state: ClusterState) -> Releases:
    """Return the releases that may be running, by the Deployment's image or else by the Queues."""
    if tagged := releases_for_tag(cluster_state.setup.release):
        return tagged
    queues = cluster_state.queues
    if root := queues.get(QueueKey(Level.COHORT, ROOT)):
        return _releases_by_root_queue(root, cluster_state)
    if has_tree(queues.values()):
        return HAS_QUEUE_TREE.span
    if all(queue.reported.allocated is None for queue in queues.values()):
        return Releases(end=REPORTS_ALLOCATED.span.first)
    return Releases(REPORTS_ALLOCATED.span.first, HAS_QUEUE_TREE.span.first)


def by_tag_or_root(setup: Setup, has_root: bool) -> Releases:
    """Return the releases that may be running, where the Queues' records are not at hand."""
    if tagged := releases_for_tag(setup.release):
        return tagged
    return HAS_QUEUE_TREE.span if has_root else Releases(end=HAS_QUEUE_TREE.span.first)


def has_tree(queues: Iterable[QueueRecord]) -> bool:
    """Tell whether the queues are as from v1.11, which makes the root and gives each a parent."""
    return any(queue.parent or queue.name == ROOT for queue in queues)


def _releases_by_root_queue(root: QueueRecord, cluster_state: ClusterState) -> Releases:
    """Narrow the releases down by the root's `deserved`.

    Up to v1.14.1 the scheduler writes that field whenever it writes the root's status. An upgrade
    leaves the value in place, so it rules out no later release."""
    deserved = [bounds.deserved for bounds in root.bounds if bounds.deserved is not None]
    if not deserved and root.reported.allocated is not None:
        return Releases(first=WRITES_ROOT_DESERVED.span.end)
    if deserved and cluster_state.setup.capacity and not any(deserved):
        return since(1, 13)  # Before that it is always the nodes' total.
    return HAS_QUEUE_TREE.span
