"""Plans the actions on a queue: to stop or resume it, to close or open it, and to set its quota."""

from collections.abc import Callable, Iterator
from itertools import islice

from msgspec.structs import replace

from dashboard.domain.edits import BadField, Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import ZERO, as_quantity, parse_quantity
from dashboard.domain.queues import Level, QueueKey, QueueRecord, Quota
from dashboard.domain.records import Setup, storable
from dashboard.schedulers import changes
from dashboard.schedulers.changes import Availability, BodyType, Json, PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds, releases
from dashboard.schedulers.kueue.actions.closing_policies import IN_FORCE
from dashboard.schedulers.kueue.policies import DRAIN, reclaim_policy
from dashboard.schedulers.rules import suspect_unit

_RUNNING, _HOLD = "None", "Hold"
# Each operation sets this `spec.stopPolicy`, after which the queue is called so.
STOP_POLICIES: dict[str, tuple[str, str]] = {
    Operation.PAUSE: (_HOLD, "paused"),
    Operation.DRAIN: (DRAIN, "drained"),
    Operation.RESUME: (_RUNNING, "resumed"),
}
_SPEC_FIELDS = {
    "nominal": "nominalQuota",
    "borrowing_limit": "borrowingLimit",
    "lending_limit": "lendingLimit",
}
_Quantities = dict[str, str | None]  # The keys are those of `_SPEC_FIELDS`, and None is unset.


def queue_ref(queue: QueueRecord) -> changes.ObjectRef:
    return changes.ObjectRef(kinds.BY_LEVEL[queue.level], queue.namespace, queue.name)


def availability(queue: QueueRecord) -> dict[str, Availability]:
    operations: dict[str, Availability]
    if queue.level == Level.COHORT:
        why_not = "A cohort has no stop policy. A maintenance window pauses each of its queues."
        operations = dict.fromkeys(STOP_POLICIES, Availability(why_not=why_not))
        why_not = "No job names a cohort. Close its cluster queues."
        operations[Operation.CLOSE] = operations[Operation.OPEN] = Availability(why_not=why_not)
    else:
        operations = {
            Operation.PAUSE: Availability(queue.stop_policy == _RUNNING),
            Operation.RESUME: Availability(queue.stop_policy != _RUNNING),
            Operation.DRAIN: Availability(queue.stop_policy != DRAIN),
            Operation.CLOSE: Availability(not queue.is_closed),
            Operation.OPEN: Availability(queue.is_closed),
        }
    why_not = ""
    if queue.level == Level.LOCAL_QUEUE:
        why_not = "A local queue has no quota. Its cluster queue has."
    elif not queue.spec_quotas:
        why_not = "It has no quota of its own to edit. That is set in `spec.resourceGroups`."
    return operations | {Operation.SET_QUOTA: Availability(not why_not, why_not)}


def _plan_stop_policy(edit: Edit, queue: QueueRecord, state: ClusterState) -> PlannedChange:
    policy, result = STOP_POLICIES[edit.action]
    patch = {"spec": {"stopPolicy": policy}}
    return PlannedChange(
        setting="spec.stopPolicy",
        before=queue.stop_policy,
        after=policy,
        is_in_force=queue.stop_policy == policy,
        result=result,
        request=WriteRequest(BodyType.MERGE_PATCH, queue_ref(queue), patch),
        proposed_change=ProposedChange({queue.key: replace(queue, stop_policy=policy)}),
        effects=tuple(_stop_policy_effects(policy, queue, state)),
        warnings=tuple(_stop_policy_warnings(policy, queue, state)),
        manifest=patch,
    )


def _has_paused_local_queue(queue: QueueRecord, state: ClusterState) -> bool:
    return any(state.queues[key].stop_policy == _HOLD for key in local_queues(queue, state))


