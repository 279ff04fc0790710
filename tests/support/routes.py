"""Lists the URL configuration as routes that can be filled with objects."""

import re

from django.contrib.auth.models import Group, User
from django.db.models import F
from django.urls import get_resolver

from dashboard.models import (
    AccessChange,
    ApiToken,
    AuditEntry,
    Capacity,
    Cluster,
    Finding,
    Flavor,
    Grant,
    Node,
    Price,
    Queue,
    QueueChange,
    Run,
    Workload,
)

_PARAMETER = re.compile(r"<(?:\w+:)?(\w+)>")
# By what stands before a route's first parameter. A new kind of route must be added here.
_OBJECTS = {
    "clusters": Cluster.objects,
    "cohorts": Queue.objects.filter(level="cohort"),
    "cluster-queues": Queue.objects.filter(level="cluster-queue"),
    "local-queues": Queue.objects.filter(level="local-queue"),
    "workloads": Workload.objects,
    "jobs": Workload.objects,
    "runs": Run.objects.annotate(
        cluster=F("dimension__cluster__name"),
        scheduler=F("dimension__scheduler"),
        namespace=F("dimension__namespace"),
    ),
    "flavors": Flavor.objects,
    "capacity": Capacity.objects,
    "nodes": Node.objects,
    "prices": Price.objects,
    "reports/prices": Price.objects,
    "findings": Finding.objects,
    "audit": AuditEntry.objects,
    "changes": QueueChange.objects,
    "access-changes": AccessChange.objects,
    "account/tokens": ApiToken.objects,
    "access/tokens": ApiToken.objects,
    "access/grants": Grant.objects,
    "access/users": User.objects,
    "access/groups": Group.objects,
    "sign-in": User.objects,
}


def routes(resolver=None, prefix="/"):
    for entry in (resolver or get_resolver()).url_patterns:
        if hasattr(entry, "url_patterns"):
            yield from routes(entry, prefix + str(entry.pattern))
        else:
            yield prefix + str(entry.pattern)


def objects_of(route):
    """Return the objects that can fill the route, or None if it has no parameter."""
    start, found, _ = route.removeprefix("/api/v1").partition("<")
    return list(_OBJECTS[start.strip("/")].order_by("pk")) if found else None


def parameters_of(route, of):
    renamed = {"id": "pk", "user_id": "pk", "token": "pk"}
    renamed |= {"name": "job_name"} if "/jobs/" in route else {}
    return {name: str(getattr(of, renamed.get(name, name))) for name in _PARAMETER.findall(route)}


def fill(route, of):
    parameters = parameters_of(route, of)
    return _PARAMETER.sub(lambda found: parameters[found[1]].replace("/", "~2F"), route)
