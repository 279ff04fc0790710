"""Defines the rules that check configuration, in a cluster or in a set of files."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from dashboard.domain.capacity import FlavorFacts
from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import format_number, is_in_bytes, parse_quantity
from dashboard.domain.queues import Hierarchy, Level, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.spelling import NameSuggester
from dashboard.domain.stalls import StallReason, lasting
from dashboard.domain.workloads import GroupMember, WorkloadGroup
from dashboard.kube.kinds import CONFIG_MAP, DEPLOYMENT, NODE, Kind
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.wire import TYPE_WORDS

UNSTATED = "?"  # This starts the stand-in for a namespace that files leave to be set later.
_LEAST_BYTES = 2**20
_DEVICE = re.compile(r"(.*/)?gpu|nvidia\.com/mig-.*")
_NO_LIMIT = re.compile(r"(10{5,}|9{5,})\D+")
_ROUND_NUMBER = re.compile(r"(10*|9{3,})[MGTPE]")
_TYPE_MISMATCH = re.compile(r"Expected `(.*)`, got `(.*)`")
_ERROR_WITH_PATH = re.compile(r"(.*) - at `\$(.*)`", re.DOTALL)
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")


class QueuedObject(NamedTuple):
    """Names an object that is in a queue, such as a PodGroup, whether or not its job has ended."""

    about: ObjectName
    queue: str
    state: str


@dataclass
class RuleContext:
    """Holds all that a rule can look at."""

    cluster_state: ClusterState
    is_live: bool = True  # If not, these are files, which may hold only a part of a cluster.
    unseen: Collection[str] = ()  # Kinds that the files lack, or have where they cannot be read.
    defined_in: Mapping[ObjectName, str] = field(default_factory=dict)  # In any cluster's files.
    # By kind, this matches the names that the objects with a placeholder in theirs may get.
    unrendered_names: Mapping[str, re.Pattern[str]] = field(default_factory=dict)
    needed_flavors: Collection[str | None] = ()  # By workloads, or by queues that are not here.
    occupants: Sequence[QueuedObject] = ()  # At least those of cohorts and of closing queues.
    flavor_facts: Mapping[str, FlavorFacts] = field(default_factory=dict)  # Files have none.
    # Only the rules about workloads get these two, and only on a cluster.
    now: datetime | None = None
    members_of: Callable[[Sequence[WorkloadGroup]], Sequence[GroupMember]] = lambda groups: ()
    _suggesters: dict[str, NameSuggester] = field(default_factory=dict)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy({queue.key: queue.parent_key for queue in self.queues()})

    def queues(self, *levels: Level) -> list[QueueRecord]:
        queues = self.cluster_state.queues
        return [queues[key] for key in sorted(queues) if not levels or key.level in levels]

    def has_all(self, *kinds: Kind) -> bool:
        """Tell whether every object of these kinds could be parsed."""
        unreadable_kinds = {kind for kind, *_ in self.cluster_state.unreadable}
        return unreadable_kinds.isdisjoint(kind.name for kind in kinds)

    def lacks(self, kind: Kind, name: str, known: Collection[str]) -> bool:
        if name in known or self.cluster_state.may_hide(kind, name):
            return False
        pattern = self.unrendered_names.get(kind.name)
        return not (pattern and pattern.fullmatch(name))

    def as_missing(
        self, finding: FindingRecord, kind: Kind, known: Collection[str]
    ) -> FindingRecord:
        """Add hints to the finding that the object named in its `topic` does not exist."""
        caveat = "Fine if it is applied from other files." if kind.name in self.unseen else ""
        if file := self.defined_in.get(ObjectName(kind.name, "", finding.topic)):
            caveat = f"It is only in {file}, which seems to be for another cluster."
        asides = (finding.aside, self.suggestion(kind.name, finding.topic, known), caveat)
        severity = Severity.WARNING if caveat else finding.severity
        return finding._replace(aside=" ".join(filter(None, asides)), severity=severity)

    def suggestion(self, category: str, name: str, known: Collection[str]) -> str:
        """Suggest a known name for a misspelt one. The known names are cached by category."""
        if category not in self._suggesters:
            self._suggesters[category] = NameSuggester(known)
        similar = self._suggesters[category].nearest(name)
        return f"Did you mean {similar}?" if similar else ""


_CheckFunction = Callable[[RuleContext], Iterable[FindingRecord]]


@dataclass(frozen=True)
class Rule:
    name: str  # Programs rely on this name.
    severity: Severity  # This is the worst severity that its findings have.
    title: str
    about: str  # This tells in docs/rules.md when it fires, and what goes wrong.
    fix: str
    needs: tuple[Kind, ...] = ()  # While one of these cannot be read, its earlier findings stand.
    needs_once_read: tuple[Kind, ...] = ()  # These count as `needs` once they have been read.
    stops_all: bool = False  # What it finds can hold up every queue.
    # It is given some cluster queues, their local queues and workloads. Others get all queues.
    reads_workloads: bool = False
    marks_not_ready: bool = False  # A running workload that it finds is listed as not ready.
    check: _CheckFunction = lambda context: ()

    def __call__(self, check: _CheckFunction) -> "Rule":
        """Decorate the function that finds the rule's faults."""
        return replace(self, check=check)

    def can_run(self, outdated: Set[Kind], unread: Set[Kind]) -> bool:
        gone_stale = outdated - unread
        return outdated.isdisjoint(self.needs) and gone_stale.isdisjoint(self.needs_once_read)

    def findings(self, context: RuleContext) -> Iterator[FindingRecord]:
        return map(self.complete, self.check(context))

    def complete(self, finding: FindingRecord) -> FindingRecord:
        """Fill in the rule's name, and its severity and fix where the finding has none."""
        severity, fix = finding.severity or self.severity, finding.fix or self.fix
        return finding._replace(rule=self.name, severity=severity, fix=fix)


