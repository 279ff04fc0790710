"""Notes on a cluster's row how a poll went: its errors, its warnings, and any gap before it."""

from collections.abc import Sequence
from datetime import datetime

from dashboard.collect.readings import Reading
from dashboard.models import Cluster, KindState


def record_health(
    cluster: Cluster,
    readings: Sequence[Reading],
    left_out: list[Reading],
    at: datetime,
    observed: bool,
) -> None:
    refused = [reading for reading in readings if reading.refusal and not reading.source.is_quiet]
    vital = [each for each in refused if each.source.is_vital]
    states = [_state(cluster, reading) for reading in vital]
    since = min((each.refused_since or at for each in states if each.was_read), default=None)
    age = f"rest on what was read before {since:%Y-%m-%d %H:%M} UTC" if since else "are unknown"
    cluster.error = _refusals(vital, f"Figures that need them {age}.")
    # One object needs a far smaller right than a whole kind, and so advice of its own.
    minor = (
        [each for each in refused if each not in vital and bool(each.source.named_by) == is_one]
        for is_one in (False, True)
    )
    cluster.warnings = [_refusals(each, "The rest is up to date.") for each in minor if each]
    if left_out:
        cluster.warnings.append(_refusals(left_out, f"{left_out[0].scheduler.title} is left out."))
    if any(each.source.required and _state(cluster, each).was_read for each in vital):
        cluster.is_interrupted = True
        return
    if cluster.polled_at and not observed and cluster.has_gap_before(at):
        cluster.gaps.create(start=cluster.polled_at, end=at)
    cluster.first_polled_at = cluster.first_polled_at or at
    cluster.polled_at = at
    cluster.is_interrupted = False


def _refusals(readings: list[Reading], consequence: str) -> str:
    if not readings:
        return ""
    kinds = ", ".join(reading.source.kind.plural for reading in readings)
    return f"Cannot read {kinds}. {consequence} {readings[0].refusal}"


def _state(cluster: Cluster, reading: Reading) -> KindState:
    return cluster.kind_state(reading.scheduler, reading.source.kind)
