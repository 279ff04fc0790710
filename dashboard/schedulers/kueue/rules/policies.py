"""Fields that are dropped, refused or ignored, given the API version and fair sharing."""

from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.queues import Level
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.configuration import shares_fairly
from dashboard.schedulers.kueue.parsing import versions
from dashboard.schedulers.kueue.parsing.versions import CHOICES, ONLY_IN_V1BETA1
from dashboard.schedulers.kueue.policies import (
    borrow_policy,
    reclaim_policy,
    weight_of,
)
from dashboard.schedulers.kueue.rules.paths import about
from dashboard.schedulers.rules import Rule, RuleContext


@Rule(
    "borrow-policy-ignored",
    Severity.ERROR,
    "`borrowWithinCohort` does nothing under fair sharing",
    "Kueue accepts it, and ignores both the policy and its `maxPriorityThreshold`. Jobs of low "
    "priority then preempt jobs of high priority to even out the shares.",
    "Remove `borrowWithinCohort`. To spare jobs of higher priority, set `reclaimWithinCohort: "
    "LowerPriority`.",
    needs=(kinds.CLUSTER_QUEUE,),
)
def borrow_policy_ignored(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE) if shares_fairly(scene.cluster_state) else ():
        if (policy := borrow_policy(queue)) != "Never":
            has_threshold = "preemption.borrowWithinCohort.maxPriorityThreshold" in queue.policies
            yield FindingRecord(
                about(queue),
                ("spec", "preemption", "borrowWithinCohort", "policy"),
                f"Fair sharing is on, so `{policy}` does nothing"
                f"{', nor does `maxPriorityThreshold`' * has_threshold}. Whom its jobs preempt "
                "while they borrow goes by shares and by `reclaimWithinCohort`.",
            )


@Rule(
    "borrow-policy-without-reclaim",
    Severity.ERROR,
    "`borrowWithinCohort` with `reclaimWithinCohort: Never`",
    "The API server refuses the two together, with fair sharing on or off. `Never` is the default.",
    "Set `reclaimWithinCohort` to `LowerPriority` or `Any`, or remove `borrowWithinCohort`.",
)
def borrow_policy_without_reclaim(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE):
        reclaims = reclaim_policy(queue) != "Never"
        if borrow_policy(queue) != "Never" and not reclaims:
            yield FindingRecord(
                about(queue),
                ("spec", "preemption", "reclaimWithinCohort"),
                "`borrowWithinCohort` has it preempt in its cohort, but `reclaimWithinCohort` is "
                "`Never`. The API server refuses the whole object.",
            )


@Rule(
    "weight-ignored",
    Severity.WARNING,
    "A weight is set while fair sharing is off",
    "The weight of a ClusterQueue or Cohort does nothing. Where files do not tell whether fair "
    "sharing is on, it is only information.",
    "Add `fairSharing` to Kueue's Configuration and restart it, or remove the weight.",
    needs=(kinds.CLUSTER_QUEUE,),
)
def weight_ignored(scene: RuleContext) -> Iterator[FindingRecord]:
    is_on = shares_fairly(scene.cluster_state)
    if is_on or (is_on is None and scene.is_live):
        return
    for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        if (weight := weight_of(queue)) != 1:
            yield FindingRecord(
                about(queue),
                ("spec", "fairSharing", "weight"),
                f"Its weight of {weight:g} does nothing unless fair sharing is on, which these "
                "files do not tell."
                if is_on is None
                else f"Fair sharing is off, so its weight of {weight:g} does nothing: idle quota "
                "goes by priority and age.",
                "If it is on, give `--fair-sharing`. If not, remove the weight." * (is_on is None),
                severity=Severity.INFO if is_on is None else None,
            )


@Rule(
    "field-of-other-version",
    Severity.ERROR,
    "A field of another API version",
    "Such as `spec.cohort` in v1beta2, where it is `cohortName`. The server drops it, unless the "
    "client asks for strict validation, as kubectl does. On a cluster it is found in kubectl's "
    "last-applied annotation. It is a warning if the right field is set too.",
    "Use the field that this version has.",
)
def field_of_other_version(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in scene.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        for name, (version, is_mended) in queue.written.get("foreign", {}).items():
            field = versions.FIELDS[about(queue).kind, name]
            harm = "" if is_mended else f", so {field.loss}"
            change = f"Use `spec.{field.successor}`" if field.successor else "Remove it"
            yield FindingRecord(
                about(queue),
                ("spec", name),
                f"{version} has no `spec.{name}`. The server drops it{harm}.",
                "Remove it." if is_mended else f"{change}, or write it as {field.versions[-1]}.",
                topic=name,
                severity=Severity.WARNING if is_mended else None,
            )


@Rule(
    "unknown-value",
    Severity.ERROR,
    "A policy has a value that Kueue does not know",
    "Only in files. The API server refuses the object. Such are `never` for `Never`, and v1beta1's "
    "`whenCanBorrow: Borrow` in v1beta2. It is a warning for a word that a later Kueue may know.",
    "Use one of the values that the finding lists.",
)
def unknown_value(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in () if scene.is_live else scene.queues():
        for field, value in queue.written.get("unknown_values", {}).items():
            known = CHOICES[field]
            is_older = value == ONLY_IN_V1BETA1.get(field)
            is_wrong = is_older or value.lower() in map(str.lower, known)
            yield FindingRecord(
                about(queue),
                ("spec", *field.split(".")),
                f"`{value}` is {'a value of v1beta1' if is_older else 'unknown to Kueue v0.19'}. "
                "The API server refuses the whole object.",
                "Write `MayStopSearch`, which means the same."
                if is_older
                else f"Write one of `{'`, `'.join(known)}`.",
                topic=field,
                severity=None if is_wrong else Severity.WARNING,
            )
