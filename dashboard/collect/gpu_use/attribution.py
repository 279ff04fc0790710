"""Tells which run each sample of a pod's GPU belongs to.

The stored pods say that, if pods are read. A pod that is unknown or has ended is told by its name,
among the runs that were admitted at the time."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from dashboard.collect.bulk import batched
from dashboard.domain.gpu_use import (
    COVERAGE_OVERRUN,
    ROUNDING,
    STEP_SECONDS,
    GpuSample,
    is_measurable,
    shares_its_gpus,
)
from dashboard.domain.history.runs import RunFlag, RunSpec, SizeChange
from dashboard.domain.history.series import MICRO, to_epoch
from dashboard.domain.queues import FlavorResource
from dashboard.kube.kinds import POD, is_object_name
from dashboard.models import Cluster, Node, Pod, Run, RunTemplate, UsageDimension, Workload
from dashboard.models.spans import touching
from dashboard.schedulers.generated_names import has_naming_rule, possible_owners

_PodKey = tuple[str, str]  # A namespace and a name.
_CUT_NAME_LENGTH = 40  # A job's name is never cut shorter than this in the names of its pods.
_MAX_GPUS_PER_POD = 128  # No node has more, whatever a job requests.
_MINUTE = 60


@dataclass(eq=False, slots=True)
class GpuRun:
    """Describes an admitted run that holds GPUs. Its times are Unix times."""

    pk: int
    workload_id: int
    scheduler: str
    namespace: str
    other_names: str
    uid: str
    job_name: str
    dimension_id: int
    spec: RunSpec
    size_changes: Sequence[SizeChange]
    reserved_at: int
    admitted_at: int
    start: int  # Its pods are no older. If its admission was not seen, this is when it was pending.
    end: int
    ready_at: int | None
    lacks_pods: bool  # It is known that some of its pods have not started.

    def share_of_step(self, at: int, since: int = 0) -> float:
        """Return the share of the step that ends at `at` in which it can have run after `since`."""
        first = max(at - STEP_SECONDS, self.start, since)
        return max(0, min(at, self.end) - first) / STEP_SECONDS

    @property
    def gpus_per_pod(self) -> int:
        """Return the fewest GPUs that one of its pods with GPUs has."""
        counts = (
            sum(amount for name, amount in pod_set.per_pod_requests.items() if is_measurable(name))
            for pod_set in self.spec.pod_sets
        )
        return min((int(count) for count in counts if count >= 1), default=1)

    def held(self, at: int) -> dict[FlavorResource, float]:
        """Return the GPUs that it held at this time."""
        earlier = (change for change in self.size_changes if self.reserved_at + change.after < at)
        size = max(earlier, key=lambda change: change.after, default=SizeChange(0))
        amounts = {
            (held.flavor, held.resource): float(held.amount) * size.held_share(index)
            for index, held in enumerate(self.spec.holds or ())
            if is_measurable(held.resource)
        }
        return {key: gpus for key, gpus in amounts.items() if gpus > ROUNDING}


def read_gpu_runs(cluster: Cluster, start: int, end: int) -> list[GpuRun]:
    """Return the runs that had pods with GPUs on this cluster between two Unix times."""
    columns = "id", "template", "dimension", "uid", "job_name", "size_changes", "flags"
    rows = [
        row
        for condition in touching(cluster.pk, start * MICRO, end * MICRO)
        for row in Run.objects.filter(condition, admitted_at__isnull=False).values_list(
            *columns, "since", "reserved_at", "admitted_at", "ready_at", "until", named=True
        )
    ]
    specs = {
        pk: template.spec
        for pk, template in RunTemplate.objects.in_bulk({row.template for row in rows}).items()
        if any(is_measurable(held.resource) for held in template.spec.holds or ())
    }
    rows = [row for row in rows if row.template in specs]
    dimensions = UsageDimension.objects.in_bulk({row.dimension for row in rows})
    # The pods of a MultiKueue manager's workload are on a worker.
    rows = [row for row in rows if not dimensions[row.dimension].scope.worker]
    workloads = {
        workload.uid: workload
        for uids in batched({row.uid for row in rows})
        for workload in Workload.objects.filter(cluster=cluster, uid__in=uids).values_list(
            "uid", "id", "scheduler", "namespace", "other_names", named=True
        )
    }
    return [
        GpuRun(
            pk=row.id,
            workload_id=workload.id,
            scheduler=workload.scheduler,
            namespace=workload.namespace,
            other_names=workload.other_names,
            uid=row.uid,
            job_name=row.job_name,
            dimension_id=row.dimension,
            spec=specs[row.template],
            size_changes=row.size_changes or (),
            reserved_at=(row.reserved_at or row.admitted_at) // MICRO,
            admitted_at=row.admitted_at // MICRO,
            start=(row.since if row.flags & RunFlag.MAY_BEGIN_EARLIER else row.admitted_at)
            // MICRO,
            end=row.until // MICRO,
            ready_at=row.ready_at and row.ready_at // MICRO,
            lacks_pods=row.ready_at is None and bool(row.flags & RunFlag.KNOWS_PODS),
        )
        for row in rows
        if (workload := workloads.get(row.uid))
    ]


class _StoredPod(NamedTuple):
    created_at: int
    node: str
    workload_uids: tuple[str, ...]


class PodAttribution:
    """Finds the runs of pods. A pod that both schedulers queue has a run under each."""

    def __init__(self, cluster: Cluster, runs: Iterable[GpuRun]) -> None:
        self._cluster = cluster
        self._by_uid: defaultdict[str, list[GpuRun]] = defaultdict(list)
        self._by_name: defaultdict[_PodKey, list[GpuRun]] = defaultdict(list)
        self._by_start_of_name: defaultdict[_PodKey, list[GpuRun]] = defaultdict(list)
        for run in runs:
            self._by_uid[run.uid].append(run)
            self._by_start_of_name[run.namespace, run.job_name[:_CUT_NAME_LENGTH]].append(run)
            for name in {run.job_name, *run.other_names.split()}:
                self._by_name[run.namespace, name].append(run)
        self._pods = _read_pods(cluster, {namespace for namespace, _ in self._by_name})
        self._named_after: dict[_PodKey, list[GpuRun]] = {}

    def divide(self, samples: Iterable[GpuSample], at: int) -> dict[GpuRun, list[GpuSample]]:
        """Group the samples of one step by run, without those that may tell of another's work."""
        by_device: defaultdict[str, dict[_PodKey, GpuSample]] = defaultdict(dict)
        for sample in samples:
            if sample.is_valid:
                of_pods, pod = by_device[sample.device], (sample.namespace, sample.pod)
                # A GPU may be scraped twice. The series that saw more counts.
                of_pods[pod] = _merged(of_pods[pod], sample) if pod in of_pods else sample
        by_run: defaultdict[GpuRun, list[GpuSample]] = defaultdict(list)
        for of_pods in by_device.values():
            owners = {pod: self._runs_of(pod, at) for pod in of_pods}
            # A GPU that passes from one pod to the next has no more coverage than this.
            is_shared = (
                sum(sample.coverage for sample in of_pods.values())
                > 1 + COVERAGE_OVERRUN + ROUNDING
                and len(set(owners.values())) > 1
            )
            for pod, sample in of_pods.items():
                if not sample.is_zero and (is_shared or self._is_on_sharing_node(sample)):
                    continue
                for run in owners[pod]:
                    if not _began_before(sample, run):
                        by_run[run] += _for_each_gpu(sample, run)
        return {run: found for run, found in by_run.items() if not _has_too_many(found, run, at)}

    def could_have(self, pod: _PodKey) -> bool:
        """Tell whether the pod is stored, or its name is that of a run's pod."""
        return pod in self._pods or bool(self._runs_named(pod))

    def _is_on_sharing_node(self, sample: GpuSample) -> bool:
        """Tell whether other pods may use the GPU too. The exporter then names only one of them."""
        stored = self._pods.get((sample.namespace, sample.pod))
        return (stored.node if stored else sample.node) in self._sharing_nodes

    @cached_property
    def _sharing_nodes(self) -> set[str]:
        nodes = Node.objects.filter(cluster=self._cluster).values_list("record", flat=True)
        return {node.name for node in nodes if shares_its_gpus(node.labels or {})}

    def _runs_of(self, pod: _PodKey, at: int) -> tuple[GpuRun, ...]:
        stored = self._pods.get(pod)
        if stored and stored.created_at <= at:
            of_owners = (run for uid in stored.workload_uids for run in self._by_uid.get(uid, ()))
            runs = [run for run in of_owners if run.end > stored.created_at]
        else:
            runs = self._runs_named(pod)
        admitted = [run for run in runs if run.share_of_step(at)]
        schedulers = [run.scheduler for run in admitted]
        return tuple(run for run in admitted if schedulers.count(run.scheduler) == 1)

    def _runs_named(self, pod: _PodKey) -> list[GpuRun]:
        if pod not in self._named_after:
            found = [*self._runs_by_name(*pod)] or self._runs_by_prefix(*pod)
            self._named_after[pod] = list(dict.fromkeys(found))
        return self._named_after[pod]

    def _runs_by_name(self, namespace: str, pod: str) -> Iterator[GpuRun]:
        """Yield the runs whose job is this pod, lists it, or could have generated its name."""
        if named := [
            run
            for run in self._by_name.get((namespace, pod), ())
            if run.spec.job_kind == POD.name or f" {pod} " in run.other_names
        ]:
            yield from named
            return
        for owner in possible_owners(pod):
            for run in self._by_start_of_name.get((namespace, owner.name[:_CUT_NAME_LENGTH]), ()):
                if owner.matches(run.spec.job_group, run.spec.job_kind, run.job_name, run.spec):
                    yield run

    def _runs_by_prefix(self, namespace: str, pod: str) -> Iterator[GpuRun]:
        """Yield the runs whose job's name begins the pod's, of kinds whose rule we do not know."""
        for dash in re.finditer("-", pod if is_object_name(pod) else ""):
            for run in self._by_name.get((namespace, pod[: dash.start()]), ()):
                group, kind = run.spec.job_group, run.spec.job_kind
                if group and not has_naming_rule(group, kind):
                    yield run


