"""Finds fields that are dropped, refused or ignored, given the API version and fair sharing."""

from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.queues import Level
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.configuration import shares_fairly
from dashboard.schedulers.kueue.parsing.queues import ENUM_VALUES, ONLY_IN_V1BETA1, VERSIONED_FIELDS
from dashboard.schedulers.kueue.policies import borrow_policy, reclaim_policy, weight_of
from dashboard.schedulers.kueue.rules.paths import RECLAIM_POLICY, object_name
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
def borrow_policy_ignored(context: RuleContext) -> Iterator[FindingRecord]:
    if not shares_fairly(context.cluster_state):
        return
    for queue in context.queues(Level.CLUSTER_QUEUE):
        if (policy := borrow_policy(queue)) != "Never":
            has_threshold = "preemption.borrowWithinCohort.maxPriorityThreshold" in queue.policies
            nor = ", nor does `maxPriorityThreshold`" if has_threshold else ""
            yield FindingRecord(
                object_name(queue),
                ("spec", "preemption", "borrowWithinCohort", "policy"),
                f"Fair sharing is on, so `{policy}` does nothing{nor}. Whom its jobs preempt "
                "while they borrow goes by shares and by `reclaimWithinCohort`.",
            )


@Rule(
    "borrow-policy-without-reclaim",
    Severity.ERROR,
    "`borrowWithinCohort` with `reclaimWithinCohort: Never`",
    "The API server refuses the two together, with fair sharing on or off. `Never` is the default.",
    "Set `reclaimWithinCohort` to `LowerPriority` or `Any`, or remove `borrowWithinCohort`.",
)
def borrow_policy_without_reclaim(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in context.queues(Level.CLUSTER_QUEUE):
        if borrow_policy(queue) != "Never" and reclaim_policy(queue) == "Never":
            message = (
                "`borrowWithinCohort` has it preempt in its cohort, but `reclaimWithinCohort` is "
                "`Never`. The API server refuses the whole object."
            )
            yield FindingRecord(object_name(queue), RECLAIM_POLICY, message)


@Rule(
    "weight-ignored",
    Severity.WARNING,
    "A weight is set while fair sharing is off",
    "The weight of a ClusterQueue or Cohort does nothing. Where files do not tell whether fair "
    "sharing is on, it is only information.",
    "Add `fairSharing` to Kueue's Configuration and restart it, or remove the weight.",
    needs=(kinds.CLUSTER_QUEUE,),
)
def weight_ignored(context: RuleContext) -> Iterator[FindingRecord]:
    is_on = shares_fairly(context.cluster_state)
    if is_on or (is_on is None and context.is_live):
        return
    path = ("spec", "fairSharing", "weight")
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        if (weight := weight_of(queue)) == 1:
            continue
        ignored = f"weight of {weight:g} does nothing"
        if is_on is None:
            message = f"Its {ignored} unless fair sharing is on, which these files do not tell."
            fix = "If it is on, give `--fair-sharing`. If not, remove the weight."
            yield FindingRecord(object_name(queue), path, message, fix, severity=Severity.INFO)
        else:
            message = f"Fair sharing is off, so its {ignored}: idle quota goes by priority and age."
            yield FindingRecord(object_name(queue), path, message)


@Rule(
    "field-of-other-version",
    Severity.ERROR,
    "A field of another API version",
    "Such as `spec.cohort` in v1beta2, where it is `cohortName`. The server drops it, unless the "
    "client asks for strict validation, as kubectl does. On a cluster it is found in kubectl's "
    "last-applied annotation. It is a warning if the right field is set too.",
    "Use the field that this version has.",
)
def field_of_other_version(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        for name, (version, is_set_anyway) in queue.raw_fields.get("foreign", {}).items():
            about, path = object_name(queue), ("spec", name)
            field = VERSIONED_FIELDS[about.kind, name]
            text = f"{version} has no `spec.{name}`. The server drops it"
            if is_set_anyway:
                text, fix, severity = f"{text}.", "Remove it.", Severity.WARNING
            else:
                text, severity = f"{text}, so {field.if_dropped}.", Severity.ERROR
                change = f"Use `spec.{field.replacement}`" if field.replacement else "Remove it"
                fix = f"{change}, or write it as {field.versions[-1]}."
            yield FindingRecord(about, path, text, fix, topic=name, severity=severity, rests_on=())


@Rule(
    "unknown-value",
    Severity.ERROR,
    "A policy has a value that Kueue does not know",
    "Only in files. The API server refuses the object. Such are `never` for `Never`, and v1beta1's "
    "`whenCanBorrow: Borrow` in v1beta2. It is a warning for a word that a later Kueue may know.",
    "Use one of the values that the finding lists.",
)
def unknown_value(context: RuleContext) -> Iterator[FindingRecord]:
    if context.is_live:
        return
    for queue in context.queues():
        for field, value in queue.raw_fields.get("unknown_values", {}).items():
            about, path, known = object_name(queue), ("spec", *field.split(".")), ENUM_VALUES[field]
            is_wrong = value.lower() in map(str.lower, known)
            what, fix = "unknown to Kueue v0.19", f"Write one of `{'`, `'.join(known)}`."
            if value == ONLY_IN_V1BETA1.get(field):
                what, fix = "a value of v1beta1", "Write `MayStopSearch`, which means the same."
                is_wrong = True
            message = f"`{value}` is {what}. The API server refuses the whole object."
            severity = Severity.ERROR if is_wrong else Severity.WARNING
            yield FindingRecord(about, path, message, fix, topic=field, severity=severity)
