"""Shows the list of findings and the page of one, and lets admins silence a finding."""

from functools import partial

from django import forms
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from dashboard.actions import silencing
from dashboard.actions.catalog.base import MAX_REASON_LENGTH
from dashboard.actions.errors import ActionError
from dashboard.domain.edits import BadField
from dashboard.domain.findings import Severity
from dashboard.models import Finding
from dashboard.models.findings import FindingStatus
from dashboard.queries import findings
from dashboard.queries.access import Access
from dashboard.queries.filters import FindingFilters
from dashboard.queries.routes import object_url
from dashboard.schedulers.readers import RULES
from dashboard.views.base import get_access, page, paginate, render_page, requested_clusters

_PAGE_SIZE = 30
_FILTER_NAMES = ("rule", "scheduler", "kind", "namespace", "name", "field")


class SilenceForm(forms.Form):
    action = forms.ChoiceField(choices=[(action, action) for action in silencing.SilenceAction])
    reason = forms.CharField(
        label="Why it can stay as it is", required=False, max_length=MAX_REASON_LENGTH
    )


@page
def finding_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = requested_clusters(request, access)
    visible = findings.worst_first(access)
    filters = FindingFilters(request.GET, visible)
    matches = filters.qs if filters.is_valid() else visible.none()
    result_page = paginate(request, matches, _PAGE_SIZE)
    rows = list(result_page)
    findings.attach_targets(access, rows)
    # The tabs count the findings of every severity and status that match the other filters.
    query = request.GET.copy()
    query.setlist("severity", [])
    query.setlist("status", FindingStatus.values)
    is_open = Finding.has_status(FindingStatus.OPEN)
    counts = FindingFilters(query, visible).qs.aggregate(
        **{level: Count("pk", filter=is_open & Q(severity=level)) for level in Severity},
        **{status: Count("pk", filter=Finding.has_status(status)) for status in FindingStatus},
    )
    installations = [installation for cluster in clusters for installation in cluster.installations]
    unreviewed = [installation for installation in installations if not installation.is_reviewed]
    other_statuses = FindingStatus.SILENCED, FindingStatus.RESOLVED
    context = {
        "page": result_page,
        "findings": rows,
        "problems": filters.errors,
        "severities": [(severity.value, counts[severity]) for severity in Severity],
        "statuses": [(status.value, counts[status]) for status in other_statuses],
        "open": counts[FindingStatus.OPEN],
        "narrowed": [(name, request.GET[name]) for name in _FILTER_NAMES if request.GET.get(name)],
        "unreviewed": unreviewed,
        "skipped_rules": [
            (installation, rules)
            for installation in installations
            if access.sees_all(installation.cluster)
            and (rules := findings.unchecked_rules(installation))
        ],
        "stopped": list(filter(partial(findings.has_hidden_error, access), installations)),
        "was_read": len(unreviewed) < len(installations),
    }
    return render_page(request, "findings.html", clusters, context, 400 if filters.errors else 200)


@page
def finding_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    return _render_finding(request, get_object_or_404(access.findings(), **parts), SilenceForm())


@require_POST
@never_cache
def silence(request: HttpRequest, **parts: str) -> HttpResponse:
    access, form = get_access(request), SilenceForm(request.POST)
    finding = get_object_or_404(access.findings(), **parts)
    try:
        silencing.require_admin(access, finding)
        if form.is_valid():
            silencing.change_silence(access, finding, **form.cleaned_data)
            return redirect(object_url(finding))
    except BadField as error:
        form.add_error(error.name, str(error))
    except ActionError as error:
        return _render_finding(request, finding, SilenceForm(), error.status, str(error))
    return _render_finding(request, finding, form, 400)


def _render_finding(
    request: HttpRequest, finding: Finding, form: SilenceForm, status: int = 200, error: str = ""
) -> HttpResponse:
    access = get_access(request)
    findings.attach_targets(access, [finding])
    context = {
        "finding": finding,
        "about_rule": RULES[finding.rule].about if finding.rule in RULES else "",
        "form": form,
        "error": error,
        "may_act": access.may_act(finding.cluster),
    }
    return render_page(request, "finding.html", [finding.cluster], context, status)
