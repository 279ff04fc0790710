"""Routes the API's URLs, and lists them at its root."""

from django.urls import path, reverse
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerView
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from api import capacity, lists
from api.actions import (
    AccessChangesViewSet,
    AuditActionsViewSet,
    AuditViewSet,
    QueueActionsViewSet,
    WorkloadActionsViewSet,
)
from api.base import VisibleRowsViewSet
from api.gpu_use import CouldStartView, GpuSeriesViewSet, IdleJobsView
from api.history import ChangesViewSet, HistoryViewSet, HoursViewSet, QueueChangesViewSet
from api.lists import FindingsViewSet, SharesViewSet
from api.prices import PricesViewSet
from api.reports import OutcomesView, UsageView, WaitsView
from api.runs import RunsViewSet
from api.workloads import JobsView, LiveViewSet, WorkloadsViewSet, fit_view
from dashboard.domain.queues import Level
from dashboard.queries.routes import ROUTES

app_name = "api"

_ROUTES = ROUTES | {"cluster": "clusters/<name:name>/"}
_VIEWSETS: dict[str, type[VisibleRowsViewSet]] = {
    "cluster": lists.ClustersViewSet,
    Level.COHORT.value: lists.CohortsViewSet,
    Level.CLUSTER_QUEUE.value: lists.ClusterQueuesViewSet,
    Level.LOCAL_QUEUE.value: lists.LocalQueuesViewSet,
    "workload": WorkloadsViewSet,
    "run": RunsViewSet,
    "flavor": lists.FlavorsViewSet,
    "capacity-row": capacity.CapacityViewSet,
    "node": capacity.NodesViewSet,
    "finding": FindingsViewSet,
    "audit-entry": AuditViewSet,
    "change": ChangesViewSet,
    "access-change": AccessChangesViewSet,
}
_PLURALS = {name: _ROUTES[name].partition("/")[0] for name in _VIEWSETS}
_INDEX = (*_PLURALS.values(), "idle-gpus", "prices", "usage", "waits", "outcomes", "schema", "docs")


@extend_schema(exclude=True)
@api_view()
def index(request: Request) -> Response:
    return Response({name: request.build_absolute_uri(reverse(f"api:{name}")) for name in _INDEX})


urlpatterns = [
    path("", index, name="index"),
    path("fit/", fit_view, name="fit"),
    path("reports/usage/", UsageView.as_view(), name="usage"),
    path("reports/waits/", WaitsView.as_view(), name="waits"),
    path("reports/outcomes/", OutcomesView.as_view(), name="outcomes"),
    path("prices/", PricesViewSet.as_view({"get": "list", "post": "create"}), name="prices"),
    path(
        ROUTES["price"],
        PricesViewSet.as_view({"get": "retrieve", "delete": "destroy"}),
        name="price",
    ),
    path("idle-gpus/", IdleJobsView.as_view(), name="idle-gpus"),
    path("idle-gpus/could-start/", CouldStartView.as_view(), name="could-start"),
    path(f"{ROUTES['workload']}gpu-utilization/", GpuSeriesViewSet.as_view({"get": "retrieve"})),
    path("schema/", SpectacularAPIView.as_view(), name="schema"),
    path("docs/", SpectacularSwaggerView.as_view(url_name="api:schema"), name="docs"),
    path("jobs/<name:namespace>/<name:name>/", JobsView.as_view(), name="job"),
    path(f"{ROUTES['workload']}live/", LiveViewSet.as_view({"get": "retrieve"})),
    path(f"{ROUTES['workload']}actions/", WorkloadActionsViewSet.as_view({"post": "act"})),
    path(f"{ROUTES['audit-entry']}actions/", AuditActionsViewSet.as_view({"post": "act"})),
    path(f"{ROUTES['finding']}actions/", FindingsViewSet.as_view({"post": "act"})),
    path(
        f"{ROUTES['capacity-row']}history/",
        capacity.CapacityHistoryViewSet.as_view({"get": "retrieve"}),
    ),
    path(
        f"{ROUTES['capacity-row']}hours/",
        capacity.CapacityHoursViewSet.as_view({"get": "retrieve"}),
    ),
    path(f"{ROUTES[Level.COHORT]}shares/", SharesViewSet.as_view({"get": "retrieve"})),
]
for name, viewset in _VIEWSETS.items():
    urlpatterns += [
        path(f"{_PLURALS[name]}/", viewset.as_view({"get": "list"}), name=_PLURALS[name]),
        path(_ROUTES[name], viewset.as_view({"get": "retrieve"}), name=name),
    ]
for level in Level:
    route = ROUTES[level]
    urlpatterns += [
        path(f"{route}history/", HistoryViewSet.as_view({"get": "retrieve"}, level=level)),
        path(f"{route}hours/", HoursViewSet.as_view({"get": "retrieve"}, level=level)),
        path(f"{route}changes/", QueueChangesViewSet.as_view({"get": "list"}, level=level)),
        path(f"{route}actions/", QueueActionsViewSet.as_view({"post": "act"}, level=level)),
    ]
