"""Checks a queue's guarantee, deserved and capability against each other, its parent and nodes."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise

from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import ZERO, add_up, as_quantity, join_few
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.resource_names import ResourceNames
from dashboard.kube.kinds import NODE
from dashboard.schedulers.rules import (
    IMPLAUSIBLE_UNIT,
    MISSPELT_RESOURCE,
    Rule,
    RuleContext,
    implausible_units,
)
from dashboard.schedulers.volcano import releases
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import QUEUE, ROOT
from dashboard.schedulers.volcano.parsing.queues import PAUSING_CAPS, Quantities, amounts_in
from dashboard.schedulers.volcano.specs import shows_saved_quota
from dashboard.schedulers.wire import parse_amounts

FLAT_POLICIES = (Policy.PROPORTION, Policy.CAPACITY_FLAT)  # These do not enforce the tree.
_UNLIMITED_AT_0 = ("cpu", "memory", "pods")
_REFUSED = "Volcano refuses that from v1.13"


def queue_ref(name: str) -> ObjectName:
    return ObjectName(QUEUE.name, "", name)


def non_root_queues(context: RuleContext) -> list[QueueRecord]:
    """Return every queue but the root, whose quota the scheduler itself writes."""
    return [queue for queue in context.queues() if queue.name != ROOT]


def amount_path(field: str, resource: str) -> FieldPath:
    if field == "guarantee":
        return "spec", field, "resource", resource
    return "spec", field, resource


def written_quota(queue: QueueRecord) -> dict[str, Quantities]:
    """Return the quantities by field, from guarantee to capability, without a pause's caps."""
    quota = amounts_in(queue.raw_fields["quota"])
    if queue.is_paused and not shows_saved_quota(queue):
        caps = quota["capability"]
        quota["capability"] = {name: caps[name] for name in caps if name not in PAUSING_CAPS}
    return quota


def field_amounts(queue: QueueRecord, field: str) -> dict[str, Decimal]:
    return parse_amounts(written_quota(queue)[field])


def _amount_finding(
    queue: QueueRecord, field: str, resource: str, message: str, is_warning: bool = False
) -> FindingRecord:
    """Build a finding about one amount. Unless `is_warning`, it has the severity of its rule."""
    about, path = queue_ref(queue.name), amount_path(field, resource)
    severity = Severity.WARNING if is_warning else None
    return FindingRecord(about, path, message, topic=f"{field} {resource}", severity=severity)


