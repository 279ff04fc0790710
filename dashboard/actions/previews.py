"""Builds an action's preview: a forecast on the stored state, warnings, and kubectl commands."""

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
from dashboard.domain.quantity import format_amount, format_time, join_all, join_few, pluralize
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.models import ActionOutcome, ActionStep, AuditEntry, Queue
from dashboard.queries.access import Access
from dashboard.queries.audit import describe_action
from dashboard.queries.forecasts import AffectedWorkload, VisibleForecast, forecast_change
from dashboard.schedulers.changes import BodyType, WriteRequest
from dashboard.schedulers.rules import RuleContext
from dashboard.schedulers.wire import HELM

Sentence = tuple[str, str]  # The words before a queue's name, and those after it.
Sentences = Iterator[Sentence]
Steps = Mapping[int, ActionStep]  # By primary key.

_MAX_EXPIRIES = 10
_PATCH_TYPES = {BodyType.MERGE_PATCH: "merge", BodyType.JSON_PATCH: "json"}
_MAX_NAMED = 6
_REACTION_TIME = timedelta(seconds=3)  # How long a scheduler may take to react to a change.


@dataclass(frozen=True)
class Preview:
    forecast: VisibleForecast
    as_of: datetime | None
    effects: Sequence[str]
    warnings: Sequence[str]
    caveats: Sequence[str]
    commands: Sequence[str]
    manifest: str  # The YAML to commit, if a tool such as Helm would revert the change.
    pending_warning: str  # It is set if an earlier action can still take effect.
    objection: str  # Why the action cannot be done safely.
    findings: Sequence[FindingRecord]  # Those that the action would cause.
    expected: str  # The token with which the user confirms this preview.

    @property
    def all_warnings(self) -> list[str]:
        findings = (f"{new.about}: {new.full_message} ({new.rule})" for new in self.findings)
        return [*self.warnings, *findings]


def preview(access: Access, plan: ActionPlan) -> Preview:
    """Simulate the plan, and describe the result without anything that the user may not see."""
    cluster, forecast = plan.cluster, _forecast(access, plan)
    changes = [change for _, change in plan.changes if not change.is_in_force] or [plan.change]
    deploy_tools = _managers(plan)
    pending_warning, objection = _pending_warning(plan), plan.action.objection(forecast)
    warnings = [
        pending_warning,
        objection,
        *_manager_warnings(deploy_tools),
        *plan.warnings,
        *(warning for change in changes for warning in change.warnings),
        *_forecast_warnings(plan, forecast),
        *_overlap_warnings(plan),
    ]

    def redacted(sentences: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(plan.context.without_hidden_queues, filter(None, sentences))))

    token, evicts = plan.expected, forecast.evicts
    if plan.action.evicts:  # The user confirms these evictions, and no others.
        token += EVICTIONS_SEPARATOR + ".".join(map(_digest, (*evicts.named, *evicts.hidden)))
    return Preview(
        forecast,
        cluster.polled_at,
        effects=redacted(effect for change in changes for effect in change.effects),
        warnings=redacted(warnings),
        caveats=redacted([*_caveats(plan), *forecast.caveats, *plan.caveats]),
        commands=list(_commands(plan, cluster.context if access.sees_all(cluster) else "")),
        manifest="---\n".join(_manifests(plan, deploy_tools)),
        pending_warning=pending_warning,
        objection=objection,
        findings=_new_findings(access, plan),
        expected=token,
    )


def require_same_evictions(action: Action, fresh_preview: Preview) -> None:
    """Raise Changed if the action would evict a workload that the confirmed preview lacked."""
    if not action.evicts or action.expected is None:
        return
    confirmed = set(action.expected.partition(EVICTIONS_SEPARATOR)[2].split("."))
    evicts = fresh_preview.forecast.evicts
    unseen = [str(workload) for workload in evicts.named if _digest(workload) not in confirmed]
    if hidden := [workload for workload in evicts.hidden if _digest(workload) not in confirmed]:
        unseen.append(f"{pluralize(len(hidden), 'workload')} of other teams")
    if unseen:
        raise Changed(
            f"This would now also evict {join_few(unseen, _MAX_NAMED)}, which the preview that "
            "you saw did not name. Nothing was changed."
        )


