"""Builds the URL of an object. The pages and the API use the same path segments."""

from functools import lru_cache
from urllib.parse import quote, unquote

from django.urls import get_script_prefix, reverse

from dashboard import models
from dashboard.domain.queues import Level

_Numbered = (
    models.AuditEntry
    | models.Finding
    | models.Run
    | models.QueueChange
    | models.AccessChange
    | models.Price
)
_Named = models.Queue | models.Flavor | models.Capacity | models.Node
Addressable = models.Cluster | models.Workload | _Named | _Numbered

_SHARED = "<name:cluster>/<name:scheduler>"
ROUTES = {
    Level.COHORT.value: f"cohorts/{_SHARED}/<name:name>/",
    Level.CLUSTER_QUEUE.value: f"cluster-queues/{_SHARED}/<name:name>/",
    Level.LOCAL_QUEUE.value: f"local-queues/{_SHARED}/<name:namespace>/<name:name>/",
    "workload": "workloads/<name:cluster>/<name:uid>/",
    "flavor": f"flavors/{_SHARED}/<name:name>/",
    "capacity-row": f"capacity/{_SHARED}/<name:name>/",
    "node": "nodes/<name:cluster>/<name:name>/",
    "audit-entry": "audit/<int:id>/",
    "finding": "findings/<int:id>/",
    "run": "runs/<int:id>/",
    "change": "changes/<int:id>/",
    "access-change": "access-changes/<int:id>/",
    "price": "prices/<int:id>/",
}
_NUMBERED_ROUTES = {
    models.AuditEntry: "audit-entry",
    models.Finding: "finding",
    models.Run: "run",
    models.QueueChange: "change",
    models.AccessChange: "access-change",
    models.Price: "price",
}


class NameConverter:
    """Puts any name in one segment. It escapes with `~`, as servers decode an EKS ARN's `%2F`."""

    regex = "[^/]+"

    def to_url(self, value: str) -> str:
        escaped = quote(value, safe=":@").replace("~", "%7E").replace("%", "~")
        # A browser would drop a segment such as `..`, so a name of only dots is escaped too.
        return escaped if escaped.strip(".") else escaped.replace(".", "~2E")

    def to_python(self, value: str) -> str:
        name = unquote(value.replace("~", "%"))
        if "\x00" in name:
            raise ValueError("No name holds NUL.")
        return name


def object_url(target: Addressable, prefix: str = "", suffix: str = "") -> str:
    """Return the path of the object's route, which is named `prefix + kind + suffix`."""
    if isinstance(target, models.Cluster):
        route, segments = "cluster", [target.name]
    elif isinstance(target, _Numbered):
        route, segments = _NUMBERED_ROUTES[type(target)], [str(target.pk)]
    elif isinstance(target, models.Workload):
        route, segments = "workload", [target.cluster.name, target.uid]
    elif isinstance(target, models.Node):
        route, segments = "node", [target.cluster.name, target.name]
    elif isinstance(target, models.Capacity):
        route, segments = "capacity-row", [target.cluster.name, target.scheduler, target.name]
    else:
        route = target.level if isinstance(target, models.Queue) else "flavor"
        names = target.cluster.name, target.scheduler, target.namespace, target.name
        segments = [name for name in names if name]
    return _cached_reverse(get_script_prefix(), prefix + route + suffix, *segments)


def capacity_url(cluster: str, flavor: str | None) -> str:
    """Return the path of the capacity page, narrowed to one flavor if one is given."""
    return reverse("capacity", query={"cluster": cluster} | ({"flavor": flavor} if flavor else {}))


@lru_cache(maxsize=20_000)
def _cached_reverse(_script_prefix: str, route: str, *parts: str) -> str:
    return reverse(route, args=parts)


def route_filter(parts: dict[str, str]) -> dict[str, str]:
    """Turn the parameters of a route into the filter that finds its object."""
    return {"cluster__name" if name == "cluster" else name: value for name, value in parts.items()}
