"""Defines what a scheduler provides."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dashboard.domain.records import Setup
from dashboard.domain.workloads import WorkloadGroup, WorkloadRecord
from dashboard.kube.kinds import Kind
from dashboard.schedulers.cluster_state import ClusterState

if TYPE_CHECKING:  # `lint` starts sooner without them.
    from msgspec import Raw

    from dashboard.domain.edits import Edit, Subject
    from dashboard.domain.explanations import (
        AdmissionResult,
        AdmittedWorkload,
        Bottleneck,
        FitDetails,
        Obstacle,
    )
    from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
    from dashboard.domain.history.queue_settings import QueueSetting
    from dashboard.domain.intents import SettingKey
    from dashboard.domain.pending_queues import QueueOrder, ReportedPosition, RequestRange
    from dashboard.domain.queues import FlavorResource, Level, QueueKey, QueueRecord
    from dashboard.domain.records import FlavorRecord, Record, SupportRecord
    from dashboard.domain.stats import CohortSharing, QueueStats, QuotaRow
    from dashboard.kube.kinds import Right
    from dashboard.schedulers.changes import Availability, ObjectRef, PlannedChange
    from dashboard.schedulers.lookups import Lookups
    from dashboard.schedulers.manifests import JobManifest, Submission
    from dashboard.schedulers.rules import Rulebook
    from dashboard.schedulers.words import Words

Options = Mapping[str, str]

# The pattern and the form of an option that names one object.
NAMED_OBJECT = r"none|[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*", "NAMESPACE/NAME, or none"


class Option(NamedTuple):
    """A setting, which may differ by cluster."""

    name: str
    default: str
    pattern: str
    form: str  # The pattern, for people.

    def variable(self, scheduler: str) -> str:
        return f"QUEUEDECK_{scheduler}_{self.name}".upper()


class Table(Enum):
    QUEUES = auto()
    WORKLOADS = auto()
    WORKLOAD_PARTS = auto()
    FLAVORS = auto()
    SUPPORT = auto()
    SETUP = auto()


@dataclass(frozen=True)
class Source:
    """A kind that a scheduler reads."""

    kind: Kind
    table: Table
    loss: str  # What is lost while it cannot be read.
    required: bool = False  # Where it is not served, the scheduler is not installed.
    named_by: Option | None = None  # Only one object is read, whose NAMESPACE/NAME this gives.
    is_quiet: bool = False  # Only `doctor` tells when it cannot be read.

    @property
    def is_work(self) -> bool:
        return self.table in (Table.WORKLOADS, Table.WORKLOAD_PARTS)

    @property
    def bears_on_stats(self) -> bool:
        return self.is_work or self.table == Table.QUEUES

    @property
    def is_extra_part(self) -> bool:
        """Workloads are made of their other parts while it cannot be read."""
        return self.table == Table.WORKLOAD_PARTS and not self.required

    @property
    def is_vital(self) -> bool:
        """Whether a poll fails when it is refused."""
        return self.bears_on_stats and not self.is_extra_part

    def the_one(self, options: Options) -> tuple[str, str] | None:
        """Its namespace and name, unless the option switches it off."""
        namespace, _, name = (
            options[self.named_by.name].partition("/") if self.named_by else [""] * 3
        )
        return (namespace, name) if name else None


class PendingExplainer(Protocol):
    """Answers for the waiting work of one inventory. `key` is a workload's line key."""

    def order(self, cluster_queue: str) -> QueueOrder: ...

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        """All of them, and first the one that is its cause. Empty if it does not wait."""

    def asks(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        """What `invalidated` needs to know of this line."""

    def invalidated(
        self, earlier: Mapping[QueueKey, QueueStats], asks: Mapping[str, Sequence[RequestRange]]
    ) -> set[str]:
        """Of these settled lines, those whose causes may differ from the earlier figures'."""

    def fit_details(self, group: WorkloadGroup) -> FitDetails: ...

    def stake(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        """How much of it one of these workloads holds, has held or asks for."""

    def admission_result(
        self, group: WorkloadGroup, priority: int, holders: Sequence[AdmittedWorkload]
    ) -> AdmissionResult | Obstacle | None:
        """For a new workload with no obstacle but room. Else it would wait: for what its
        `obstacles` say, or for this further one."""


class StoredPart(NamedTuple):
    kind: str
    workload: WorkloadRecord
    is_gone: bool


class Actor(Protocol):
    """Turns edits into requests. `around` has every queue, and no workload."""

    # Titles by the name in `Edit.values`: of each flavor and resource, and of the whole queue.
    quota_fields: Mapping[str, str]
    queue_fields: Mapping[str, str]
    limit_fields: tuple[str, ...]  # Those to shrink a queue to. None may exceed the one before.
    zero_fields: tuple[str, ...]  # Those that are 0 where they are not set.

    def place(self, subject: Subject) -> ObjectRef:
        """The object that shows whether an edit is in force."""

    def offers(self, subject: Subject, setup: Setup) -> dict[str, Availability]:
        """Tell for each operation whether it suits the subject now, or why it never does."""

    def check(self, edit: Edit, subject: Subject, around: ClusterState) -> Edit:
        """Takes what someone typed, and gives it in full. Raises BadField."""

    def plan(self, edit: Edit, subject: Subject, around: ClusterState) -> PlannedChange:
        """Takes an edit that was checked, or that an earlier change has named."""

    def followers(self, queue: QueueRecord, around: ClusterState) -> list[QueueKey]:
        """Return the queues that Queuedeck must close and open along with this one."""

    def quota_of(
        self, queue: QueueRecord, around: ClusterState
    ) -> dict[FlavorResource, dict[str, Decimal | None]]:
        """What can be set, with the value of each of `quota_fields`."""

    def value_of(self, queue: QueueRecord, key: SettingKey) -> str | None:
        """Return a quantity, or the operation that leads to the queue's state.

        A queue that is closed only with its parent counts as open."""

    def refuses_jobs(self, queue: QueueRecord) -> bool:
        """Tell whether the queue is closed, by itself or with its parent."""

    def share_field(self, setup: Setup) -> str:
        """The one that a move of quota lowers and raises, unless it names another."""

    def right_for(self, operation: str, subject: Subject, options: Options) -> Right:
        """Return what the operation's usual request takes. Only its plan tells all requests."""

    def rights(self, options: Options) -> dict[Right, str]:
        """Each with what is lost without it."""


class PositionsApi(Protocol):
    """An API that tells a namespace's users their places in a line that they cannot read."""

    def paths(self, namespace: str, local_queue: str) -> list[str]:
        """One for each version, newest first."""

    def parse(self, answer: bytes) -> dict[str, ReportedPosition]:
        """By workload. Raises ValueError."""


class Reader(Protocol):
    """The part of a scheduler that needs no cluster."""

    name: str
    title: str
    sources: tuple[Source, ...]
    rulebook: Rulebook

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        """Takes any version of the kind. Raises ValueError for an object that makes no sense."""

    def set_up(self, options: Options, found: Mapping[Kind, Sequence[SupportRecord]]) -> Setup:
        """`found` has those of its `Table.SETUP` kinds that can be read now."""

    def assemble(self, parts: Sequence[StoredPart], setup: Setup) -> WorkloadRecord:
        """The workload that these objects of its `Table.WORKLOAD_PARTS` kinds make up."""

    def implied_queue(self, key: QueueKey) -> QueueRecord | None:
        """The queue that exists merely because others name it as their parent, if there is one."""

    def level_of(self, key: QueueKey, is_named_as_cohort: bool) -> str:
        """Where a queue belongs, given whether a queue has its name as the cohort above."""


class Scheduler(Reader, Protocol):
    words: Words
    lookups: Lookups
    actor: Actor
    positions_api: PositionsApi | None
    options: tuple[Option, ...]
    deployment: Option  # The one that names its own Deployment.
    # The levels of the queues that a workload names, with no local queue between. May be empty.
    direct_levels: tuple[Level, ...]
    shares_nodes: bool  # Whether a wait depends on the queues of other trees.

    def assess(self, cluster_state: ClusterState) -> dict[QueueKey, QueueStats]:
        """The state, counts and usage of each queue."""

    def counted_workloads(self, queues: Collection[QueueRecord]) -> Mapping[QueueKey, int | None]:
        """Return how many workloads each queue has at least, by its status, where that tells.

        None stands for a queue that is in use, but whose status has no count."""

    def settings_of(self, queue: QueueRecord) -> dict[QueueSetting, str]:
        """Those whose changes are listed, each as text. Empty where it is not set."""

    def explainer(
        self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]
    ) -> PendingExplainer:
        """It needs the work of the queues that it is asked about; with `shares_nodes`, of all."""

    def queue_named_by(self, manifest: JobManifest) -> str: ...

    def read_job(self, manifest: JobManifest) -> Submission:
        """Raises ValueError."""

    def priority_classes(self, cluster_state: ClusterState) -> dict[str, int]:
        """With the empty name for a job that has none."""

    def foresee(
        self, job: Submission, queue: QueueKey, parent: str, priority: int
    ) -> WorkloadGroup:
        """The workload that the job would become, if it were submitted to that queue now."""

    def quota_rows(
        self, stats: Mapping[QueueKey, QueueStats], wanted: Iterable[QueueKey], setup: Setup
    ) -> dict[QueueKey, list[QuotaRow]]:
        """Adds headroom. `stats` has the wanted queues, and every cohort and cluster queue.

        Unless it `shares_nodes`, those that lend all, above no wanted one, may be left out.
        """

    def totals(self, stats: Mapping[QueueKey, QueueStats], setup: Setup) -> list[QuotaRow]:
        """What these whole trees have allocated, with what there is in all as `maximum`.

        `stats` may lack the cluster queues of the cohorts that it has."""

    def quota_notes(self, key: QueueKey, rows: Sequence[QuotaRow], setup: Setup) -> list[str]:
        """Why figures of these rows are unknown, or are not what they seem."""

    def sharing(
        self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats], cohort: QueueKey
    ) -> CohortSharing:
        """Takes the cohort's tree, and the first that could start of each line.

        Of other trees' cluster queues, one for each value of `shares_fairly` is enough."""

    def flavor_deletion(self, flavor: FlavorRecord, users: Mapping[QueueKey, QueueStats]) -> str:
        """What deleting it would do, given the queues that list or hold it."""

    def simulate(
        self,
        cluster_state: ClusterState,
        work: Sequence[WorkloadInfo],
        proposed_change: ProposedChange,
    ) -> Forecast:
        """`cluster_state` has whole trees with their local queues, and `work` all in them."""