def _stop_policy_effects(policy: str, queue: QueueRecord, state: ClusterState) -> Iterator[str]:
    if policy == _RUNNING:
        above = " and its cluster queue" if queue.level == Level.LOCAL_QUEUE else ""
        yield f"Waiting workloads start in their old order, where quota{above} will let them."
        return
    if policy == DRAIN == queue.stop_policy:
        yield "It stays drained. New jobs are accepted, and wait."
        return
    if policy == DRAIN:
        spared = ", except in paused local queues" if _has_paused_local_queue(queue, state) else ""
        yield (
            f"Every admitted workload is evicted at once{spared}. "
            "Kueue does not wait for it to finish."
        )
        yield "The evicted keep their place in line, and start new pods after a resume."
    else:
        yield "Admitted workloads keep running. Nothing is evicted."
    yield "New jobs are accepted, and wait."
    yield "Workloads that hold quota but are not yet admitted lose that quota."
    if policy == _HOLD and queue.stop_policy == DRAIN:
        yield "The drain ends, but workloads that it has evicted go on waiting."


def _stop_policy_warnings(policy: str, queue: QueueRecord, state: ClusterState) -> Iterator[str]:
    if policy != _RUNNING and queue.level == Level.CLUSTER_QUEUE and queue.parent:
        if any(quota.nominal and quota.lending_limit != 0 for quota in queue.quotas):
            yield "A paused queue still lends its idle quota to its cohort."
            if reclaim_policy(queue) == "Never":
                yield "A queue that does not reclaim may have to wait for that after the resume."
        nominal = {(quota.flavor, quota.resource): quota.nominal for quota in queue.quotas}
        usage = queue.reported.allocated or ()
        borrows = any(held.amount > nominal.get((held.flavor, held.resource), 0) for held in usage)
        if policy == _HOLD and borrows:
            yield "Nothing can preempt a paused queue's jobs, so it keeps what it has borrowed."
    if policy != DRAIN:
        return
    if _has_paused_local_queue(queue, state):
        yield "Kueue does not evict the work of a local queue that is paused. Drain that too."
    if queue.level == Level.LOCAL_QUEUE:
        yield (
            "After a local queue is drained, waiting work that now fits may not be woken. "
            "An edit of the cluster queue's quota wakes it."
        )


def local_queues(queue: QueueRecord, state: ClusterState) -> list[QueueKey]:
    """Return a cluster queue's local queues. They close with it, since a job names only those."""
    children = (key for key, other in state.queues.items() if other.parent_key == queue.key)
    return sorted(children) if queue.level == Level.CLUSTER_QUEUE else []


def _plan_closing(edit: Edit, queue: QueueRecord, state: ClusterState) -> PlannedChange:
    """Set or remove the label, which does something only where admission policies read it."""
    closes = edit.action == Operation.CLOSE
    effects, reason, refusal = ["New jobs are accepted again."], "", ""
    parent = state.queues.get(queue.parent_key) if queue.parent_key else None
    if closes:
        reason = storable(" ".join(edit.note.split()), 1000) or queue.closed_reason
        effects = [
            "New jobs are refused, and their owners are shown your reason.",
            "Running jobs carry on, and waiting ones still start. To stop those, pause it as well.",
        ]
        if queue.level == Level.CLUSTER_QUEUE:
            effects.append("Each of its local queues is closed too, and no new one can name it.")
    elif parent and parent.is_closed and queue.is_closed:
        refusal = f"Its cluster queue {queue.parent} is closed. Open that first."
    with_parent = closes and edit.is_part
    after = replace(queue, is_closed=closes, closed_reason=reason, follows_parent=with_parent)
    labels = {kinds.CLOSED_LABEL: "true" if closes else None}
    annotations = {
        kinds.CLOSED_REASON: reason or None,
        kinds.CLOSED_WITH_PARENT: "true" if with_parent else None,
    }
    patch = {"metadata": {"labels": labels, "annotations": annotations}}
    return PlannedChange(
        setting=f"the label {kinds.CLOSED_LABEL}",
        before=_describe_closed_label(queue),
        after=_describe_closed_label(after),
        is_in_force=queue == after,
        result="closed" if closes else "open",
        request=WriteRequest(BodyType.MERGE_PATCH, queue_ref(queue), patch),
        proposed_change=ProposedChange({queue.key: after}),
        effects=tuple(effects),
        refusal=refusal,
        prerequisite=IN_FORCE if closes and not edit.is_part else None,
        manifest={"metadata": {"labels": labels}},
    )


def _describe_closed_label(queue: QueueRecord) -> str:
    if queue.follows_parent:
        return "true, with its cluster queue"
    return "true" if queue.is_closed else "not set"


