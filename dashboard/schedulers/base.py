"""Defines what a scheduler provides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dashboard.domain.placement import Placement
from dashboard.domain.records import Setup
from dashboard.domain.workloads import SchedulingStatus, WorkloadGroup, WorkloadRecord
from dashboard.kube.kinds import Kind
from dashboard.schedulers.cluster_state import ClusterState

if TYPE_CHECKING:  # `lint` starts sooner without them.
    from msgspec import Raw

    from dashboard.domain.devices import DeviceClassRecord, QuotaNames
    from dashboard.domain.edits import Edit, TargetRecord
    from dashboard.domain.explanations import AdmissionResult, Bottleneck, FitDetails, Obstacle
    from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
    from dashboard.domain.history.queue_settings import QueueSetting
    from dashboard.domain.intents import SettingKey
    from dashboard.domain.node_fit import PodsToPlace
    from dashboard.domain.nodes import NodeRecord, NodeTotals
    from dashboard.domain.pending_queues import QueueOrder, ReportedPosition, RequestRange
    from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord, Quota
    from dashboard.domain.records import FlavorRecord, Record, SupportRecord
    from dashboard.domain.stalls import Stall
    from dashboard.domain.stats import CohortSharing, QueueStats, QuotaRow
    from dashboard.domain.workloads import WorkloadProgress
    from dashboard.kube.kinds import Right
    from dashboard.schedulers.changes import Availability, ObjectRef, PlannedChange, QuotaAmounts
    from dashboard.schedulers.lookups import Lookups
    from dashboard.schedulers.manifests import JobManifest
    from dashboard.schedulers.rules import Rulebook
    from dashboard.schedulers.simulation import SimulatedScheduler
    from dashboard.schedulers.stalls import StallContext
    from dashboard.schedulers.submissions import NamedQueue, Submission
    from dashboard.schedulers.words import Words

Options = Mapping[str, str]
# This takes a kind and NAMESPACE/NAME, and returns the object unless it is absent or forbidden.
GetObject = Callable[[Kind, str], bytes | None]

# These are the `pattern` and the `form` of an option that names one object.
NAMED_OBJECT = r"none|[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*", "NAMESPACE/NAME, or none"


class Option(NamedTuple):
    """Describes a setting of a scheduler, which may differ by cluster."""

    name: str
    default: str
    pattern: str
    form: str  # This describes the pattern to people.

    def variable(self, scheduler: str) -> str:
        return f"QUEUEDECK_{scheduler}_{self.name}".upper()


class Table(Enum):
    QUEUES = auto()
    WORKLOADS = auto()
    WORKLOAD_PARTS = auto()
    FLAVORS = auto()
    SUPPORT = auto()
    SETUP = auto()
    NODES = auto()
    PODS = auto()
    DEVICES = auto()


@dataclass(frozen=True)
class Source:
    """Describes a kind that is read for a scheduler."""

    kind: Kind
    table: Table
    loss: str  # This says what is lost while the kind cannot be read.
    required: bool = False  # Where it is not served, the scheduler is not installed.
    named_by: Option | None = None  # Only one object is read, whose NAMESPACE/NAME this gives.
    # While that option has its default, the first of these finds the object's NAMESPACE/NAME on
    # a cluster, and the second tells the object in a dump, whatever its name.
    locate: Callable[[Options, GetObject], str] | None = None
    recognizes: Callable[[SupportRecord], bool] | None = None
    is_optional_in_dumps: bool = False  # A dump that has none of this kind says nothing about it.
    is_quiet: bool = False  # Only `doctor` tells when it cannot be read.
    is_named_by_jobs: bool = False  # A job's manifest names a queue of this kind.

    @property
    def is_workload(self) -> bool:
        return self.table in (Table.WORKLOADS, Table.WORKLOAD_PARTS)

    @property
    def is_shared(self) -> bool:
        """Tell whether the kind is read and stored once for all schedulers of a cluster."""
        return self.table in (Table.NODES, Table.PODS, Table.DEVICES)

    @property
    def affects_stats(self) -> bool:
        return self.is_workload or self.table == Table.QUEUES

    @property
    def is_extra_part(self) -> bool:
        """Tell whether workloads can be made of their other parts while this kind is unreadable."""
        return self.table == Table.WORKLOAD_PARTS and not self.required

    @property
    def is_vital(self) -> bool:
        """Tell whether a poll fails if it may not read this kind."""
        return self.affects_stats and not self.is_extra_part

    def only_object(self, options: Options) -> tuple[str, str] | None:
        """Return the namespace and name of the only object to read, if an option names one."""
        namespace, _, name = (options[self.named_by.name] if self.named_by else "").partition("/")
        return (namespace, name) if name else None


class Invalidation(Protocol):
    """Lets a poll skip the queues whose pending causes a change in free quota cannot reach."""

    def request_ranges(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        """Return the sizes that wait in a queue. A poll stores them, and passes them back below."""

    def invalidated(
        self, earlier: Mapping[QueueKey, QueueStats], ranges: Mapping[str, Sequence[RequestRange]]
    ) -> set[str]:
        """Return the queues whose pending causes must be recomputed because free quota changed."""


class PendingExplainer(Protocol):
    """Explains why workloads wait, by trying each on the scheduler's `Snapshot`."""

    invalidation: Invalidation | None = None

    def order(self, cluster_queue: str) -> QueueOrder:
        """Return what orders the queue's pending workloads, besides their own sort keys."""

    def obstacles(self, group: WorkloadGroup, sort_key: str) -> list[Obstacle]:
        """Return all that stops a workload, its cause first. The list is empty once it runs."""

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        """Return what a workload needs of each resource, beside what is available to it."""

    def amount_of(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        """Return how much of the bottleneck one of these workloads holds, has held or requests."""

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | Obstacle | None:
        """Tell how a new workload, which only a lack of capacity could stop, starts at once.

        `holders` are the workloads that hold quota. With None, preemption is not considered.
        If it would wait, return None where `obstacles` gives the reason, or else that reason."""


class NeededPods(NamedTuple):
    """Describes the pods that a workload which holds quota needs to have on nodes."""

    pod_sets: Mapping[str, PodsToPlace]  # By name. It is empty if their templates are unknown.
    gang: int | None = None  # It needs only so many, but all at once. With None, it has no gang.
    refusal: str = ""  # The scheduler's message on the workload, if that is about the nodes.
    needs_all: bool = True  # It is known to need every pod of `pod_sets`.
    may_run_elsewhere: bool = False  # Its pods may be on another cluster.
    is_provisioned: bool = False  # An autoscaler is asked for its nodes before it is admitted.


class StoredPart(NamedTuple):
    """Holds one of the objects that make up a workload, such as a vcjob or its PodGroup."""

    kind: str
    workload: WorkloadRecord
    is_gone: bool


class Actor(Protocol):
    """Turns edits into requests. The `state` that it is given has every queue, and no workload."""

    # These title what can be set for each flavor and resource, by its name in `Edit.values`.
    quota_fields: Mapping[str, str]
    limit_fields: tuple[str, ...]  # Shrinking lowers these. None may exceed the one before.

    # The rest of the attributes are optional capabilities.
    queue_fields: Mapping[str, str] = {}  # These title what can be set for a queue as a whole.
    zero_fields: tuple[str, ...] = ()  # These quota fields are 0 where they are not set.
    movable_fields: Mapping[str, str] = {}  # A move of quota offers a choice among these.
    # Gives the queues that Queuedeck must close and open along with this one, where the scheduler
    # does not do that itself.
    closing_with: Callable[[QueueRecord, ClusterState], list[QueueKey]] | None = None

    def ref(self, target: TargetRecord) -> ObjectRef:
        """Return the object that shows whether an edit of the target is in force."""

    def operations_for(self, target: TargetRecord, setup: Setup) -> dict[str, Availability]:
        """Tell for each operation whether it suits the target now, or why it never does."""

    def check(self, edit: Edit, target: TargetRecord, state: ClusterState) -> Edit:
        """Validate and complete an edit that someone has typed, or raise BadField."""

    def plan(self, edit: Edit, target: TargetRecord, state: ClusterState) -> PlannedChange:
        """Plan an edit that was checked, or that an earlier change has named."""

    def editable_quota(self, queue: QueueRecord, state: ClusterState) -> QuotaAmounts:
        """Return each flavor and resource that can be set, with the values of `quota_fields`."""

    def value_of(self, queue: QueueRecord, key: SettingKey) -> str | None:
        """Return a quantity, or the operation that leads to the queue's state.

        A queue that is closed only with its parent counts as open."""

    def refuses_jobs(self, queue: QueueRecord) -> bool:
        """Tell whether the queue is closed, by itself or with its parent."""

    def field_to_move(self, setup: Setup) -> str:
        """Return the quota field that a move of quota lowers and raises by default."""

    def right_for(self, operation: str, target: TargetRecord, options: Options) -> Right:
        """Return the right that the operation usually needs. Only its plan tells all of them."""

    def rights(self, options: Options) -> dict[Right, str]:
        """Return all rights that actions need, each with what is lost without it."""


class PositionsApi(Protocol):
    """Tells a namespace's users their positions among pending workloads that they cannot list."""

    def paths(self, namespace: str, local_queue: str) -> list[str]:
        """Return the path to request in each version of the API, newest first."""

    def parse(self, answer: bytes) -> dict[str, ReportedPosition]:
        """Return the positions by workload name. Raise ValueError for a malformed answer."""


class FairSharing(NamedTuple):
    """Describes how the members of a cohort share its unused quota."""

    description: str
    # It takes the cohort's tree, with the first workload that could start in each queue. Of the
    # cluster queues of other trees, it needs one for each value of `shares_fairly`.
    shares: Callable[[ClusterState, Mapping[QueueKey, QueueStats], QueueKey], CohortSharing]


class Reader(Protocol):
    """Reads a scheduler's objects. This is all that `lint` loads."""

    name: str
    title: str
    sources: tuple[Source, ...]
    rulebook: Rulebook
    pod_sets_field: str  # This list in a workload's `spec` has its pod templates.

    # The rest of the attributes are optional capabilities.
    # Joins the objects of the `Table.WORKLOAD_PARTS` kinds into one workload.
    assemble: Callable[[Sequence[StoredPart], Setup], WorkloadRecord] | None = None
    # Gives the queue that exists merely because another names it as its parent, if there is one.
    implied_queue: Callable[[QueueKey], QueueRecord | None] | None = None
    # Gives a queue's level by whether it has children, where one kind serves for two levels.
    level_of: Callable[[bool], Level] | None = None
    # Adds to the setup what the scheduler derives from the nodes.
    with_nodes: Callable[[Setup, Sequence[NodeRecord]], Setup] | None = None
    # Gives a workload those parts of its stored status that have only flapped, given the flavors.
    steadied: (
        Callable[
            [WorkloadRecord, SchedulingStatus, Mapping[str, FlavorRecord], Setup], WorkloadRecord
        ]
        | None
    ) = None

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        """Parse any version of the kind. Raise ValueError for an object that makes no sense."""

    def set_up(self, options: Options, objects: Mapping[Kind, Sequence[SupportRecord]], /) -> Setup:
        """Work out the scheduler's setup from the `Table.SETUP` objects that could be read."""

    def quota_names_of_devices(
        self, setup: Setup, classes: Sequence[DeviceClassRecord], /
    ) -> QuotaNames:
        """Return the resource names under which its quotas have DRA's devices."""


# Tells whether pods with this placement select and tolerate a flavor of a resource.
SuitsFlavor = Callable[[str | None, str, Placement], bool]


class Model(Protocol):
    """Computes what the scheduler does with its queues and workloads."""

    def assess(self, cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
        """Return the state, counts and usage of each queue."""

    def quota_root(self, hierarchy: Hierarchy, key: QueueKey) -> QueueKey | None:
        """Return the top of the queues that compete with this one, or None if all queues do."""

    def quota_rows(
        self,
        stats: Mapping[QueueKey, QueueStats],
        wanted: Iterable[QueueKey],
        setup: Setup,
        nodes: NodeTotals | None = None,
    ) -> dict[QueueKey, list[QuotaRow]]:
        """Add what is available, the maximum and what is lent to the usage of the wanted queues.

        `stats` has those, and every cohort and cluster queue. It may lack a cluster queue that
        has a `quota_root`, has no lending limit, and is above no wanted queue. `nodes` is given
        only to a scheduler that has `follow_pods`."""

    def totals(self, stats: Mapping[QueueKey, QueueStats], setup: Setup) -> list[QuotaRow]:
        """Return what these whole trees have allocated, with what there is in all as `maximum`.

        `stats` may lack the cluster queues of the cohorts that it has."""

    def explainer(
        self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]
    ) -> PendingExplainer:
        """Prepare to explain the pending workloads in `cluster_state`.

        That needs the workloads of the queues in question, or all if `quota_root` is None."""

    def needed_pods(
        self, group: WorkloadGroup, progress: WorkloadProgress, state: ClusterState, /
    ) -> NeededPods | None:
        """Return the pods that a workload which holds quota needs, or None if it has none yet."""

    def find_stalls(self, context: StallContext) -> list[Stall]:
        """Return what keeps the scheduler from starting work in any queue."""

    def simulated_scheduler(
        self, cluster_state: ClusterState, workloads: Sequence[WorkloadInfo], /
    ) -> SimulatedScheduler:
        """Start from this state a model of the scheduler that can be stepped through time."""

    def simulate(
        self, state: ClusterState, workloads: Sequence[WorkloadInfo], change: ProposedChange, /
    ) -> Forecast:
        """Preview a change, given whole trees with their local queues and unfinished workloads."""


class Scheduler(Reader, Model, Protocol):
    words: Words
    lookups: Lookups
    actor: Actor
    options: tuple[Option, ...]
    deployment: Option  # This option names the scheduler's own Deployment.
    # These are the levels of the queues that a job can name. It runs only under the first.
    named_levels: tuple[Level, ...]
    # It counts pods that exist, and so have their namespace's defaults, rather than templates.
    counts_created_pods: bool = False

    # The rest of the attributes are optional capabilities.
    positions_api: PositionsApi | None = None
    fair_sharing: FairSharing | None = None
    # Tells whether a workload keeps its place in the queue after an eviction for unready pods.
    requeues_by_creation: Callable[[Setup], bool] | None = None
    # Adds to the setup what the workloads show of a configuration that cannot be read.
    observed_setup: Callable[[ClusterState], Setup] | None = None
    # Prepares to match pods with the flavors of a queue that has these quotas.
    flavor_matcher: Callable[[Sequence[Quota], ClusterState], SuitsFlavor] | None = None
    # Says what deleting a flavor would do, given the queues that list or hold it.
    flavor_deletion: Callable[[FlavorRecord, Mapping[QueueKey, QueueStats]], str] | None = None
    # Gives all quota of each resource, where that is not the nominal quota of the trees' roots.
    total_quota: Callable[[Mapping[QueueKey, QueueStats], Setup], dict[str, Decimal]] | None = None
    # Tells whether a cluster queue's jobs may run on the nodes of other clusters.
    runs_elsewhere: Callable[[QueueRecord, ClusterState], bool] | None = None
    # Gives the node labels of a flavor's topology, from the widest level to the narrowest.
    topology_levels: Callable[[FlavorRecord, ClusterState], Sequence[str]] | None = None
    # Sums, by node, what the workloads that hold quota have been assigned there.
    assigned_usage: Callable[[ClusterState], Mapping[str, dict[str, Decimal]]] | None = None
    # Says why numbers in a queue's quota table are unknown, or are not what they seem.
    # Its last argument says why nodes or pods are unknown, if they are.
    quota_notes: Callable[[QueueKey, Sequence[QuotaRow], Setup, str], list[str]] | None = None
    # Updates all queues' stats from `queue_pods`. With this, a workload holds what its pods do.
    follow_pods: (
        Callable[[ClusterState, Mapping[QueueKey, QueueStats]], dict[QueueKey, QueueStats]] | None
    ) = None

    def counted_workloads(self, queues: Collection[QueueRecord]) -> Mapping[QueueKey, int | None]:
        """Return how many workloads each queue has at least, by its status, where that tells.

        None stands for a queue that is in use, but whose status has no count."""

    def settings_of(self, queue: QueueRecord) -> dict[QueueSetting, str]:
        """Return the settings whose changes are listed, as text that is empty if one is unset."""

    def queue_named_by(self, manifest: JobManifest) -> NamedQueue:
        """Return the queue that a job's manifest asks for. Raise ValueError for an invalid job."""

    def routing_faults(
        self, manifest: JobManifest | None, queue: QueueKey, state: ClusterState
    ) -> Iterable[str]:
        """Return each reason why a job, with this manifest if any, would not reach the queue."""

    def read_job(self, manifest: JobManifest, cluster_state: ClusterState) -> Submission:
        """Read what a job would request. Raise ValueError if the scheduler would not take it."""

    def priority_classes(self, cluster_state: ClusterState) -> dict[str, int]:
        """Return the value of each priority class. The empty name is for a job that has none."""

    def workload_for(
        self, job: Submission, queue: QueueKey, parent: str, priority: int
    ) -> WorkloadGroup:
        """Return the workloads that the job would become if it were submitted to that queue now."""
