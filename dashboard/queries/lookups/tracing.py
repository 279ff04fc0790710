"""Finds a job or pod in a cluster by name, follows its owners, and asks why it is not queued."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dashboard.kube.kinds import Kind, is_object_name
from dashboard.kube.selecting import Selection
from dashboard.queries.lookups.events import WireEvent, events_about
from dashboard.queries.lookups.visits import ClusterLookup, LookupFailed
from dashboard.schedulers.jobs import kind_among
from dashboard.schedulers.lookups import LiveObject, NoWorkloadReason, WorkloadObjectRef
from dashboard.schedulers.protocol import Scheduler

_MOST_OWNERS = 5


class Trace(NamedTuple):
    chain: list[LiveObject]  # What has the name, then its owner, and so on.
    job: LiveObject  # The one of them that a scheduler would queue.
    reasons: list[tuple[Scheduler, NoWorkloadReason]]  # They hold only if it has no workload.
    events: list[WireEvent] | LookupFailed


def kinds_needed(schedulers: Sequence[Scheduler]) -> set[Kind]:
    return {
        kind
        for each in schedulers
        for kind in (
            *(job.kind for job in each.lookups.job_kinds),
            *(source.kind for source in each.sources),
            *each.lookups.asked_kinds,
        )
    }


def trace(
    visit: ClusterLookup, queues: Mapping[Scheduler, Sequence[str]], namespace: str, name: str
) -> Trace | None:
    """`queues` has the cluster's schedulers, each with its local queues in the namespace.

    None only if the cluster surely has no such job. It reads no database, so any thread may run it.
    """
    first = _named(visit, list(queues), namespace, name)
    if first is None:
        return None
    chain, unread_owner = _with_owners(visit, list(queues), first)
    addressed = [
        (job, [each for each in queues if each.lookups.is_addressed(job)]) for job in chain[::-1]
    ]
    job, schedulers = next((pair for pair in addressed if pair[1]), (chain[-1], list(queues)))
    subject = WorkloadObjectRef(job.kind, job.metadata.name, job.metadata.uid)
    asked = visit.start(partial(visit.read, WireEvent, events_about(namespace, subject)))
    reasons = [
        (each, reason)
        for each in schedulers
        for reason in ([unread_owner] if unread_owner else _why(visit, each, job, queues[each]))
    ]
    try:
        events = [each for each in visit.result(asked)[0] if each.is_about(subject)]
    except LookupFailed as error:
        return Trace(chain, job, reasons, error)
    return Trace(chain, job, reasons, events)


def _named(
    visit: ClusterLookup, schedulers: Sequence[Scheduler], namespace: str, name: str
) -> LiveObject | None:
    kinds = dict.fromkeys(job.kind for each in schedulers for job in each.lookups.job_kinds)
    asked = [
        visit.start(partial(visit.objects, Selection(kind, namespace, name))) for kind in kinds
    ]
    errors = []
    for each in asked:
        try:
            if found := visit.result(each):
                return found[0]
        except LookupFailed as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


def _with_owners(
    visit: ClusterLookup, schedulers: Sequence[Scheduler], first: LiveObject
) -> tuple[list[LiveObject], NoWorkloadReason | None]:
    """Up to an owner that no scheduler queues, such as a CronJob, or that cannot be read."""
    kinds = [job for each in schedulers for job in each.lookups.job_kinds]
    chain = [first]
    while len(chain) <= _MOST_OWNERS and (owner := chain[-1].metadata.controller):
        known = kind_among(kinds, owner.group, owner.kind)
        if not (known and is_object_name(owner.name)):
            break
        selection = Selection(known.kind, first.metadata.namespace, owner.name)
        try:
            found = visit.result(visit.start(partial(visit.objects, selection)))
        except LookupFailed as error:
            text = f"It belongs to the {owner.kind} {owner.name}, which could not be read."
            return chain, NoWorkloadReason("unknown", text, str(error))
        if not found or found[0].metadata.uid != owner.uid:
            break
        chain.append(found[0])
    return chain, None


def _why(
    visit: ClusterLookup, scheduler: Scheduler, job: LiveObject, queues: Sequence[str]
) -> list[NoWorkloadReason]:
    lookups = scheduler.lookups
    asked = {each: visit.start(partial(visit.objects, each)) for each in lookups.questions(job)}
    answers: dict[Selection, list[LiveObject] | None] = dict.fromkeys(asked)
    for selection, work in asked.items():
        with suppress(LookupFailed):
            answers[selection] = visit.result(work)
    return lookups.why_none(job, answers, queues)
