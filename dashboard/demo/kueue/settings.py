"""What the stored queues tell the simulation to do."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from dashboard.demo.kueue.policies import CLOSED
from dashboard.demo.store import Json, Store
from dashboard.domain.quantity import parse_quantity
from dashboard.domain.queues import Level, QueueKey, Quota

Name = tuple[str, str]  # With its namespace first, which is empty for a ClusterQueue.


@dataclass(frozen=True)
class Settings:
    stop_policies: dict[Name, str] = field(default_factory=dict)
    closed: set[Name] = field(default_factory=set)
    quotas: dict[QueueKey, list[Quota]] = field(default_factory=dict)


def read_settings(store: Store) -> Settings:
    settings = Settings()
    for kind in ("ClusterQueue", "LocalQueue"):
        for queue in store.all(kind)[0]:
            metadata = queue["metadata"]
            name = metadata.get("namespace", ""), metadata["name"]
            settings.stop_policies[name] = queue.get("spec", {}).get("stopPolicy", "None")
            if metadata.get("labels", {}).get(CLOSED) == "true":
                settings.closed.add(name)
    for kind, level in (("Cohort", Level.COHORT), ("ClusterQueue", Level.CLUSTER_QUEUE)):
        for queue in store.all(kind)[0]:
            key = QueueKey(level, queue["metadata"]["name"])
            settings.quotas[key] = list(_quotas(queue.get("spec", {})))
    return settings


def _quotas(spec: Json) -> Iterator[Quota]:
    for group in spec.get("resourceGroups") or ():
        for flavor in group.get("flavors", ()):
            for line in flavor.get("resources", ()):
                borrowing, lending = (
                    None if line.get(limit) is None else parse_quantity(line[limit])
                    for limit in ("borrowingLimit", "lendingLimit")
                )
                nominal = parse_quantity(line["nominalQuota"])
                yield Quota(flavor["name"], line["name"], nominal, borrowing, lending)
