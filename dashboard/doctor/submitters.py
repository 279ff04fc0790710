"""Checks whether the configured keys find who submitted a cluster's workloads."""

from collections.abc import Sequence

from django.conf import settings

from dashboard.collect.readings import Reading
from dashboard.doctor.checks import Check, ok
from dashboard.domain.nodes import PodRecord
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord
from dashboard.models import Cluster, Installation, Workload


def check_submitters(cluster: Cluster, readings: Sequence[Reading]) -> Check:
    """Count the workloads that have a submitter. Having none is no fault."""
    if not settings.SUBMITTER_KEYS:
        return ok("No submitters are read, since QUEUEDECK_SUBMITTER_KEYS is none.")
    submitters = _current_submitters(cluster, readings)
    if not submitters:
        return ok("There is no workload to look for a submitter in.")
    named = sum(map(bool, submitters.values()))
    text = f"Workloads with a submitter: {named} of {len(submitters)}."
    if named:
        return ok(text)
    pods = (pod for reading in readings for pod in reading.changes.present.of(PodRecord))
    if any(pod.submitter for pod in pods):
        return ok(f"{text} Some pods name one, which their workloads take at the next poll.")
    return ok(
        f"{text} Put a label such as `submitter: NAME` on a job's pod template, or name your own"
        " key in QUEUEDECK_SUBMITTER_KEYS. A label of a plain pod or a StatefulSet's pod counts"
        " where pods are read, which the chart's value `readPods=true` allows."
    )


def _current_submitters(cluster: Cluster, readings: Sequence[Reading]) -> dict[str, str]:
    """Return each workload's submitter by uid. A trial poll may have read only what has changed."""
    submitters: dict[str, str] = {}
    for reading in readings:
        changes = reading.changes
        if not reading.source.is_workload or reading.refusal:
            continue
        if reading.source.required and not changes.complete:
            columns = Installation(cluster, reading.scheduler).columns
            stored = Workload.objects.filter(**columns, deleted_at=None)
            submitters.update(stored.values_list("uid", "submitter"))
            for gone in changes.gone:
                submitters.pop(getattr(gone, "uid", ""), None)
        parts = (part.workload for part in changes.present.of(WorkloadPart))
        for records in (changes.present.of(WorkloadRecord), parts):
            for record in records:
                submitters[record.uid] = record.submitter or submitters.get(record.uid, "")
    if not cluster.pk:  # It was never stored, or the database cannot be used.
        return submitters
    # A full list does not show the submitters that earlier polls took from pods.
    from_pods = Workload.objects.filter(
        cluster_id=cluster.pk, deleted_at=None, submitter_key__in=settings.SUBMITTER_KEYS
    )
    for uid, submitter in from_pods.values_list("uid", "submitter"):
        if uid in submitters:
            submitters[uid] = submitter
    return submitters
