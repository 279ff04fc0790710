"""Links to “Will it fit?”, filled in from a waiting job."""

from decimal import Decimal

from django.urls import reverse

from dashboard.domain.explanations import Contest
from dashboard.domain.quantity import as_quantity
from dashboard.domain.units import is_gpu
from dashboard.models import Queue, Workload
from dashboard.queries.workloads.explanations import Explanation
from dashboard.schedulers.manifests import RESOURCE_NAME

_MILLI = Decimal("0.001")


def fit_link(workload: Workload, queue: Queue, explanation: Explanation) -> str:
    return _link(workload, queue, explanation, workload.claim.pods or 1, _mean_pod(workload))


def smaller_link(workload: Workload, queue: Queue, explanation: Explanation, room: Contest) -> str:
    """As large as the room or, with none, half the job. It has fewer pods before smaller ones."""
    needed, pod = workload.claim.requests.get(room.resource, 0), _mean_pod(workload)
    size = room.available if 0 < room.available < needed else Decimal(needed) // 2
    if not (size and pod[room.resource]):
        return ""
    pod[room.resource] = min(size, pod[room.resource])
    return _link(workload, queue, explanation, int(size // pod[room.resource]), pod)


def _mean_pod(workload: Workload) -> dict[str, Decimal]:
    pods = workload.claim.pods or 1
    return {
        name: round(each / pods * 1000) * _MILLI for name, each in workload.claim.requests.items()
    }


def _link(
    workload: Workload, queue: Queue, explanation: Explanation, pods: int, pod: dict[str, Decimal]
) -> str:
    if not all(map(RESOURCE_NAME.fullmatch, pod)):
        return ""
    each = {name: as_quantity(name, amount) for name, amount in pod.items()}
    contest = explanation.contest
    is_choosy = any(fit.ruled_out for fit in explanation.fits)
    query = {
        "flavor": contest.flavors[0] if contest and is_choosy and len(contest.flavors) == 1 else "",
        "queue": queue.pk,
        "priority": workload.priority,
        "pods": pods,
        "gpus": each.pop(next(filter(is_gpu, each), ""), ""),
        "cpu": each.pop("cpu", ""),
        "memory": each.pop("memory", ""),
        "more": ", ".join(f"{name}={amount}" for name, amount in each.items()),
    }
    return reverse("fit", query={name: value for name, value in query.items() if value})