def quota_amounts(queue: QueueRecord) -> changes.QuotaAmounts:
    return {
        (quota.flavor, quota.resource): {name: getattr(quota, name) for name in _SPEC_FIELDS}
        for quota in queue.spec_quotas
    }


def describe_orchestration(queue: QueueRecord, setup: Setup) -> str:
    """Say why the spec's quota is not what Kueue uses, or return "" if it is."""
    if not (queue.quota_override and releases.EFFECTIVE_QUOTAS.is_assumed(setup)):
        return ""
    return (
        f"{queue.quota_override.orchestrator or 'An orchestrator'} sets its quota, in "
        "`status.effectiveQuotas`. A value in the spec does not take effect as it is written."
    )


def check_quota(edit: Edit, queue: QueueRecord) -> Edit:
    """Return the edit with its flavor filled in and its values normalized, or raise BadField."""
    quotas = list(queue.spec_quotas)
    if edit.flavor:
        flavors = {quota.flavor or "" for quota in quotas}
        changes.require_known("flavor", edit.flavor, flavors, f"{queue.name} has no flavor {{}}.")
        quotas = [quota for quota in quotas if quota.flavor == edit.flavor]
    message = f"{queue.name} has no quota of {{}} there."
    changes.require_known("resource", edit.resource, {quota.resource for quota in quotas}, message)
    quotas = [quota for quota in quotas if quota.resource == edit.resource]
    if not edit.flavor and len(quotas) > 1:  # The user has to choose among these flavors.
        changes.require_known("flavor", None, [quota.flavor or "" for quota in quotas], "")
    values = changes.read_values(edit.resource, edit.values, _SPEC_FIELDS)
    if not values:
        raise BadField("nominal", "Give a value to set.")
    if values.get("nominal", "") is None:
        raise BadField("nominal", "It cannot be removed. Set it to 0.")
    for name in ("borrowing_limit", "lending_limit"):
        if values.get(name) and not queue.parent:
            raise BadField(name, f"{queue.name} has no cohort above it, so it can have no limit.")
    edit = replace(edit, flavor=quotas[0].flavor, values=values)
    if error := _lending_limit_error(queue, _edited(quotas[0], edit)):
        raise BadField("lending_limit" if "lending_limit" in values else "nominal", error)
    return edit


def _plan_quota(edit: Edit, queue: QueueRecord, state: ClusterState) -> PlannedChange:
    quotas, subject = list(queue.spec_quotas), f"{edit.resource} on {edit.flavor}"
    flavor_resources = [(quota.flavor, quota.resource) for quota in quotas]
    is_listed = edit.flavor_resource in flavor_resources
    index = flavor_resources.index(edit.flavor_resource) if is_listed else 0
    old = quotas[index] if is_listed else Quota(*edit.flavor_resource, ZERO)
    new = _edited(old, edit)
    before = {name: _quantity(old, name) for name in edit.values}
    after = {name: _quantity(new, name) for name in edit.values}
    patch = []
    if is_listed:
        quotas[index] = new
        patch = list(_json_patch(queue, index, before, after))
    written = queue.raw_fields | {
        "odd_amounts": _suspect_amounts(queue, index, new.resource, after)
    }
    edited = replace(queue, quotas=tuple(quotas), raw_fields=written)
    if override := queue.quota_override:
        # A timed value still comes back, although an orchestrator has taken over meanwhile.
        override = replace(override, spec_quotas=edited.quotas)
        edited = replace(edited, quotas=queue.quotas, quota_override=override)
    orchestrated = describe_orchestration(queue, state.setup)
    return PlannedChange(
        setting=f"{', '.join(_SPEC_FIELDS[name] for name in edit.values)} of {subject}",
        before=changes.format_values(before) if is_listed else "not listed",
        after=changes.format_values(after),
        is_in_force=is_listed and old == new,
        result="changed",
        request=WriteRequest(BodyType.JSON_PATCH, queue_ref(queue), patch),
        proposed_change=ProposedChange({queue.key: edited}),
        warnings=(orchestrated,) if orchestrated else tuple(_quota_warnings(queue, old, new)),
        refusal="" if is_listed else f"{queue.name} no longer lists {subject}.",
        expected_denial=_lending_limit_error(queue, new),
        manifest={"spec": {"resourceGroups": list(_resource_groups(edited))}},
    )


