"""What a scheduler provides. Every method is a pure function."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from msgspec import Raw

from dashboard.domain.figures import Figures, QuotaRow
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord, Record
from dashboard.domain.workloads import WorkloadGroup
from dashboard.kube.kinds import Kind


class Table(Enum):
    QUEUES = auto()
    WORKLOADS = auto()
    FLAVORS = auto()
    SUPPORT = auto()


@dataclass(frozen=True)
class Source:
    """A kind that a scheduler reads."""

    kind: Kind
    table: Table
    required: bool = False  # Where it is not served, the scheduler is not installed.

    @property
    def bears_on_figures(self) -> bool:
        return self.table in (Table.QUEUES, Table.WORKLOADS)


@dataclass(frozen=True)
class Inventory:
    """Whole trees of queues, and the unfinished work in them."""

    queues: Mapping[QueueKey, QueueRecord]
    workloads: Sequence[WorkloadGroup]
    flavors: Mapping[str, FlavorRecord]
    unread: frozenset[Kind] = frozenset()  # Never read in full.
    outdated: frozenset[Kind] = frozenset()  # Unread, or refused now: absence proves nothing.


@dataclass(frozen=True)
class Change:
    """An action, as the request that carries it out."""

    kind: Kind
    setting: str
    before: str
    after: str
    result: str  # What the queue then is, such as "paused".
    merge_patch: dict[str, Any]
    effects: tuple[str, ...]  # What to know before confirming.


class Scheduler(Protocol):
    name: str
    title: str
    sources: tuple[Source, ...]
    # Words for each label of `Progress.detail`, and for each eviction reason.
    detail_words: Mapping[str, str]
    eviction_words: Mapping[str, str]
    why_counts_differ: str  # Between its own status and its workloads.

    def parse(self, kind: Kind, raw: bytes | Raw) -> Record:
        """Takes any version of the kind. Raises ValueError for an object that makes no sense."""

    def implied_queue(self, key: QueueKey) -> QueueRecord | None:
        """The queue that exists merely because others name it as their parent, if there is one."""

    def assess(self, inventory: Inventory) -> dict[QueueKey, Figures]:
        """The state, counts and usage of each queue."""

    def quota_rows(
        self, figures: Mapping[QueueKey, Figures], wanted: Iterable[QueueKey]
    ) -> dict[QueueKey, list[QuotaRow]]:
        """Adds headroom. `figures` has the wanted queues, and every cohort and cluster queue."""

    def actions(self, queue: QueueRecord) -> dict[str, bool]:
        """The actions that this queue has, and whether each is the one to offer as it stands."""

    def plan(self, action: str, queue: QueueRecord) -> Change:
        """Takes one of the queue's `actions`."""
