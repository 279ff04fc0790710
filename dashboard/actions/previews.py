"""What an action would do: a simulation on the stored state, and what may surprise."""

import json
import shlex
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from hashlib import blake2b

import yaml

from dashboard.actions.catalog.base import Action
from dashboard.actions.errors import Changed
from dashboard.actions.planner import PlannedStep
from dashboard.actions.plans import EVICTIONS_SEPARATOR, ActionPlan
from dashboard.domain.findings import FindingRecord
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.intents import NO_STEP, Hold, SettingKey, SetValues
from dashboard.domain.quantity import say_all, say_amount, say_count, say_some, say_time
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.models import ActionOutcome, AuditEntry, Queue, Step
from dashboard.queries.access import Access
from dashboard.queries.audit import say_action
from dashboard.queries.forecasts import AffectedWorkload, VisibleForecast, foresee
from dashboard.schedulers.changes import Form, Json, ObjectRef, WriteRequest
from dashboard.schedulers.rules import RuleContext
from dashboard.schedulers.wire import HELM

_MAX_EXPIRIES = 10

Sentence = tuple[str, str]  # The words before a queue's name, and those after it.
_PATCH_TYPES = {Form.MERGE_PATCH: "merge", Form.JSON_PATCH: "json"}
_MAX_NAMED = 6
_SCHEDULER_REACTION_TIME = timedelta(seconds=3)


def describe_overlaps(plan: ActionPlan) -> Iterator[str]:
    if plan.action.start:
        return
    main = [step for step in plan.steps if step.is_main]
    settings = [one[key] for step in main for key in step.keys for one in (step.before, step.after)]
    known = {pk for setting in settings for pk in setting.steps_in_force}
    others = Step.objects.select_related("entry").in_bulk(known)
    # A window may say the same of many queues.
    queues: defaultdict[Sentence, list[str]] = defaultdict(list)
    for step in main:
        for sentence in _overlap_sentences(plan, step, others):
            queues[sentence].append(str(step.spec.target))
    for (start, end), names in queues.items():
        yield f"{start}{say_some(names, _MAX_NAMED)}{end}"
    yield from _expiry_sentences(plan)


def _overlap_sentences(
    plan: ActionPlan, step: PlannedStep, others: Mapping[int, Step]
) -> Iterator[Sentence]:
    for pk in step.overridden_steps:
        if pk != NO_STEP:
            entry = others[pk].entry
            yield "On ", f", this ends {say_action(entry)}: “{entry.why}”"
            if entry.is_under_way and not entry.until:
                yield "", " may still be above its new quota, so its jobs can then be reclaimed."
        elif len(step.overridden_steps) > 1:
            yield "On ", ", this also ends a hold that was made outside Queuedeck."
    origin = step.origin
    restored = others.get(origin.step) if origin.is_restored else None
    if restored and restored.entry.until and not origin.is_timed:
        yield "On ", ", the change then has no end, and will not be put back by itself."
    for key in step.keys:
        if not key.is_quota:
            yield from _hold_sentences(plan, step, key, others)
        elif isinstance(step.spec.desired, SetValues) and not origin.is_withdrawn:
            yield from _loan_sentences(step, key)


def _loan_sentences(step: PlannedStep, key: SettingKey) -> Iterator[Sentence]:
    setting = step.after[key]
    if not setting.net_loans:
        return
    verb = "lent" if setting.net_loans < 0 else "borrowed"
    balance = " on balance" if len(setting.loans) > 1 else ""
    has = f" has {verb} {say_amount(key.resource, abs(setting.net_loans))}{balance}"
    if step.origin.is_timed:
        yield "", f"{has}. That counts on top of a timed value, so it now gets {setting.value}."
    else:
        yield "", f"{has}. This sets today's value, and the loans still return."


