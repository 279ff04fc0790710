"""Shows the idle jobs, and who could start if they gave up their GPUs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse

from dashboard.actions.catalog import has_role_for
from dashboard.actions.catalog.workloads import Deactivate
from dashboard.domain.queues import Level
from dashboard.models import Cluster, Installation, Workload
from dashboard.queries.access import Access
from dashboard.queries.gpu_use.collection import collection_of, has_current_use, why_outdated
from dashboard.queries.gpu_use.could_start import CouldStart, forecast_starts, select_idle_jobs
from dashboard.queries.gpu_use.idle import IdleJob, IdleTotal, attach_workloads, rank_idle_jobs
from dashboard.queries.queue_index import queue_index
from dashboard.views import base
from dashboard.views.actions.buttons import Shortcut, shortcuts

_JOBS_PER_PAGE = 25
_MAX_NAMED_IN_A_ROW = 3
# The page simulates only small clusters, and only for so long. The browser asks for the rest.
_MAX_WORKLOADS_AT_ONCE = 1000
_MAX_SECONDS_AT_ONCE = 0.15


class IdleRow(NamedTuple):
    job: IdleJob
    could_start: CouldStart | None
    could_start_url: str
    actions: list[Shortcut]


@base.page
def idle_job_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = base.requested_clusters(request, access)
    jobs = rank_idle_jobs(access, clusters)
    page = base.paginate(request, jobs, _JOBS_PER_PAGE)
    attach_workloads(access, list(page))
    groups = [[job] for job in page]
    if len(jobs) > 1:
        groups.append(jobs)
    answers: list[CouldStart | None] = [
        *forecast_starts(access, _while_quick(groups), _MAX_NAMED_IN_A_ROW)
    ]
    answers += [None] * (len(groups) - len(answers))
    rows = [
        IdleRow(job, answer, could_start_url(job), _actions(access, job.workload))
        for job, answer in zip(page, answers, strict=False)
    ]
    only_cluster = {"cluster": clusters[0].name} if len(clusters) == 1 else {}
    context = {
        "page": page,
        "rows": rows,
        "total": IdleTotal.of(jobs),
        "together": answers[-1] if answers else None,
        "together_url": reverse("could-start", query=only_cluster),
        "has_submitters": any(job.workload and job.workload.submitter for job in page),
        "has_actions": any(row.actions for row in rows),
        "is_measured": any(map(has_current_use, clusters)),
        "outdated": _outdated(access, clusters),
        "uncollected": [cluster.name for cluster in clusters if not collection_of(cluster)],
    }
    return base.render_page(request, "idle_gpus.html", clusters, context)


def could_start_url(job: IdleJob) -> str:
    return reverse("could-start", query=job.could_start_query)


def _while_quick(groups: Sequence[Sequence[IdleJob]]) -> Iterator[Sequence[IdleJob]]:
    """Yield the groups for as long as simulating them does not hold up the page."""
    deadline = time.monotonic() + _MAX_SECONDS_AT_ONCE
    is_small: dict[tuple[int, str], bool] = {}
    for group in groups:
        for job in group:
            key = job.installation.cluster.pk, job.installation.adapter.name
            if key not in is_small:
                is_small[key] = _count_workloads(job.installation) <= _MAX_WORKLOADS_AT_ONCE
            if not is_small[key]:
                return
        yield group
        if time.monotonic() > deadline:
            return


def _count_workloads(installation: Installation) -> int:
    entries = queue_index(installation).items()
    counts = (entry.counts for key, entry in entries if key.level == Level.CLUSTER_QUEUE)
    return sum(size or 0 for of_queue in counts for size in of_queue)


def _actions(access: Access, workload: Workload | None) -> list[Shortcut]:
    """Offer to deactivate. RBAC would take a review for each row, so only a job's page asks it."""
    if workload is None or not has_role_for(access, workload, Deactivate.name):
        return []
    return shortcuts(access, workload, Deactivate)


def _outdated(access: Access, clusters: Sequence[Cluster]) -> list[tuple[Cluster, str]]:
    return [(cluster, why) for cluster in clusters if (why := why_outdated(access, cluster))]


@base.page
def could_start_page(request: HttpRequest, access: Access) -> HttpResponse:
    """Show who could start if one idle job stopped or, if the URL names none, if all did."""
    clusters, uid = base.requested_clusters(request, access), request.GET.get("workload", "")
    jobs = select_idle_jobs(access, clusters, uid)
    if jobs is None:
        raise Http404
    (answer,) = forecast_starts(access, [jobs])
    workload = jobs[0].workload if uid else None
    context = {
        "answer": answer,
        "brief": replace(answer, named=answer.named[:_MAX_NAMED_IN_A_ROW]),
        "stopped": workload,
        "total": IdleTotal.of(jobs),
        "actions": shortcuts(access, workload, Deactivate) if workload else [],
    }
    return base.render_page(request, "could_start.html", clusters, context)