def _edited(quota: Quota, edit: Edit) -> Quota:
    values = edit.values.items()
    amounts = {name: None if text is None else parse_quantity(text) for name, text in values}
    return replace(quota, **amounts)


def _quantity(quota: Quota, name: str) -> str | None:
    amount = getattr(quota, name)
    return None if amount is None else as_quantity(quota.resource, amount)


def _lending_limit_error(queue: QueueRecord, quota: Quota) -> str:
    # A Cohort may also lend what its members pool.
    if queue.level != Level.CLUSTER_QUEUE or (quota.lending_limit or 0) <= quota.nominal:
        return ""
    limit, nominal = _quantity(quota, "lending_limit"), _quantity(quota, "nominal")
    return f"The lending limit of {limit} would be above the nominal quota of {nominal}."


def _suspect_amounts(
    queue: QueueRecord, index: int, resource: str, after: _Quantities
) -> list[list[object]]:
    """Return the `odd_amounts` that parsing would note once the quota at `index` is edited."""
    edited = {_SPEC_FIELDS[name]: text for name, text in after.items()}
    suspects = [
        [quota_index, field, text]
        for quota_index, field, text in queue.raw_fields.get("odd_amounts", ())
        if quota_index != index or field not in edited
    ]
    for field, text in edited.items():
        if text and suspect_unit(resource, text):
            suspects.append([index, field, text])
    return suspects


def _json_patch(
    queue: QueueRecord, index: int, before: _Quantities, after: _Quantities
) -> Iterator[Json]:
    """Patch the quota at `index` alone. A merge patch would replace every quota."""
    flavor_path, position = [
        (f"/spec/resourceGroups/{group}/flavors/{flavor}", resource)
        for group, sizes in enumerate(queue.raw_fields["layout"])
        for flavor, size in enumerate(sizes)
        for resource in range(size)
    ][index]
    path, quota = f"{flavor_path}/resources/{position}", queue.spec_quotas[index]
    yield {"op": "test", "path": f"{flavor_path}/name", "value": quota.flavor}
    yield {"op": "test", "path": f"{path}/name", "value": quota.resource}
    for name, text in after.items():
        if text is not None:
            yield {"op": "add", "path": f"{path}/{_SPEC_FIELDS[name]}", "value": text}
        elif before[name] is not None:
            yield {"op": "remove", "path": f"{path}/{_SPEC_FIELDS[name]}"}


def _resource_groups(queue: QueueRecord) -> Iterator[Json]:
    """Write the queue's quotas out as `spec.resourceGroups`."""
    remaining = iter(queue.spec_quotas)
    for sizes in queue.raw_fields.get("layout", ()):
        covered, flavors = [], []
        for size in sizes:
            if quotas := list(islice(remaining, size)):
                covered += [quota.resource for quota in quotas]
                flavors.append({"name": quotas[0].flavor, "resources": list(map(_as_spec, quotas))})
        yield {"coveredResources": list(dict.fromkeys(covered)), "flavors": flavors}


def _as_spec(quota: Quota) -> Json:
    quantities = {field: _quantity(quota, name) for name, field in _SPEC_FIELDS.items()}
    return {"name": quota.resource} | {field: text for field, text in quantities.items() if text}


def _quota_warnings(queue: QueueRecord, old: Quota, new: Quota) -> Iterator[str]:
    limits = (old.borrowing_limit, new.borrowing_limit), (old.lending_limit, new.lending_limit)
    if new.nominal < old.nominal:
        yield changes.EVICTS_NOBODY
        if queue.level == Level.CLUSTER_QUEUE and queue.parent:
            yield (
                "What it holds above its nominal quota counts as borrowed, and queues that reclaim "
                f"can evict that{' after the resume' if queue.is_stopped else ''}."
            )
    elif any(after is not None and (before is None or after < before) for before, after in limits):
        yield "Lowering a limit evicts nobody: what is already borrowed or lent stays so."


PLANS: dict[str, Callable[[Edit, QueueRecord, ClusterState], PlannedChange]] = {
    **dict.fromkeys(STOP_POLICIES, _plan_stop_policy),
    **dict.fromkeys((Operation.CLOSE, Operation.OPEN), _plan_closing),
    Operation.SET_QUOTA: _plan_quota,
}