def _digest(workload: AffectedWorkload) -> str:
    return urlsafe_b64encode(blake2b(workload.uid.encode(), digest_size=6).digest()).decode()


def _new_findings(access: Access, plan: ActionPlan) -> list[FindingRecord]:
    """Return the findings that the change causes or worsens, as far as the user may see them."""
    state = plan.context.cluster_state
    if not (changed_queues := plan.proposed_change.queues):
        return []
    rulebook = plan.context.installation.adapter.rulebook
    rules = [rule for rule in rulebook.rules if not rule.reads_workloads]
    rules = [rule for rule in rules if rule.can_run(state.outdated, state.unread)]
    rows = plan.context.rows.values()
    used_flavors = {usage.flavor for row in rows for usage in row.stats.usage if usage.allocated}

    def run_rules(queues: dict[QueueKey, QueueRecord]) -> list[FindingRecord]:
        context = RuleContext(replace(state, queues=queues), needed_flavors=used_flavors)
        return [finding for rule in rules for finding in rule.findings(context)]

    known = {(old.rule, old.about, old.topic, old.severity) for old in run_rules({**state.queues})}
    after = run_rules({**state.queues, **changed_queues})
    findings = [new for new in after if (new.rule, new.about, new.topic, new.severity) not in known]
    if not findings or access.sees_all(plan.cluster):
        return findings
    visible = {(row.kind, row.namespace, row.name) for row in rows if access.sees_queue(row)}
    return [finding._replace(aside="") for finding in findings if finding.about in visible]


def _kubectl_command(request: WriteRequest, context: str) -> str:
    """Return a shell command that sends the same request with kubectl."""
    kind, namespace, name = request.ref
    body = json.dumps(request.body, separators=(",", ":"))
    command = ["kubectl"]
    if context not in ("", "in-cluster"):
        command += ["--context", context]
    if namespace:
        command += ["-n", namespace]
    if request.form in _PATCH_TYPES:
        command += ["patch", kind.full_plural, name, "--type", _PATCH_TYPES[request.form]]
        return shlex.join([*command, "-p", body])
    if request.form == BodyType.APPLY_STATUS:
        command += ["apply", "--server-side", "--subresource", "status", "--force-conflicts"]
        command += ["--field-manager", request.field_manager]
    else:
        command += ["create"]
    return f"printf %s {shlex.quote(body)} | {shlex.join(command)} -f -"


def _commands(plan: ActionPlan, context: str) -> Iterator[str]:
    """Yield the kubectl commands. Those after a wait are comments, as all may be pasted at once."""
    if plan.refusal:
        return
    prefix = ""
    for step in plan.steps:
        if step.edit.is_wait:
            prefix = "# "
            yield "# Wait until the queue holds no more than its new quota."
        elif step.change and not step.change.is_in_force:
            yield from (prefix + _kubectl_command(request, context) for request in step.requests)


def _manifests(plan: ActionPlan, managed: Container[str]) -> Iterator[str]:
    """Yield the changed fields of each managed object as YAML. A null removes a field."""
    for target, change in dict(plan.changes).items():
        if not (change.manifest and str(target) in managed):
            continue
        kind, namespace, name = change.request.ref
        metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
        document = {
            "apiVersion": f"{kind.group}/{target.cluster.api_version(target.adapter, kind)}",
            "kind": kind.name,
            "metadata": metadata | change.manifest.get("metadata", {}),
        }
        if "spec" in change.manifest:
            document["spec"] = change.manifest["spec"]
        yield yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False)


def _forecast(access: Access, plan: ActionPlan) -> VisibleForecast:
    """Simulate the plan in the quota trees of the objects that it changes."""
    queue_keys = set()
    for target, _ in plan.changes:
        if not isinstance(target, Queue):
            queue_keys.add(QueueKey(Level.CLUSTER_QUEUE, target.cluster_queue))
        elif target.namespace:  # It is a local queue.
            queue_keys.add(QueueKey(Level.CLUSTER_QUEUE, target.parent))
        else:
            queue_keys.add(target.key)
    live_records = plan.context.live_records.values()
    live_queues = [record for record in live_records if isinstance(record, QueueRecord)]
    change = ProposedChange() if plan.refusal else plan.proposed_change
    return forecast_change(access, plan.context.installation, queue_keys, live_queues, change)