def _read_pods(cluster: Cluster, namespaces: set[str]) -> dict[_PodKey, _StoredPod]:
    """Return the stored pods of these namespaces, if those are current."""
    if not cluster.shared_kind_state(POD).is_current:
        return {}
    pods = {}
    columns = "namespace", "name", "created_at", "node", "workload_uid", "second_workload_uid"
    knows_owners = cluster.knows_owners_of_pods
    for batch in batched(namespaces):
        rows = Pod.objects.filter(cluster=cluster, namespace__in=batch).exclude(node="")
        for namespace, name, created_at, node, *uids in rows.values_list(*columns):
            if any(uids) or knows_owners:
                since = to_epoch(created_at) if created_at else 0
                pods[namespace, name] = _StoredPod(since, node, tuple(filter(None, uids)))
    return pods


def _merged(first: GpuSample, second: GpuSample) -> GpuSample:
    return max(first, second, key=lambda sample: (not sample.is_zero, sample.coverage))


def _for_each_gpu(sample: GpuSample, run: GpuRun) -> list[GpuSample]:
    """Repeat a sample that stands for a whole pod, so that each of the pod's GPUs has one."""
    return (
        [sample] * min(run.gpus_per_pod, _MAX_GPUS_PER_POD) if sample.is_of_whole_pod else [sample]
    )


def _has_too_many(samples: Iterable[GpuSample], run: GpuRun, at: int) -> bool:
    """Tell whether more GPUs have series than the run holds, so that some must be another's."""
    if run.spec.is_minimum or run.size_changes:
        return False
    return sum(sample.coverage == 1 for sample in samples) > ceil(sum(run.held(at).values()))


def _began_before(sample: GpuSample, run: GpuRun) -> bool:
    """Tell whether the series is older than the run, and so partly of an earlier namesake pod."""
    return sample.coverage > (sample.at - run.start + _MINUTE) / STEP_SECONDS + ROUNDING