@Rule(
    "quota-out-of-order",
    Severity.ERROR,
    "Guarantee, deserved and capability are out of order",
    "None may be above the next. From v1.13 Volcano refuses such a Queue, and every later edit of "
    "one. It also refuses a guarantee with no `deserved`, which in files is a warning.",
    "Set them so that guarantee <= deserved <= capability.",
)
def quota_out_of_order(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in non_root_queues(context):
        written = written_quota(queue)
        quota = {field: parse_amounts(quantities) for field, quantities in written.items()}
        for name in sorted({*quota["guarantee"], *quota["deserved"]}):
            amounts = {field: quota[field][name] for field in quota if name in quota[field]}
            wrong = [(low, high) for low, high in pairwise(amounts) if amounts[low] > amounts[high]]
            for low, high in wrong:
                message = (
                    f"Its {low} of {written[low][name]} for {name} is above its {high} of "
                    f"{written[high][name]}. {_REFUSED}, and before that cannot keep to both."
                )
                yield _amount_finding(queue, low, name, message)
            if "deserved" not in amounts and not (wrong or context.is_live or queue.reported.state):
                message = f"It has a guarantee for {name}, but no `deserved`. {_REFUSED}."
                fix = f"Set `spec.deserved` for {name} to at least {written['guarantee'][name]}."
                finding = _amount_finding(queue, "guarantee", name, message, is_warning=True)
                yield finding._replace(fix=fix, rests_on=(amount_path("deserved", name),))


@Rule(
    "children-above-parent",
    Severity.ERROR,
    "Children are above their parent",
    "A capability is above an ancestor's, or the children's deserved or guarantees add up to more "
    "than their parent's, where an unlisted resource counts as 0. Volcano refuses that from v1.14, "
    "and jobs never get what is written. It is a warning under a capability of 0, which Volcano "
    "accepts, and if only resuming a paused child would do it.",
    "Lower the children's, or raise the parent's.",
)
def children_above_parent(context: RuleContext) -> Iterator[FindingRecord]:
    hierarchy, queues = context.hierarchy, context.cluster_state.queues
    # By queue and resource, this holds the nearest capability up the tree, and whose that is.
    nearest: dict[QueueKey | None, dict[str, tuple[Decimal, str]]] = {}
    for queue in (queues[key] for key in hierarchy.top_down if key.name != ROOT):
        inherited = nearest.get(hierarchy.parent.get(queue.key), {})
        written = field_amounts(queue, "capability").items()
        caps = {name: cap for name, cap in written if cap > 0 or name not in _UNLIMITED_AT_0}
        nearest[queue.key] = inherited | {name: (cap, queue.name) for name, cap in caps.items()}
        for name in caps.keys() & inherited.keys():
            limit, ancestor = inherited[name]
            if caps[name] > limit:
                harm = "Volcano refuses that from v1.14."
                if not limit:
                    harm = "Where the tree is enforced, its jobs get none."
                message = (
                    f"Its capability of {as_quantity(name, caps[name])} for {name} is above the "
                    f"{as_quantity(name, limit)} of its ancestor {ancestor}. {harm}"
                )
                is_warning = shows_saved_quota(queue) or not limit
                yield _amount_finding(queue, "capability", name, message, is_warning)
        if child_keys := sorted(hierarchy.children[queue.key], key=lambda key: key.name):
            for field in "guarantee", "deserved":
                yield from _sums_above_parent(queue, [queues[key] for key in child_keys], field)


def _sums_above_parent(
    parent: QueueRecord, children: list[QueueRecord], field: str
) -> Iterator[FindingRecord]:
    """Yield a finding for each resource whose sum over the children exceeds the parent's."""
    limits = field_amounts(parent, field)
    shares = {child.name: field_amounts(child, field) for child in children}
    in_force = add_up(shares[child.name] for child in children if not shows_saved_quota(child))
    for name, total in add_up(shares.values()).items():
        if total > (limit := limits.get(name, ZERO)):
            only_on_resume = in_force.get(name, ZERO) <= limit
            has = f"only {as_quantity(name, limit)}" if name in limits else "none"
            message = (
                f"Its children have a {field} of {as_quantity(name, total)} for {name} between "
                f"them, and it has {has}. Volcano refuses that from v1.14"
                f"{', so a paused one cannot be resumed' if only_on_resume else ''}."
            )
            aside = f"They are {join_few(child for child in shares if name in shares[child])}."
            finding = _amount_finding(parent, field, name, message, is_warning=only_on_resume)
            yield finding._replace(aside=aside, rests_on=(finding.path,))


@Rule(
    "capability-zero",
    Severity.WARNING,
    "A cpu or memory capability of 0",
    "To Volcano that is no limit at all, so a queue that was to be held back can take everything.",
    "To stop new jobs from starting, pause the queue, or write `cpu: 1m` and `memory: 1`. For no "
    "limit, leave the resource out.",
)
def capability_zero(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in non_root_queues(context):
        for name, cap in field_amounts(queue, "capability").items():
            if cap or name not in ("cpu", "memory"):
                continue
            text = f"A {name} capability of 0 means no limit to Volcano, so its jobs still start."
            yield _amount_finding(queue, "capability", name, text)._replace(topic=name)


@Rule(
    "guarantees-beyond-cluster",
    Severity.ERROR,
    "Guarantees add up to more than the nodes have",
    "They cannot all be kept. Under proportion, and capacity without hierarchy, a queue with no "
    "guarantee gets none of that resource; otherwise it is a warning. Files tell this only if they "
    "have Nodes.",
    "Lower the guarantees, or add nodes.",
    needs=(NODE,),
)
def guarantees_beyond_cluster(context: RuleContext) -> Iterator[FindingRecord]:
    setup = context.cluster_state.setup
    # A flat plugin adds up every queue's guarantee, a parent's and its children's alike.
    is_flat = setup.policy in FLAT_POLICIES
    harm = ", and a queue without one gets none" if is_flat else ""
    guarantees = [
        (queue, field_amounts(queue, "guarantee"))
        for queue in non_root_queues(context)
        if not shows_saved_quota(queue) and (is_flat or queue.parent in ("", ROOT))
    ]
    for name, total in add_up(amounts for _, amounts in guarantees).items():
        offered = (setup.capacity or {}).get(name)
        if offered is None or total <= offered or setup.policy == Policy.NEITHER:
            continue
        # Under a flat plugin, this also keeps jobs from making the pods that would add nodes.
        if not is_flat and setup.autoscaling.could_add_nodes({}, name):
            continue
        message = (
            f"The queues' guarantees for {name} add up to {as_quantity(name, total)}, and all "
            f"nodes have {as_quantity(name, offered)}. They cannot all be kept{harm}."
        )
        for queue in (queue for queue, amounts in guarantees if amounts.get(name)):
            finding = _amount_finding(queue, "guarantee", name, message, is_warning=not is_flat)
            yield finding._replace(topic=name)


@Rule(
    "resource-on-no-node",
    Severity.WARNING,
    "A quota for a resource that no node has",
    "It limits and promises nothing. If the name is misspelt, the resource that was meant has no "
    "limit. A capability of 0 is left alone, and so is a well-spelt resource that an autoscaler "
    "could add. Files tell this only if they have Nodes.",
    "Correct the name or remove it. If its nodes are only scaled to zero, nothing is wrong.",
    needs=(NODE,),
)
def resource_on_no_node(context: RuleContext) -> Iterator[FindingRecord]:
    offered = context.cluster_state.setup.capacity
    if not offered or not context.has_all(NODE):
        return
    existing = _existing_resources(context)
    names = ResourceNames(existing)
    for queue in non_root_queues(context):
        fields = {
            name: field
            for field in ("guarantee", "deserved", "capability")
            for name, amount in field_amounts(queue, field).items()
            if amount and name not in existing and "deviceclass/" not in name
        }
        for name, field in sorted(fields.items()):
            message = f"No node has {name}, so this quota neither limits nor promises anything."
            aside = context.suggestion("resource", name, offered)
            if meant := names.meant_by(name):
                aside = f"Did you mean {meant}?"
            elif context.cluster_state.setup.autoscaling.could_add_nodes({}, name):
                continue
            yield _amount_finding(queue, field, name, message)._replace(aside=aside, topic=name)


@MISSPELT_RESOURCE
def misspelt_resource(context: RuleContext) -> Iterator[FindingRecord]:
    setup = context.cluster_state.setup
    names = ResourceNames({*_existing_resources(context), *setup.listed_at_zero})
    knows_nodes = setup.capacity and context.has_all(NODE)
    for queue in non_root_queues(context):
        quota = {field: field_amounts(queue, field) for field in written_quota(queue)}
        fields = {name: field for field, amounts in quota.items() for name in amounts}
        for name, field in fields.items():
            is_on_no_node = knows_nodes and any(amounts.get(name) for amounts in quota.values())
            if not is_on_no_node and (meant := names.meant_by(name)):
                message = f"{name} looks like a misspelling of {meant}, and is no {field} for it."
                finding = _amount_finding(queue, field, name, message)
                yield finding._replace(fix=f"Write `{meant}`.", topic=name)


def _existing_resources(context: RuleContext) -> set[str]:
    # Devices from DRA are in no node's allocatable, so a resource that a queue holds exists too.
    allocations = (held for queue in context.queues() for held in queue.reported.allocated or ())
    offered = context.cluster_state.setup.capacity or ()
    ignored = releases.ignored_resources(context.cluster_state)  # No node need list these.
    return {*offered, *ignored, "pods", *(held.resource for held in allocations if held.amount)}


@IMPLAUSIBLE_UNIT
def implausible_unit(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in non_root_queues(context):
        amounts = (
            (amount_path(field, name), f"{field} {name}", name, str(quantity))
            for field, quantities in written_quota(queue).items()
            for name, quantity in quantities.items()
        )
        yield from implausible_units(context, queue_ref(queue.name), amounts)
