"""What an action would do: a simulation on the stored state, and what may surprise."""

import json
import shlex
from base64 import urlsafe_b64encode
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from hashlib import blake2b

import yaml

from dashboard.actions.catalog.base import Action
from dashboard.actions.errors import Changed
from dashboard.actions.overlaps import describe_overlaps
from dashboard.actions.plans import EVICTIONS_FOLLOW, Plan
from dashboard.domain.findings import FindingRecord
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import say_amount, say_count, say_some
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.models import ActionOutcome, Queue, Step
from dashboard.queries.access import Access
from dashboard.queries.forecasts import AffectedWorkload, VisibleForecast, foresee
from dashboard.schedulers.changes import Form, Json, ObjectRef, WriteRequest
from dashboard.schedulers.rules import RuleContext
from dashboard.schedulers.wire import HELM

_TYPES = {Form.MERGE_PATCH: "merge", Form.JSON_PATCH: "json"}
_MOST_NAMED = 6
_TO_REACT = timedelta(seconds=3)


def kubectl(request: WriteRequest, context: str) -> str:
    kind, namespace, name = request.place
    body = json.dumps(request.body, separators=(",", ":"))
    has_context = context not in ("", "in-cluster")
    start = ["kubectl", *["--context", context] * has_context, *["-n", namespace] * bool(namespace)]
    if request.form in _TYPES:
        return shlex.join(
            [*start, "patch", kind.full_plural, name, "--type", _TYPES[request.form], "-p", body]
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
    outlook: VisibleForecast
    as_of: datetime | None
    effects: Sequence[str]
    warnings: Sequence[str]
    caveats: Sequence[str]
    commands: Sequence[str]
    manifest: str  # Where a tool would put the change back.
    unsettled: str  # Of an earlier action that can still take effect.
    objection: str  # Why the action cannot be done safely.
    findings: Sequence[FindingRecord]  # Those that it would bring about.
    expected: str

    @property
    def all_warnings(self) -> list[str]:
        found = (f"{one.about}: {one.full_message} ({one.rule})" for one in self.findings)
        return [*self.warnings, *found]


def preview(access: Access, plan: Plan) -> Preview:
    cluster, outlook = plan.cluster, _outlook(access, plan)
    changes = [change for _, change in plan.changes if not change.is_in_force] or [plan.change]
    managers = _managers(plan)
    unsettled, objection = _unsettled(plan), plan.action.objection(outlook)
    warnings = [
        unsettled,
        objection,
        *_of_managers(managers),
        *plan.warnings,
        *(warning for change in changes for warning in change.warnings),
        *_of_outlook(plan, outlook),
        *describe_overlaps(plan),
    ]
    expected = plan.expected

    def told(sentences: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(plan.around.without_hidden_queues, filter(None, sentences))))

    if plan.action.evicts:
        evicted = (*outlook.evicts.named, *outlook.evicts.hidden)
        expected += EVICTIONS_FOLLOW + ".".join(map(_digest, evicted))
    return Preview(
        outlook,
        cluster.polled_at,
        effects=told(effect for change in changes for effect in change.effects),
        warnings=told(warnings),
        caveats=told([*_caveats(plan), *outlook.caveats, *plan.caveats]),
        commands=list(_commands(plan, cluster.context if access.sees_all(cluster) else "")),
        manifest="---\n".join(_manifests(plan, managers)),
        unsettled=unsettled,
        objection=objection,
        findings=_visible(access, plan, _new_findings(plan)),
        expected=expected,
    )


def require_same_evictions(action: Action, now: Preview) -> None:
    """Raise Changed if it would evict a workload that the confirmed preview did not name."""
    if not action.evicts or action.expected is None:
        return
    confirmed = set(action.expected.partition(EVICTIONS_FOLLOW)[2].split("."))
    others = [str(one) for one in now.outlook.evicts.named if _digest(one) not in confirmed]
    if hidden := sum(_digest(one) not in confirmed for one in now.outlook.evicts.hidden):
        others.append(f"{say_count(hidden, 'workload')} of other teams")
    if others:
        raise Changed(
            f"This would now also evict {say_some(others, _MOST_NAMED)}, which the preview that "
            "you saw did not name. Nothing was changed."
        )


def _digest(workload: AffectedWorkload) -> str:
    return urlsafe_b64encode(blake2b(workload.uid.encode(), digest_size=6).digest()).decode()


