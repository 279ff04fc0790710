"""The simulated organisation, as Kueue's v1beta2 objects."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import groupby

from dashboard.demo.kueue.organisation import (
    ACCELERATORS,
    CHECK,
    COHORTS,
    CPU_FLAVORS,
    PRIORITIES,
    TEAMS,
    Team,
)
from dashboard.demo.kueue.policies import closing_policies
from dashboard.demo.kueue.statuses import condition
from dashboard.demo.objects import GPU, manifest, namespace, quantity
from dashboard.demo.store import Json
from dashboard.domain.queues import Quota

API_VERSION = "kueue.x-k8s.io/v1beta2"
_object = partial(manifest, API_VERSION)
ACCELERATOR = "example.com/accelerator"
SPOT = {"key": "example.com/spot", "value": "true", "effect": "NoSchedule"}


def fixed_objects(at: datetime) -> Iterator[Json]:
    yield from closing_policies()
    for name, label in ACCELERATORS.items():
        yield _object("ResourceFlavor", name, spec={"nodeLabels": {ACCELERATOR: label}})
    for name in CPU_FLAVORS:
        taints = {"nodeTaints": [SPOT]} if name == "spot" else {}
        yield _object(
            "ResourceFlavor", name, spec={"nodeLabels": {"example.com/capacity": name}, **taints}
        )
    for name, value in PRIORITIES.items():
        yield _object("WorkloadPriorityClass", name, value=value)
    active = {"conditions": [condition("Active", True, "Active", "The check is ready", at)]}
    yield _object(
        "AdmissionCheck", CHECK, spec={"controllerName": "example.com/provisioner"}, status=active
    )
    for name, (parent, share) in COHORTS.items():
        above = {"parentName": parent} if parent else {}
        yield _object(
            "Cohort", name, spec={**above, "resourceGroups": _resource_groups(share.quotas())}
        )
    for team in TEAMS:
        yield namespace(team.name, team=team.name, department=_department(team))
        yield cluster_queue(team)
        for name in team.local_queues:
            spec = {"clusterQueue": team.name, "stopPolicy": "None"}
            yield _object("LocalQueue", name, team.name, spec=spec)


def _department(team: Team) -> str:
    return {"language": "research", "": "research"}.get(team.cohort, team.cohort)


def cluster_queue(team: Team, *, is_broken: bool = False) -> Json:
    quotas = team.share.quotas()
    if is_broken:
        quotas.insert(0, Quota(team.missing_flavor, GPU, Decimal(8)))
    spec = {
        **({"cohortName": team.cohort} if team.cohort else {}),
        **(
            {"admissionChecksStrategy": {"admissionChecks": [{"name": CHECK}]}}
            if team.is_checked
            else {}
        ),
        **({"fairSharing": {"weight": str(team.weight)}} if team.weight != 1 else {}),
        "namespaceSelector": {"matchLabels": {"team": team.name}},
        "queueingStrategy": "StrictFIFO" if team.is_strict else "BestEffortFIFO",
        "preemption": {
            "reclaimWithinCohort": "Any" if team.reclaims and team.cohort else "Never",
            "withinClusterQueue": "Never",
        },
        "resourceGroups": _resource_groups(quotas),
        "stopPolicy": "None",
    }
    made = _object("ClusterQueue", team.name, spec=spec)
    if team.is_in_git:
        tracking = f"queues:kueue.x-k8s.io/ClusterQueue:argocd/{team.name}"
        made["metadata"]["annotations"] = {"argocd.argoproj.io/tracking-id": tracking}
    return made


def _resource_groups(quotas: Iterable[Quota]) -> list[Json]:
    return [
        {
            "coveredResources": [GPU] if is_gpu else ["cpu", "memory"],
            "flavors": [
                {"name": flavor, "resources": list(map(_resource_quota, lines))}
                for flavor, lines in groupby(group, lambda quota: quota.flavor)
            ],
        }
        for is_gpu, group in groupby(quotas, lambda quota: quota.resource == GPU)
    ]


def _resource_quota(quota: Quota) -> Json:
    amounts = {
        "nominalQuota": quota.nominal,
        "borrowingLimit": quota.borrowing_limit,
        "lendingLimit": quota.lending_limit,
    }
    return {"name": quota.resource} | {
        name: quantity(quota.resource, each) for name, each in amounts.items() if each is not None
    }