class Flag(NamedTuple):
    """Describes an option of `lint` that says what the files may not tell."""

    name: str
    help: str
    choices: tuple[str, ...] = ()  # With none, it takes no value.


class Rulebook(NamedTuple):
    rules: tuple[Rule, ...]
    flag: Flag
    settings_in: Callable[[Any], list[Any]]  # This finds the scheduler's configuration in YAML.
    configure: Callable[[str, Sequence[Any]], Setup]  # It takes the flag's value, and those.


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """Return the rules whose checks the modules define, in that order."""
    return tuple(
        rule
        for module in modules
        for rule in vars(module).values()
        if isinstance(rule, Rule) and rule.check.__module__ == module.__name__
    )


def stated_namespace(namespace: str) -> str:
    """Return the namespace, or "" if it only stands in for one that the files leave out."""
    return "" if namespace.startswith(UNSTATED) else namespace


def full_name(namespace: str, name: str) -> str:
    return f"{stated_namespace(namespace)}/{name}".lstrip("/")


IMPLAUSIBLE_UNIT = Rule(
    "implausible-unit",
    Severity.ERROR,
    "A unit that cannot be meant",
    "A byte suffix on `gpu`, `*/gpu`, a MIG device, `cpu` or `pods` makes a quota that limits "
    "nothing. `512m` of memory is half a byte, in which no job fits. It is a warning for what may "
    "stand for no limit, such as `1G`, and for a plain number of bytes below 1 MiB.",
    "Write a count with no suffix, and memory as in `512Mi`.",
)
MISSPELT_RESOURCE = Rule(
    "misspelt-resource",
    Severity.WARNING,
    "A resource's name is a near miss of a known one",
    "Such as `nvidia.com/gpus`, `nvidia.com/GPU`, `gpu` or `cpus`. The resource that was meant has "
    "no quota, so Kueue admits no job that asks for it, and Volcano sets it no limit. A name is "
    "left alone if a queue holds some of it, Volcano's nodes have it, or Kueue's configuration "
    "defines it. Where Volcano's nodes are known, `resource-on-no-node` reports it.",
    "Correct the name.",
    needs_once_read=(CONFIG_MAP, NODE),
)
UNREADABLE = Rule(
    "unreadable-object",
    Severity.ERROR,
    "An object cannot be read",
    "A field has the wrong type, a required one is missing, an amount is no quantity, or the kind "
    "or API group is misspelt. The API "
    "server refuses such a file. It is a warning for an API version that Queuedeck does not know, "
    "and on a cluster, where figures leave the object out or use its last readable state.",
    "Correct the field that is named.",
)
UNRENDERED = Rule(
    "unrendered-template",
    Severity.ERROR,
    "A placeholder was not filled in",
    "Only in files. A name or a field of the spec has `${NAME}`, `{{ … }}` or the like, so the "
    "object cannot be applied as it is. The finding names the fields that are not checked.",
    "Check the rendered output, as in `helm template . | queuedeck lint -` or "
    "`envsubst < FILE | queuedeck lint -`.",
)
UNREAD_QUEUE = Rule(
    "unread-queue",
    Severity.ERROR,
    "A queue is where it cannot be checked",
    "Only in files. A file that is skipped, such as a `.yaml.j2`, `.tf` or hidden one, seems to "
    "hold a queue object, or one is nested in another object, such as a policy, Helm values or a "
    "ConfigMap. `lint` then exits 2.",
    "Check the objects that are made from it, as with `queuedeck lint -`. Where another step does "
    "that, give `--ignore unread-queue`.",
)
DEFINED_TWICE = Rule(
    "defined-twice",
    Severity.WARNING,
    "An object is defined twice",
    "Only in files. One file or folder has two objects of one kind and name that differ, so "
    "applying them leaves only the last.",
    "Rename or remove one. If they are for different clusters, give each cluster a folder.",
)
CONTROLLER_DOWN = Rule(
    "controller-down",
    Severity.ERROR,
    "The scheduler is down",
    "Only on a cluster. The scheduler's Deployment is scaled to zero or has no available replica, "
    "so no job starts in any queue. It is a warning where the Deployment's state is unknown, and "
    "Kueue has long ignored a new queue or workload.",
    "Scale the Deployment up, or look at its pods and events.",
)
GENERAL_RULES = (
    CONTROLLER_DOWN,
    IMPLAUSIBLE_UNIT,
    MISSPELT_RESOURCE,
    UNREADABLE,
    UNRENDERED,
    UNREAD_QUEUE,
    DEFINED_TWICE,
)


