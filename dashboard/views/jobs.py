"""`/jobs/NAMESPACE/NAME`: leads to a job's workload, or says why it has none."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from dashboard.queries.addresses import address
from dashboard.queries.filters import MOST_SEARCH
from dashboard.queries.lookups.jobs import find_job
from dashboard.views.frame import access_of, render_page


# Not a `page`, whose transaction would stay open while the clusters answer.
@require_safe
@never_cache
def job_page(request: HttpRequest, namespace: str, name: str) -> HttpResponse:
    finding = find_job(access_of(request), namespace, name, request.GET.get("cluster", ""))
    if finding.workload:
        return redirect(address(finding.workload))
    if job := finding.unqueued:
        return render_page(request, "job.html", [job.cluster], {"job": job, "asked": name})
    context = {"unasked": finding.unasked, "asked": name}
    return render_page(request, "errors/no_job.html", [], context, status=404)


@require_safe
def look_up(request: HttpRequest) -> HttpResponse:
    """For a form elsewhere. A name may be as kubectl prints it, such as `job.batch/train`."""
    namespace, name = (
        request.GET.get(field, "").replace("\x00", "").rpartition("/")[2].strip()[:MOST_SEARCH]
        for field in ("namespace", "name")
    )
    if not (namespace and name):
        return redirect("search")
    return redirect("job", namespace.lower(), name.lower())
