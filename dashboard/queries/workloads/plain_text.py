"""An explanation as plain text, to paste into a chat."""

from collections.abc import Iterator
from decimal import Decimal

from dashboard.domain.explanations import Bottleneck, Who
from dashboard.domain.units import say_all, say_amount, say_count, say_number
from dashboard.models import Workload
from dashboard.queries.workloads.explanations import Explanation
from dashboard.queries.workloads.rivals import Rivals


def as_plain_text(workload: Workload, explanation: Explanation, link: str) -> str:
    return "\n".join([*_lines(workload, explanation), link]).replace("`", "")


def _lines(workload: Workload, explanation: Explanation) -> Iterator[str]:
    polled_at = workload.cluster.polled_at
    when = f" ({polled_at:%Y-%m-%d %H:%M} UTC)" if polled_at else ""
    yield (
        f"{workload.job_title} {workload.namespace}/{workload.job_name} on {workload.cluster}: "
        f"{explanation.title}{when}"
    )
    yield explanation.text
    yield from (f"Also: {each.text}" for each in explanation.obstacles[1:])
    if retry_at := workload.progress.retry_at:
        yield f"Its next try is due at {retry_at:%Y-%m-%d %H:%M} UTC."
    if workload.position:
        length = f" of {explanation.line_length}" if explanation.line_length else ""
        yield f"Place {workload.position}{length} in {workload.cluster_queue}. {explanation.order}"
    yield f"{'Start' if explanation.estimate else 'No estimate'}: {explanation.start.text}"
    for fit in explanation.fits:
        where = " ".join(
            filter(None, [fit.pod_set, fit.resource, fit.flavor and f"on {fit.flavor}"])
        )
        if fit.is_short and not fit.ruled_out:
            numbers = (
                _number(fit.resource, each) for each in (fit.needed, fit.available, fit.maximum)
            )
            yield "- {}: needed {}, available {}, maximum {}".format(where, *numbers)
    ruled_out = {fit.flavor: fit.ruled_out for fit in explanation.fits if fit.ruled_out}
    yield from (f"- {flavor} is ruled out: {why}" for flavor, why in ruled_out.items())
    for title, rivals in (("Held by", explanation.holders), ("Ahead", explanation.ahead)):
        if rivals and rivals.total:
            yield f"{title}: {say_all(_rivals(rivals, explanation.bottleneck))}"
    for remedy in explanation.remedies:
        yield f"{'Its owner' if remedy.who == Who.USER else 'An admin'} can: {remedy.text}"


def _number(resource: str, amount: Decimal | None) -> str:
    return "unknown" if amount is None else say_number(resource, amount)


def _rivals(rivals: Rivals, bottleneck: Bottleneck | None) -> Iterator[str]:
    def with_amount(who: str, amount: Decimal | None) -> str:
        if amount == 0:
            return f"{who} (for other quota)"
        return (
            f"{who} ({say_amount(bottleneck.resource, amount)})" if bottleneck and amount else who
        )

    for workload, amount in rivals.named:
        yield with_amount(f"{workload.namespace}/{workload.job_name}", amount)
    if rivals.more.workloads:
        yield with_amount(f"{rivals.more.workloads:,} more", rivals.more.amount)
    if rivals.others.workloads:
        yield with_amount(
            f"{say_count(rivals.others.workloads, 'job')} of other teams", rivals.others.amount
        )
