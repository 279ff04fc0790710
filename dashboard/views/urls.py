from django.urls import include, path

from dashboard.domain.queues import Level
from dashboard.queries.routes import ROUTES
from dashboard.views import cascade, findings, fit, queues, reports, search, workloads
from dashboard.views.actions import audit
from dashboard.views.actions.confirm import confirm
from dashboard.views.charts.data import PLOTLY_PATH, flavor_charts, plotly_script, queue_charts

urlpatterns = [
    path("", cascade.cascade_page, name="cascade"),
    path("clusters/", cascade.cluster_list, name="clusters"),
    path("search/", search.search_page, name="search"),
    path("search/suggestions/", search.suggestions, name="suggestions"),
    path("workloads/", workloads.workload_list, name="workloads"),
    path(ROUTES["workload"], workloads.workload_page, name="workload"),
    path(f"{ROUTES['workload']}live/", workloads.live_panel_page, name="workload-live"),
    path(f"{ROUTES['workload']}actions/", confirm, {"of": "workloads"}, name="workload-action"),
    path("audit/", audit.audit_list, name="audit"),
    path(ROUTES["audit-entry"], audit.entry_page, name="audit-entry"),
    path(f"{ROUTES['audit-entry']}actions/", confirm, {"of": "audit"}, name="audit-entry-action"),
    path("jobs/", workloads.redirect_to_job, name="jobs"),
    path("jobs/<name:namespace>/<name:name>", workloads.job_page, name="job"),
    path("jobs/<name:namespace>/<name:name>/", workloads.job_page),
    path("fit/", fit.fit_page, name="fit"),
    path("findings/", findings.finding_list, name="findings"),
    path(ROUTES["finding"], findings.finding_page, name="finding"),
    path(f"{ROUTES['finding']}actions/", findings.silence),
    path("changes/", queues.change_list, name="changes"),
    path("reports/", reports.report_page, name="reports"),
    *(
        path(f"reports/{name}/", reports.report_page, {"name": name}, name=f"report-{name}")
        for name in reports.REPORTS
    ),
    path("flavors/", queues.flavor_list, name="flavors"),
    path(ROUTES["flavor"], queues.flavor_page, name="flavor"),
    path(f"{ROUTES['flavor']}charts/", flavor_charts, name="flavor-charts"),
    path("", include("dashboard.views.access.urls")),
    path(PLOTLY_PATH, plotly_script, name="plotly"),
]
for level in Level:
    route, fixed = ROUTES[level], {"level": level.value}
    urlpatterns += [
        path(route, queues.queue_page, fixed, name=level.value),
        path(f"{route}charts/", queue_charts, fixed, name=f"{level}-charts"),
        path(f"{route}actions/", confirm, fixed | {"of": "queues"}, name=f"{level}-action"),
    ]