def _managers(plan: ActionPlan) -> dict[str, str]:
    """Return the tool, such as Helm, that would revert the change, by each object's name."""
    managers = {
        str(target): plan.managers.get(target)
        or (plan.context.queue(target).manager if isinstance(target, Queue) else "")
        for target, change in plan.changes
        if change.manifest and not change.is_in_force
    }
    return {name: manager for name, manager in managers.items() if manager}


def _manager_warnings(managers: dict[str, str]) -> Iterator[str]:
    for tool in sorted(set(managers.values())):
        names = [name for name, manager in managers.items() if manager == tool]
        when = "upgrade" if tool == HELM else "sync"
        yield (
            f"{join_few(names, _MAX_NAMED)} {'is' if len(names) == 1 else 'are'} managed by "
            f"{tool}. If the manifest sets this field, the next {when} will put it back. "
            "Commit the YAML instead."
        )


def _forecast_warnings(plan: ActionPlan, forecast: VisibleForecast) -> Iterator[str]:
    """Warn of lowered quotas that would be exceeded, and of workloads that would be stuck."""
    for queue, before, after in forecast.quota_changes:
        if queue.key not in plan.proposed_change.queues:
            continue
        for name in ("nominal", "capability"):
            old, new, held = getattr(before, name), getattr(after, name), after.allocated
            if new is not None and held and new < held and (old is None or new < old):
                yield (
                    f"{queue} would hold {format_amount(after.resource, held)}, which is "
                    f"{format_amount(after.resource, held - new)} above its new "
                    f"{queue.adapter.words.quota_columns[name].title.lower()} value."
                )
    if plan.cluster.namespace:
        yield "Who would start is unknown, as only one namespace is read."
    if forecast.is_cut_short:
        yield "The simulation stopped early. Far more may start or be evicted than is shown."
    if size := forecast.unplaced.size:
        yield (
            f"{pluralize(size, 'workload')} would get quota and hold it, but would not start: not "
            f"all of {'its' if size == 1 else 'their'} pods would get a node."
        )
    if size := forecast.stranded.size:
        yield f"{pluralize(size, 'waiting workload')} would no longer ever fit."
    if size := forecast.unwoken.size:
        yield (
            f"{pluralize(size, 'waiting workload')} would fit, but may not be woken until the "
            "queue's quota is edited or another job ends."
        )


def _pending_warning(plan: ActionPlan) -> str:
    """Warn of an earlier request for the object that its controller has not yet acted on."""
    target, _ = plan.changes[0]
    pending = ActionStep.objects.filter(is_watched=True, outcome=ActionOutcome.PENDING)
    step = pending.filter(entry__cluster=plan.cluster, uid=target.record.uid).order_by("pk").last()
    if step is None:
        return ""
    return (
        f"The {step.edit.action} that {step.entry.who} asked for at {step.entry.when:%H:%M} UTC "
        "has not taken effect yet, and still can."
    )


def _caveats(plan: ActionPlan) -> Iterator[str]:
    """Say where the preview may be wrong, apart from the limits of the simulation itself."""
    cluster = plan.cluster
    if cluster.is_stale or cluster.is_interrupted:
        yield "The last polls have failed, so the stored state may be far out of date."
    done = ActionStep.objects.filter(entry__cluster=cluster, outcome=ActionOutcome.SUCCEEDED)
    polled_at = cluster.polled_at
    if polled_at and done.filter(changed_at__gt=polled_at - _REACTION_TIME).exists():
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


def _overlap_warnings(plan: ActionPlan) -> Iterator[str]:
    """Say how the action interacts with the holds, loans and timed values that are in force."""
    if plan.action.start:
        return
    main_steps = [step for step in plan.steps if step.is_main]
    in_force: set[int] = set()
    for step in main_steps:
        for key in step.keys:
            in_force |= step.before[key].steps_in_force | step.after[key].steps_in_force
    other_steps = ActionStep.objects.select_related("entry").in_bulk(in_force)
    # A sentence that is true of many queues, as in a maintenance window, is said only once.
    queues: defaultdict[Sentence, list[str]] = defaultdict(list)
    for step in main_steps:
        for sentence in _overlap_sentences(plan, step, other_steps):
            queues[sentence].append(str(step.spec.target))
    for (start, end), names in queues.items():
        yield f"{start}{join_few(names, _MAX_NAMED)}{end}"
    yield from _expiry_sentences(plan)


