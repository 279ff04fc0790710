"""Routes the API's URLs, and lists them at its root."""

from django.urls import path, reverse
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from api import lists
from api.actions import AuditActions, QueueActions, WorkloadActions
from api.audit import AccessChanges, Audit
from api.base import VisibleRows
from api.findings import Findings
from api.fit import fit
from api.history import Changes, History, Hours, QueueChanges
from api.lists import Shares
from api.lookups import Jobs, Live
from api.reports import Outcomes, Usage, Waits
from dashboard.domain.queues import Level
from dashboard.queries.addresses import ROUTES

_ENTRIES = (
    "clusters",
    "cohorts",
    "cluster-queues",
    "local-queues",
    "workloads",
    "flavors",
    "findings",
    "audit",
    "changes",
    "access-changes",
    "usage",
    "waits",
    "outcomes",
    "schema",
    "docs",
)
app_name = "api"

_ROUTES = ROUTES | {"cluster": "clusters/<name:name>/"}
_LISTS: dict[str, type[VisibleRows]] = {
    "cluster": lists.Clusters,
    Level.COHORT.value: lists.Cohorts,
    Level.CLUSTER_QUEUE.value: lists.ClusterQueues,
    Level.LOCAL_QUEUE.value: lists.LocalQueues,
    "workload": lists.Workloads,
    "flavor": lists.Flavors,
    "finding": Findings,
    "audit-entry": Audit,
    "change": Changes,
    "access-change": AccessChanges,
}


@extend_schema(exclude=True)
@api_view()
def index(request: Request) -> Response:
    return Response({name: request.build_absolute_uri(reverse(f"api:{name}")) for name in _ENTRIES})


urlpatterns = [
    path("", index, name="index"),
    path("fit/", fit, name="fit"),
    path("reports/usage/", Usage.as_view(), name="usage"),
    path("reports/waits/", Waits.as_view(), name="waits"),
    path("reports/outcomes/", Outcomes.as_view(), name="outcomes"),
    path("schema/", SpectacularAPIView.as_view(), name="schema"),
    path("docs/", SpectacularSwaggerView.as_view(url_name="api:schema"), name="docs"),
    path("jobs/<name:namespace>/<name:name>/", Jobs.as_view(), name="job"),
    path(f"{ROUTES['workload']}live/", Live.as_view({"get": "retrieve"})),
    path(f"{ROUTES['workload']}actions/", WorkloadActions.as_view({"post": "act"})),
    path(f"{ROUTES['audit-entry']}actions/", AuditActions.as_view({"post": "act"})),
    path(f"{ROUTES['finding']}actions/", Findings.as_view({"post": "act"})),
    path(f"{ROUTES[Level.COHORT]}shares/", Shares.as_view({"get": "retrieve"})),
]
for name, rows in _LISTS.items():
    plural = _ROUTES[name].partition("/")[0]
    urlpatterns += [
        path(f"{plural}/", rows.as_view({"get": "list"}), name=plural),
        path(_ROUTES[name], rows.as_view({"get": "retrieve"}), name=name),
    ]
for level in Level:
    urlpatterns += [
        path(f"{ROUTES[level]}history/", History.as_view({"get": "retrieve"}, level=level)),
        path(f"{ROUTES[level]}hours/", Hours.as_view({"get": "retrieve"}, level=level)),
        path(f"{ROUTES[level]}changes/", QueueChanges.as_view({"get": "list"}, level=level)),
        path(f"{ROUTES[level]}actions/", QueueActions.as_view({"post": "act"}, level=level)),
    ]
