from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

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


@extend_schema(exclude=True)
@api_view()
def index(request: Request) -> Response:
    return Response({name: request.build_absolute_uri(reverse(f"api:{name}")) for name in _ENTRIES})
