"""A preview, as a page shows it."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from dashboard.actions.plans import Plan
from dashboard.actions.previews import preview
from dashboard.domain.figures import QuotaRow
from dashboard.domain.intents import Reconcile
from dashboard.domain.units import say_number, scarce_first
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.forecasts import AffectedWorkload, AffectedWorkloads, VisibleForecast
from dashboard.views.bars import Bar, bar_of, chosen_row

_MOST_NAMED = 100
_MOST_BARS = 10
_MOST_STEPS = 12
_LIMITS = ("borrowing_limit", "lending_limit", "capability", "guarantee")


class Listed(NamedTuple):
    title: str
    tone: str
    crowd: AffectedWorkloads
    rows: list[tuple[Workload, AffectedWorkload]]
    is_unknown: bool = False

    @property
    def more(self) -> int:
        return len(self.crowd.named) - len(self.rows)


class Pair(NamedTuple):
    queue: Queue
    before: Bar
    after: Bar
    limits: list[str]  # What no bar shows.


def preview_context(access: Access, plan: Plan) -> dict[str, Any]:
    foreseen = preview(access, plan)
    outlook = foreseen.outlook
    workloads = access.workloads().filter(cluster=plan.cluster)

    def listed(title: str, tone: str, crowd: AffectedWorkloads) -> Listed:
        first = crowd.named[:_MOST_NAMED]
        rows = {each.uid: each for each in workloads.filter(uid__in=[each.uid for each in first])}
        return Listed(
            title, tone, crowd, [(rows[each.uid], each) for each in first if each.uid in rows]
        )

    pairs = list(_pairs(plan, outlook))
    steps = [
        step
        for step in plan.steps
        if not (isinstance(step.part.work, Reconcile) and step.change and step.change.is_in_force)
    ]
    return {
        "plan": plan,
        "preview": foreseen,
        "script": "\n".join(foreseen.commands),
        "is_short": len(foreseen.commands) == 1,
        "evicted": outlook.evicts,
        "crowds": [
            listed("Start", "starts", outlook.starts)._replace(
                is_unknown=bool(plan.cluster.namespace)
            ),
            listed("Are evicted", "never", outlook.evicts),
            listed("Lose a reservation", "reserved", outlook.releases),
        ],
        "further_crowds": [
            listed("Would no longer ever fit", "never", outlook.stranded),
            listed("Would fit, but may not be woken", "waits", outlook.unwoken),
        ],
        "pairs": pairs[:_MOST_BARS],
        "more_pairs": len(pairs[_MOST_BARS:]),
        "steps": steps[:_MOST_STEPS],
        "more_steps": len(steps[_MOST_STEPS:]),
        "reached": plan.reaches if len(steps) == 1 else [],
    }


def _pairs(plan: Plan, outlook: VisibleForecast) -> Iterator[Pair]:
    """The edited quota first. Where nothing moves, the queue's tightest is shown as it stays."""
    edited = {step.edit.flavor_resource for step in plan.steps}
    shifts = sorted(
        outlook.shifts,
        key=lambda each: (
            each.after.flavor_resource not in edited,
            scarce_first(each.after.resource)[0],
        ),
    )
    for queue, before, after in shifts:
        yield _pair(queue, before, after)
    for key, rows in outlook.rows.items() if not shifts else ():
        if row := chosen_row(rows, ""):
            yield _pair(plan.around.rows[key], row, row)


def _pair(queue: Queue, before: QuotaRow, after: QuotaRow) -> Pair:
    scale = max(bar_of(before).scale, bar_of(after).scale)
    terms = queue.adapter.words.quota_columns
    limits = [
        f"{terms[name].title} {_say(before, name)} → {_say(after, name)}"
        for name in _LIMITS
        if getattr(before, name) != getattr(after, name)
    ]
    return Pair(queue, bar_of(before, at_least=scale), bar_of(after, at_least=scale), limits)


def _say(row: QuotaRow, name: str) -> str:
    amount: Decimal | None = getattr(row, name)
    return "no limit" if amount is None else say_number(row.resource, amount)