def _hold_sentences(
    plan: ActionPlan, step: PlannedStep, key: SettingKey, others: Mapping[int, Step]
) -> Iterator[Sentence]:
    holders = [layer.step for layer in step.after[key].holds if layer.step != step.origin.step]
    if not holders:
        return
    entries = [others[pk].entry for pk in holders if pk in others]
    named = [say_action(entry) for entry in entries]
    if NO_STEP in holders:
        named.append("a change that was made outside Queuedeck")
    held_by = say_some(named, _MAX_NAMED)
    if step.origin.is_withdrawn:
        yield "", f" will be {key.name} afterwards, because of {held_by}."
    elif isinstance(step.spec.desired, Hold):
        have_ends = NO_STEP not in holders and all(
            entry.awaits_undo or entry.is_under_way for entry in entries
        )
        end = "That lasts until the last hold has ended."
        if plan.action.end and not have_ends:
            end = "That has no end, so nothing will be undone at your time."
        yield "", f" would be {key.name} anyway, because of {held_by}. {end}"


def _expiry_sentences(plan: ActionPlan) -> Iterator[str]:
    """Tell what becomes of the settings that it changes, if other timers change them too."""
    own = {(step.spec.target, key) for step in plan.steps for key in step.keys}
    later = [
        (expiry.timer, changed)
        for expiry in plan.expiries
        if not expiry.problem
        and (
            changed := [
                f"{key.title} of {step.spec.target} is {step.after[key].value or 'not set'}"
                for step in expiry.steps
                for key in step.keys
                if (step.spec.target, key) in own
            ]
        )
    ]
    if any(timer.entry for timer, _ in later):
        for timer, changed in later[:_MAX_EXPIRIES]:
            what = _say_timer(timer.entry)
            yield f"At {say_time(timer.at)}, {what} ends. Then {say_all(changed)}."


def _say_timer(entry: AuditEntry | None) -> str:
    if entry is None:
        return "this"
    if entry.to_queue:
        return f"the loan from {entry.name} to {entry.to_queue}"
    return f"the {entry.noun} by {entry.who}"


def _kubectl_command(request: WriteRequest, context: str) -> str:
    kind, namespace, name = request.place
    body = json.dumps(request.body, separators=(",", ":"))
    has_context = context not in ("", "in-cluster")
    start = ["kubectl", *["--context", context] * has_context, *["-n", namespace] * bool(namespace)]
    if request.form in _PATCH_TYPES:
        return shlex.join(
            [
                *start,
                "patch",
                kind.full_plural,
                name,
                "--type",
                _PATCH_TYPES[request.form],
                "-p",
                body,
            ]
        )
    verb = ["create"]
    if request.form == Form.APPLY_STATUS:
        verb = ["apply", "--server-side", "--subresource", "status", "--force-conflicts"]
        verb += ["--field-manager", request.field_manager]
    return f"printf %s {shlex.quote(body)} | {shlex.join([*start, *verb, '-f', '-'])}"


def manifest(place: ObjectRef, version: str, fields: Json) -> str:
    """Only the fields that change. A null is one to remove."""
    kind, namespace, name = place
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    head = {"apiVersion": f"{kind.group}/{version}", "kind": kind.name}
    document = head | {"metadata": metadata | fields.get("metadata", {})}
    document |= {"spec": fields["spec"]} if "spec" in fields else {}
    return yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False)


@dataclass(frozen=True)
class Preview:
    forecast: VisibleForecast
    as_of: datetime | None
    effects: Sequence[str]
    warnings: Sequence[str]
    caveats: Sequence[str]
    commands: Sequence[str]
    manifest: str  # Where a tool would put the change back.
    pending_warning: str  # Of an earlier action that can still take effect.
    objection: str  # Why the action cannot be done safely.
    findings: Sequence[FindingRecord]  # Those that it would bring about.
    expected: str

    @property
    def all_warnings(self) -> list[str]:
        found = (f"{one.about}: {one.full_message} ({one.rule})" for one in self.findings)
        return [*self.warnings, *found]


