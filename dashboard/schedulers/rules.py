"""What a rule about configuration is, and what it looks at: a cluster, or a set of files."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import SupportRecord
from dashboard.domain.setup import Setup
from dashboard.domain.spelling import Speller
from dashboard.kube.kinds import Kind
from dashboard.schedulers.inventory import ClusterState

UNSTATED = "?"  # Starts a stand-in for a namespace that files leave to be set later.


class Occupant(NamedTuple):
    """An object that stands in a queue, whether or not its job has ended."""

    about: ObjectName
    queue: str
    state: str


@dataclass
class RuleContext:
    cluster_state: ClusterState
    is_live: bool = True  # If not, these are files, which may hold only a part of a cluster.
    unseen: Collection[str] = ()  # Kinds that the files lack, or have where they cannot be read.
    defined_in: Mapping[ObjectName, str] = field(default_factory=dict)  # In any cluster's files.
    needed_flavors: Collection[str | None] = ()  # By workloads, or by queues that are not here.
    occupants: Sequence[Occupant] = ()  # At least those of cohorts, and of queues that are closing.
    _spellers: dict[str, Speller] = field(default_factory=dict)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy({each.key: each.parent_key for each in self.queues()})

    def queues(self, *levels: Level) -> list[QueueRecord]:
        queues = self.cluster_state.queues
        return [queues[key] for key in sorted(queues) if not levels or key.level in levels]

    def has_all(self, *kinds: Kind) -> bool:
        """Whether no object of these kinds is there that could not be read."""
        return {kind for kind, *_ in self.cluster_state.unreadable}.isdisjoint(
            kind.name for kind in kinds
        )

    def lacks(self, kind: Kind, name: str, known: Collection[str]) -> bool:
        return name not in known and not self.cluster_state.may_hide(kind, name)

    def as_missing(
        self, finding: FindingRecord, kind: Kind, known: Collection[str]
    ) -> FindingRecord:
        """Completes the finding that no object of the kind has its topic as a name."""
        caveat = "Fine if it is applied from other files." * (kind.name in self.unseen)
        if file := self.defined_in.get(ObjectName(kind.name, "", finding.topic)):
            caveat = f"It is only in {file}, which seems to be for another cluster."
        asides = (finding.aside, self.suggestion(kind.name, finding.topic, known), caveat)
        return finding._replace(
            aside=" ".join(filter(None, asides)),
            severity=Severity.WARNING if caveat else finding.severity,
        )

    def suggestion(self, of: str, name: str, known: Collection[str]) -> str:
        """`known` is the same whenever `of` is."""
        if of not in self._spellers:
            self._spellers[of] = Speller(known)
        near = self._spellers[of].nearest(name)
        return f"Did you mean {near}?" if near else ""


Check = Callable[[RuleContext], Iterable[FindingRecord]]


@dataclass(frozen=True)
class Rule:
    name: str  # Programs rely on it.
    severity: Severity  # The worst that its findings have.
    title: str
    about: str  # For the reference: when it fires, and what goes wrong.
    fix: str
    needs: tuple[Kind, ...] = ()  # While one cannot be read, its earlier findings stand.
    heeds: tuple[Kind, ...] = ()  # The same, but it does without one that was never read.
    stops_all: bool = False  # What it finds can hold up every queue.
    # It is given some cluster queues, their local queues and their work. Others get all queues.
    reads_work: bool = False
    check: Check = lambda scene: ()

    def __call__(self, check: Check) -> "Rule":
        """As a decorator."""
        return replace(self, check=check)

    def can_judge(self, outdated: Set[Kind], unread: Set[Kind]) -> bool:
        return outdated.isdisjoint(self.needs) and (outdated - unread).isdisjoint(self.heeds)

    def findings(self, scene: RuleContext) -> Iterator[FindingRecord]:
        return map(self.claim, self.check(scene))

    def claim(self, finding: FindingRecord) -> FindingRecord:
        return finding._replace(
            rule=self.name, severity=finding.severity or self.severity, fix=finding.fix or self.fix
        )


class Flag(NamedTuple):
    """An option of `lint`, for what the files may not tell."""

    name: str
    help: str
    choices: tuple[str, ...] = ()  # With none, it takes no value.


class Rulebook(NamedTuple):
    rules: tuple[Rule, ...]
    flag: Flag
    settings_in: Callable[[Any], list[Any]]  # The scheduler's own, in an object of any kind.
    # The setup of files: from the flag's value, those settings, and `Inventory.support`.
    configure: Callable[[str, Sequence[Any], Mapping[str, Mapping[str, SupportRecord]]], Setup]


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """Those whose checks the modules define, in that order."""
    return tuple(
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, Rule) and each.check.__module__ == module.__name__
    )


def stated(namespace: str) -> str:
    return "" if namespace.startswith(UNSTATED) else namespace


def say_name(namespace: str, name: str) -> str:
    return f"{stated(namespace)}/{name}".lstrip("/")
