"""The list of findings, and the page of one."""

from django import forms
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from dashboard.actions import silencing
from dashboard.actions.catalog.base import MOST_REASON
from dashboard.actions.errors import ActionError
from dashboard.domain.edits import BadField
from dashboard.domain.findings import Severity
from dashboard.models import Finding
from dashboard.models.findings import FindingStatus
from dashboard.queries import findings
from dashboard.queries.access import Access
from dashboard.queries.addresses import address
from dashboard.queries.filters import FindingFilters
from dashboard.schedulers.readers import RULES
from dashboard.views.frame import access_of, asked_clusters, asked_page, page, render_page

_PAGE_SIZE = 30
_NARROWING = ("rule", "scheduler", "kind", "namespace", "name", "field")


class SilenceForm(forms.Form):
    action = forms.ChoiceField(choices=[(each, each) for each in silencing.Silencing])
    reason = forms.CharField(
        label="Why it can stay as it is", required=False, max_length=MOST_REASON
    )


@page
def finding_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = asked_clusters(request, access)
    every = findings.ranked(access)
    filters = FindingFilters(request.GET, every)
    shown = asked_page(request, filters.qs if filters.is_valid() else every.none(), _PAGE_SIZE)
    rows = list(shown)
    findings.complete(access, rows)
    query = request.GET.copy()
    query.setlist("severity", [])
    query.setlist("status", FindingStatus.values)
    is_open = Finding.has_status(FindingStatus.OPEN)
    sizes = FindingFilters(query, every).qs.aggregate(
        **{each: Count("pk", filter=is_open & Q(severity=each)) for each in Severity},
        **{each: Count("pk", filter=Finding.has_status(each)) for each in FindingStatus},
    )
    installations = [each for cluster in clusters for each in cluster.installations]
    context = {
        "page": shown,
        "findings": rows,
        "problems": filters.errors,
        "severities": [(each.value, sizes[each]) for each in Severity],
        "statuses": [
            (each.value, sizes[each]) for each in (FindingStatus.SILENCED, FindingStatus.RESOLVED)
        ],
        "open": sizes[FindingStatus.OPEN],
        "narrowed": [(name, request.GET[name]) for name in _NARROWING if request.GET.get(name)],
        "names_cluster": len(clusters) > 1,
        "sees_all": all(map(access.sees_all, clusters)),
        "unreviewed": [each for each in installations if not each.is_reviewed],
        "unjudged": [
            (each, rules)
            for each in installations
            if access.sees_all(each.cluster) and (rules := findings.unjudged(each))
        ],
        "stopped": [each for each in installations if findings.is_stopped_unseen(access, each)],
        "was_read": any(each.is_reviewed for each in installations),
    }
    return render_page(request, "findings.html", clusters, context, 400 if filters.errors else 200)


@page
def finding_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    return _render(request, get_object_or_404(access.findings(), **parts), SilenceForm())


@require_POST
@never_cache
def silence(request: HttpRequest, **parts: str) -> HttpResponse:
    access, form = access_of(request), SilenceForm(request.POST)
    finding = get_object_or_404(access.findings(), **parts)
    try:
        silencing.require_right(access, finding)
        if form.is_valid():
            silencing.change_silence(access, finding, **form.cleaned_data)
            return redirect(address(finding))
    except BadField as error:
        form.add_error(error.name, str(error))
    except ActionError as error:
        return _render(request, finding, SilenceForm(), error.status, str(error))
    return _render(request, finding, form, 400)


def _render(
    request: HttpRequest, finding: Finding, form: SilenceForm, status: int = 200, error: str = ""
) -> HttpResponse:
    access = access_of(request)
    findings.complete(access, [finding])
    context = {
        "finding": finding,
        "about_rule": RULES[finding.rule].about if finding.rule in RULES else "",
        "form": form,
        "error": error,
        "may_act": access.may_act(finding.cluster),
    }
    return render_page(request, "finding.html", [finding.cluster], context, status)
