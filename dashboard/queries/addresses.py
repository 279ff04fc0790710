"""Where an object is in a URL. Pages and API use the same parts."""

from functools import lru_cache
from urllib.parse import quote, unquote

from django.urls import get_script_prefix, reverse

from dashboard.domain.queues import Level
from dashboard.models import (
    AccessChange,
    AuditEntry,
    Cluster,
    Finding,
    Flavor,
    Queue,
    QueueChange,
    Workload,
)

_Numbered = AuditEntry | Finding | QueueChange | AccessChange
Addressable = Cluster | Queue | Workload | Flavor | _Numbered

_SHARED = "<name:cluster>/<name:scheduler>"
ROUTES = {
    Level.COHORT.value: f"cohorts/{_SHARED}/<name:name>/",
    Level.CLUSTER_QUEUE.value: f"cluster-queues/{_SHARED}/<name:name>/",
    Level.LOCAL_QUEUE.value: f"local-queues/{_SHARED}/<name:namespace>/<name:name>/",
    "workload": "workloads/<name:cluster>/<name:uid>/",
    "flavor": f"flavors/{_SHARED}/<name:name>/",
    "audit-entry": "audit/<int:id>/",
    "finding": "findings/<int:id>/",
    "change": "changes/<int:id>/",
    "access-change": "access-changes/<int:id>/",
}
_BY_NUMBER = {
    AuditEntry: "audit-entry",
    Finding: "finding",
    QueueChange: "change",
    AccessChange: "access-change",
}


class NameConverter:
    """Any name as one segment. It escapes with `~`: servers decode the `%2F` of an EKS ARN."""

    regex = "[^/]+"

    def to_url(self, value: str) -> str:
        escaped = quote(value, safe=":@").replace("~", "%7E").replace("%", "~")
        return escaped if escaped.strip(".") else escaped.replace(".", "~2E")

    def to_python(self, value: str) -> str:
        name = unquote(value.replace("~", "%"))
        if "\x00" in name:
            raise ValueError("No name holds NUL.")
        return name


def address(of: Addressable, prefix: str = "", suffix: str = "") -> str:
    """The path of the route named `prefix + kind + suffix`."""
    if isinstance(of, Cluster):
        route, parts = "cluster", [of.name]
    elif isinstance(of, _Numbered):
        route, parts = _BY_NUMBER[type(of)], [str(of.pk)]
    elif isinstance(of, Workload):
        route, parts = "workload", [of.cluster.name, of.uid]
    else:
        route = of.level if isinstance(of, Queue) else "flavor"
        parts = list(filter(None, [of.cluster.name, of.scheduler, of.namespace, of.name]))
    return _reversed(get_script_prefix(), prefix + route + suffix, *parts)


@lru_cache(maxsize=20_000)
def _reversed(_script_prefix: str, route: str, *parts: str) -> str:
    return reverse(route, args=parts)


def lookup(parts: dict[str, str]) -> dict[str, str]:
    """From the parts of a route to the filter that finds its object."""
    return {"cluster__name" if name == "cluster" else name: value for name, value in parts.items()}