def preview(access: Access, plan: ActionPlan) -> Preview:
    cluster, forecast = plan.cluster, _forecast(access, plan)
    changes = [change for _, change in plan.changes if not change.is_in_force] or [plan.change]
    managers = _managers(plan)
    pending_warning, objection = _pending_warning(plan), plan.action.objection(forecast)
    warnings = [
        pending_warning,
        objection,
        *_manager_warnings(managers),
        *plan.warnings,
        *(warning for change in changes for warning in change.warnings),
        *_forecast_warnings(plan, forecast),
        *describe_overlaps(plan),
    ]
    expected = plan.expected

    def told(sentences: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(plan.context.without_hidden_queues, filter(None, sentences))))

    if plan.action.evicts:
        evicted = (*forecast.evicts.named, *forecast.evicts.hidden)
        expected += EVICTIONS_SEPARATOR + ".".join(map(_digest, evicted))
    return Preview(
        forecast,
        cluster.polled_at,
        effects=told(effect for change in changes for effect in change.effects),
        warnings=told(warnings),
        caveats=told([*_caveats(plan), *forecast.caveats, *plan.caveats]),
        commands=list(_commands(plan, cluster.context if access.sees_all(cluster) else "")),
        manifest="---\n".join(_manifests(plan, managers)),
        pending_warning=pending_warning,
        objection=objection,
        findings=_visible_findings(access, plan, _new_findings(plan)),
        expected=expected,
    )


def require_same_evictions(action: Action, now: Preview) -> None:
    """Raise Changed if it would evict a workload that the confirmed preview did not name."""
    if not action.evicts or action.expected is None:
        return
    confirmed = set(action.expected.partition(EVICTIONS_SEPARATOR)[2].split("."))
    others = [str(one) for one in now.forecast.evicts.named if _digest(one) not in confirmed]
    if hidden := sum(_digest(one) not in confirmed for one in now.forecast.evicts.hidden):
        others.append(f"{say_count(hidden, 'workload')} of other teams")
    if others:
        raise Changed(
            f"This would now also evict {say_some(others, _MAX_NAMED)}, which the preview that "
            "you saw did not name. Nothing was changed."
        )


def _digest(workload: AffectedWorkload) -> str:
    return urlsafe_b64encode(blake2b(workload.uid.encode(), digest_size=6).digest()).decode()


def _new_findings(plan: ActionPlan) -> list[FindingRecord]:
    """Run the rules on the queues before and after the change, and return what is new or worse."""
    before = plan.context.cluster_state
    if not (altered := plan.proposed_change.queues):
        return []
    rules = [
        rule
        for rule in plan.context.installation.adapter.rulebook.rules
        if not rule.reads_work and rule.can_judge(before.outdated, before.unread)
    ]
    stats = (row.stats for row in plan.context.rows.values())
    held = {usage.flavor for one in stats for usage in one.usage if usage.allocated}
    earlier, later = (
        [finding for rule in rules for finding in rule.findings(scene)]
        for queues in (dict(before.queues), {**before.queues, **altered})
        for scene in [RuleContext(replace(before, queues=queues), needed_flavors=held)]
    )
    known = {(one.rule, one.about, one.topic, one.severity) for one in earlier}
    return [one for one in later if (one.rule, one.about, one.topic, one.severity) not in known]


def _visible_findings(
    access: Access, plan: ActionPlan, findings: list[FindingRecord]
) -> list[FindingRecord]:
    """Keep to what the page of findings would show this user afterwards."""
    if not findings or access.sees_all(plan.cluster):
        return findings
    seen = {
        (row.kind, row.namespace, row.name)
        for row in plan.context.rows.values()
        if access.sees_queue(row)
    }
    return [finding._replace(aside="") for finding in findings if finding.about in seen]


def _commands(plan: ActionPlan, context: str) -> Iterator[str]:
    """They may be pasted whole, so what follows a wait is a comment."""
    start = ""
    for step in () if plan.refusal else plan.steps:
        if step.edit.is_wait:
            start = "# "
            yield "# Wait until the queue holds no more than its new quota."
        elif step.change and not step.change.is_in_force:
            yield from (start + _kubectl_command(request, context) for request in step.requests)


def _manifests(plan: ActionPlan, managed: Container[str]) -> Iterator[str]:
    for target, change in dict(plan.changes).items():
        if change.manifest and str(target) in managed:
            place = change.request.place
            version = target.cluster.api_version(target.adapter, place.kind)
            yield manifest(place, version, change.manifest)


