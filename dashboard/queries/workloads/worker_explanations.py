"""Explains why a manager's workload waits, from what its copies on worker clusters wait for."""

from collections.abc import Iterator
from dataclasses import replace

from dashboard.domain.explanations import Obstacle, Remedy, Who
from dashboard.domain.quantity import join_all
from dashboard.domain.workloads import HOLDING_STATES, WorkloadState
from dashboard.models import Workload
from dashboard.queries.access import Access
from dashboard.queries.workloads import explanations
from dashboard.queries.workloads.estimates import NoEstimate
from dashboard.queries.workloads.explanations import Explanation
from dashboard.queries.workloads.unplaced import explain_unplaced
from dashboard.schedulers.stalls import STALLED

_DEPENDS_ON_OTHERS = NoEstimate("cause-unknown", "Another worker cluster may take it.")


def explain_with_workers(access: Access, workload: Workload) -> Explanation | None:
    """Explain why any workload waits, or return None. Also set its cause, positions and links."""
    explain = explain_unplaced if workload.state == WorkloadState.ADMITTED else explanations.explain
    own = explain(access, workload)
    access.links.attach([workload])
    if own is None or workload.state != WorkloadState.RESERVED:
        return own
    copy = workload.explained_by
    of_copy = explanations.explain(access, copy) if copy else None
    explanation = own
    if copy and of_copy:
        explanation = _on_worker(workload, copy, of_copy)
        # A worker may admit the copy, but only the manager's controller creates the job there.
        if stalls := [
            obstacle for obstacle in own.obstacles if obstacle.cause.label == STALLED.label
        ]:
            obstacles = [*explanation.obstacles, *stalls]
            explanation = replace(explanation, obstacles=obstacles, start=own.start)
    first, *rest = explanation.obstacles
    if warning := disconnection_warning(workload):
        first = _reworded(first, f"{first.text} {warning}")
    notes = [*_notes_on_workers(workload), *explanation.notes]
    return replace(explanation, obstacles=[first, *rest], notes=notes)


def _reworded(obstacle: Obstacle, text: str) -> Obstacle:
    cause = replace(obstacle.cause, text="{whole_text}")
    return obstacle._replace(cause=cause, facts={**obstacle.facts, "whole_text": text})


def _on_worker(workload: Workload, copy: Workload, explanation: Explanation) -> Explanation:
    """Say on which worker the copy's obstacles are. They block only if all workers' do."""
    first, *rest = explanation.obstacles
    where = f"On the worker cluster {copy.cluster}{_age_of(copy)}"
    obstacles = [_reworded(first, f"{where}: {first.text}"), *rest]
    if not workload.is_blocked:
        obstacles = [
            obstacle._replace(cause=replace(obstacle.cause, blocks=False)) for obstacle in obstacles
        ]
    start = _DEPENDS_ON_OTHERS if copy.is_blocked and not workload.is_blocked else explanation.start
    remedies = [
        Remedy(who, f"On {copy.cluster}: {text}" if who == Who.ADMIN else text)
        for who, text in explanation.remedies
    ]
    return replace(explanation, obstacles=obstacles, remedies=remedies, start=start)


def _age_of(copy: Workload) -> str:
    if not (copy.is_outdated and copy.cluster.polled_at):
        return ""
    return f" (stale, as of {copy.cluster.polled_at:%Y-%m-%d %H:%M} UTC)"


def _notes_on_workers(workload: Workload) -> Iterator[str]:
    """Say what the other copies wait for, and which workers Queuedeck cannot speak for."""
    for copy in workload.copies:
        if copy is not workload.explained_by:
            state = copy.cause_title or copy.state_title
            blocked = ", blocked" if copy.is_blocked else ""
            yield f"On the worker cluster {copy.cluster}{_age_of(copy)}: {state}{blocked}."
    names = [worker.name for worker in workload.workers]
    if len(names) > len(workload.copies):
        unseen = "Not all of its copies are" if workload.copies else "No copy of it is"
        yield (
            f"It can be dispatched to {join_all(names, 'or')}. {unseen} known here. A worker's "
            "cause is shown if that cluster is polled or loaded, and you may see it."
        )
    elif workload.copies and not names:
        yield "Its other worker clusters are unknown, since no MultiKueueConfig was read."


def disconnection_warning(workload: Workload) -> str:
    """Say which of the workers that the workload waits for or runs on are disconnected."""
    lost = [worker for worker in workload.workers if worker.is_connected is False]
    if not lost or workload.state not in HOLDING_STATES:
        return ""
    names = join_all(f"{name} ({reason})" if reason else name for name, _, reason in lost)
    if workload.worker_cluster:
        return (
            f"Its worker cluster {names} is disconnected, so the manager cannot tell whether it "
            "still runs. If that lasts, it is queued again."
        )
    subject = f"clusters {names} are" if len(lost) > 1 else f"cluster {names} is"
    return f"The worker {subject} disconnected, so it cannot be dispatched there."