def _overlap_sentences(plan: ActionPlan, step: PlannedStep, steps_by_pk: Steps) -> Sentences:
    """Yield warnings of overlapping changes, as the words before and after the queue's name."""
    for pk in step.overridden_steps:
        if pk != NO_STEP:
            entry = steps_by_pk[pk].entry
            yield "On ", f", this ends {describe_action(entry)}: “{entry.why}”"
            if entry.is_under_way and not entry.until:
                yield "", " may still be above its new quota, so its jobs can then be reclaimed."
        elif len(step.overridden_steps) > 1:
            yield "On ", ", this also ends a hold that was made outside Queuedeck."
    origin = step.origin
    restored = steps_by_pk.get(origin.step) if origin.is_restored else None
    if restored and restored.entry.until and not origin.is_timed:
        yield "On ", ", the change then has no end, and will not be put back by itself."
    for key in step.keys:
        if not key.is_quota:
            yield from _hold_sentences(plan.action, step, key, steps_by_pk)
        elif isinstance(step.spec.desired, SetValues) and not origin.is_withdrawn:
            yield from _loan_sentences(step, key)


def _loan_sentences(step: PlannedStep, key: SettingKey) -> Sentences:
    """Say how the queue's loans combine with the quota value that the step sets."""
    setting = step.after[key]
    if not setting.net_loans:
        return
    verb = "lent" if setting.net_loans < 0 else "borrowed"
    balance = " on balance" if len(setting.loans) > 1 else ""
    loans = f" has {verb} {format_amount(key.resource, abs(setting.net_loans))}{balance}"
    if step.origin.is_timed:
        yield "", f"{loans}. That counts on top of a timed value, so it now gets {setting.value}."
    else:
        yield "", f"{loans}. This sets today's value, and the loans still return."


def _hold_sentences(action: Action, step: PlannedStep, key: SettingKey, others: Steps) -> Sentences:
    """Say which other holds keep the queue paused or closed after the step."""
    holders = [layer.step for layer in step.after[key].holds if layer.step != step.origin.step]
    if not holders:
        return
    entries = [others[pk].entry for pk in holders if pk in others]
    holder_names = [describe_action(entry) for entry in entries]
    if NO_STEP in holders:
        holder_names.append("a change that was made outside Queuedeck")
    held_by = join_few(holder_names, _MAX_NAMED)
    if step.origin.is_withdrawn:
        yield "", f" will be {key.name} afterwards, because of {held_by}."
    elif isinstance(step.spec.desired, Hold):
        all_holds_end = all(entry.awaits_undo or entry.is_under_way for entry in entries)
        end = "That lasts until the last hold has ended."
        if action.end and (NO_STEP in holders or not all_holds_end):
            end = "That has no end, so nothing will be undone at your time."
        yield "", f" would be {key.name} anyway, because of {held_by}. {end}"


def _expiry_sentences(plan: ActionPlan) -> Iterator[str]:
    """List the future values of the changed settings, if other actions' timers change them too."""
    changed = {(step.spec.target, key) for step in plan.steps for key in step.keys}
    timeline = []
    for expiry in plan.expiries:
        values = [
            f"{key.title} of {step.spec.target} is {step.after[key].value or 'not set'}"
            for step in expiry.steps
            for key in step.keys
            if (step.spec.target, key) in changed
        ]
        if values and not expiry.problem:
            timeline.append((expiry.timer, values))
    if any(timer.entry for timer, _ in timeline):
        for timer, values in timeline[:_MAX_EXPIRIES]:
            what = _describe_timer(timer.entry)
            yield f"At {format_time(timer.at)}, {what} ends. Then {join_all(values)}."


def _describe_timer(entry: AuditEntry | None) -> str:
    if entry is None:
        return "this"
    if entry.to_queue:
        return f"the loan from {entry.name} to {entry.to_queue}"
    return f"the {entry.noun} by {entry.who}"