def _forecast(access: Access, plan: ActionPlan) -> VisibleForecast:
    context = {
        QueueKey(Level.CLUSTER_QUEUE, target.cluster_queue)
        if not isinstance(target, Queue)
        else QueueKey(Level.CLUSTER_QUEUE, target.parent)
        if target.namespace
        else target.key
        for target, _ in plan.changes
    }
    newer = [each for each in plan.context.read.values() if isinstance(each, QueueRecord)]
    proposed_change = ProposedChange() if plan.refusal else plan.proposed_change
    return foresee(access, plan.context.installation, context, newer, proposed_change)


def _managers(plan: ActionPlan) -> dict[str, str]:
    """By the name of each object that would be put back."""
    found = {
        str(target): plan.managers.get(target)
        or (plan.context.queue(target).manager if isinstance(target, Queue) else "")
        for target, change in plan.changes
        if change.manifest and not change.is_in_force
    }
    return {name: manager for name, manager in found.items() if manager}


def _manager_warnings(managers: dict[str, str]) -> Iterator[str]:
    for tool in sorted(set(managers.values())):
        names = [name for name, each in managers.items() if each == tool]
        when = "upgrade" if tool == HELM else "sync"
        yield (
            f"{say_some(names, _MAX_NAMED)} {'is' if len(names) == 1 else 'are'} managed by "
            f"{tool}. If the manifest sets this field, the next {when} will put it back. "
            "Commit the YAML instead."
        )


def _forecast_warnings(plan: ActionPlan, forecast: VisibleForecast) -> Iterator[str]:
    for queue, before, after in forecast.shifts:
        for name in ("nominal", "capability"):
            old, new, held = getattr(before, name), getattr(after, name), after.allocated
            is_own = queue.key in plan.proposed_change.queues
            if is_own and new is not None and held and new < held and (old is None or new < old):
                yield (
                    f"{queue} would hold {say_amount(after.resource, held)}, which is "
                    f"{say_amount(after.resource, held - new)} above its new "
                    f"{queue.adapter.words.quota_columns[name].title.lower()} value."
                )
    if plan.cluster.namespace:
        yield "Who would start is unknown, as only one namespace is read."
    if forecast.is_cut_short:
        yield "The simulation stopped early. Far more may start or be evicted than is shown."
    if size := forecast.stranded.size:
        yield f"{say_count(size, 'waiting workload')} would no longer ever fit."
    if size := forecast.unwoken.size:
        yield (
            f"{say_count(size, 'waiting workload')} would fit, but may not be woken until the "
            "queue's quota is edited or another job ends."
        )


def _pending_warning(plan: ActionPlan) -> str:
    own = Step.objects.filter(
        is_watched=True, outcome=ActionOutcome.PENDING, uid=plan.changes[0][0].record.uid
    )
    step = own.filter(entry__cluster=plan.cluster).order_by("-pk").first()
    if step is None:
        return ""
    return (
        f"The {step.edit.action} that {step.entry.who} asked for at {step.entry.when:%H:%M} UTC "
        "has not taken effect yet, and still can."
    )


def _caveats(plan: ActionPlan) -> Iterator[str]:
    cluster = plan.cluster
    if cluster.is_stale or cluster.is_interrupted:
        yield "The last polls have failed, so the stored state may be far out of date."
    done = Step.objects.filter(entry__cluster=cluster, outcome=ActionOutcome.SUCCEEDED)
    if (
        cluster.polled_at
        and done.filter(changed_at__gt=cluster.polled_at - _SCHEDULER_REACTION_TIME).exists()
    ):
        yield (
            "The last poll came right after another action, so it may lack what the scheduler "
            "then did. Preview again after the next."
        )
    if plan.action.start:
        yield "This shows what would happen now. By the start, other work will run and wait."
    if plan.action.caveat:
        yield plan.action.caveat
    for _, change in plan.changes:
        if change.prerequisite and not plan.identity:
            yield f"The cluster was not asked {change.prerequisite.what}."
