from django.contrib.auth.views import LogoutView
from django.urls import path

from dashboard.domain.queues import Level
from dashboard.queries.routes import ROUTES
from dashboard.views import (
    capacity,
    findings,
    fit,
    prices,
    queues,
    reports,
    runs,
    search,
    workloads,
)
from dashboard.views.access import account, sign_in, users
from dashboard.views.actions.pages import audit_list, confirm, entry_page
from dashboard.views.charts import (
    PLOTLY_PATH,
    capacity_charts,
    flavor_charts,
    plotly_script,
    queue_charts,
)
from dashboard.views.gpu_chart import gpu_chart
from dashboard.views.idle_gpus import could_start_page, idle_job_list

_PROVIDER = {"provider_id": "oidc"}

urlpatterns = [
    path("", queues.cascade_page, name="cascade"),
    path("clusters/", queues.cluster_list, name="clusters"),
    path("search/", search.search_page, name="search"),
    path("search/suggestions/", search.suggestions, name="suggestions"),
    path("workloads/", workloads.workload_list, name="workloads"),
    path(ROUTES["workload"], workloads.workload_page, name="workload"),
    path(f"{ROUTES['workload']}live/", workloads.live_panel_page, name="workload-live"),
    path(f"{ROUTES['workload']}actions/", confirm, {"of": "workloads"}, name="workload-action"),
    path(f"{ROUTES['workload']}charts/", gpu_chart, name="workload-charts"),
    path("idle-gpus/", idle_job_list, name="idle-gpus"),
    path("idle-gpus/could-start/", could_start_page, name="could-start"),
    path("audit/", audit_list, name="audit"),
    path(ROUTES["audit-entry"], entry_page, name="audit-entry"),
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
    path("reports/prices/", prices.price_page, name="prices"),
    path("reports/prices/<int:id>/delete/", prices.delete_price, name="price-delete"),
    path("runs/", runs.run_list, name="runs"),
    path("flavors/", queues.flavor_list, name="flavors"),
    path(ROUTES["flavor"], queues.flavor_page, name="flavor"),
    path(f"{ROUTES['flavor']}charts/", flavor_charts, name="flavor-charts"),
    path("capacity/", capacity.capacity_page, name="capacity"),
    path(f"{ROUTES['capacity-row']}charts/", capacity_charts, name="capacity-row-charts"),
    path("nodes/", capacity.node_list, name="nodes"),
    path(ROUTES["node"], capacity.node_page, name="node"),
    path("sign-in/", sign_in.SignInView.as_view(), name="sign-in"),
    path("sign-in/sso/", sign_in.redirect_to_provider, name="sso"),
    # allauth looks it up by this name.
    path("sign-in/sso/callback/", sign_in.callback, _PROVIDER, name="openid_connect_callback"),
    path("sign-in/<int:user_id>/<slug:token>/", sign_in.sign_in_by_link, name="sign-in-link"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("account/", account.account_page, name="account"),
    path("account/awaited/", account.wait_for_access, name="awaited"),
    path("account/tokens/<int:id>/revoke/", account.revoke_token, name="token-revoke"),
    path("access/", users.grant_list, name="grants"),
    path("access/grants/<int:id>/remove/", users.remove_grant, name="grant-remove"),
    path("access/users/", users.user_list, name="users"),
    path("access/users/<int:id>/", users.user_page, name="user"),
    path("access/tokens/<int:id>/revoke/", users.revoke_token, name="user-token-revoke"),
    path("access/groups/", users.group_list, name="groups"),
    path("access/groups/<int:id>/", users.group_page, name="group"),
    path("access/changes/", users.change_list, name="access-changes"),
    path(PLOTLY_PATH, plotly_script, name="plotly"),
]
for name in reports.REPORTS:
    report = path(f"reports/{name}/", reports.report_page, {"name": name}, name=f"report-{name}")
    urlpatterns.append(report)
for level in Level:
    route, fixed = ROUTES[level], {"level": level.value}
    urlpatterns += [
        path(route, queues.queue_page, fixed, name=level.value),
        path(f"{route}charts/", queue_charts, fixed, name=f"{level}-charts"),
        path(f"{route}actions/", confirm, fixed | {"of": "queues"}, name=f"{level}-action"),
    ]
