"""Says which waiting workloads could start if idle jobs gave up their GPUs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from django.db.models import Q

from dashboard.models import Cluster, Installation, Workload
from dashboard.queries.access import Access, any_of
from dashboard.queries.forecasts import forecast_stopping
from dashboard.queries.gpu_use.idle import IdleJob, attach_workloads, find_idle_jobs, rank_idle_jobs
from dashboard.queries.lookups.redaction import Redactor

MAX_NAMED = 50

_CUT_SHORT = "The simulation stopped early. More may start than is shown."
_ONE_NAMESPACE = "Only one namespace is read, so who would start is unknown."


@dataclass
class CouldStart:
    """Sums up a forecast for one user. Other teams' workloads are only counted."""

    size: int = 0
    others: int = 0  # So many of them are other teams'.
    named: list[Workload] = field(default_factory=list)  # These are the first to start.
    unplaced: int = 0  # So many more would get quota, but not nodes for all their pods.
    evicted: int = 0  # Those that start would preempt so many.
    caveats: list[str] = field(default_factory=list)
    is_known: bool = True

    @property
    def more(self) -> int:
        """Return how many that the user may see are not named."""
        return self.size - self.others - len(self.named)


def select_idle_jobs(access: Access, clusters: Sequence[Cluster], uid: str) -> list[IdleJob] | None:
    """Return the idle job with this workload, or None if there is none. With no uid, return all."""
    if not uid:
        return rank_idle_jobs(access, clusters)
    installations = [entry for cluster in clusters for entry in cluster.installations]
    jobs = find_idle_jobs(access, installations)
    chosen = access.workloads().filter(cluster__in=clusters, uid=uid.replace("\x00", ""))
    pks = set(chosen.values_list("pk", flat=True))
    jobs = [job for job in jobs if {job.workload_id, job.run.workload_id} & pks][:1]
    attach_workloads(access, jobs)
    return jobs or None


def forecast_starts(
    access: Access, groups: Iterable[Sequence[IdleJob]], max_named: int = MAX_NAMED
) -> list[CouldStart]:
    """For each group of jobs, ask the schedulers' models what follows if the whole group stops."""
    answers: list[CouldStart] = []
    names: list[list[tuple[int, str]]] = []  # Each is a cluster's key and a workload's uid.
    redactors: dict[Cluster, Redactor] = {}
    for jobs in groups:
        answer, starting = CouldStart(), []
        for installation, queue_by_uid in _by_installation(jobs):
            cluster = installation.cluster
            if cluster.namespace:
                answer.is_known = False
                answer.caveats.append(_ONE_NAMESPACE)
                continue
            forecast = forecast_stopping(access, installation, queue_by_uid)
            answer.size += forecast.starts.size
            answer.others += forecast.starts.others
            answer.unplaced += forecast.unplaced
            answer.evicted += forecast.evicted
            starting += [(cluster.pk, workload.uid) for workload in forecast.starts.named]
            if cluster not in redactors:
                redactors[cluster] = Redactor(access, cluster, "")
            answer.caveats += map(redactors[cluster].without_queues, forecast.caveats)
            if forecast.is_cut_short:
                answer.caveats.append(_CUT_SHORT)
        answer.caveats = list(dict.fromkeys(answer.caveats))
        answers.append(answer)
        names.append(starting[:max_named])
    wanted = any_of(Q(cluster=pk, uid=uid) for pk, uid in {key for keys in names for key in keys})
    rows = {(row.cluster_id, row.uid): row for row in access.workloads().filter(wanted)}
    for answer, keys in zip(answers, names, strict=True):
        answer.named = [rows[key] for key in keys]
    return answers


def _by_installation(jobs: Sequence[IdleJob]) -> list[tuple[Installation, dict[str, str]]]:
    """Group the jobs by where they run. Each is given as its uid and its cluster queue."""
    groups: defaultdict[tuple[int, str], list[IdleJob]] = defaultdict(list)
    for job in jobs:
        groups[job.installation.cluster.pk, job.installation.adapter.name].append(job)
    return [
        (group[0].installation, {job.run.uid: job.run.cluster_queue for job in group})
        for group in groups.values()
    ]
