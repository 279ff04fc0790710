"""A queue's guarantee, deserved and capability: against each other, its parent's, and the nodes."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.quantity import ZERO, add_up, as_quantity, join_few
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.kube.kinds import NODE
from dashboard.schedulers.rules import IMPLAUSIBLE_UNIT, Rule, RuleContext, implausible_units
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.rules.paths import about, amounts, below_root, path_of, texts
from dashboard.schedulers.volcano.specs import shows_saved_quota

_UNLIMITED_AT_0 = ("cpu", "memory", "pods")
_REFUSED = "Volcano refuses that from v1.13"


@Rule(
    "quota-out-of-order",
    Severity.ERROR,
    "Guarantee, deserved and capability are out of order",
    "None may be above the next. From v1.13 Volcano refuses such a Queue, and every later edit of "
    "one. It also refuses a guarantee with no `deserved`, which in files is a warning.",
    "Set them so that guarantee <= deserved <= capability.",
)
def quota_out_of_order(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in below_root(scene):
        written = texts(queue)
        own = {field: amounts(queue, field) for field in written}
        for name in sorted({*own["guarantee"], *own["deserved"]}):
            fields = [field for field in own if name in own[field]]
            pairs = pairwise(fields)
            wrong = [(low, high) for low, high in pairs if own[low][name] > own[high][name]]
            for low, high in wrong:
                yield FindingRecord(
                    about(queue),
                    path_of(low, name),
                    f"Its {low} of {written[low][name]} for {name} is above its {high} of "
                    f"{written[high][name]}. {_REFUSED}, and before that cannot keep to both.",
                    topic=f"{low} {name}",
                )
            if "deserved" not in fields and not (wrong or scene.is_live or queue.reported.state):
                yield FindingRecord(
                    about(queue),
                    path_of("guarantee", name),
                    f"It has a guarantee for {name}, but no `deserved`. {_REFUSED}.",
                    f"Set `spec.deserved` for {name} to at least {written['guarantee'][name]}.",
                    topic=f"guarantee {name}",
                    severity=Severity.WARNING,
                )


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
def children_above_parent(scene: RuleContext) -> Iterator[FindingRecord]:
    hierarchy, queues = scene.hierarchy, scene.cluster_state.queues
    # The nearest capability above each queue, with whose it is.
    limits: dict[QueueKey | None, dict[str, tuple[Decimal, str]]] = {}
    for queue in (queues[key] for key in hierarchy.top_down if key.name != ROOT):
        above = limits.get(hierarchy.parent.get(queue.key), {})
        written = amounts(queue, "capability").items()
        caps = {name: cap for name, cap in written if cap > 0 or name not in _UNLIMITED_AT_0}
        limits[queue.key] = above | {name: (cap, queue.name) for name, cap in caps.items()}
        for name in caps.keys() & above.keys():
            if caps[name] > (limit := above[name])[0]:
                yield FindingRecord(
                    about(queue),
                    path_of("capability", name),
                    f"Its capability of {as_quantity(name, caps[name])} for {name} is above the "
                    f"{as_quantity(name, limit[0])} of its ancestor {limit[1]}. "
                    + (
                        "Volcano refuses that from v1.14."
                        if limit[0]
                        else "Where the tree is enforced, its jobs get none."
                    ),
                    topic=f"capability {name}",
                    severity=Severity.WARNING if shows_saved_quota(queue) or not limit[0] else None,
                )
        children = [queues[key] for key in hierarchy.children[queue.key]]
        for field in ("guarantee", "deserved") if children else ():
            yield from _sums_above(queue, sorted(children, key=lambda each: each.name), field)


def _sums_above(
    parent: QueueRecord, children: list[QueueRecord], field: str
) -> Iterator[FindingRecord]:
    own = amounts(parent, field)
    shares = {each.name: amounts(each, field) for each in children}
    in_force = add_up(shares[each.name] for each in children if not shows_saved_quota(each))
    for name, total in add_up(shares.values()).items():
        if total > (limit := own.get(name, ZERO)):
            is_now = in_force.get(name, ZERO) > limit
            has = f"only {as_quantity(name, limit)}" if name in own else "none"
            yield FindingRecord(
                about(parent),
                path_of(field, name),
                f"Its children have a {field} of {as_quantity(name, total)} for {name} between "
                f"them, and it has {has}. Volcano refuses that from v1.14"
                f"{'' if is_now else ', so a paused one cannot be resumed'}.",
                aside=f"They are {join_few(child for child in shares if name in shares[child])}.",
                topic=f"{field} {name}",
                severity=None if is_now else Severity.WARNING,
            )


@Rule(
    "capability-zero",
    Severity.WARNING,
    "A cpu or memory capability of 0",
    "To Volcano that is no limit at all, so a queue that was to be held back can take everything.",
    "To stop new jobs from starting, pause the queue, or write `cpu: 1m` and `memory: 1`. For no "
    "limit, leave the resource out.",
)
def capability_zero(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in below_root(scene):
        for name, cap in amounts(queue, "capability").items():
            if name in ("cpu", "memory") and not cap:
                yield FindingRecord(
                    about(queue),
                    path_of("capability", name),
                    f"A {name} capability of 0 means no limit to Volcano, so its jobs still start.",
                    topic=name,
                )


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
def guarantees_beyond_cluster(scene: RuleContext) -> Iterator[FindingRecord]:
    setup = scene.cluster_state.setup
    # Those plugins add up every queue's, a parent's and its children's alike.
    is_flat = setup.policy in (Policy.PROPORTION, Policy.CAPACITY_FLAT)
    guarantees = [
        (queue, amounts(queue, "guarantee"))
        for queue in below_root(scene)
        if not shows_saved_quota(queue) and (is_flat or queue.parent in ("", ROOT))
    ]
    for name, total in add_up(own for _, own in guarantees).items():
        offered = (setup.capacity or {}).get(name)
        if offered is None or total <= offered or setup.policy == Policy.NEITHER:
            continue
        harm = ", and a queue without one gets none" * is_flat
        for queue in (queue for queue, own in guarantees if own.get(name)):
            yield FindingRecord(
                about(queue),
                path_of("guarantee", name),
                f"The queues' guarantees for {name} add up to {as_quantity(name, total)}, and all "
                f"nodes have {as_quantity(name, offered)}. They cannot all be kept{harm}.",
                topic=name,
                severity=None if is_flat else Severity.WARNING,
            )


@Rule(
    "resource-on-no-node",
    Severity.WARNING,
    "A quota for a resource that no node has",
    "It limits and promises nothing. If the name is misspelt, the resource that was meant has no "
    "limit. A capability of 0 is left alone. Files tell this only if they have Nodes.",
    "Correct the name or remove it. If its nodes are only scaled to zero, nothing is wrong.",
    needs=(NODE,),
)
def resource_on_no_node(scene: RuleContext) -> Iterator[FindingRecord]:
    offered = scene.cluster_state.setup.capacity
    if not offered or not scene.has_all(NODE):
        return
    # Devices from DRA are in no node's allocatable.
    held = {
        each.resource for q in scene.queues() for each in q.reported.allocated or () if each.amount
    }
    for queue in below_root(scene):
        fields = {
            name: field
            for field in ("guarantee", "deserved", "capability")
            for name, amount in amounts(queue, field).items()
            if amount
        }
        for name in sorted(fields.keys() - offered.keys() - held - {"pods"}):
            if "deviceclass/" not in name:
                yield FindingRecord(
                    about(queue),
                    path_of(fields[name], name),
                    f"No node has {name}, so this quota neither limits nor promises anything.",
                    aside=scene.suggestion("resource", name, offered),
                    topic=name,
                )


@IMPLAUSIBLE_UNIT
def implausible_unit(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in below_root(scene):
        yield from implausible_units(
            scene,
            about(queue),
            (
                (path_of(field, name), f"{field} {name}", name, str(text))
                for field, own in texts(queue).items()
                for name, text in own.items()
            ),
        )