@lru_cache(maxsize=1024)
def suspect_unit(resource: str, text: str) -> Severity | None:
    """Tell how surely the unit of a quantity is a mistake, or return None if it is plausible."""
    amount = parse_quantity(text)
    if is_in_bytes(resource):
        # Kubernetes itself writes 1.1Gi as 1181116006400m.
        if 0 < amount < _LEAST_BYTES and text[-1] not in "ik":
            return Severity.WARNING if text[-1].isdigit() else Severity.ERROR
    elif amount and text[-1] in "iMGTPE":
        is_device = bool(_DEVICE.fullmatch(resource))
        if _NO_LIMIT.fullmatch(text):
            return Severity.WARNING if is_device else None
        if is_device or resource in ("cpu", "pods"):
            is_typo = (is_device or text[-1] == "i") and not _ROUND_NUMBER.fullmatch(text)
            return Severity.ERROR if is_typo else Severity.WARNING
    return None


def implausible_units(
    context: RuleContext, about: ObjectName, amounts: Iterable[tuple[FieldPath, str, str, str]]
) -> Iterator[FindingRecord]:
    """Yield a finding for each (path, topic, resource, quantity) whose unit seems a mistake."""
    for path, topic, resource, text in amounts:
        # A cluster writes 1000000, which people take for no limit, as 1M.
        is_meant = context.is_live and text[-1] == "M" and _ROUND_NUMBER.fullmatch(text)
        if not is_meant and (severity := suspect_unit(resource, text)):
            amount = parse_quantity(text)
            number = text.rstrip("numkKMGTPEi")
            if is_in_bytes(resource):
                harm = f"{amount.normalize():,f} bytes, less than any job needs"
                fix = f"Give it the unit that is meant, such as `{number}Mi` or `{number}Gi`."
            else:
                harm = f"{format_number(resource, amount)} of them, so it limits nothing"
                fix = f"Write a plain count, such as `{number}`."
            message = f"`{text}` of {resource} is {harm}."
            yield FindingRecord(about, path, message, fix, topic=topic, severity=severity)


def controller_findings(context: RuleContext) -> Iterator[FindingRecord]:
    """Yield a finding about the scheduler's Deployment if it is down, or seems to be."""
    setup = context.cluster_state.setup
    for stall in lasting(setup.stalls):
        if stall.reason in (StallReason.CONTROLLER_DOWN, StallReason.CONTROLLER_UNRESPONSIVE):
            name = setup.deployment.name if setup.deployment else setup.options["deployment"]
            namespace, _, name = name.rpartition("/")
            about = ObjectName(DEPLOYMENT.name, namespace, name)
            path = ("spec", "replicas") if stall.blocks else ("status",)
            severity = None if stall.is_certain else Severity.WARNING
            yield FindingRecord(about, path, stall.text, stall.fix, severity=severity)


def unreadable(about: ObjectName, why: str, *, is_live: bool) -> FindingRecord:
    """Turn a parser's error into a finding in plain words."""
    path: FieldPath = ()
    if parts := _ERROR_WITH_PATH.fullmatch(why):
        why, steps = parts[1], _PATH_STEP.findall(parts[2])
        path = tuple(key or int(index) for key, index in steps)
    if parts := _TYPE_MISMATCH.fullmatch(why):
        wanted = (TYPE_WORDS.get(name, name) for name in parts[1].split(" | ") if name != "null")
        why = f"it has {TYPE_WORDS.get(parts[2], parts[2])} in place of {' or '.join(wanted)}"
    harm = "figures leave it out or use its last readable state" if is_live else "is not checked"
    message = f"It cannot be read, {'so' if is_live else 'and'} {harm}: {why.rstrip('.')}."
    severity = Severity.WARNING if is_live else Severity.ERROR
    return UNREADABLE.complete(FindingRecord(about, path, message, severity=severity))