def _new_findings(plan: Plan) -> list[FindingRecord]:
    """Run the rules on the queues before and after the change, and return what is new or worse."""
    before = plan.around.cluster_state
    if not (altered := plan.proposed_change.queues):
        return []
    rules = [
        rule
        for rule in plan.around.installation.adapter.rulebook.rules
        if not rule.reads_work and rule.can_judge(before.outdated, before.unread)
    ]
    stats = (row.stats for row in plan.around.rows.values())
    held = {usage.flavor for one in stats for usage in one.usage if usage.allocated}
    earlier, later = (
        [finding for rule in rules for finding in rule.findings(scene)]
        for queues in (dict(before.queues), {**before.queues, **altered})
        for scene in [RuleContext(replace(before, queues=queues), needed_flavors=held)]
    )
    known = {(one.rule, one.about, one.topic, one.severity) for one in earlier}
    return [one for one in later if (one.rule, one.about, one.topic, one.severity) not in known]


def _visible(access: Access, plan: Plan, findings: list[FindingRecord]) -> list[FindingRecord]:
    """Keep to what the page of findings would show this user afterwards."""
    if not findings or access.sees_all(plan.cluster):
        return findings
    seen = {
        (row.kind, row.namespace, row.name)
        for row in plan.around.rows.values()
        if access.sees_queue(row)
    }
    return [finding._replace(aside="") for finding in findings if finding.about in seen]


def _commands(plan: Plan, context: str) -> Iterator[str]:
    """They may be pasted whole, so what follows a wait is a comment."""
    start = ""
    for step in () if plan.refusal else plan.steps:
        if step.edit.is_wait:
            start = "# "
            yield "# Wait until the queue holds no more than its new quota."
        elif step.change and not step.change.is_in_force:
            yield from (start + kubectl(request, context) for request in step.requests)


def _manifests(plan: Plan, managed: Container[str]) -> Iterator[str]:
    for target, change in dict(plan.changes).items():
        if change.manifest and str(target) in managed:
            place = change.request.place
            version = target.cluster.api_version(target.adapter, place.kind)
            yield manifest(place, version, change.manifest)


def _outlook(access: Access, plan: Plan) -> VisibleForecast:
    around = {
        QueueKey(Level.CLUSTER_QUEUE, target.cluster_queue)
        if not isinstance(target, Queue)
        else QueueKey(Level.CLUSTER_QUEUE, target.parent)
        if target.namespace
        else target.key
        for target, _ in plan.changes
    }
    newer = [each for each in plan.around.read.values() if isinstance(each, QueueRecord)]
    proposed_change = ProposedChange() if plan.refusal else plan.proposed_change
    return foresee(access, plan.around.installation, around, newer, proposed_change)


def _managers(plan: Plan) -> dict[str, str]:
    """By the name of each object that would be put back."""
    found = {
        str(target): plan.managers.get(target)
        or (plan.around.queue(target).manager if isinstance(target, Queue) else "")
        for target, change in plan.changes
        if change.manifest and not change.is_in_force
    }
    return {name: manager for name, manager in found.items() if manager}


def _of_managers(managers: dict[str, str]) -> Iterator[str]:
    for tool in sorted(set(managers.values())):
        names = [name for name, each in managers.items() if each == tool]
        when = "upgrade" if tool == HELM else "sync"
        yield (
            f"{say_some(names, _MOST_NAMED)} {'is' if len(names) == 1 else 'are'} managed by "
            f"{tool}. If the manifest sets this field, the next {when} will put it back. "
            "Commit the YAML instead."
        )


def _of_outlook(plan: Plan, outlook: VisibleForecast) -> Iterator[str]:
    for queue, before, after in outlook.shifts:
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
    if outlook.is_cut_short:
        yield "The simulation stopped early. Far more may start or be evicted than is shown."
    if size := outlook.stranded.size:
        yield f"{say_count(size, 'waiting workload')} would no longer ever fit."
    if size := outlook.unwoken.size:
        yield (
            f"{say_count(size, 'waiting workload')} would fit, but may not be woken until the "
            "queue's quota is edited or another job ends."
        )


def _unsettled(plan: Plan) -> str:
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


def _caveats(plan: Plan) -> Iterator[str]:
    cluster = plan.cluster
    if cluster.is_stale or cluster.is_interrupted:
        yield "The last polls have failed, so the stored state may be far out of date."
    done = Step.objects.filter(entry__cluster=cluster, outcome=ActionOutcome.SUCCEEDED)
    if cluster.polled_at and done.filter(changed_at__gt=cluster.polled_at - _TO_REACT).exists():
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
